"""The store against real etcd, which ignores fields that it does not know: so every comparison loses once."""

import asyncio
import contextlib
import itertools
import socket
import threading

import pytest

from cordwood.config import BrokerLayers, resolve_broker
from cordwood.metadata import keys
from cordwood.metadata.etcd import compaction
from cordwood.metadata.etcd import store as etcd_store
from cordwood.metadata.etcd.errors import EtcdRefused, EtcdUnavailable
from cordwood.metadata.etcd.gateway import Gateway
from cordwood.metadata.etcd.store import EtcdStore
from cordwood.metadata.shared_store import StoreRegressed
from cordwood.metadata.store import ABSENT
from cordwood.node.restore_guard import RestoreGuard
from cordwood.platform import LocalFileSystem, system_environment
from cordwood.platform.threads import SystemThreads
from cordwood.storage.ledger import Ledger, read_ledger
from cordwood_client.errors import StorageError
from support.cluster import Etcd, encoded
from support.ports import reserve_port
from support.proxy import Proxy
from support.waiting import PATIENCE_SECONDS, until

_PREFIXES = (f"/test{number}/" for number in itertools.count())


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd")) as running:
        yield running


@pytest.fixture
def link(etcd):
    with Proxy(etcd.members[0].port) as proxy:
        yield proxy


@pytest.fixture
async def open_store(etcd, link):
    """Opens stores that share their keys. Each notes the changes that it announces, and why it halts."""
    prefix = next(_PREFIXES)

    async def open_one(*addresses, session_ms=60_000):
        static = {
            "cordwood.etcd": ",".join(f"http://{each}" for each in addresses) or etcd.urls,
            "cordwood.etcd.prefix": prefix,
            "broker.session.timeout.ms": str(session_ms),
            "broker.heartbeat.interval.ms": "100",
        }
        halts, changes = [], []
        store = EtcdStore(resolve_broker(BrokerLayers(static)), system_environment(), halts.append)
        store.halts, store.changes, store.prefix = halts, changes, prefix
        store.on_change = lambda changed: changes.append(set(changed))
        stack.push_async_callback(store.close)
        await store.open()
        return store

    async with contextlib.AsyncExitStack() as stack:
        yield open_one
        link.restore()


async def test_each_kind_of_comparison_wins_and_loses(open_store):
    one, other = await open_store(), await open_store()
    assert await one.commit({"a": 1}, {"a": ABSENT})
    assert not await other.commit({"a": 2}, {"a": ABSENT})
    assert other.get("a") == 1, "the loser is told what won"

    before = other.unchanged("a")
    assert await one.commit({"a": 1}, before)
    assert not await other.commit({"a": 3}, before)
    assert not await other.commit({"a": None}, before)
    assert not await other.commit({"b": 1}, {"b": ABSENT, **before})
    assert not await other.commit({"b": 1}, before, leased=True)

    before = other.unchanged("a")
    assert await one.commit({"a": None}, before)
    assert not await other.commit({"a": 4}, before)
    assert (other.get("a"), other.get("b")) == (None, None)


async def test_of_many_racing_increments_none_is_lost(open_store):
    async def increment(store):
        for _ in range(10):
            while not await store.commit({"n": store.get("n", 0) + 1}, store.unchanged("n")):
                pass

    stores = [await open_store() for _ in range(3)]
    await asyncio.gather(*map(increment, stores))
    await stores[0].catch_up()
    assert stores[0].get("n") == 30


async def test_a_commit_whose_reply_is_lost_is_not_repeated_and_loses_to_itself(open_store, link):
    store = await open_store(link.address, link.address)
    link.lose_reply = lambda request: request.startswith(b"POST /v3/kv/txn")
    with pytest.raises(EtcdUnavailable):
        await store.commit({"a": 1}, {"a": ABSENT})
    link.lose_reply = lambda request: False
    assert not await store.commit({"a": 1}, {"a": ABSENT})
    assert store.get("a") == 1


async def test_leased_keys_go_with_their_owner(open_store):
    owner, other = await open_store(), await open_store()
    await owner.commit({"leased": 1}, {}, leased=True)
    await owner.commit({"lasting": 1}, {})
    await owner.close()
    await other.catch_up()
    assert (other.get("leased"), other.get("lasting")) == (None, 1)


