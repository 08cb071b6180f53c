# Loops over the batch headers of a segment.

cdef enum:
    OFFSET_ENTRY_SIZE = 8
    TIME_ENTRY_SIZE = 12
    EPOCH_ENTRY_SIZE = 16

cdef enum Fault:
    SOUND
    WRONG_LENGTH
    WRONG_MAGIC
    WRONG_CHECKSUM
    WRONG_COUNT
    WRONG_OFFSET
    WRONG_EPOCH

cdef tuple FAULT_TEXTS = (None, *[fault.value for fault in values.Fault])
cdef object Verified = values.Verified
cdef object SegmentSummary = values.SegmentSummary
cdef object new_tuple = tuple.__new__


def crc32c(data, uint32_t initial=0):
    cdef View view = view_of(data)
    cdef PyThreadState* released = release_gil_for(view.size // 16)  # It is that much faster than the rest.
    cdef uint32_t crc = checksum(initial, view.data, view.size)
    take_gil(released)
    return crc


def crc32c_portable(data, uint32_t initial=0):
    """What `crc32c` runs on a processor without the instruction; here so that any machine can test it."""
    cdef View view = view_of(data)
    return checksum_portable(initial, view.data, view.size)


def plain_run_end(data, int64_t start):
    cdef View view = view_of(data)
    cdef Cursor cursor = view.cursor(start)
    cdef Batch batch
    cdef Status status
    while (status := next_batch(&cursor, &batch)) == OK:
        if batch.attributes & (CODEC_MASK | TRANSACTIONAL | CONTROL):
            break
        start += batch.size
    view.check(status, &batch)
    return start


cdef struct Verifier:
    int64_t size
    int64_t position
    int64_t next_offset
    int64_t base_offset
    bint exact
    bint has_index
    Cursor index  # From the first entry at or past the current batch.
    bint has_epochs
    Cursor epochs


def verify(data, *, int64_t position, int64_t next_offset, int64_t base_offset, index, epochs, bint exact=True):
    cdef View view = view_of(data), index_view, epochs_view
    cdef Verifier verifier
    verifier.size, verifier.position, verifier.exact = 0, position, exact
    verifier.next_offset, verifier.base_offset = next_offset, base_offset
    verifier.has_index, verifier.has_epochs = index is not None, epochs is not None
    verifier.index = verifier.epochs = view.cursor(view.size)
    if verifier.has_index:
        index_view = view_of(index)
        verifier.index = index_view.cursor(first_slot(index_view, 1, position) * OFFSET_ENTRY_SIZE)
    if verifier.has_epochs:
        epochs_view = view_of(epochs)
        verifier.epochs = epochs_view.cursor(0)
    cdef PyThreadState* released = release_gil_for(view.size // 4)
    cdef Fault fault = verify_batches(&verifier, view.data, view.size)
    take_gil(released)
    return new_tuple(Verified, (verifier.size, verifier.next_offset, FAULT_TEXTS[<int>fault]))


def first_entry(index, bint by_position, at_least):
    return first_slot(view_of(index), by_position, max(-INT64_MAX, min(at_least, INT64_MAX)))


cdef int64_t first_slot(View index, int field, int64_t at_least) noexcept:
    cdef int64_t low = 0, high = index.size // OFFSET_ENTRY_SIZE, middle
    while low < high:
        middle = (low + high) // 2
        if load32(index.data + middle * OFFSET_ENTRY_SIZE + 4 * field) < at_least:
            low = middle + 1
        else:
            high = middle
    return low


cdef Fault verify_batches(Verifier* verifier, const uint8_t* data, int64_t available) noexcept nogil:
    cdef const uint8_t* start
    cdef int64_t size, base_offset
    cdef int32_t last_offset_delta
    while available - verifier.size >= PREFIX_SIZE:
        start = data + verifier.size
        size = <int64_t>load32(start + LENGTH_AT) + PREFIX_SIZE
        if size < HEADER_SIZE:
            return WRONG_LENGTH
        if size > available - verifier.size:
            break
        if start[MAGIC_AT] != MAGIC:
            return WRONG_MAGIC
        if not has_checksum(start, size):
            return WRONG_CHECKSUM
        base_offset, last_offset_delta = load64(start), load32(start + LAST_OFFSET_DELTA_AT)
        if last_offset_delta < 0 or load32(start + RECORD_COUNT_AT) < 0:
            return WRONG_COUNT
        if not 0 <= base_offset <= MAX_BASE_OFFSET:
            return WRONG_OFFSET
        if not is_in_place(verifier, base_offset, base_offset + last_offset_delta):
            return WRONG_OFFSET
        if verifier.has_epochs and not has_epoch(verifier.epochs, base_offset, load32(start + LEADER_EPOCH_AT)):
            return WRONG_EPOCH
        verifier.size += size
        verifier.next_offset = base_offset + last_offset_delta + 1
    return SOUND


cdef inline bint is_in_place(Verifier* verifier, int64_t base_offset, int64_t last_offset) noexcept nogil:
    cdef int64_t position = wrapping_sum(verifier.position, verifier.size)
    cdef int64_t relative_last = wrapping_difference(last_offset, verifier.base_offset)
    cdef Cursor* index = &verifier.index
    if relative_last > INT32_MAX:
        return False
    if verifier.has_index:
        while index.end - index.at >= OFFSET_ENTRY_SIZE and load32(index.at + 4) < position:
            index.at += OFFSET_ENTRY_SIZE
        if index.end - index.at >= OFFSET_ENTRY_SIZE and load32(index.at + 4) == position:
            return relative_last == load32(index.at)
        if verifier.exact or verifier.size > 0:
            return base_offset == verifier.next_offset
    return base_offset >= verifier.next_offset


cdef inline bint has_epoch(Cursor epochs, int64_t offset, int32_t epoch) noexcept nogil:
    cdef int64_t low = 0, high = (epochs.end - epochs.at) // EPOCH_ENTRY_SIZE, middle
    cdef int64_t[2] entry
    cdef bint matches = False
    while low < high:
        middle = (low + high) // 2
        memcpy(entry, epochs.at + middle * EPOCH_ENTRY_SIZE, EPOCH_ENTRY_SIZE)
        if entry[0] <= offset:
            low, matches = middle + 1, entry[1] == epoch
        else:
            high = middle
    return matches


def seek(data, int64_t start=0, *, offset=None, timestamp=None, position=None):
    cdef View view = view_of(data)
    cdef Cursor cursor = view.cursor(start)
    cdef int64_t wanted_offset = INT64_MAX if offset is None else offset
    cdef int64_t wanted_position = INT64_MAX if position is None else position
    cdef bint by_time = timestamp is not None
    cdef int64_t wanted_timestamp = timestamp if by_time else 0
    cdef int64_t passed = 0
    cdef Batch batch
    cdef Status status
    while (status := next_batch(&cursor, &batch)) == OK:
        if batch.last_offset >= wanted_offset or start >= wanted_position:
            break
        if by_time and batch.max_timestamp >= wanted_timestamp:
            break
        start += batch.size
        if not batch.attributes & CONTROL:
            passed += batch.record_count
    view.check(status, &batch)
    return start, passed


def index_batches(data, int64_t base_offset, int64_t interval_bytes, summary):
    cdef int64_t size, next_offset, records, first, newest, newest_at, horizon
    cdef int64_t unindexed, sparse, indexed, gaps, untimed
    (
        size, next_offset, records, first, newest, newest_at, horizon,
        unindexed, sparse, indexed, gaps, untimed,
    ) = summary[:]
    cdef View view = view_of(data)
    cdef Cursor cursor = view.cursor(0)
    cdef bytearray offset_entries = bytearray(), time_entries = bytearray()
    cdef uint8_t[TIME_ENTRY_SIZE] entry
    cdef bint is_due, follows_gap
    cdef Batch batch
    cdef Status status
    while (status := next_batch(&cursor, &batch)) == OK:
        if size > INT32_MAX or not 0 <= wrapping_difference(batch.last_offset, base_offset) <= INT32_MAX:
            raise values.segment_overflow()
        if size == 0:
            first = batch.max_timestamp
        if batch.max_timestamp > newest:
            newest, newest_at = batch.max_timestamp, batch.last_offset
        if batch.attributes & DELETE_HORIZON and (horizon == -1 or batch.base_timestamp < horizon):
            horizon = batch.base_timestamp
        is_due, follows_gap = unindexed > interval_bytes, batch.base_offset != next_offset
        if is_due or follows_gap:
            store32(entry, batch.last_offset - base_offset)
            store32(entry + 4, size)
            offset_entries += (<char*>entry)[:OFFSET_ENTRY_SIZE]
        if is_due:
            unindexed, sparse = 0, sparse + 1
            if newest > indexed:
                store64(entry, newest)
                store32(entry + 8, newest_at - base_offset)
                time_entries += (<char*>entry)[:TIME_ENTRY_SIZE]
                indexed = newest
        gaps += follows_gap
        untimed += batch.max_timestamp < 0
        if not batch.attributes & CONTROL:
            records += batch.record_count
        size, unindexed, next_offset = size + batch.size, unindexed + batch.size, batch.last_offset + 1
    view.check(status, &batch)
    fields = (
        size, next_offset, records, first, newest, newest_at, horizon,
        unindexed, sparse, indexed, gaps, untimed,
    )
    return new_tuple(SegmentSummary, fields), bytes(offset_entries), bytes(time_entries)
