"""The state machine, with its time and its log in the hands of the test."""

import contextlib
import itertools
import random

import pytest

from cordwood.config import BrokerLayers, resolve_broker
from cordwood.coordinator.machine import ProducerIdAndEpoch, Step
from cordwood.transactions import stored
from cordwood.transactions.coordinator import TransactionCoordinator
from cordwood.transactions.state import LAST_EPOCH, TransactionMetadata, TransactionState
from cordwood_client import errors

ID, A, B = "id", ("t", 0), ("u", 3)
TIMEOUT_SECONDS, WEEK_SECONDS = 10, 7 * 86_400


class Rig:
    def __init__(self, log=None):
        self.config = resolve_broker(BrokerLayers({}))
        self.log, self.now, self.jumped_ms = log or {}, 0.0, 0
        self._ids = itertools.count(100)
        self.restart()

    @property
    def known(self):
        return self.machine.describe(ID)

    def restart(self):
        self.machine, self.jobs = TransactionCoordinator(self.log, self.config), []
        self.run(TransactionCoordinator.resume)

    def run(self, event, *arguments, **options):
        step = Step(self.now, round(self.now * 1000) + self.jumped_ms, self.jumped_ms)
        try:
            return event(self.machine, step, *arguments, **options)
        finally:
            self.log = {key: value for key, value in {**self.log, **dict(step.writes)}.items() if value}
            self.jobs += step.jobs

    def wait(self, seconds):
        """Ticks only when the machine asks for it."""
        end = self.now + seconds
        while self.machine.deadline <= end:
            self.now = max(self.now, self.machine.deadline)
            self.run(TransactionCoordinator.tick)
        self.now = end

    def init(self, claimed=None, timeout_ms=TIMEOUT_SECONDS * 1000, name=ID):
        return self.run(TransactionCoordinator.init, name, timeout_ms, claimed, next(self._ids))

    def add(self, producer, *partitions):
        self.run(TransactionCoordinator.add, ID, producer, partitions)

    def end(self, producer, commit=True, new_epoch=False):
        return self.run(TransactionCoordinator.end, ID, producer, commit=commit, new_epoch=new_epoch)

    def complete(self):
        self.run(TransactionCoordinator.complete, self.jobs.pop())


@pytest.fixture
def rig():
    return Rig()


def test_a_transaction_is_decided_and_then_completed_by_whoever_loads_it(rig):
    producer = rig.init()
    rig.add(producer, A)
    rig.add(producer, B, A)
    assert rig.end(producer) == producer
    rig.restart()
    assert (rig.known.state, rig.known.partitions, rig.jobs) == (
        TransactionState.PREPARE_COMMIT,
        {A, B},
        [ID],
    )
    with pytest.raises(errors.ConcurrentTransactions):
        rig.add(producer, A)
    with pytest.raises(errors.InvalidTxnState):
        rig.machine.verify(ID, producer, A)
    rig.wait(100 * TIMEOUT_SECONDS)
    rig.complete()
    assert (rig.known.state, rig.known.partitions) == (TransactionState.COMPLETE_COMMIT, set())
    assert rig.end(producer) == producer
    with pytest.raises(errors.InvalidTxnState, match="already committed"):
        rig.end(producer, commit=False)


def test_a_new_producer_aborts_and_fences_the_old(rig):
    old = rig.init()
    rig.add(old, A)
    with pytest.raises(errors.ConcurrentTransactions):
        rig.init()
    assert (rig.known.state, rig.known.producer.epoch) == (TransactionState.PREPARE_ABORT, 1)
    rig.complete()
    assert rig.init() == (old.producer_id, 2)
    for attempt in (
        rig.init,
        rig.end,
        lambda each: rig.add(each, A),
        lambda each: rig.end(each, False, True),
    ):
        with pytest.raises(errors.ProducerFenced, match="taken it over"):
            attempt(old)


def test_a_producer_that_asks_for_a_new_epoch_may_repeat_itself(rig):
    first = rig.init()
    second = rig.init(first)
    rig.restart()
    assert rig.init(first) == second == (first.producer_id, 1)
    rig.add(second, A)
    with pytest.raises(errors.ProducerFenced):
        rig.init(first)
    assert rig.known.state is TransactionState.ONGOING


def test_the_timeout_runs_on_real_time_from_the_first_partition_and_across_a_restart(rig):
    producer = rig.init()
    rig.wait(100)
    rig.add(producer, A)
    rig.wait(6)
    rig.add(producer, B)
    rig.jumped_ms += 1000 * WEEK_SECONDS
    rig.restart()
    rig.wait(3.9)
    assert rig.known.state is TransactionState.ONGOING
    rig.wait(0.2)
    assert (rig.known.state, rig.jobs) == (TransactionState.PREPARE_ABORT, [ID])
    with pytest.raises(errors.ProducerFenced, match=r"transaction\.timeout\.ms"):
        rig.end(producer)
    with pytest.raises(errors.InvalidTxnState, match="aborted"):
        rig.end(producer, new_epoch=True)
    assert rig.end(producer, commit=False, new_epoch=True) == (producer.producer_id, 1)


