"""What the console producer writes, and what the console consumer and consumer-groups print."""

import re

from interop.parity.groups import Group
from interop.parity.scenario import scenario


def properties(flag, *pairs):
    return [part for pair in pairs for part in (flag, pair)]


def written(topic):
    """Producers batch and stamp records as they please, so only the contents are compared."""
    with topic.side.unrecorded():
        return [(record.text, record.headers) for stored in topic.batches() for record in stored.records]


@scenario(tools="both")
def test_console_producer(side, tools):
    def produce(text, *pairs):
        topic = side.topic()
        arguments = ("--topic", topic.name, *properties("--reader-property", *pairs))
        assert tools.out("console-producer", *arguments, input=text) == ""
        return written(topic)

    assert produce("a\tb\n\nlast") == [("null=a\tb", []), ("null=", []), ("null=last", [])]
    keyed = produce(
        "a:null\nb:\nc:NIL\nNIL:d:e\nbare\n",
        "parse.key=true",
        "key.separator=:",
        "null.marker=NIL",
        "ignore.error=true",
    )
    assert [text for text, _ in keyed] == ["a=<null>", "b=", "c=null", "null=d:e", "null=bare"]
    assert produce("h:1,i:\tk\tv\n", "parse.headers=true", "parse.key=true") == [
        ("k=v", [(b"h", b"1"), (b"i", b"")])
    ]


@scenario(tools="both")
def test_console_producer_sends_a_key_to_the_same_partition(side, tools):
    topic = side.topic(partitions=5)
    lines = "".join(f"{'key' * (number % 4)}{number}\tv\n" for number in range(40))
    flags = ("--reader-property", "parse.key=true", "--compression-codec", "zstd")
    tools.out("console-producer", "--topic", topic.name, *flags, input=lines)
    shares = side.same([written(topic.partition(index)) for index in range(5)])
    assert all(shares)
    assert sum(map(len, shares)) == 40


@scenario(tools="both")
def test_console_producer_refusals(side, tools):
    produce = ("console-producer", "--topic", side.topic({"cleanup.policy": "compact"}).name)
    keyed = ("--reader-property", "parse.key=true")
    tools.fails(
        *produce, *keyed, input="k\tv\nbare\n", saying="No key separator found on line number 2: 'bare'"
    )
    tools.fails(*produce, "--sync", input="v\n", saying="Compacted topic cannot accept message without key")
    refused = tools.run(*produce, input="v\n")
    assert "Compacted topic cannot accept message without key" in refused.err
    assert refused.status == (0 if tools.are_java else 1)
    assert tools.are_java or "are refused" in refused.err


@scenario(tools="both")
def test_console_consumer(side, tools):
    topic = side.topic()
    topic.write("gone=1", "null=plain", "b=", "c=null", at=1000)
    topic.write("d=é", at=2000, headers=[("h", b"1"), ("i", None)], codec="snappy")
    topic.delete_records(1)
    consume = ("console-consumer", "--topic", topic.name)
    everything = (*consume, "--from-beginning", "--max-messages", 4)
    assert tools.out(*everything) == "plain\n\nnull\né\n"
    fields = [
        f"print.{field}=true" for field in ("key", "headers", "delivery", "offset", "partition", "timestamp")
    ]
    lines = tools.out(
        *everything, *properties("--formatter-property", *fields, "null.literal=NIL")
    ).splitlines()
    assert lines[2] == "CreateTime:1000\tPartition:0\tOffset:3\tDelivery:NOT_PRESENT\tNO_HEADERS\tc\tNIL"
    assert lines[3].endswith("\th:1,i:NIL\td\té")
    separators = properties("--formatter-property", "print.key=true", "key.separator=-", "line.separator=;")
    assert (
        tools.out(*consume, "--partition", 0, "--offset", 2, "--max-messages", 2, *separators) == "b-;c-null;"
    )
    assert (
        tools.out(
            "console-consumer", "--include", f"{side.prefix}-.*", "--from-beginning", "--max-messages", 1
        )
        == "plain\n"
    )
    idle = tools.run(*consume, "--partition", 0, "--timeout-ms", 300)
    assert (idle.status, idle.out) == (0, "")
    assert "Processed a total of 0 messages" in idle.err
    tools.fails(*consume, "--offset", 1, saying="partition")


@scenario(tools="both")
def test_a_group_commits_only_what_was_printed(side, tools):
    topic, group = side.topic(), Group(side)
    topic.write("k=1", "k=2", "k=3", "k=4")
    consume = ("console-consumer", "--topic", topic.name, "--group", group.name, "--from-beginning")
    assert tools.out(*consume, "--max-messages", 2) == "1\n2\n"
    assert group.committed(topic) == 2
    assert tools.out(*consume, "--max-messages", 1) == "3\n"


def rows(text):
    return [line.split() for line in text.splitlines() if line.strip()]