async def test_a_lease_is_doubted_before_etcd_drops_it_and_then_taken_anew(open_store, link):
    owner, other = await open_store(link.address, session_ms=2000), await open_store()
    await owner.commit({"leased": 1}, {}, leased=True)
    await other.catch_up()
    link.hold()
    await until(lambda: other.get("leased") is None)
    assert not owner.has_lease
    link.restore()
    await until(lambda: owner.has_lease)
    assert await owner.commit({"leased": 2}, {"leased": ABSENT}, leased=True)


async def test_a_cut_watch_resumes_where_it_was(open_store, link):
    reader, writer = await open_store(link.address), await open_store()
    link.cut()
    await writer.commit({"a": 1, "b": 1}, {})
    await writer.commit({"a": None}, {})
    link.restore()
    await until(lambda: reader.entries == writer.entries)


async def test_a_compacted_watch_is_replaced_by_a_listing(open_store, etcd, link):
    reader, writer = await open_store(link.address), await open_store()
    await writer.commit({"doomed": 1}, {})
    await reader.catch_up()
    link.cut()
    await writer.commit({"doomed": None}, {})
    await writer.commit({"new": 1}, {})
    etcd.compact()
    link.restore()
    await until(lambda: reader.entries == writer.entries)
    await writer.commit({"watched again": 1}, {})
    await until(lambda: reader.get("watched again"))


@pytest.mark.parametrize("change", ["commit", "expiry"])
async def test_a_silent_watch_is_noticed(open_store, link, change):
    link.mute = lambda request: request.startswith(b"POST /v3/watch")
    reader, writer = await open_store(link.address), await open_store()
    await writer.commit({"leased": 1}, {}, leased=True)
    await reader.catch_up()
    assert reader.get("leased") == 1
    await (writer.commit({"leased": None}, {}) if change == "commit" else writer.close())
    await until(lambda: reader.get("leased") is None, seconds=30)  # Sooner than the listing on a timer.


async def test_endpoints_that_are_dead_or_hung_are_passed_over(open_store, etcd):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        addresses = f"127.0.0.1:{reserve_port()}", f"127.0.0.1:{hung.getsockname()[1]}"
        store = await open_store(*addresses, etcd.members[0].address)
        assert await store.commit({"a": 1}, {})


async def test_a_server_that_is_not_etcd_is_named(open_store, broker):
    with pytest.raises(EtcdUnavailable, match=f"Cannot use etcd at http://{broker.address}"):
        await open_store(broker.address)


async def test_the_largest_commit_arrives_whole_through_the_watch(open_store):
    reader, writer = await open_store(), await open_store()
    changes = {f"key{number}": "x" * 8000 for number in range(writer.max_operations)}
    assert await writer.commit(changes, writer.unchanged(*changes))
    await until(lambda: reader.entries == writer.entries)
    assert [each >= changes.keys() for each in reader.changes if each & changes.keys()] == [True]


async def test_a_listing_has_no_limit(open_store):
    writer = await open_store()
    for chunk in range(3):
        await writer.commit({f"{chunk}/{number}": "x" * 3000 for number in range(100)}, {})
    assert (await open_store()).entries == writer.entries


async def test_the_loss_of_the_cluster_id_halts_and_changes_nothing(open_store):
    store, vandal = await open_store(), await open_store()
    await store.commit({keys.CLUSTER_ID: "id", "topic": 1}, {})
    with pytest.raises(StoreRegressed):
        await vandal.catch_up()
        await vandal.commit({keys.CLUSTER_ID: None, "topic": None}, {})
    await until(lambda: store.halts)
    assert store.get("topic") == 1
    assert not store.has_lease
    with pytest.raises(StoreRegressed):
        await store.commit({"a": 1}, {})


async def test_a_listing_in_pages_shows_one_revision(open_store, link, monkeypatch):
    monkeypatch.setattr(etcd_store, "PAGE_KEYS", 10)
    writer = await open_store()
    await writer.commit({f"key{number:03}": 0 for number in range(100)}, {})
    pages, call = [], Gateway.call

    async def call_and_interfere(gateway, path, body, *rest, **options):
        reply = await call(gateway, path, body, *rest, **options)
        if "revision" in body and "limit" in body:
            pages.append(len(reply["kvs"]))
            await writer.commit({"key000": len(pages), "key099": len(pages)}, {})
        return reply

    monkeypatch.setattr(Gateway, "call", call_and_interfere)
    link.mute = lambda request: request.startswith(b"POST /v3/watch")
    reader = await open_store(link.address)
    assert pages[:11] == [10] * 10 + [1]
    assert len(reader.changes[0]) == 101
    assert reader.get("key000") == reader.get("key099")


