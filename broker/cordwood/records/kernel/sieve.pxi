# The second pass of compaction: rewrite batches without the records that go.

from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memmove

cdef enum:
    # A timestamp delta can go from 1 byte to 10, and take the record's length over a varint's edge.
    MAX_REBASE_GROWTH = 10

cdef enum Verdict:
    KEEP
    DROP
    LOOK_UP

cdef struct Kept:
    int32_t count
    bint has_tombstone
    int64_t first_timestamp
    int64_t max_timestamp


@cython.final
cdef class Sieve:
    cdef readonly int64_t records_removed, tombstones_removed
    cdef KeyTable table
    cdef bint has_keys, drop_keyless, erases
    cdef int64_t end_offset, now_ms, horizon_ms, removable_below
    cdef int64_t* keep_headers  # Ascending.
    cdef int64_t keep_count
    cdef uint8_t* out
    cdef int64_t used, capacity

    def __cinit__(self, KeyTable table, rules):
        self.table = table
        self.has_keys = table is not None and table.has_origin()
        self.drop_keyless, self.erases = rules.drop_keyless, rules.erases
        self.end_offset, self.removable_below = rules.end_offset, rules.removable_below
        self.now_ms, self.horizon_ms = rules.now_ms, rules.horizon_ms
        cdef list offsets = sorted(rules.keep_headers)
        self.keep_headers = <int64_t*>calloc(len(offsets) + 1, sizeof(int64_t))
        if self.keep_headers == NULL:
            raise MemoryError
        for offset in offsets:
            self.keep_headers[self.keep_count] = offset
            self.keep_count += 1

    def __dealloc__(self):
        free(self.keep_headers)
        free(self.out)

    def sift(self, data):
        cdef View view = view_of(data)
        cdef Cursor cursor = view.cursor(0)
        cdef Batch batch
        cdef Status status
        self.used = 0
        if not self.make_room(view.size):
            raise MemoryError
        cdef PyThreadState* released = release_gil_for(view.size)
        while (status := next_batch(&cursor, &batch)) == OK and (status := self.sift_batch(&batch)) == OK:
            pass
        take_gil(released)
        view.check(status, &batch)
        return PyBytes_FromStringAndSize(<const char*>self.out, self.used)

    cdef Status sift_batch(self, Batch* batch) noexcept nogil:
        cdef int64_t start = self.used
        cdef Kept kept = Kept(0, False, 0, INT64_MIN)
        if not self.make_room(batch.size):
            return NO_MEMORY
        if batch.base_offset >= self.end_offset:
            self.append(batch.start, batch.size)
            return OK
        self.append(batch.start, HEADER_SIZE)
        if self.copy_survivors(batch, &kept) != END:
            return BAD_RECORDS

        cdef bint covered = batch.last_offset < self.end_offset and not self.erases
        if kept.count == 0:
            if covered and not self.keeps_header(batch.last_offset):
                self.used = start
            else:
                store16(self.out + start + ATTRIBUTES_AT, batch.attributes & ~(CODEC_MASK | DELETE_HORIZON))
                store64(self.out + start + BASE_TIMESTAMP_AT, NO_TIMESTAMP)
                self.seal(start, 0)
            return OK

        cdef bint had_horizon = batch.attributes & DELETE_HORIZON != 0
        cdef bint has_horizon = kept.has_tombstone and (had_horizon or covered)
        cdef int64_t base_timestamp = self.horizon_ms if has_horizon else kept.first_timestamp
        if has_horizon != had_horizon:
            if not self.rebase(start, kept.count, wrapping_difference(batch.base_timestamp, base_timestamp)):
                return NO_MEMORY
            store16(self.out + start + ATTRIBUTES_AT, batch.attributes ^ DELETE_HORIZON)
            store64(self.out + start + BASE_TIMESTAMP_AT, base_timestamp)
        elif kept.count == batch.record_count:
            return OK
        if not batch.attributes & LOG_APPEND_TIME:
            store64(self.out + start + MAX_TIMESTAMP_AT, kept.max_timestamp)
        self.seal(start, kept.count)
        return OK

    cdef inline Status copy_survivors(self, Batch* batch, Kept* kept) noexcept nogil:
        cdef Record[LOOK_AHEAD] records
        cdef Digest[LOOK_AHEAD] digests
        cdef Verdict[LOOK_AHEAD] verdicts
        cdef Status status = OK
        cdef int count, i
        cdef bint horizon_passed = (
            batch.attributes & DELETE_HORIZON != 0
            and self.now_ms >= batch.base_timestamp
            and batch.last_offset < self.removable_below
        )
        while status == OK:
            count = 0
            while count < LOOK_AHEAD and (status := next_record(batch, &records[count])) == OK:
                verdicts[count] = self.verdict_on(&records[count], horizon_passed)
                if verdicts[count] == LOOK_UP:
                    digests[count] = self.table.digest_of(records[count].key)
                count += 1
            for i in range(count):
                if verdicts[i] == LOOK_UP:
                    self.table.prefetch_entry(digests[i])
            for i in range(count):
                if verdicts[i] == LOOK_UP:
                    verdicts[i] = DROP if self.table.entry_supersedes(digests[i], records[i].offset) else KEEP
                if verdicts[i] == KEEP:
                    self.keep(&records[i], kept)
                else:
                    self.records_removed += 1
                    self.tombstones_removed += is_tombstone(&records[i])
        return status

    cdef inline Verdict verdict_on(self, const Record* record, bint horizon_passed) noexcept nogil:
        if record.offset >= self.end_offset:
            return KEEP
        if record.key.size < 0:
            return DROP if self.drop_keyless else KEEP
        if horizon_passed and is_tombstone(record):
            return DROP
        if not self.has_keys:
            return KEEP
        if self.table.in_bitmap(record.offset):
            return DROP if self.table.bitmap_supersedes(record.offset) else KEEP
        return LOOK_UP

    cdef inline void keep(self, const Record* record, Kept* kept) noexcept nogil:
        self.append(record.start, record.end - record.start)
        if kept.count == 0:
            kept.first_timestamp = record.timestamp
        kept.count += 1
        kept.has_tombstone |= is_tombstone(record)
        kept.max_timestamp = max(kept.max_timestamp, record.timestamp)

    cdef bint rebase(self, int64_t start, int64_t count, int64_t shift) noexcept nogil:
        """Add `shift` to the timestamp delta of each of the records just written, which are sound."""
        cdef int64_t first = start + HEADER_SIZE, size = 0, delta = 0, rest
        if not self.make_room(self.used - first + count * MAX_REBASE_GROWTH):
            return False
        cdef Cursor old = Cursor(self.out + first, self.out + self.used)
        cdef uint8_t* new = self.out + self.used
        cdef const uint8_t* body
        while read_varint(&old, &size, 32):
            body = old.at
            old.at += 1
            read_varint(&old, &delta, 64)
            delta, rest = wrapping_sum(delta, shift), body + size - old.at
            new = write_varint(new, 1 + varint_size(delta) + rest)
            new[0] = body[0]
            new = write_varint(new + 1, delta)
            memcpy(new, old.at, rest)
            new += rest
            old.at += rest
        memmove(self.out + first, old.end, new - old.end)
        self.used = first + (new - old.end)
        return True

    cdef void seal(self, int64_t start, int32_t record_count) noexcept nogil:
        cdef uint8_t* batch = self.out + start
        cdef int64_t size = self.used - start
        store32(batch + LENGTH_AT, size - PREFIX_SIZE)
        store32(batch + RECORD_COUNT_AT, record_count)
        store32(batch + CRC_AT, checksum(0, batch + ATTRIBUTES_AT, size - ATTRIBUTES_AT))

    cdef bint keeps_header(self, int64_t last_offset) noexcept nogil:
        cdef int64_t low = 0, high = self.keep_count, middle
        while low < high:
            middle = (low + high) // 2
            if self.keep_headers[middle] < last_offset:
                low = middle + 1
            else:
                high = middle
        return low < self.keep_count and self.keep_headers[low] == last_offset

    cdef inline void append(self, const uint8_t* data, int64_t size) noexcept nogil:
        memcpy(self.out + self.used, data, size)
        self.used += size

    cdef inline bint make_room(self, int64_t size) noexcept nogil:
        if self.used + size <= self.capacity:
            return True
        cdef int64_t capacity = max(self.used + size, self.capacity * 2)
        cdef uint8_t* grown = <uint8_t*>realloc(self.out, capacity)
        if grown == NULL:
            return False
        self.out, self.capacity = grown, capacity
        return True
