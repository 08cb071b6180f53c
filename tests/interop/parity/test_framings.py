"""Which framings of compressed records a broker takes, and whether Kafka's consumer can then read them."""

from interop.parity.scenario import scenario
from interop.parity.side import OK
from support.framings import ACCEPTED, RECORDS, REFUSED, framed

TEXTS = [f"{key.decode()}={value.decode()}" for key, value in RECORDS]


@scenario(tools="java")
def test_the_framings_that_are_accepted(side, tools):
    topic = side.topic()
    errors = {name: topic.send(bytes(framed(name, topic.clock))).error for name in ACCEPTED}
    assert errors == dict.fromkeys(ACCEPTED, OK)
    assert [each.outline[2] for each in topic.batches()] == [TEXTS] * len(ACCEPTED)
    count = len(RECORDS) * len(ACCEPTED)
    read = tools.run(
        "console-consumer", "--topic", topic.name, "--partition", 0, "--offset", 0, "--max-messages", count
    )
    assert read.out.splitlines() == [value.decode() for _, value in RECORDS] * len(ACCEPTED)


@scenario
def test_the_framings_that_are_refused(side):
    topic = side.topic()
    with side.unrecorded():
        errors = {name: topic.send(bytes(framed(name, topic.clock))).error for name in REFUSED}
    assert [name for name, error in errors.items() if error == OK] == []
    side.differs(
        set(errors.values()), kafka={"invalid_record", "unknown_server_error"}, cordwood={"invalid_record"}
    )
    assert topic.bounds() == (0, 0)
