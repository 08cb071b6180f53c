"""What transactions answer, what readers see of them, and what compaction leaves."""

from interop.parity.batches import HOUR
from interop.parity.scenario import scenario
from interop.parity.side import LATEST
from support.transactions import Transactor, TransactorV2
from support.waiting import eventually

FENCED, OLD_EPOCH, BAD_STATE, WRONG_ID = 90, 47, 48, 49


def transactor(side, name=None):
    producer = Transactor(side.wire, name or side.name())
    assert producer.init() == 0
    return producer


def end(producer, *, commit):
    assert (producer.commit if commit else producer.abort)() == 0
    eventually(lambda: producer.state().startswith("Complete"))


def shape(topic):
    """Each batch's offsets, flags and records. Producer ids and the times of markers differ by broker."""
    with topic.side.unrecorded():
        batches = topic.batches()
    found = []
    for each in batches:
        is_marker = each.flags & 0x20
        texts = [("commit" if r.text[3] == "\1" else "abort") if is_marker else r.text for r in each.records]
        found.append((each.first, each.flags, texts))
    return topic.side.same(found, "shape")


@scenario
def test_misuse_gets_the_same_errors_and_writes_nothing(side):
    topic, name = side.topic(partitions=2), side.name()
    here, there = (topic.name, 0), (topic.name, 1)
    assert [Transactor(side.wire, name).init(ms) for ms in (0, 900_001)] == [50, 50]
    old = transactor(side, name)
    assert (old.send(topic.name, "k=outside"), old.commit(), old.abort()) == (BAD_STATE,) * 3
    assert old.add(here, (topic.name, 2)) == [55, 3]
    assert old.add(there) == [0]
    assert old.send(topic.name, "k=not added") == BAD_STATE
    new = transactor(side, name)
    assert (new.producer_id, new.epoch) == (old.producer_id, old.epoch + 2)
    assert (old.add(here), old.add(here, version=1)) == ([FENCED], [OLD_EPOCH])
    assert (old.commit(), old.commit(version=1), old.add_group(name)) == (FENCED, OLD_EPOCH, FENCED)
    assert (old.init(), old.init(version=3), old.send(topic.name, "k=fenced")) == (
        FENCED,
        OLD_EPOCH,
        OLD_EPOCH,
    )
    old.producer_id += 10**6
    assert (old.add(here), old.commit(), old.send(topic.name, "k=stranger")) == (
        [WRONG_ID],
        WRONG_ID,
        WRONG_ID,
    )
    assert topic.bounds() == (0, 0)

    new.write(topic.name, "k=1")
    assert new.send(topic.name, "k=beside it", transactional=False) == BAD_STATE
    nameless = new.request(topic.name, "k=nameless")["topic_data"][0]["partition_data"][0]["records"]
    assert topic.send(nameless).error == "transactional_id_authorization_failed"
    end(new, commit=True)
    assert (new.commit(), new.abort()) == (0, BAD_STATE)
    assert topic.bounds() == (0, 2)


@scenario
def test_readers_stop_at_the_first_open_transaction(side):
    topic, first, second = side.topic(), transactor(side), transactor(side)
    topic.write("k=plain", at=side.now)
    first.write(topic.name, "k=aborted", at=side.now)
    second.write(topic.name, "k=committed", at=side.now)
    end(second, commit=True)
    assert (topic.offset(LATEST, committed=True)[1], topic.offset(LATEST)[1]) == (1, 4)
    assert len(topic.fetch(0, committed=True).batches) == 1
    end(first, commit=False)
    with side.unrecorded():
        fetched = topic.fetch(0, committed=True)
    assert (fetched.stable_offset, fetched.aborted) == (5, [(first.producer_id, 1)])
    assert [texts for *_, texts in shape(topic)][3:] == [["commit"], ["abort"]]


@scenario
def test_offsets_count_once_their_transaction_commits(side):
    topic, producer, group = side.topic(), transactor(side), side.name()

    def fetched(stable):
        topics = [{"name": topic.name, "partition_indexes": [0]}]
        reply = side.wire.call("offset_fetch", 7, group_id=group, topics=topics, require_stable=stable)
        return [reply["topics"][0]["partitions"][0][name] for name in ("error_code", "committed_offset")]

    side.wire.call("find_coordinator", 3, key=group)
    assert producer.commit_offset(group, topic.name, 1) == BAD_STATE
    for offset, commit, before in ((5, True, -1), (9, False, 5)):
        assert (producer.add_group(group), producer.commit_offset(group, topic.name, offset)) == (0, 0)
        assert producer.commit_offset(group, topic.name, 7, member_id="stranger", generation_id=3) == 25
        assert (fetched(False), fetched(True)) == ([0, before], [88, -1])
        end(producer, commit=commit)
        assert fetched(True) == [0, 5]


