import pytest

from cordwood.groups.coordinator import GroupCoordinator
from cordwood.groups.messages import Commit, MemberIdentity
from cordwood.metadata.shards import shard_of
from cordwood_client import errors
from support.group_rig import Rig, caller_of

OUTSIDER = MemberIdentity()


@pytest.fixture
def rig():
    return Rig({"offsets.retention.minutes": 2, "offsets.retention.check.interval.ms": 1000})


def test_a_quiet_member_keeps_its_offset_and_the_timer_starts_when_the_group_empties(rig):
    [member] = rig.form(None)
    rig.commit(member, 5)
    rig.jump(10)
    rig.leave(member)
    rig.wait(119)
    rig.restart()
    assert rig.offsets == {"t": 5}
    rig.wait(1)
    assert (rig.offsets, rig.machine.listing()) == ({}, [])
    rig.run(
        GroupCoordinator.note_ends, {(rig.topics["t"], 0): 5}
    )  # It had read all, so it is not remembered.
    assert rig.log == {}


def test_a_live_group_loses_only_the_offsets_of_topics_that_it_no_longer_reads(rig):
    [member] = rig.form(None)
    rig.commit(member, 5, "t")
    rig.commit(member, 6, "u")
    rig.jump(2)
    assert rig.offsets == {"t": 5}


def test_without_members_each_offset_is_as_old_as_its_commit(rig):
    rig.leave(*rig.form(None))
    rig.commit(OUTSIDER, 1, "t")
    rig.jump(1)
    rig.commit(OUTSIDER, 2, "u")
    rig.jump(1)
    assert rig.offsets == {"u": 2}


def test_a_group_of_another_type_keeps_all_its_offsets_while_it_has_members(rig):
    member = caller_of(rig.join(protocol_type="connect"))
    rig.sync(member)
    rig.commit(member, 6, "u")
    rig.jump(10)
    assert isinstance(rig.attempt(GroupCoordinator.delete_offsets, [("u", 0)]), errors.NonEmptyGroup)
    assert rig.offsets == {"u": 6}


def test_a_topic_recreated_while_nobody_coordinated_does_not_inherit_offsets(rig):
    rig.commit(OUTSIDER, 5, "t")
    rig.commit(OUTSIDER, 6, "u")
    rig.topics["t"] = "C" * 21 + "A"
    rig.restart()
    assert rig.offsets == {"u": 6}
    assert len(rig.log) == 1


def test_a_commit_stores_what_it_can(rig):
    offsets = {("t", 0): Commit(1, 3, "é"), ("t", 1): Commit(2, -1, "x" * 4097), ("t", 2): Commit(3)}
    refusals = rig.attempt(GroupCoordinator.commit, OUTSIDER, offsets)
    assert {partition: type(error) for partition, error in refusals.items()} == {
        ("t", 1): errors.OffsetMetadataTooLarge,
        ("t", 2): errors.UnknownTopicOrPartition,
    }
    assert [each[:3] for each in rig.loaded().offsets("g").values()] == [(1, 3, "é")]


def test_outsiders_may_change_only_what_no_member_uses(rig):
    [member] = rig.form(None)
    rig.commit(member, 5, "t")
    rig.commit(member, 6, "u")
    assert isinstance(rig.commit(OUTSIDER, 0), errors.UnknownMemberId)
    assert isinstance(rig.attempt(GroupCoordinator.delete), errors.NonEmptyGroup)
    [refusal] = rig.attempt(GroupCoordinator.delete_offsets, [("t", 0), ("u", 0)]).values()
    assert isinstance(refusal, errors.GroupSubscribedToTopic)
    assert rig.offsets == {"t": 5}

    rig.leave(member)
    assert rig.attempt(GroupCoordinator.delete) is None
    assert rig.log == {}
    assert isinstance(rig.attempt(GroupCoordinator.delete), errors.GroupIdNotFound)
    assert isinstance(rig.commit(member, 7), errors.IllegalGeneration)


def test_a_record_that_cannot_be_read_costs_only_itself(rig, caplog):
    rig.commit(OUTSIDER, 5, "t")
    rig.commit(OUTSIDER, 6, "u")
    first = next(iter(rig.log))
    rig.log[first] = rig.log[first][:9]
    rig.log[b"\x00\x63from a later release"] = b"?"
    rig.restart()
    assert rig.offsets == {"u": 6}
    assert len(caplog.records) == 1


@pytest.mark.parametrize(
    ("key", "magnitude"),
    [("", 0), ("hello", 99162322), ("Hello World", 862545276), ("😀", 1772899), ("polygenelubricants", 0)],
)
def test_keys_are_placed_by_the_magnitude_of_their_java_hash(key, magnitude):
    assert shard_of(key, 2**31) == magnitude
    assert shard_of(key, 50) == magnitude % 50


def test_what_was_dated_before_the_clock_went_back_still_expires(rig):
    rig.jump(500_000)
    [member] = rig.form(None)
    rig.commit(member, 5)
    rig.leave(member)
    rig.jump(-500_000)
    rig.wait(119)
    assert rig.offsets == {"t": 5}
    rig.wait(2)
    assert (rig.offsets, rig.machine.listing()) == ({}, [])
