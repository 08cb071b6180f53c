"""Kafka's own tool reads the segments that Cordwood has freed bytes from."""

import re

from cordwood_client import blocking
from support.kafka import run_tool
from support.programs import require

MIB = 1 << 20


def dump(path, *flags):
    printed = run_tool("dump-log", "--files", path, *flags)
    complaint = "[Mm]ismatch|invalid|out of order|isvalid: false|Exception"
    assert not re.search(complaint, printed.stdout + printed.stderr), printed
    return printed.stdout


def offsets_in(log):
    return [int(each) for each in re.findall(r"(?m)^\| offset: (\d+)", dump(log, "--deep-iteration"))]


def test_a_segment_with_a_hole_and_one_with_erased_records(broker):
    require("java", "mvn")
    with blocking.Admin(broker.address) as admin, blocking.Producer(broker.address) as producer:
        admin.create_topic("t")
        for number in range(180):
            producer.send("t", b"x" * (MIB // 2), key=b"%d" % number).result()
        admin.delete_records("t", 0, 40)
        admin.clean("t")
        log = broker.data_dir / "t-0" / f"{0:020}.log"
        assert log.stat().st_size - log.stat().st_blocks * 512 > 19 * MIB
        assert offsets_in(log) == list(range(40, 180))
        for index in ("index", "timeindex"):
            assert "offset: 179" in dump(log.with_suffix(f".{index}"))

        admin.erase("t", [b"40", b"100"])
        (log,) = (each for each in log.parent.glob("*.log") if each.stat().st_size)
        assert offsets_in(log) == [each for each in range(41, 180) if each != 100]