@scenario(slow=True)
def test_compaction_drops_aborted_records_at_once_and_markers_after_their_data(side):
    topic, producer = side.topic({"delete.retention.ms": 0, "segment.ms": 1000 * HOUR}), transactor(side)
    limits = {"message.timestamp.after.max.ms": 10**6 * HOUR}
    topic.alter(limits)

    def next_round(record):
        topic.clock += 2000 * HOUR
        topic.write(record)
        side.settle()
        return shape(topic)

    for records, commit in (
        (("a=1", "b=1"), True),
        (("a=2", "c=2"), False),
        (("b=3",), True),
        (("b=4",), False),
    ):
        producer.write(topic.name, *records, at=topic.clock)
        end(producer, commit=commit)
    next_round("x=1")
    topic.compact()
    side.settle()
    assert [texts for *_, texts in shape(topic) if texts and "=" in texts[0]] == [["a=1"], ["b=3"], ["x=1"]]
    for record in ("a=5", "b=6", "x=2", "x=3", "x=4"):
        left = next_round(record)
    assert not any("commit" in texts for *_, texts in left)


@scenario(slow=True)
def test_an_open_transaction_holds_the_cleaner_back(side):
    topic, producer = side.topic(), transactor(side)
    topic.write("a=1", "a=2")
    topic.roll("a=3")
    producer.write(topic.name, "a=open", at=topic.clock)
    topic.roll("a=4")
    topic.roll("a=5")
    topic.compact()
    side.settle()
    assert [texts for *_, texts in shape(topic)] == [["a=2"], ["a=3"], ["a=open"], ["a=4"], ["a=5"]]


@scenario
def test_under_version_2_a_late_request_cannot_touch_the_next_transaction(side):
    topic, producer = side.topic(), TransactorV2(side.wire, side.name())
    assert producer.init(version=5) == 0
    producer.write(topic.name, "k=first", at=side.now)
    late_write, late_end = producer.request(topic.name, "k=late", at=side.now), producer.fields
    assert (producer.end(commit=False), producer.epoch) == (0, 1)
    eventually(lambda: producer.state() == "CompleteAbort")
    assert [producer.end(commit=each, **late_end) for each in (False, True)] == [0, BAD_STATE]
    producer.write(topic.name, "k=second", at=side.now)
    assert (producer.deliver(late_write), producer.end(commit=False, **late_end)) == (OLD_EPOCH, FENCED)
    assert (producer.state(), producer.end(commit=True)) == ("Ongoing", 0)
    eventually(lambda: producer.state() == "CompleteCommit")
    assert [texts for *_, texts in shape(topic)] == [["k=first"], ["abort"], ["k=second"], ["commit"]]
    assert (producer.end(commit=True), producer.end(commit=False), producer.epoch) == (BAD_STATE, 0, 3)


@scenario(tools="both")
def test_the_tool_describes_and_ends_a_transaction(side, tools):
    topic, producer = side.topic(), transactor(side)
    producer.write(topic.name, "k=open", at=side.now)

    def table(*arguments, varying):
        def tidy(out):
            titles, *rows = (line.split() for line in out.splitlines())
            return [{k: v for k, v in zip(titles, row, strict=False) if k not in varying} for row in rows]

        return tools.out("transactions", *arguments, tidy=tidy)

    where, ids = ("--topic", topic.name, "--partition", 0), ("ProducerId",)
    (row,) = table("list", "--transactional-id-pattern", producer.name, varying=ids)
    assert row["TransactionState"] == "Ongoing"
    times = ("CurrentTransactionStartTimeMs", "TransactionDurationMs")
    (row,) = table("describe", "--transactional-id", producer.name, varying=(*ids, *times))
    assert row["TopicPartitions"] == f"{topic.name}-0"
    (row,) = table("describe-producers", *where, varying=(*ids, "LastTimestamp"))
    assert row["CurrentTransactionStartOffset"] == "0"
    assert table("find-hanging", *where, "--max-transaction-timeout", 0, varying=()) == []
    tools.out("transactions", "abort", *where, "--start-offset", 0)
    side.reaches(lambda: topic.offset(LATEST, committed=True)[1], 2)
    tools.out("transactions", "forceTerminateTransaction", "--transactionalId", producer.name)
    assert producer.commit() == FENCED
