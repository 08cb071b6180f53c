"""Transactions in a lone broker whose disk, clock and calls between its parts the test controls."""

import asyncio
import contextlib
import random
from functools import partial

import pytest

from cordwood.coordinator.machine import ProducerIdAndEpoch
from cordwood.coordinator.shard import LogPoint
from cordwood.groups.messages import Commit, MemberIdentity
from cordwood.records import encode_batch, iter_headers
from cordwood.service.access import ANONYMOUS
from cordwood.service.fetched import FetchTarget
from cordwood.service.produce import Produced
from cordwood.transactions.verifier import TransactionVerifier
from cordwood_client import errors
from support.waiting import until
from support.world import World

T, U = ("t", 0), ("u", 0)
SETTINGS = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}
DAY = 86_400_000


class Writer:
    def __init__(self, world, name="id"):
        self.world, self.name = world, name

    @property
    def transactions(self):
        return self.world.service.transactions

    async def init(self, timeout_ms=600_000):
        await self.transactions.coordinator(ANONYMOUS, self.name, "PLAINTEXT")
        self.producer = await patiently(lambda: self.transactions.init(ANONYMOUS, self.name, timeout_ms))
        self.sequences = {}
        return self

    async def add(self, partition=T):
        assert not await patiently(
            lambda: self.transactions.add_partitions(ANONYMOUS, self.name, self.producer, [partition])
        )

    def send(self, key, value, partition=T):
        sequence = self.sequences[partition] = self.sequences.get(partition, -1) + 1
        identity = dict(zip(("producer_id", "producer_epoch"), self.producer, strict=True))
        batch = encode_batch(
            [(key, value, None, None)],
            now_ms=self.world.now_ms,
            base_sequence=sequence,
            transactional=True,
            **identity,
        )
        return self.transactions.append(ANONYMOUS, self.name, *partition, batch, -1)

    async def write(self, key, value, partition=T):
        await self.add(partition)
        sent = self.send(key, value, partition)
        await (sent if isinstance(sent, Produced) else await sent).acknowledged(60_000)

    async def commit_offset(self, offset):
        await self.transactions.add_group(ANONYMOUS, self.name, self.producer, "g")
        offsets = {T: Commit(offset)}
        commit = partial(self.transactions.commit_offsets, ANONYMOUS)
        assert not await patiently(lambda: commit(self.name, self.producer, "g", MemberIdentity(), offsets))

    async def end(self, commit=True):
        await self.transactions.end(ANONYMOUS, self.name, self.producer, commit=commit, new_epoch=False)
        await self.completed()

    async def completed(self):
        async def is_complete():
            return not (
                await patiently(lambda: self.transactions.describe(ANONYMOUS, self.name))
            ).state.is_open

        await until(is_complete)


async def patiently(call):
    async def attempt():
        try:
            return [await call()]
        except errors.CordwoodError as error:
            if not error.retriable:
                raise

    return (await until(attempt))[0]


async def committed(world, partition=T):
    offset, rows = world.log(*partition).start_offset, []
    while True:
        target = FetchTarget(*partition, offset, 300)
        options = {"max_bytes": 300, "min_bytes": 0, "wait_ms": 0, "read_committed": True}
        [fetched] = await world.service.reads.fetch(ANONYMOUS, [target], **options)
        rows, offset = rows + fetched.decode()[0], fetched.next_offset
        if not fetched.has_more:
            return [(row[2], row[3]) for row in rows]


def headers_of(world):
    view = world.log("t").view()
    return [header for chunk in view.batches(0, view.end_offset) for _, header in iter_headers(chunk.data)]


def unmarked(world):
    """The producers whose last records no marker follows, as a new replica would find them."""
    last = {header.producer_id: header for header in headers_of(world) if header.record_count}
    return {key for key, header in last.items() if header.is_transactional and not header.is_control}


async def group_offset(world):
    offsets, unstable = await patiently(lambda: world.service.groups.offsets_and_unstable(ANONYMOUS, "g"))
    return offsets[T].offset if offsets else None, bool(unstable)


@contextlib.contextmanager
def intercepted(world, operation, handler):
    """Put `handler(send)` in the way of a call from one broker to another."""
    peers, call = world.node.peers, world.node.peers.call

    async def interpose(node, name, request, **options):
        def send():
            return call(node, name, request, **options)

        return await (handler(send) if name.name == operation else send())

    peers.call = interpose
    try:
        yield
    finally:
        del peers.call


@pytest.fixture
async def world():
    async with World(SETTINGS) as world:
        for name in "tu":
            await world.create(name, {"cleanup.policy": "compact"})
        yield world


async def test_a_marker_that_lands_while_a_write_is_being_checked_keeps_it_out(world):
    writer = await Writer(world).init()
    await writer.add()

    async def abort_before_the_answer_arrives(send):
        answer = await send()
        await writer.end(commit=False)
        return answer

    with (
        intercepted(world, "verify-transaction", abort_before_the_answer_arrives),
        pytest.raises(errors.InvalidTxnState),
    ):
        await writer.send(b"k", b"late")
    assert world.log("t").stable_offset == world.log("t").end_offset == 1


