"""What outlasts a stop or a crash, and settings that take a restart."""

from interop.parity.batches import sized
from interop.parity.scenario import scenario
from interop.parity.side import OK
from support.ports import reserve_port
from support.wire import Wire


def second_listener(side, port):
    """Settings for one more listener, which advertises an address that it does not listen on."""
    first = f"PLAINTEXT://{side.broker.address}"
    listeners = side.broker.process.settings.get("listeners", first)
    return {
        "listeners": f"{listeners},INSIDE://127.0.0.1:{port}",
        "advertised.listeners": f"{first},INSIDE://localhost:{port}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT",
    }


def advertised(address):
    with Wire(address) as wire:
        (broker,) = wire.call("metadata", 11)["brokers"]
    return f"{broker['host']}:{broker['port']}"


@scenario(alone=True)
def test_a_clean_restart_with_other_settings_and_then_a_crash(side):
    """One scenario, since each start of Kafka takes many seconds."""
    trimmed, emptied, backdated, compacted, both = (side.topic() for _ in range(5))
    backdated.write("a=1", producer=(7, 0, 0))
    trimmed.write("a=1", "b=2", at=side.now, producer=(7, 0, 0))
    trimmed.delete_records(1)
    emptied.write("a=1", at=side.now, producer=(7, 0, 0))
    emptied.alter({"retention.bytes": 0})
    side.reaches(emptied.bounds, (1, 1))
    emptied.alter({"retention.bytes": None})
    compacted.write(sized(2000, "big"), "a=1", "a=2", "b=null")
    compacted.roll("a=3")
    compacted.compact({"min.cleanable.dirty.ratio": 0.5})
    side.settle()
    before = compacted.batches()

    port = reserve_port()
    with side.restarted(
        {**second_listener(side, port), "log.cleaner.enable": "false", "auto.create.topics.enable": "false"}
    ):
        for topic in (trimmed, emptied, backdated, compacted, both):
            topic.ready()
        assert (trimmed.records(), emptied.bounds()) == ({1: "b=2"}, (1, 1))
        assert trimmed.produce("a=1", "b=2", at=side.now, producer=(7, 0, 0)).offset == 0
        side.differs(lambda: emptied.write("a=1", at=side.now, producer=(7, 0, 0)), kafka=1, cordwood=0)
        side.differs(lambda: backdated.write("a=1", producer=(7, 0, 0)), kafka=1, cordwood=0)
        assert compacted.batches() == before
        assert compacted.batches()[0].horizon == before[0].horizon

        assert advertised(side.broker.address) == side.broker.address
        assert advertised(f"127.0.0.1:{port}") == f"localhost:{port}"

        absent = side.name()
        side.metadata(absent, create=True)
        both.alter({"cleanup.policy": "compact,delete", "retention.ms": 1})
        both.write("k=v")
        for _ in range(2):
            witness = side.topic({"retention.ms": 1})
            witness.write("k=v")
            side.reaches(witness.bounds, (1, 1))
        assert both.bounds() == (0, 1), "without the cleaner, nothing trims a compacted log"
        side.differs(lambda: both.batches()[0].leader_epoch > 0, kafka=True, cordwood=False)
        assert side.metadata(absent)["partitions"] == []

        assert trimmed.delete_records(2) == (OK, 2)
        trimmed.write("c=3", at=side.now)

    trimmed.ready()
    side.differs(trimmed.records, kafka={1: "b=2", 2: "c=3"}, cordwood={2: "c=3"})
    side.reaches(both.bounds, (1, 1))
    compacted.ready().roll("end=1")
    side.settle()
    with side.unrecorded():
        assert list(compacted.records()) == [0, 2, 3, 4, 5], "what was clean is still known to be"
