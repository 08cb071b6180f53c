"""The alert rules, judged by promtool: on made-up series, and on what a real broker serves."""

import json
import re
import subprocess

import pytest

from cordwood_client.blocking import Admin
from support.manual import ROOT
from support.metrics import Metrics
from support.programs import require

pytestmark = pytest.mark.cordwood({"cordwood.mode": "exact"})

RULES = ROOT / "prometheus" / "alerts.yml"
SIZE, TOTAL = {"cordwood_log_size_bytes": "1000x3000"}, {"cordwood_disk_total_bytes": "1000x3000"}
# For each alert: a series, its values by the minute when well and when not, the minute, and other series.
CASES = {
    "GroupWillLoseRecords": ("cordwood_group_time_to_limit_seconds", "30000x9", "600x9", 0, {}),
    "GroupHasLittleHeadroom": ("cordwood_group_headroom_bytes", "200x9", "50x9", 0, SIZE),
    "GroupLostRecords": ("cordwood_expired_unread_records_total", "7x30", "_x20 7x9", 21, {}),
    "RecordsExpiredOnArrival": ("cordwood_expired_on_arrival_records_total", "0x30", "0x20 7x9", 21, {}),
    "HoldNearlyFull": ("cordwood_log_hold_fullness_ratio", "0.5x9", "0.9x9", 0, {}),
    "HoldGaveWay": ("cordwood_hold_overflow_records_total", "3x30", "3x20 7x9", 21, {}),
    "HoldUnknown": ("cordwood_log_hold_known", "0x5 1x9", "0x20", 10, {}),
    "BrokerDown": ("up", "1x30", "1 0x30", 20, {"cordwood_info": "1 stale"}),
    "PartitionsOffline": ("cordwood_offline_partitions", "2 0x9", "2x9", 1, {}),
    "PartitionsUnderReplicated": ("cordwood_partition_under_replicated", "1x2 0x9", "1x9", 5, {}),
    "MetadataDisconnected": ("cordwood_metadata_connected", "0 1x9", "0x9", 1, {}),
    "CleanerFailing": ("cordwood_cleaner_failing_partitions", "1 0x9", "1x9", 5, {}),
    "DiskFull": ("cordwood_disk_full", "1 0x9", "1x9", 1, {}),
    "DiskNearlyFull": ("cordwood_disk_free_bytes", "200x9", "50x9", 5, TOTAL),
    "ReplicaDamaged": ("cordwood_replica_damaged", "0x9", "1x9", 0, {}),
    "ErasurePending": ("cordwood_erasures_pending", "1x30 0x40", "1x70", 60, {}),
    "TombstonesHeldBack": ("cordwood_log_tombstone_holdback_offsets", "9x99 0x1400", "9x1500", 1440, {}),
    "RemovalPaused": ("cordwood_log_removal_paused", "1x99 0x1400", "1x1500", 1440, {}),
}


def assert_firing(directory, series, minute, alerts):
    """Exactly those."""
    require("promtool")
    expected = [{"labels": f'{{alertname="Cordwood{name}"}}', "value": 1} for name in alerts]
    query = 'group by (alertname) (ALERTS{alertstate="firing"})'
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [{"expr": query, "eval_time": f"{minute}m", "exp_samples": expected}],
    }
    (path := directory / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [test]}))
    run = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def scraped(broker):
    """Without the series of the machine's disk, which may be full for other reasons."""
    return {
        f"{each.name}{{{','.join(f'{key}={json.dumps(value)}' for key, value in each.labels.items())}}}": str(
            each.value
        )
        for each in Metrics(broker.bootstrap_servers).samples
        if each.name != "cordwood_disk_free_bytes"
    }


@pytest.mark.parametrize("alert", CASES)
def test_an_alert_fires_only_when_it_should(tmp_path, alert):
    name, healthy, ailing, minute, others = CASES[alert]
    assert_firing(tmp_path, {name: healthy, **others}, minute, [])
    assert_firing(tmp_path, {name: ailing, **others}, minute, [alert])


def test_each_alert_has_a_case_and_names_only_series_that_exist(cordwood_broker):
    text, families = RULES.read_text(), Metrics(cordwood_broker.bootstrap_servers).families
    assert re.findall(r"alert: Cordwood(\w+)", text) == list(CASES)
    served = {each.name + "_total" * (each.type == "counter") for each in families}
    assert set(re.findall(r"cordwood_\w+", text)) <= served


def test_a_nearly_full_size_limit_fires_before_the_loss(cordwood_broker, tmp_path):
    broker = cordwood_broker
    broker.create_topic("t", config={"retention.bytes": 1_000_000})
    with Admin(broker.bootstrap_servers) as admin:
        admin.alter_group_offsets("g", {("t", 0): 0})
    assert_firing(tmp_path, scraped(broker), 0, [])
    for _ in range(19):
        broker.produce("t", bytes(50_000))
    assert_firing(tmp_path, scraped(broker), 0, ["GroupWillLoseRecords", "GroupHasLittleHeadroom"])
    broker.advance("1h")
    assert_firing(tmp_path, scraped(broker), 0, ["GroupHasLittleHeadroom"])


def test_a_group_whose_offsets_expired_long_ago_fires_before_and_after_the_loss(cordwood_broker, tmp_path):
    broker = cordwood_broker
    broker.create_topic("t", config={"retention.ms": "30d"})
    broker.produce("t", "unread")
    with Admin(broker.bootstrap_servers) as admin:
        admin.alter_group_offsets("g", {("t", 0): 0})
    broker.advance("8d")
    broker.restart()
    for duration, alerts in (("21d", []), ("20h", ["GroupWillLoseRecords"]), ("5h", ["GroupLostRecords"])):
        broker.advance(duration)
        assert_firing(tmp_path, scraped(broker), 0, alerts)
