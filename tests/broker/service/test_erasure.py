import asyncio
import errno
import hmac
import inspect
import json

import pytest

from cordwood.forecast import RecordQuery
from cordwood.records import Codec, encode_batch
from cordwood.service.access import ANONYMOUS
from cordwood.service.erasure import MAX_KEYS, ErasureRequest
from cordwood.service.fetched import FetchTarget
from cordwood_client.errors import InvalidRequest, InvalidTopic
from cordwood_client.key_hash import partition_for_key
from support.faults import crashes_during
from support.waiting import PATIENCE_SECONDS
from support.world import DATA, World

KEY, SECRET = b"ann@example.org", b"her address"


def holds_her(world):
    return KEY in (found := world.on_disk()) or SECRET in found


async def fill(world, topic="t", config=None, partitions=1, partition=0):
    """Returns what must be left."""
    await world.create(topic, {"internal.segment.bytes": 400, **(config or {})}, partitions)
    for number, codec in enumerate(Codec):
        others = (b"bob%d" % number, b"x"), (b"cy%d" % number, b"y")
        await world.produce(topic, others[0], (KEY, SECRET), others[1], codec=codec, partition=partition)
    await world.produce(topic, (KEY, SECRET), partition=partition)
    return [each for each in await world.read(topic, partition) if each.key != KEY]


async def dry_run(world, topic):
    return await world.service.erasures.dry_run(ANONYMOUS, ErasureRequest(topic, [KEY]))


@pytest.mark.parametrize("mode", ["exact", "kafka"])
@pytest.mark.parametrize("policy", ["delete", "compact", "compact,delete"])
async def test_every_record_of_the_key_goes_and_no_other(mode, policy, caplog):
    caplog.set_level("DEBUG")
    async with World({"cordwood.mode": mode}) as world:
        left = await fill(world, config={"cleanup.policy": policy})
        assert ((await dry_run(world, "t"))["records_erased"], holds_her(world)) == (6, True)
        receipt = await world.erase("t", KEY, KEY, b"absent", verify=True)
        assert (receipt["records_erased"], receipt["complete"], receipt["keys"]) == (6, True, 2)
        assert receipt["verified"]["records_found"] == 0 < receipt["verified"]["bytes_read"]
        assert (await world.read("t"), holds_her(world)) == (left, False)
        assert (await world.service.insight.explain(ANONYMOUS, "t", offset=1))["reason"] == "erase"

        assert await world.produce("t", (KEY, b"back")) == 16
        await world.restart()
        assert [each.offset for each in await world.read("t") if each.key == KEY] == [16]
        history = await world.service.insight.history(ANONYMOUS, "t")
    (entry,) = history["entries"]
    listed = b"\n".join(key.hex().encode() for key in sorted((KEY, b"absent")))
    assert entry["digest"] == hmac.digest(bytes.fromhex(receipt["salt"]), listed, "sha256").hex()
    assert (entry["complete"], entry["records"], entry["client"]) == (True, 6, ANONYMOUS.description)
    for secret in (KEY.decode(), KEY.hex(), receipt["salt"]):
        assert secret not in json.dumps(history) + caplog.text


async def test_all_topics_and_many_keys_cost_one_rewrite_of_only_the_segments_that_have_any():
    async with World() as world:
        await fill(world, "a")
        await fill(world, "b", partitions=3, partition=2)
        await world.create("untouched")
        await world.produce("untouched", (b"bob", b"x"))
        segments = sum(len(world.log(*each).view().segments) for each in (("a", 0), ("b", 2)))
        made = []
        world.fs.hooks.append(lambda call: call.kind == "create" and made.append(call.path))
        receipt = await world.erase(None, KEY, *(b"%d" % number for number in range(10_000)))
        assert (receipt["topics"], holds_her(world)) == ({"a": 6, "b": 6}, False)
        assert sum(path.suffix == ".cleaned" for path in made) == segments
        assert not [path for path in made if "untouched" in str(path)]


async def test_a_retry_and_an_open_transaction_go_on():
    async with World({"transaction.state.log.num.partitions": 1}) as world:
        await world.create("t")
        retried = {"producer_id": 999, "producer_epoch": 0, "base_sequence": 0}
        await world.produce("t", (KEY, SECRET), **retried)
        transactions = world.service.transactions
        await transactions.coordinator(ANONYMOUS, "x", "PLAINTEXT")
        producer = await transactions.init(ANONYMOUS, "x", 600_000)

        async def transact(sequence, key):
            assert not await transactions.add_partitions(ANONYMOUS, "x", producer, [("t", 0)])
            identity = {"producer_id": producer[0], "producer_epoch": producer[1], "base_sequence": sequence}
            batch = encode_batch(
                [(key, SECRET[: len(key)], None, None)], now_ms=world.now_ms, transactional=True, **identity
            )
            produced = transactions.append(ANONYMOUS, "x", "t", 0, batch, -1)
            await (await produced if inspect.isawaitable(produced) else produced).acknowledged(60_000)

        for commit in (False, True):
            await transact(0, KEY)
            await transact(1, b"bob")
            assert (await world.erase("t", KEY))["complete"]
            assert not holds_her(world)
            await transact(2, b"cy")
            producer = await transactions.end(ANONYMOUS, "x", producer, commit=commit, new_epoch=True)
        await world.crash()
        assert await world.produce("t", (KEY, SECRET), **retried) == 0
        rows, offset = [], 0
        while offset < world.log("t").end_offset:
            (fetched,) = await world.service.reads.fetch(
                ANONYMOUS,
                [FetchTarget("t", 0, offset, 1 << 20)],
                max_bytes=1 << 20,
                min_bytes=1,
                wait_ms=0,
                read_committed=True,
            )
            assert fetched.next_offset > offset
            rows, offset = rows + fetched.decode()[0], fetched.next_offset
        assert ([(row[0], row[2]) for row in rows], holds_her(world)) == ([(6, b"bob"), (7, b"cy")], False)


