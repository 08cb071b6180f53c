"""`backup` and `restore`, as processes against running brokers."""

import json
import shutil
import time

import pytest

from cordwood_client import TopicPartition
from cordwood_client.blocking import Admin, Consumer, Producer
from cordwood_client.errors import TopicAlreadyExists
from support.disk_contents import searchable
from support.waiting import eventually


@pytest.fixture
def admin(shared_broker):
    with Admin(shared_broker.address) as client:
        for topic in client.list_topics():
            client.alter_topic_config(topic, delete=["cordwood.removal.paused"])
            client.delete_topic(topic)
        yield client


@pytest.fixture
def back_up(shared_broker, tmp_path):
    def run(*flags):
        done = shared_broker.run("backup", "--to", tmp_path / "backup", "--json", *flags)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture
def restore(shared_broker, tmp_path):
    return lambda *flags: shared_broker.run("restore", "--from", tmp_path / "backup", *flags)


def write(broker, topic, numbers, config=None, **fields):
    with Producer(broker.address, config) as producer:
        for number in numbers:
            producer.send(
                topic, b"<%d>" % number, key=b"key%d" % number, partition=0, headers={"n": b"1"}, **fields
            )


def read(broker, topic):
    with Consumer(
        broker.address, {"auto.offset.reset": "earliest", "isolation.level": "read_committed"}
    ) as consumer:
        consumer.assign([(topic, 0)])
        records, end = [], consumer.end_offsets([(topic, 0)])[topic, 0]
        eventually(lambda: records.extend(consumer.poll(0.1)) or consumer.position((topic, 0)) >= end)
    return [each[2:8] for each in records]


def contents(directory):
    return searchable(path.read_bytes() for path in directory.rglob("*") if path.is_file())


def test_another_broker_gets_the_same_offsets_records_settings_and_positions(
    shared_broker, broker, admin, back_up, tmp_path
):
    admin.create_topic("t", 2, config={"retention.ms": 10**9})
    write(shared_broker, "t", range(10), {"compression.type": "lz4", "linger.ms": 500})
    admin.delete_records("t", 0, 3)
    with Producer(shared_broker.address, {"transactional.id": "x"}) as producer:
        producer.init_transactions()
        for value, end in (
            (b"aborted", producer.abort_transaction),
            (b"committed", producer.commit_transaction),
        ):
            producer.begin_transaction()
            producer.send("t", value, partition=0).result()
            end()
        admin.alter_group_offsets("g", {TopicPartition("t", 0): 14})
        producer.begin_transaction()
        producer.send("t", b"undecided", partition=0).result()
        assert back_up()["topics"][0]["records"] == 8
        assert not any(each in contents(tmp_path / "backup") for each in (b"<2>", b"aborted", b"undecided"))
        expected = read(shared_broker, "t")
        producer.commit_transaction()
    assert broker.run("restore", "--from", tmp_path / "backup").returncode == 0
    broker.restart()
    with Admin(broker.address) as other:
        assert (other.topic_config("t")["retention.ms"], other.group_offsets("g")) == (10**9, {("t", 0): 14})
        assert [other.offset("t", 0, edge) for edge in ("earliest", "latest")] == [3, 15]
        assert (read(broker, "t"), other.describe_producers("t", 0)) == (expected, [])
    write(broker, "t", [99])
    assert read(broker, "t")[-1][0] == 15
    assert back_up()["topics"][0]["records"] == 9
    assert "another cluster" in broker.run("backup", "--to", tmp_path / "backup").stderr


def test_a_later_run_copies_what_is_new_and_drops_what_has_gone(
    shared_broker, admin, back_up, restore, tmp_path
):
    admin.create_topic("compacted", config={"cleanup.policy": "compact"})
    for name in ("t", "erased", "deleted", "compacted"):
        write(shared_broker, name, range(100, 200) if name == "t" else [len(name)])
    assert back_up()["copied_bytes"] > 2000
    assert back_up()["copied_bytes"] == 0
    write(shared_broker, "t", [200])
    admin.delete_records("t", 0, 50)
    assert 0 < back_up("--topic", "t")["copied_bytes"] < 100
    assert b"<7>" in contents(tmp_path / "backup")
    admin.erase("erased", [b"key6"])
    admin.delete_topic("deleted")
    with Producer(shared_broker.address) as producer:
        producer.send("compacted", b"newer", key=b"key9")
    admin.clean("compacted")
    assert [each["records"] for each in back_up()["topics"]] == [1, 0, 51]
    assert not any(each in contents(tmp_path / "backup") for each in (b"<149>", b"key6", b"<7>", b"<9>"))
    assert "already exists" in restore().stderr
    assert restore("--topic", "t", "--as", "copy").returncode == 0
    assert read(shared_broker, "copy") == read(shared_broker, "t")


def test_a_restore_first_says_what_retention_would_remove(shared_broker, admin, back_up, restore):
    admin.create_topic("t", config={"retention.ms": -1})
    write(shared_broker, "t", range(5), timestamp=int(time.time() * 1000) - 7_200_000)
    write(shared_broker, "t", range(5, 8))
    back_up()
    flags = ("--topic", "t", "--config", "retention.ms=1h", "--as")
    refused = restore(*flags, "a")
    assert (refused.returncode, "up to 5 of its records" in refused.stdout, admin.list_topics()) == (
        3,
        True,
        ["t"],
    )
    assert restore(*flags, "a", "--config", "cordwood.removal.paused=true").returncode == 0
    assert restore(*flags, "b", "--allow-loss").returncode == 0
    eventually(lambda: [len(read(shared_broker, name)) for name in "ab"] == [8, 3])


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_a_partial_or_damaged_backup_is_refused_and_a_new_run_mends_its_batches(
    shared_broker, admin, back_up, restore, tmp_path
):
    write(shared_broker, "t", range(20))
    back_up()
    admin.create_topic("later")
    backup, whole = tmp_path / "backup", shutil.copytree(tmp_path / "backup", tmp_path / "whole")
    for name in ("manifest.json", "batches/*.log"):
        for harm in (flip, lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-1])):
            shutil.copytree(whole, backup, dirs_exist_ok=True)
            harm(next(backup.glob(name)))
            refused = restore("--topic", "t", "--as", "copy")
            assert (refused.returncode, "Traceback" in refused.stderr, "copy" in admin.list_topics()) == (
                1,
                False,
                False,
            )
    assert back_up()["copied_bytes"] > 0
    assert "The backup is whole" in restore("--topic", "t", "--as", "copy", "--dry-run").stdout


def test_a_directory_with_other_files_is_left_alone(shared_broker, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "is no backup" in shared_broker.run("backup", "--to", tmp_path).stderr
    assert [each.name for each in tmp_path.iterdir()] == ["notes.txt"]


def test_a_restore_that_was_cut_short_shows_no_topic_and_can_be_deleted(shared_broker, admin):
    admin.begin_restore("t", [2**40], 1, {})
    assert admin.list_topics() == []
    with pytest.raises(TopicAlreadyExists, match="being restored"):
        admin.create_topic("t")
    admin.delete_topic("t")
    assert not list(shared_broker.data_dir.glob("t.*"))
    admin.finish_restore(admin.begin_restore("t", [2**40], 1, {})["id"], [2**40])
    write(shared_broker, "t", [1])
    assert read(shared_broker, "t")[0][0] == 2**40