async def test_batches_behind_one_that_is_being_checked_keep_their_order(world):
    writer = await Writer(world).init()
    await writer.add()

    async def send_one_more_right_after_the_answer(send):
        answer = await send()
        await asyncio.sleep(0)  # The other batches line up meanwhile.
        asyncio.get_running_loop().call_soon(lambda: waiting.append(writer.send(b"k", b"3")))
        return answer

    with intercepted(world, "verify-transaction", send_one_more_right_after_the_answer):
        waiting = [writer.send(b"k", b"%d" % number) for number in range(3)]
        await waiting[-1]
    offsets = [(each if isinstance(each, Produced) else await each).base_offset for each in waiting]
    assert offsets == [0, 1, 2, 3]


async def test_a_batch_cannot_overtake_one_whose_check_failed(world):
    writer = await Writer(world).init()
    await writer.add()

    async def fail(_):
        raise errors.BrokerNotAvailable("It is down.")

    with intercepted(world, "verify-transaction", fail), pytest.raises(errors.NotEnoughReplicas):
        await writer.send(b"k", b"first")
    with pytest.raises(errors.OutOfOrderSequenceNumber):
        await writer.send(b"k", b"second")
    writer.sequences.clear()
    assert (await writer.send(b"k", b"first")).base_offset == 0


async def test_a_marker_that_was_held_up_does_not_end_the_next_transaction(world):
    writer, held = await Writer(world).init(), []

    async def lose_the_first(send):
        held.append(send)
        if len(held) == 1:
            raise errors.BrokerNotAvailable("It timed out.")
        return await send()

    await writer.write(b"a", b"committed")
    with intercepted(world, "write-markers", lose_the_first):
        await writer.end()
    await writer.write(b"b", b"aborted")
    await held[0]()
    await writer.end(commit=False)
    assert await committed(world) == [(b"a", b"committed")]


async def test_a_replaced_coordinator_can_neither_end_nor_permit_anything(world):
    gate, producer = TransactionVerifier(world.replica("t")), ProducerIdAndEpoch(7, 1)

    async def permit_of_the_old():
        return LogPoint(4, 99)

    assert gate.mark(producer, LogPoint(5, 10), commit=False, now_ms=world.now_ms)
    with pytest.raises(errors.TransactionCoordinatorFenced):
        gate.mark(producer, LogPoint(4, 99), commit=True, now_ms=world.now_ms)
    with pytest.raises(errors.CoordinatorNotAvailable):
        await gate.enter(producer, 0, permit_of_the_old, pytest.fail)
    assert not gate.mark(ProducerIdAndEpoch(7, 0), LogPoint(5, 3), commit=True, now_ms=world.now_ms)
    assert world.log("t").end_offset == 1


async def test_undecided_offsets_outlast_expiry_but_not_their_topic(world):
    writer = await Writer(world).init()
    await writer.commit_offset(1)
    await world.service.clock.advance(ANONYMOUS, 30 * DAY)
    await writer.end()
    assert await group_offset(world) == (1, False)
    await writer.commit_offset(2)
    await world.service.topics.delete(ANONYMOUS, "t")
    await world.create("t")
    await writer.end()
    assert await group_offset(world) == (None, False)


async def test_a_commit_that_was_decided_is_completed_after_a_power_cut(world):
    writer = await Writer(world).init()
    await writer.write(b"k", b"v")
    await writer.write(b"k", b"v", U)
    await writer.commit_offset(5)
    reached = asyncio.Event()

    async def never(_):
        reached.set()
        await asyncio.Future()

    with intercepted(world, "write-markers", never):
        ending = asyncio.create_task(writer.end())
        await reached.wait()
        assert (await committed(world), await group_offset(world)) == ([], (None, True))
        ending.cancel()
    await world.crash(seed=1)
    await writer.completed()
    assert await committed(world) == await committed(world, U) == [(b"k", b"v")]
    assert await group_offset(world) == (5, False)


async def test_a_silent_producer_is_aborted_when_its_time_is_up(world):
    writer = await Writer(world).init(timeout_ms=5000)
    await writer.write(b"k", b"abandoned")
    await world.produce("t", (b"other", b"behind it"))
    world.clock.advance(5000)
    await world.restart()
    await writer.completed()
    assert await committed(world) == [(b"other", b"behind it")]
    with pytest.raises(errors.InvalidProducerEpoch):
        await writer.send(b"k", b"too late")


async def test_a_deleted_topic_does_not_hold_up_the_commit(world):
    writer = await Writer(world).init()
    await writer.write(b"k", b"v")
    await writer.write(b"k", b"v", U)
    await world.service.topics.delete(ANONYMOUS, "u")
    await writer.end()
    assert await committed(world) == [(b"k", b"v")]