async def test_a_tombstone_goes_where_the_key_was_and_where_it_hashes_to():
    async with World() as world:
        home = partition_for_key(KEY, 3)
        elsewhere = (home + 1) % 3
        await fill(world, config={"cleanup.policy": "compact"}, partitions=3, partition=elsewhere)
        receipt = await world.erase("t", KEY, tombstone=True, verify=True)
        assert (receipt["tombstones"], receipt["verified"]["records_written_since"], receipt["complete"]) == (
            2,
            2,
            True,
        )
        assert "the key itself stays until its horizon" in receipt["text"]
        for index in range(3):
            values = [each.value for each in await world.read("t", index) if each.key == KEY]
            assert values == ([None] if index in (home, elsewhere) else [])
        assert SECRET not in world.on_disk()


async def test_a_crash_at_any_call_erases_all_or_nothing_before_the_next_read():
    async with World() as world:
        left = await fill(world)
        everything = await world.read("t")
        with crashes_during(world.fs) as crashes:
            await world.erase("t", KEY)
    outcomes = []
    for crash in crashes:
        with crash.blamed() as fs:
            async with World(fs=fs) as after:
                erased = not holds_her(after)
                assert await after.read("t") == (left if erased else everything)
                entries = (await after.service.insight.history(ANONYMOUS))["entries"]
                assert [each["complete"] for each in entries] == [True] * erased
                outcomes.append(erased)
    assert outcomes.count(False) < 10 < outcomes.count(True)
    assert not any(holds_her(World(fs=crash.fs)) for crash in crashes if crash.call is None)


async def test_a_broker_that_cannot_rewrite_says_so_serves_none_and_finishes_later():
    async with World() as world:
        left = await fill(world)
        world.fs.fail(
            lambda call: call.path.suffix == ".cleaned" and call.kind == "write", errno.ENOSPC, None
        )
        receipt = await world.erase("t", KEY, verify=True)
        assert (receipt["complete"], receipt["waiting_for"], receipt["verified"]["records_found"]) == (
            False,
            [1],
            6,
        )
        assert "No space left" in receipt["text"]
        await world.restart()
        await world.produce("t", (KEY, b"later"))
        assert (await world.read("t"))[:-1] == left
        world.fs.hooks.clear()
        await world.restart()
        assert SECRET not in world.on_disk()
        assert (await world.read("t"))[-1].value == b"later"


async def test_it_reaches_what_was_set_aside_and_spares_the_rest_of_it():
    async with World() as world:
        await fill(world)
        stray = DATA / f"t-0.{0:032x}-stray"
        for path, data in world.fs.contents(DATA / "t-0").items():
            world.fs.put(stray / path.name, data)
        world.fs.put(stray / "partition.metadata", b"version: 0\ntopic_id: " + b"U" * 22 + b"\n")
        world.fs.put(DATA / "t-0" / f"{3:020d}.damaged", b"garbled " + SECRET)
        assert (await dry_run(world, "t"))["records_set_aside"] == 6
        assert (await world.erase("t", KEY, verify=True))["complete"]
        assert not holds_her(world)
        assert b"bob0" in b"".join(world.fs.contents(stray).values())


async def test_what_cannot_be_erased_is_refused_whole():
    async with World({"offsets.topic.num.partitions": 1}) as world:
        await fill(world)
        for keys in ([], [KEY, *(b"%d" % number for number in range(MAX_KEYS))]):
            with pytest.raises(InvalidRequest, match="1 to 25,000 keys"):
                await world.erase("t", *keys)
        await world.service.groups.coordinator(ANONYMOUS, "g", "PLAINTEXT")
        with pytest.raises(InvalidTopic, match="own state"):
            await world.erase("__consumer_offsets", KEY)
        assert holds_her(world)


async def test_the_page_shows_no_records_of_a_partition_that_has_yet_to_erase():
    async def browsed():
        reply = await world.service.survey.records(ANONYMOUS, "t", 0, RecordQuery(50))
        return reply["partitions"][0]

    async with World() as world:
        await fill(world)
        assert SECRET.hex() in str(await browsed())
        with world.fs.stalled(lambda call: call.path.name.endswith(".cleaned")) as held:
            erasing = asyncio.create_task(world.erase("t", KEY))
            async with asyncio.timeout(PATIENCE_SECONDS):
                while not held:
                    await asyncio.sleep(0.01)
            assert "being erased" in (await browsed())["message"]
        await erasing
        assert (shown := await browsed())["records"] and SECRET.hex() not in str(shown)