async def test_a_page_that_misses_its_deadline_is_asked_for_in_smaller_ones(open_store, monkeypatch):
    writer, insist = await open_store(), Gateway.insist
    await writer.commit({f"key{number}": 0 for number in range(100)}, {})

    async def insist_on_a_slow_link(gateway, path, body, seconds):
        reply = await insist(gateway, path, body, seconds)
        if len(reply.get("kvs", ())) > 50:
            raise EtcdUnavailable("no answer in time")
        return reply

    monkeypatch.setattr(Gateway, "insist", insist_on_a_slow_link)
    assert (await open_store()).entries == writer.entries


async def test_history_is_compacted_unless_etcd_has_other_users(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(compaction, "PERIOD_SECONDS", 0.05)
    monkeypatch.setattr(compaction, "WARNING_REVISIONS", 5)

    def keeps(revision):
        return etcd.call("kv/range", key=encoded("?"), revision=revision) is not None

    async def after_a_commit(probe):
        await store.commit({"a": 1}, {})
        return probe()

    with Etcd(tmp_path) as etcd:
        store = EtcdStore(
            resolve_broker(BrokerLayers({"cordwood.etcd": etcd.urls})), system_environment(), print
        )
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(store.close)
            for key in ("/cordwood", "/cordwood0"):  # The nearest keys on either side.
                etcd.call("kv/put", key=encoded(key), value=encoded("theirs"))
            await store.open()
            await until(lambda: after_a_commit(lambda: "--auto-compaction" in caplog.text))
            etcd.call("kv/deleterange", key=encoded("/cordwood"))
            for _ in range(5):
                await asyncio.sleep(compaction.PERIOD_SECONDS)
                assert await after_a_commit(lambda: keeps(2))
            etcd.call("kv/deleterange", key=encoded("/cordwood0"))
            revision = etcd.revision()
            await until(lambda: after_a_commit(lambda: not keeps(revision)))


async def test_a_commit_too_large_for_etcd_is_not_blamed_on_its_members(open_store):
    store = await open_store()
    for size in (1_600_000, 3_000_000):
        with pytest.raises(EtcdRefused, match="--max-request-bytes"):
            await store.commit({"a": "x" * size}, {})


async def test_a_commit_cannot_cover_up_the_loss_of_its_writers_earlier_ones(open_store, etcd, link):
    link.mute = lambda request: request.startswith(b"POST /v3/watch")
    store = await open_store(link.address)
    store.own_counter = keys.commits("mine")
    await store.commit({"a": 1}, {})
    counter = encoded(store.prefix + store.own_counter)
    etcd.call("kv/deleterange", key=counter)
    with pytest.raises(StoreRegressed):
        await store.commit({"a": 2}, {})
    assert "kvs" not in etcd.call("kv/range", key=counter)


@pytest.mark.parametrize("disk", ["sound", "failing", "hung"])
async def test_the_floor_is_on_disk_before_a_change_is_announced(open_store, tmp_path, disk):
    """But a broker whose disk cannot take it goes on following the cluster, and saves it later."""
    reader, writer = await open_store(), await open_store()
    reader.own_counter, writer.own_counter = keys.commits("reader"), keys.commits("writer")
    fs, path, mended = LocalFileSystem(), tmp_path / "ledger", threading.Event()
    turn = threading.Lock()  # A ledger that is read during a commit looks like an old copy.

    class LedgerOnThatDisk(Ledger):
        def commit(self, changes):
            if disk == "hung":
                mended.wait(PATIENCE_SECONDS)
            elif disk == "failing" and not mended.is_set():
                raise StorageError("The disk is broken.")
            with turn:
                super().commit(changes)

    def is_saved():
        with turn:
            floor = read_ledger(fs, path).values.get(f"floor/{writer.own_counter}")
        return floor == reader.revision("a")

    guard, saved = RestoreGuard(reader, LedgerOnThatDisk(fs, path, create=True), SystemThreads(), print), []
    reader.on_change = lambda changed: "a" in changed and saved.append(is_saved())
    saving = asyncio.create_task(guard.reconciler.run())
    await guard.start()
    for value in range(3):
        await writer.commit({"a": value}, {})
        await reader.catch_up()
    mended.set()
    await until(is_saved)
    saving.cancel()
    assert saved == [disk == "sound"] * 3