@pytest.mark.parametrize("restarts", [False, True])
async def test_the_offset_that_is_last_in_the_log_wins_whichever_commits_first(world, restarts):
    async def settles_at(expected):
        if restarts:
            await world.clean("__consumer_offsets")
            await world.crash(seed=2)
        assert await group_offset(world) == expected

    first, second = await Writer(world, "first").init(), await Writer(world, "second").init()
    await first.commit_offset(1)
    await second.commit_offset(2)
    await settles_at((None, True))
    await second.end()
    await first.end()
    await settles_at((2, False))
    await first.commit_offset(3)
    await world.service.groups.commit(ANONYMOUS, "g", MemberIdentity(), {T: Commit(4)})
    await first.end()
    await settles_at((4, False))
    await first.commit_offset(5)
    await first.end(commit=False)
    await settles_at((4, False))
    await first.commit_offset(6)
    await world.service.groups.delete(ANONYMOUS, "g")
    await first.end()
    await settles_at((None, False))


@pytest.mark.parametrize("mode", ["kafka", "exact"])
async def test_an_undecided_value_never_supersedes_a_committed_one(world, mode):
    await world.alter("t", {"cordwood.mode": mode})
    writer = await Writer(world).init()
    await writer.write(b"k", b"safe")
    await writer.end()
    await writer.write(b"k", b"unsafe")
    await world.clean("t")
    await writer.end(commit=False)
    await world.clean("t")
    assert await committed(world) == [(b"k", b"safe")]
    assert [record.value for record in await world.read("t")] == [b"safe"]


async def test_a_transaction_with_more_keys_than_the_key_map_keeps_its_marker_until_it_is_gone():
    async with World({**SETTINGS, "log.cleaner.dedupe.buffer.size": 1_100_000}) as world:
        await world.create(
            "t", {"cleanup.policy": "compact", "delete.retention.ms": 0, "segment.bytes": 1 << 19}
        )
        writer, kept = await Writer(world).init(), []
        for round_, commit in enumerate((False, True, False)):
            await writer.write(b"first-%d" % round_, b"v")
            for chunk in range(8):
                records = [(b"%d-%d" % (chunk, at), b"%d" % round_) for at in range(10_000)]
                identity = dict(zip(("producer_id", "producer_epoch"), writer.producer, strict=True))
                sequence, writer.sequences[T] = writer.sequences[T] + 1, writer.sequences[T] + len(records)
                rows = [(*record, None, None) for record in records]
                batch = encode_batch(
                    rows, now_ms=world.now_ms, base_sequence=sequence, transactional=True, **identity
                )
                writer.transactions.append(ANONYMOUS, "id", *T, batch, -1)
                kept += records if commit else ()
            await writer.end(commit)
        for _ in range(3):
            await world.clean("t")
            await world.advance(1000)
            assert await committed(world) == [(b"first-1", b"v"), *kept]
            assert not unmarked(world)


@pytest.mark.parametrize("seed", range(4))
async def test_readers_get_exactly_what_was_committed_through_cleaning_and_power_cuts(world, seed):
    rng = random.Random(seed)
    mode = ("kafka", "exact")[seed % 2]
    await world.alter(
        "t", {"cordwood.mode": mode, "internal.segment.bytes": 400, "delete.retention.ms": 1000}
    )
    keys = [b"a", b"b", b"c", b"\0\0\0\0", b"\0\0\0\1"]  # The last two are also the keys of markers.
    writers = [await Writer(world, name).init() for name in "xyz"]
    sent, outcomes, numbers = [], {}, dict.fromkeys(writers, 0)

    def state(pairs):
        return {key: value for key, value in dict(pairs).items() if value is not None}

    async def end(writer, commit):
        if outcomes.get((writer, numbers[writer]), False) is None:
            await writer.end(commit)
            outcomes[writer, numbers[writer]] = commit
            numbers[writer] += 1

    for step in range(150):
        writer, choice = rng.choice(writers), rng.random()
        if choice < 0.5:
            record = rng.choice(keys), None if rng.random() < 0.2 else b"%d" % step
            await writer.write(*record)
            sent.append(((writer, numbers[writer]), record))
            outcomes[writer, numbers[writer]] = None
        elif choice < 0.85:
            await end(writer, rng.random() < 0.5)
        elif choice < 0.96:
            await world.advance(600)
            await world.clean("t")
            still_open = {owner.producer.producer_id for (owner, _), each in outcomes.items() if each is None}
            assert unmarked(world) == still_open
        else:
            await world.crash(seed=step)
            await until(lambda: world.log("t").high_watermark == world.log("t").end_offset)
        stable = next((at for at, (owner, _) in enumerate(sent) if outcomes[owner] is None), len(sent))
        assert state(await committed(world)) == state(
            each for owner, each in sent[:stable] if outcomes[owner]
        )

    for writer in writers:
        await end(writer, False)
    await world.produce("t", *((key, b"final") for key in keys))
    for _ in range(5):
        await world.advance(2 * DAY)
        await world.produce("t", (b"a", b"final"))
        await world.clean("t")
    held = [header for header in headers_of(world) if header.is_transactional and header.record_count]
    # Each producer's last batch stays as an empty one, and keeps its marker.
    assert all(header.is_control for header in held)
    assert len(world.log("t").producers.aborted) <= len(held) <= len(writers)
