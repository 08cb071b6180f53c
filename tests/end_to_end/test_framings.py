"""Logs that hold framings which a broker does not write itself: Kafka's logs, and those of format 1."""

import json
import time

from cordwood.cli.inspect import main as inspect
from cordwood.records import stamp
from cordwood_client.blocking import Admin
from support.framings import ACCEPTED, ONCE_STORED, RECORDS, framed
from support.record_batches import batch

SEGMENT = f"{0:020}.log"


def log_of(names):
    batches = [framed(name, int(time.time() * 1000)) for name in names]
    for number, each in enumerate(batches):
        stamp(each, number * len(RECORDS), 0)
    return b"".join(batches)


def test_inspect_reads_all_that_kafka_accepts(tmp_path, capsys):
    end = len(ACCEPTED) * len(RECORDS)
    (folder := tmp_path / "t-0").mkdir()
    (folder / SEGMENT).write_bytes(log_of(ACCEPTED))
    (folder / f"{end:020}.log").write_bytes(batch(end, (b"other", b"1")))
    assert inspect([str(tmp_path), "--json", "--config=cleanup.policy=compact"]) == 0
    assert json.loads(capsys.readouterr().out)["records_lost"] == end - len(RECORDS)
    assert inspect([str(tmp_path), "--json", "--key=b"]) == 0
    assert json.loads(capsys.readouterr().out)["records"] == len(ACCEPTED)


def test_lz4_that_is_no_longer_admitted_is_still_read_and_compacted(broker):
    def read():
        done = broker.run("console-consumer", "--topic", "t", "--from-beginning", "--exit-at-end")
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    with Admin(broker.address) as admin:
        admin.create_topic("t", config={"retention.ms": -1})
    broker.stop()
    (broker.data_dir / "t-0" / SEGMENT).write_bytes(log_of(ONCE_STORED))
    broker.start()
    values = [value.decode() for _, value in RECORDS]
    assert read() == values * len(ONCE_STORED)
    broker.run("console-producer", "--topic", "t", "--property", "parse.key=true", input="a\tnew\n")
    broker.run("configs", "--alter", "--topic", "t", "--add-config", "cleanup.policy=compact")
    assert broker.run("clean", "--topic", "t").returncode == 0
    assert read() == [values[1], "new"]
