import pytest

from cordwood.records import encode_marker, read_header
from cordwood.storage import aborted_between
from cordwood.storage.producers import skips_sequence
from cordwood_client.errors import InvalidProducerEpoch, OutOfOrderSequenceNumber
from support.clock import START_MS, ManualClock
from support.logs import commit, new_log, recover
from support.record_batches import batch


@pytest.fixture
def log():
    return new_log()


def send(log, sequence, count=1, epoch=0, producer=1, **options):
    records = [(b"k", b"v", 5)] * count
    return commit(
        log, *records, producer_id=producer, producer_epoch=epoch, base_sequence=sequence, **options
    )


def end_transaction(log, producer, *, commits):
    log.append(encode_marker(producer, 0, commit=commits, coordinator_epoch=0, now_ms=START_MS))


@pytest.mark.parametrize("restart", [None, "from the log", "from the state"])
def test_the_last_five_batches_are_known_again(log, restart):
    for number in range(6):
        send(log, 2 * number, 2)
    if restart == "from the state":
        log.checkpoint()
    if restart:
        log = recover(log.directory.fs.after_power_cut(0)).log
    assert [send(log, 2 * number, 2) for number in range(1, 6)] == [2, 4, 6, 8, 10]
    with pytest.raises(OutOfOrderSequenceNumber):
        send(log, 0, 2)
    assert log.end_offset == 12


@pytest.mark.parametrize(("sequence", "count"), [(3, 1), (1, 1), (1, 2), (0, 3)])
def test_gaps_and_overlaps_are_refused_and_change_nothing(log, sequence, count):
    send(log, 0, 2)
    with pytest.raises(OutOfOrderSequenceNumber, match="where 2 was due"):
        send(log, sequence, count)
    assert send(log, 2) == 2


def test_sequences_wrap(log):
    send(log, 2**31 - 2, 3)
    assert send(log, 2**31 - 2, 3) == 0
    assert send(log, 1) == 3


def test_a_new_epoch_starts_at_zero_and_fences_the_old_one(log):
    send(log, 0)
    with pytest.raises(OutOfOrderSequenceNumber):
        send(log, 1, epoch=1)
    assert send(log, 0, epoch=1) == 1
    with pytest.raises(InvalidProducerEpoch):
        send(log, 1)


def test_an_unknown_producer_may_start_anywhere_and_a_plain_batch_is_never_a_retry(log):
    assert send(log, 40, epoch=9) == 0
    assert [commit(log, (b"k", b"v")) for _ in range(2)] == [1, 2]


def test_a_producer_expires_by_wall_time_unless_its_transaction_is_open():
    clock = ManualClock()
    log = new_log(clock=clock)
    send(log, 0, producer=1)
    send(log, 0, producer=2, transactional=True)
    clock.advance(1)
    send(log, 0, producer=3)
    log.expire_producers(START_MS)
    assert [send(log, 0, producer=each, transactional=each == 2) for each in (1, 2, 3)] == [3, 1, 2]


def test_the_stable_offset_waits_for_a_committed_marker(log):
    commit(log, (b"k", b"v"))
    send(log, 0, transactional=True)
    end_transaction(log, 1, commits=True)
    log.advance_high_watermark(2)
    assert log.stable_offset == 1
    log.advance_high_watermark(3)
    assert log.stable_offset == 3


def test_aborted_transactions_outlast_a_restart(log):
    for producer in (1, 2):
        send(log, 0, producer=producer, transactional=True)
    for producer in (2, 1):
        end_transaction(log, producer, commits=False)
    log.sync()
    aborted = recover(log.directory.fs.after_power_cut(0)).log.view().aborted
    ranges = [(0, 1), (0, 4), (3, 4), (4, 5)]
    found = [[each.producer_id for each in aborted_between(aborted, *bounds)] for bounds in ranges]
    assert found == [[1], [2, 1], [1], []]


def test_a_producer_that_was_seen_before_the_clock_went_back_still_expires():
    clock = ManualClock(2 * START_MS)
    log = new_log(clock=clock)
    send(log, 0)
    clock.advance(-START_MS)
    log.expire_producers(START_MS - 1)
    assert send(log, 0) == 0
    log.expire_producers(START_MS)
    assert send(log, 0) == 1


@pytest.mark.parametrize(
    ("stored", "epoch", "sequence", "skips"),
    [
        (5, 1, 6, False),
        (5, 1, 7, True),
        (5, 1, 2, False),  # A retry.
        (5, 0, 9, False),  # Fenced.
        (5, 2, 0, False),
        (5, 2, 1, True),
        (2**31 - 1, 1, 0, False),
        (2**31 - 1, 1, 1, True),
        (0, 1, 2**31 - 1, False),
    ],
)
def test_a_gap_is_told_from_a_retry_and_from_a_new_epoch(log, stored, epoch, sequence, skips):
    send(log, stored, epoch=1)
    header = read_header(batch(0, ("k", "v"), producer_id=1, producer_epoch=epoch, base_sequence=sequence))
    assert skips_sequence(log.producers.by_id[1], None, header) == skips