def test_with_an_epoch_for_each_transaction_a_late_end_cannot_touch_the_next(rig):
    first = rig.init()
    rig.add(first, A)
    second = rig.end(first, new_epoch=True)
    rig.complete()
    assert rig.end(first, new_epoch=True) == second
    rig.add(second, A)
    with pytest.raises(errors.ProducerFenced):
        rig.end(first, new_epoch=True)
    assert rig.known.state is TransactionState.ONGOING


def test_an_abort_shuts_out_the_request_that_would_have_begun_its_transaction(rig):
    first = rig.init()
    rig.end(first, commit=False, new_epoch=True)
    rig.complete()
    with pytest.raises(errors.ProducerFenced):
        rig.add(first, A)


def test_the_last_epoch_only_fences_and_a_new_producer_id_follows():
    worn = ProducerIdAndEpoch(7, LAST_EPOCH - 1)
    rig = Rig({stored.key(ID): stored.value(TransactionMetadata(worn, 1000, updated_ms=0))})
    rig.add(worn, A)
    spent = rig.end(worn, new_epoch=True)
    rig.complete()
    with pytest.raises(errors.InvalidProducerEpoch):
        rig.add(spent, A)
    assert rig.init(spent) == rig.init(spent) == (100, 0)
    with pytest.raises(errors.InvalidProducerIdMapping):
        rig.add(worn, A)


def test_an_unused_id_expires_but_not_with_an_unfinished_transaction(rig):
    rig.init(name="idle")
    rig.add(rig.init(), A)
    rig.wait(WEEK_SECONDS - 1)
    assert len(rig.log) == 2
    rig.wait(WEEK_SECONDS)
    assert [each.transactional_id for each in rig.machine.listing()] == [ID]
    assert list(rig.log) == [stored.key(ID)]


@pytest.mark.parametrize(
    "terms", [{"timeout_ms": 0}, {"timeout_ms": 900_001}, {"name": ""}, {"name": "\ud800"}]
)
def test_bad_terms_store_nothing(rig, terms):
    with pytest.raises(errors.InvalidRequest if "name" in terms else errors.InvalidTransactionTimeout):
        rig.init(**terms)
    assert not rig.log


@pytest.mark.parametrize("seed", range(30))
def test_any_requests_in_any_order_keep_the_rules(seed):
    rng = random.Random(seed)
    start = TransactionMetadata(ProducerIdAndEpoch(1, rng.choice((0, LAST_EPOCH - 9))), 5000, updated_ms=0)
    rig, issued = Rig({stored.key(ID): stored.value(start)}), [start.producer]
    moves = [
        lambda _: issued.append(rig.init()),
        lambda producer: issued.append(rig.init(producer)),
        *[lambda producer: rig.add(producer, rng.choice((A, B)))] * 4,
        *[lambda producer: issued.append(rig.end(producer, rng.random() < 0.5, rng.random() < 0.5))] * 3,
        *[lambda _: rig.jobs and rig.complete()] * 3,
        lambda _: rig.wait(rng.choice((1, 20))),
        lambda _: rig.restart(),
    ]
    for _ in range(400):
        before = rig.known
        with contextlib.suppress(errors.CordwoodError):
            rng.choice(moves)(rng.choice([*issued[-3:], issued[-1]]))
        after = rig.known
        assert stored.read_all(rig.log) == {ID: after}
        assert rig.jobs == [ID] * after.state.is_ending
        assert after.producer >= before.producer
        assert after.state is not TransactionState.ONGOING or after.producer.epoch < LAST_EPOCH
        if before.state is TransactionState.ONGOING:
            assert after.state.is_open and after.partitions >= before.partitions
            assert after.producer.producer_id == before.producer.producer_id
        if before.state.is_ending:
            assert (after.state.committed, after.producer) == (before.state.committed, before.producer)
            assert after.partitions == (before.partitions if after.state.is_ending else set())


def test_an_id_that_was_used_before_the_clock_went_back_still_expires(rig):
    a_year_ahead = Step(rig.now, 52 * WEEK_SECONDS * 1000)
    rig.machine.init(a_year_ahead, ID, TIMEOUT_SECONDS * 1000, None, 100)
    rig.wait(WEEK_SECONDS - 1)
    assert rig.machine.listing()
    rig.wait(WEEK_SECONDS)
    assert not rig.machine.listing()
