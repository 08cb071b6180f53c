import signal
import subprocess

import pytest

from cordwood_client.tools import consumer_groups
from support.broker import CORDWOOD
from support.group_members import Bundled, share_out, write


@pytest.fixture
def tool(shared_broker, capsys):
    def run(line, status=0):
        try:
            result = consumer_groups.main(["--bootstrap-server", shared_broker.address, *line.split()])
        except SystemExit as exit:
            result = exit.code
        output = capsys.readouterr()
        assert result == status, output
        return output

    return run


@pytest.fixture
def group(shared_broker, admin, topic):
    """At offset 3 of the ten records in the topic of the same name."""
    admin.create_topic(topic)
    write(shared_broker.address, topic, range(10))
    admin.alter_group_offsets(topic, {(topic, 0): 3})
    return topic


def last_row(output):
    return output.out.splitlines()[-1].split()


@pytest.mark.parametrize(("mode", "lag"), [("exact", "0"), ("kafka", "7")])
def test_offsets_that_expired_unread_are_shown_apart_from_lag(tool, admin, group, mode, lag):
    admin.alter_topic_config(group, {"cordwood.mode": mode})
    assert last_row(tool(f"--describe --group {group}"))[3:6] == ["3", "10", "7"]
    admin.delete_records(group, 0, -1)
    output = tool(f"--describe --group {group}")
    assert last_row(output)[3:6] == ["3", "10", lag]
    assert f"7 offset(s) of {group}-0 expired unread" in output.err


@pytest.mark.parametrize(
    ("scenario", "offset"),
    [
        ("--to-earliest", 1),
        ("--to-latest", 10),
        ("--to-current", 3),
        ("--to-offset 0", 1),
        ("--shift-by -1", 2),
        ("--shift-by 99", 10),
        ("--to-datetime 2001-01-01T00:00:00.000+02:00", 1),
        ("--to-datetime 2999-01-01T00:00:00.000", 10),
        ("--by-duration P1DT1H", 1),
        ("--by-duration 2h", 1),
    ],
)
def test_a_reset_takes_effect_only_with_execute(tool, admin, group, scenario, offset):
    admin.delete_records(group, 0, 1)
    line = f"--reset-offsets --group {group} --all-topics {scenario}"
    assert last_row(tool(line)) == [group, group, "0", str(offset)]
    assert admin.group_offsets(group) == {(group, 0): 3}
    tool(f"{line} --execute")
    assert admin.group_offsets(group) == {(group, 0): offset}


def test_an_export_can_be_applied_to_another_group(tool, admin, group, tmp_path):
    plan = tmp_path / "plan.csv"
    plan.write_text(tool(f"--reset-offsets --group {group} --topic {group}:0 --shift-by 2 --export").out)
    tool(f"--reset-offsets --group {group}-copy --from-file {plan} --execute")
    assert admin.group_offsets(f"{group}-copy") == {(group, 0): 5}
    plan.write_text("topic,partition,offset\n")
    assert "has no offsets" in tool(f"--reset-offsets --group {group} --from-file {plan}", 1).err


def test_a_group_can_be_changed_only_once_its_members_have_gone(tool, shared_broker, admin, group):
    with Bundled(shared_broker.address, group, group, {"enable.auto.commit": False}) as member:
        share_out([member], 1)
        assert tool("--list --state stable").out.split() == ["GROUP", "STATE", group, "Stable"]
        assert (
            "state is Stable"
            in tool(f"--reset-offsets --group {group} --all-topics --to-latest --execute", 1).out
        )
        assert "is subscribed" in tool(f"--delete-offsets --group {group} --topic {group}", 1).out
        assert "Stop them first" in tool(f"--delete --group {group}", 1).out
    assert admin.group_offsets(group) == {(group, 0): 3}
    assert last_row(tool(f"--delete-offsets --group {group} --topic {group}")) == [group, "0", "Successful"]
    assert admin.group_offsets(group) == {}
    assert "was successful" in tool(f"--delete --group {group}").out
    assert "does not exist" in tool(f"--describe --group {group}", 1).out


@pytest.mark.parametrize(
    "line",
    [
        "--describe",
        "--list --state asleep",
        "--delete --group g --dry-run",
        "--delete --group g --topic t",
        "--reset-offsets --group g --topic t",
        "--reset-offsets --group g --to-latest",
        "--reset-offsets --group g --topic t:x --to-latest",
        "--reset-offsets --group g --topic t --by-duration P",
    ],
)
def test_a_usage_error_is_one_line(tool, line):
    assert tool(line, 1).err.count("\n") == 1


def test_the_console_consumer_commits_exactly_what_it_printed(shared_broker, admin, group):
    def consume(*flags):
        return shared_broker.run(
            "console-consumer", "--topic", group, "--group", group, *flags
        ).stdout.split()

    assert consume("--from-beginning", "--max-messages", 2) == ["3", "4"]
    assert consume("--exit-at-end") == ["5", "6", "7", "8", "9"]

    write(shared_broker.address, group, range(10, 100_000))
    command = [CORDWOOD, "console-consumer", "--topic", group, "--group", group]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=shared_broker.environment) as process:
        first = process.stdout.readline()
        process.send_signal(signal.SIGINT)
        printed = [int(line) for line in (first, *process.stdout)]
    assert printed == list(range(10, admin.group_offsets(group)[group, 0]))
