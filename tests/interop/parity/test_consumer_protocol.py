"""Groups under the consumer protocol: epochs, hand-overs, refusals, settings, and what the tools show."""

import re

from interop.parity.groups import Group
from interop.parity.scenario import scenario
from interop.parity.side import DELETE, OK, SET, error_of
from support.waiting import eventually

GROUP = 32


class Member:
    def __init__(self, group, name, **terms):
        self.group, self.side, self.name = group, group.side, name
        self.epoch, self.owned, self.terms = 0, [], {"rebalance_timeout": 60_000, **terms}

    def send(self, **changes):
        fields = {"member_id": self.name, "member_epoch": self.epoch, "topic_partitions": self.owned}
        return self.side.wire.call(
            "consumer_group_heartbeat", 1, **{"group_id": self.group.name, **fields, **self.terms, **changes}
        )

    def beat(self):
        """The numbers of the partitions that it now has."""
        reply = self.send()
        assert error_of(reply) == OK, reply
        self.epoch, self.owned = (
            reply["member_epoch"],
            (reply["assignment"] or self._same)["topic_partitions"],
        )
        return sorted(index for each in self.owned for index in each["partitions"])

    def gets(self, count):
        eventually(lambda: len(self.beat()) == count)
        return self

    def commit(self, topic, epoch):
        topics = [{"name": topic.name, "partitions": [{"committed_offset": 1}]}]
        caller = {"member_id": self.name, "generation_id_or_member_epoch": epoch}
        reply = self.side.wire.call("offset_commit", 9, group_id=self.group.name, topics=topics, **caller)
        return error_of(reply["topics"][0]["partitions"][0])

    @property
    def _same(self):
        return {"topic_partitions": self.owned}


def described(group):
    (found,) = group.side.wire.call("consumer_group_describe", 1, group_ids=[group.name])["groups"]
    members = sorted(
        (
            each["member_id"] if each["member_type"] else "classic",
            each["member_epoch"],
            *(
                [len(topic["partitions"]) for topic in each[name]["topic_partitions"]]
                for name in ("assignment", "target_assignment")
            ),
        )
        for each in found["members"]
    )
    summary = (found[name] for name in ("group_state", "group_epoch", "assignment_epoch", "assignor_name"))
    return group.side.same((error_of(found), *summary, members))


@scenario
def test_partitions_are_handed_over_in_steps(side):
    topic, group = side.topic(partitions=4), Group(side)
    first, second = (Member(group, name, subscribed_topic_names=[topic.name]) for name in "ab")
    before = side.same(first.gets(4).epoch)
    assert second.beat() == [] and first.gets(2).epoch == before and second.beat() == []
    assert described(group)[1] == "Reconciling"
    assert sorted(first.beat() + second.beat()) == [0, 1, 2, 3]
    assert described(group)[1] == "Stable"
    side.same([first.commit(topic, first.epoch + ahead) for ahead in (0, 1)])
    assert error_of(first.send(member_epoch=first.epoch + 1)) == "fenced_member_epoch"
    assert group.commit(topic, 5) == "unknown_member_id"
    assert error_of(second.send(member_epoch=-1)) == OK
    side.same(first.gets(4).epoch)
    first.send(member_epoch=-1)
    assert described(group)[1] == "Empty" and group.committed(topic) == 1


@scenario
def test_bad_heartbeats_are_refused_alike(side):
    topic, group = side.topic(), Group(side)
    member = Member(group, "a", subscribed_topic_names=[topic.name])
    for changes in (
        {"member_epoch": 3},
        {"member_id": ""},
        {"group_id": ""},
        {"member_epoch": -2},
        {"member_epoch": -3},
        {"instance_id": ""},
        {"rebalance_timeout": -1},
        {"topic_partitions": None},
        {"subscribed_topic_names": None},
        {"server_assignor": "mine"},
        {"subscribed_topic_regex": "(?=a)"},
    ):
        assert side.same(error_of(member.send(**changes)), str(changes)) != OK
    member.gets(1)
    assert error_of(member.send(member_id="stranger")) == "unknown_member_id"
    assert error_of(side.wire.call("delete_groups", 2, groups_names=[group.name])["results"][0]) != OK


@scenario
def test_a_static_member_is_waited_for(side):
    topic, group = side.topic(partitions=2), Group(side)
    terms = {"subscribed_topic_names": [topic.name], "instance_id": "one", "server_assignor": "range"}
    old, new = Member(group, "a", **terms).gets(2), Member(group, "b", **terms)
    assert error_of(new.send()) == "unreleased_instance_id"
    assert old.send(member_epoch=-2)["member_epoch"] == -2
    described(group)
    assert (new.beat(), new.epoch) == ([0, 1], old.epoch)
    assert error_of(old.send()) == "fenced_instance_id"


@scenario
def test_a_pattern_subscribes_to_whole_names(side):
    names, group = [side.topic().name for _ in range(3)], Group(side)
    side.topic(name=f"{names[0]}-not")
    assert Member(group, "a", subscribed_topic_regex=f"{side.prefix}-[0-9]").gets(3).beat() == [0, 0, 0]


@scenario
def test_a_live_classic_group_changes_protocol_and_back(side):
    def type_of():
        groups = side.wire.call("list_groups", 5)["groups"]
        return next(each["group_type"].lower() for each in groups if each["group_id"] == group.name)

    topic = side.topic(partitions=2)
    group = Group(side).join(topic)
    assert group.commit(topic, 4) == OK and described(group)[0] == "group_id_not_found"
    member = Member(group, "a", subscribed_topic_names=[topic.name])
    assert member.gets(1).beat() == [1] and type_of() == "consumer"
    assert [name for name, *_ in described(group)[-1]] == ["a", "classic"]
    member.send(member_epoch=-1)
    assert type_of() == "classic" and group.committed(topic) == 4


@scenario
def test_a_group_has_settings_of_its_own(side):
    topic, group, key = side.topic(), Group(side), "consumer.heartbeat.interval.ms"
    member, resource = Member(group, "a", subscribed_topic_names=[topic.name]).gets(1), (GROUP, group.name)
    for name, value in ((key, 1), (key, "soon"), ("consumer.session.timeout.ms", 10**6), ("nonsense", 1)):
        assert side.change(resource, (SET, name, value)).error == "invalid_config"
    for change, interval in (((SET, key, 6000), 6000), ((DELETE, key, None), 5000)):
        assert side.change(resource, change).error == OK
        with side.unrecorded():
            value, source, _ = side.describe(resource, key)[key]
        assert member.send()["heartbeat_interval"] == int(side.same((value, source))[0]) == interval


@scenario(tools="both")
def test_the_tools_show_such_a_group(side, tools):
    topic, group = side.topic(partitions=2), Group(side)
    member = Member(group, "a", subscribed_topic_names=[topic.name]).gets(2)
    topic.write("k=1", "k=2")
    member.commit(topic, member.epoch)

    def tidy(out):
        return sorted(re.sub(r"\S+:\d{5}|\s+", " ", line).split() for line in out.splitlines())

    for flags in ([], ["--members", "--verbose"], ["--state", "--verbose"]):
        member.beat()
        tools.out("consumer-groups", "--describe", "--group", group.name, *flags, tidy=tidy)
    entity = ("--entity-type", "groups", "--entity-name", group.name)
    tools.out("configs", "--alter", *entity, "--add-config", "consumer.session.timeout.ms=50000")
    shown = tools.out("configs", "--describe", *entity, tidy=lambda out: out.partition(" synonyms")[0])
    assert "consumer.session.timeout.ms=50000" in shown