@scenario(tools="both")
def test_consumer_groups_describe(side, tools):
    def anonymous(text):
        """Member ids and ports are masked at their own width, which keeps the columns."""
        text = re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "u" * 36, text)
        return text.replace(side.broker.address, "a" * len(side.broker.address))

    topic = side.topic()
    group = Group(side).join(topic)
    topic.write(*["k=v"] * 10)
    group.commit(topic, 3)
    topic.delete_records(-1)
    describe = ("consumer-groups", "--describe", "--group", group.name)
    assert rows(tools.out(*describe, tidy=anonymous))[1][:6] == [group.name, topic.name, "0", "3", "10", "7"]
    assert rows(tools.out(*describe, "--members", tidy=anonymous))[1][2:] == ["/127.0.0.1", "tests", "1"]
    assert f"{topic.name}:0" in tools.out(*describe, "--members", "--verbose", tidy=anonymous)
    assert rows(tools.out(*describe, "--state", tidy=anonymous))[1][-3:] == ["range", "Stable", "1"]
    assert [group.name] in rows(tools.run("consumer-groups", "--list").out)
    assert [group.name, "Stable"] in rows(tools.run("consumer-groups", "--list", "--state").out)
    busy = tools.run(
        "consumer-groups",
        "--reset-offsets",
        "--group",
        group.name,
        "--all-topics",
        "--to-latest",
        "--execute",
    )
    assert f"Assignments can only be reset if the group '{group.name}' is inactive" in busy.out + busy.err
    group.leave()
    assert rows(tools.out(*describe))[1][-3:] == ["-", "-", "-"]
    assert f"Consumer group '{group.name}' has no active members." in tools.run(*describe).err


@scenario(tools="both")
def test_consumer_groups_reset_and_delete(side, tools):
    topic, group = side.topic(), Group(side)
    topic.write(*(("k=v", 1000 * second) for second in range(10)))
    topic.delete_records(2)
    reset = ("consumer-groups", "--reset-offsets", "--group", group.name, "--topic", topic.name)
    for how, offset in (
        ("--to-earliest", 2),
        ("--to-offset 99", 10),
        ("--shift-by -4", 2),
        ("--to-datetime 1970-01-01T00:00:06.500", 7),
    ):
        group.commit(topic, 5)  # Each time, since offsets here expire after a minute.
        assert rows(tools.out(*reset, *how.split(), "--dry-run"))[1] == [
            group.name,
            topic.name,
            "0",
            str(offset),
        ]
    assert group.committed(topic) == 5
    group.commit(topic, 5)
    plan = tools.out(*reset, "--shift-by", 1, "--dry-run", "--export")
    assert plan.split() == [f"{topic.name},0,6"]
    tools.out(*reset[:4], "--from-file", tools.file("plan", plan.strip()), "--execute")
    assert group.committed(topic) == 6
    assert "Successful" in tools.out(
        "consumer-groups", "--delete-offsets", "--group", group.name, "--topic", topic.name
    )
    assert group.committed(topic) == -1
    doomed = Group(side)
    doomed.commit(topic, 1)
    deleted = tools.out("consumer-groups", "--delete", "--group", doomed.name)
    assert deleted == f"Deletion of requested consumer groups ('{doomed.name}') was successful.\n"
    assert doomed.committed(topic) == -1
    missing = tools.run("consumer-groups", "--describe", "--group", doomed.name)
    words, status = ("GroupIdNotFoundException", 0) if tools.are_java else ("does not exist.", 1)
    assert (words in missing.out, missing.status) == (True, status)


@scenario(tools="both")
def test_console_producer_reads_lines_and_partitions_as_java_does(side, tools):
    topic = side.topic(partitions=2)
    flags = properties("--reader-property", "parse.headers=true", "parse.key=true", r"headers.separator=\|")
    flags += properties(
        "--command-property",
        "partitioner.class=org.apache.kafka.clients.producer.RoundRobinPartitioner",
        "schema.registry.url=unused",
    )
    tools.out("console-producer", "--topic", topic.name, *flags, input="a:1|b:2|\tk\t1\rc:3\tk\t2\r")
    assert side.same(sorted(written(topic.partition(index)) for index in range(2))) == [
        [("k=1", [(b"a", b"1"), (b"b", b"2")])],
        [("k=2", [(b"c", b"3")])],
    ]


@scenario(tools="both")
def test_console_consumer_starts_a_duration_ago(side, tools):
    topic = side.topic()
    topic.write("k=old", at=side.now - 7_200_000)
    topic.write("k=new", at=side.now)
    flags = properties(
        "--command-property",
        "auto.offset.reset=by_duration:PT1H",
        "partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
    )
    assert tools.out("console-consumer", "--topic", topic.name, *flags, "--max-messages", 1) == "new\n"


@scenario(tools="both")
def test_consumer_groups_validates_a_pattern(side, tools):
    assert "is valid" in tools.out("consumer-groups", "--validate-regex", "a.*")
    assert "`[` is invalid: " in tools.run("consumer-groups", "--validate-regex", "[").out
