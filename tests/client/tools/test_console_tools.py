import contextlib
import os
import pty
import signal
import subprocess
import sys
from subprocess import PIPE

import pytest

KEYED = ("--property", "parse.key=true", "--property", "key.separator=:")


@pytest.fixture
def start(shared_broker, topic):
    """Starts a console tool on the test's topic, with binary pipes."""
    with contextlib.ExitStack() as stack:

        def start(tool, *arguments, **streams):
            command = [sys.executable, "-m", "cordwood", f"console-{tool}", "--topic", topic, *arguments]
            streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE} | streams
            process = stack.enter_context(subprocess.Popen(command, env=shared_broker.environment, **streams))
            stack.callback(process.kill)
            return process

        yield start


def finish(process, input=None):
    out, err = process.communicate(input, timeout=120)
    return process.returncode, out, err.decode()


def test_bytes_pass_unchanged_but_for_line_endings(start):
    text = "\u2013create \u201cx\u201d\u00a0".encode()
    assert finish(start("producer"), b"\xef\xbb\xbfone\r\n\n\xff\x00\n" + text) == (0, b"", "")
    assert finish(start("consumer", "--from-beginning", "--exit-at-end")) == (
        0,
        b"one\n\n\xff\x00\n" + text + b"\n",
        "Processed a total of 4 messages\n",
    )
    assert (
        finish(start("consumer", "--partition", "0", "--offset", "2", "--max-messages", "1"))[1]
        == b"\xff\x00\n"
    )
    status, out, err = finish(start("consumer", "--timeout-ms", "50"))
    assert (status, out, err.splitlines()[-1]) == (0, b"", "Processed a total of 0 messages")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_lone_line_arrives_at_once_and_a_signal_ends_both_tools(start, admin, topic, stop):
    admin.create_topic(topic)
    consumer, producer = start("consumer", "--from-beginning"), start("producer")
    for line in (b"first\n", b"second\n"):
        producer.stdin.write(line)
        producer.stdin.flush()
        assert consumer.stdout.readline() == line
    for process in (producer, consumer):
        process.send_signal(stop)
        process.wait(120)
    assert finish(producer) == (0, b"", "")
    assert finish(consumer) == (0, b"", "Processed a total of 2 messages\n")


def test_a_terminal_gets_a_prompt(start, shared_broker, topic, read_all):
    keyboard, terminal = pty.openpty()
    producer = start("producer", stdin=terminal, stdout=terminal)
    assert os.read(keyboard, 1) == b">"
    os.write(keyboard, b"typed\n\x04")
    assert producer.wait(120) == 0
    os.close(keyboard)
    os.close(terminal)
    assert [record.value for record in read_all(shared_broker.address, topic)] == [b"typed"]


def test_a_closed_pipe_ends_the_consumer_quietly(start):
    finish(start("producer"), (b"x" * 100 + b"\n") * 5000)
    consumer = start("consumer", "--from-beginning")
    consumer.stdout.readline()
    consumer.stdout.close()
    assert (consumer.wait(120), consumer.stderr.read()) == (0, b"")


def test_a_refused_record_is_reported_and_the_rest_are_written(start, shared_broker, admin, topic, read_all):
    admin.create_topic(topic, config={"max.message.bytes": 500})
    status, _, err = finish(start("producer"), b"\n".join([b"a", b"x" * 600, b"b", b"x" * 2_000_000, b"c"]))
    assert status == 1
    assert sorted(line[-8:] for line in err.splitlines()) == ["(line 2)", "(line 4)"]
    assert [record.value for record in read_all(shared_broker.address, topic)] == [b"a", b"b", b"c"]


def test_a_refusal_is_reported_while_the_input_is_still_open(start, admin, topic):
    admin.create_topic(topic, config={"max.message.bytes": 500})
    producer = start("producer")
    producer.stdin.write(b"x" * 600 + b"\n")
    producer.stdin.flush()
    assert b"max.message.bytes" in producer.stderr.readline()
    assert finish(producer) == (1, b"", "")


def test_a_line_without_a_separator_stops_after_the_lines_before_it(start, shared_broker, topic, read_all):
    status, _, err = finish(start("producer", *KEYED), b"a:1\nplain\nb:2\n")
    assert (status, "line number 2: 'plain'" in err) == (1, True)
    assert [record.key for record in read_all(shared_broker.address, topic)] == [b"a"]


def test_keyless_records_on_a_compacted_topic_get_one_warning(start, admin, topic):
    admin.create_topic(topic, config={"cleanup.policy": "compact"})
    assert finish(start("producer", *KEYED), b"a:1\n") == (0, b"", "")
    status, _, err = finish(start("producer"), b"a:1\nb:2\n")
    assert (status, err.count("\n"), "parse.key=true" in err) == (0, 1, True)


def test_a_record_that_cannot_be_deserialized_stops_or_is_skipped(start):
    finish(start("producer"), b"\x00\x01\nbad\n\x00\x02\n")
    flags = ("--from-beginning", "--exit-at-end", "--value-deserializer", "ShortDeserializer")
    assert finish(start("consumer", *flags))[:2] == (1, b"1\n")
    assert finish(start("consumer", *flags, "--skip-message-on-error"))[:2] == (0, b"1\n2\n")
