import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cordwood_client
from cordwood_client import IllegalState, blocking

# Development mode reports leaks and misuse, but also each callback that a busy machine has held up.
PRELUDE = """
import logging
logging.getLogger("asyncio").addFilter(lambda record: record.msg != "Executing %s took %.3f seconds")
from cordwood_client.blocking import *
"""


def run_python(broker, program):
    command = [sys.executable, "-X", "dev", "-c", PRELUDE + program]
    return subprocess.run(command, env=broker.environment, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("name", blocking.__all__)
def test_twins_offer_the_same_methods(name):
    def public(cls):
        return {attribute for attribute in dir(cls) if not attribute.startswith("_")}

    assert public(getattr(blocking, name)) == public(getattr(cordwood_client, name))


def test_threads_share_a_producer_and_each_keeps_its_order(shared_broker, topic):
    threads_before = set(threading.enumerate())
    with blocking.Producer(shared_broker.address, {"buffer.memory": 5000}) as producer:

        def write(key):
            return [producer.send(topic, b"%d" % n, key=key) for n in range(1000)][-1].result(60)

        with ThreadPoolExecutor() as pool:
            assert max(last.offset for last in pool.map(write, [b"a", b"b", b"c"])) == 2999
    with blocking.Consumer(shared_broker.address, {"auto.offset.reset": "earliest"}) as consumer:
        consumer.subscribe(topic)
        records = list(itertools.islice(consumer, 2999))
        assert consumer.position((topic, 0)) == 2999
        records += consumer.poll(60)
    for key in (b"a", b"b", b"c"):
        assert [int(record.value) for record in records if record.key == key] == list(range(1000))
    assert set(threading.enumerate()) <= threads_before
    with pytest.raises(IllegalState, match="closed"):
        producer.flush()


async def test_it_works_inside_a_running_event_loop(admin, topic):
    assert admin.create_topic(topic).name == topic


def test_a_slow_callback_is_no_complaint_but_a_leak_is(shared_broker):
    program = """
import asyncio, socket, time
async def slow():
    time.sleep(0.11)
asyncio.run(slow())
socket.socket()
"""
    stderr = run_python(shared_broker, program).stderr
    assert "ResourceWarning" in stderr
    assert "Executing" not in stderr


def test_clients_left_open_finish_their_work_quietly(shared_broker, topic, read_all):
    program = f"""
Admin().list_topics()
consumer = Consumer(None, {{"allow.auto.create.topics": True}})
consumer.subscribe({topic!r})
consumer.poll(0.01)
producer = Producer(None, {{"linger.ms": "1m"}})
producer.send({topic!r}, b"unflushed")
"""
    result = run_python(shared_broker, program)
    assert (result.returncode, result.stderr) == (0, "")
    assert [record.value for record in read_all(shared_broker.address, topic)] == [b"unflushed"]


def test_a_consumer_is_usable_after_ctrl_c(shared_broker, admin, topic):
    admin.create_topic(topic)
    program = f"""
import signal, sys, threading, time
main = threading.get_ident()
signal.signal(signal.SIGINT, signal.default_int_handler)

def press_ctrl_c_once_it_waits():
    def callers(frame):
        return [frame.f_code.co_name, *callers(frame.f_back)] if frame else []
    while callers(sys._current_frames()[main])[:2] != ["wait", "result"]:
        time.sleep(0.01)
    signal.pthread_kill(main, signal.SIGINT)

with Consumer(None, {{"auto.offset.reset": "earliest"}}) as consumer, Producer() as producer:
    consumer.subscribe({topic!r})
    try:
        threading.Timer(0, press_ctrl_c_once_it_waits).start()
        consumer.poll()
    except KeyboardInterrupt:
        producer.send({topic!r}, b"after")
    print(next(consumer).value)
"""
    result = run_python(shared_broker, program)
    assert (result.returncode, result.stdout, result.stderr) == (0, "b'after'\n", "")
