# The first pass of compaction: the highest offset of each key.
#
# Entries (20 bytes a key) are packed in order of arrival and never move. An open-addressed index of
# 4-byte slots points at them. It is rebuilt from the entries when it grows, so no two copies of anything
# exist at once. A bitmap notes each offset that a later record superseded, which spares the second pass
# from hashing. It covers a bounded span of offsets; records outside it are looked up by key.
# A table that was given its span needs nothing but the bitmap afterwards, so it may forget keys.
# Under a ranking, a second array holds each key's highest version and the offset that has it.

from libc.stdint cimport INT64_MIN
from libc.string cimport memcmp, memset

import os

cdef extern from "kernel/siphash.h" nogil:
    ctypedef struct Digest:
        uint64_t low
        uint64_t high
    Digest siphash(Digest secret, const uint8_t*, size_t)
    uint64_t load_little64(const uint8_t*)
    int count_ones "__builtin_popcountll"(uint64_t)

cdef enum:
    # Keys are hashed this many at a time before any is looked up, so that their cache misses overlap.
    LOOK_AHEAD = 64
    FIRST_SLOT_COUNT = 1024
    BITMAP_OFFSETS_PER_KEY = 10
    OFFSETS_PER_IRREGULAR_BIT = 32

cdef int64_t MAX_KEYS = values.MAX_KEYS
cdef int64_t MAX_OFFSET_SPAN = values.MAX_OFFSET_SPAN
cdef int64_t MAX_VERSION_DIGITS = values.MAX_VERSION_DIGITS


cdef packed struct Entry:
    uint64_t low
    uint64_t high
    uint32_t offset  # Counted from the table's origin.

cdef struct Sighting:
    Digest digest
    int64_t offset  # The same. It is negative for an earlier record that is only looked up.

cdef struct Rank:
    int64_t version
    int64_t offset  # As in a sighting.


cdef int64_t version_in(Cursor cursor, int64_t header_count, Field name) noexcept nogil:
    """`next_record` has checked the headers."""
    cdef Field each, value, found = Field(NULL, -1)
    cdef int64_t number = 0, at
    for at in range(header_count):
        read_field(&cursor, &each)
        read_field(&cursor, &value)
        if each.size == name.size and memcmp(each.data, name.data, name.size) == 0:
            found = value
    if not 0 < found.size <= MAX_VERSION_DIGITS:
        return INT64_MIN
    for at in range(found.size):
        if not c'0' <= found.data[at] <= c'9':
            return load64(found.data) if found.size == 8 else INT64_MIN
        number = number * 10 + found.data[at] - c'0'
    return number


cdef inline int64_t bitmap_bytes(int64_t bits) noexcept nogil:
    return (bits // 64 + 1) * 8


cdef inline void set_bit(uint64_t* bitmap, uint64_t bit) noexcept nogil:
    bitmap[bit // 64] |= <uint64_t>1 << bit % 64


cdef inline int64_t count_bits(const uint64_t* bitmap, uint64_t first, uint64_t last) noexcept nogil:
    cdef int64_t count = 0
    cdef uint64_t word
    for word in range(first // 64, last // 64 + 1):
        count += count_ones(bitmap[word])
    count -= count_ones(bitmap[first // 64] & ((<uint64_t>1 << first % 64) - 1))
    return count - count_ones(bitmap[last // 64] >> last % 64 >> 1)


def key_digest(bytes secret not None, bytes key not None):
    if len(secret) != sizeof(Digest):
        raise ValueError("A secret has 16 bytes.")
    cdef Digest digest = siphash(
        Digest(load_little64(secret), load_little64(<const uint8_t*>secret + 8)), key, len(key)
    )
    return (<object>digest.low).to_bytes(8, "little") + (<object>digest.high).to_bytes(8, "little")


@cython.final
cdef class KeyTable:
    cdef public int64_t end_offset
    cdef public bint looks_only
    cdef readonly int64_t keys
    cdef int64_t max_keys
    cdef int64_t origin  # The offset of the first key, unless the span was given.
    cdef bint has_span
    cdef uint64_t lowest_hash, hash_count
    cdef Digest secret

    cdef Entry* entries
    # A slot holds 0, or an entry's number plus one under `entry_mask` and more bits of its digest above.
    cdef uint32_t* slots
    cdef uint32_t entry_mask
    cdef int64_t slot_count, max_slot_count

    cdef int64_t bitmap_span
    cdef uint64_t* superseded
    cdef uint64_t* irregular  # Stretches of offsets that hold a tombstone or a record without a key.

    cdef Sighting[LOOK_AHEAD] waiting
    cdef int waiting_count

    cdef readonly bint spared_is_stale
    cdef Rank* ranks  # Beside the entries. NULL without a ranking.
    cdef int64_t[LOOK_AHEAD] waiting_versions
    cdef int64_t spared
    cdef bytes header_name
    cdef Field header  # Null for a ranking by timestamp.

    def __cinit__(self, int64_t first_offset, int64_t max_keys, int64_t span=0):
        if not 0 < max_keys <= MAX_KEYS:
            raise ValueError(f"A key table holds 1 to {MAX_KEYS} keys.")
        if not 0 <= span <= MAX_OFFSET_SPAN:
            raise ValueError(f"A key table spans at most {MAX_OFFSET_SPAN} offsets.")
        cdef bytes secret = os.urandom(sizeof(Digest))
        memcpy(&self.secret, <const char*>secret, sizeof(Digest))
        self.end_offset = self.origin = first_offset
        self.max_keys = max_keys
        while self.entry_mask < max_keys:
            self.entry_mask = self.entry_mask * 2 + 1
        self.max_slot_count = max_keys * 4 // 3 + 1
        self.slot_count = min(<int64_t>FIRST_SLOT_COUNT, self.max_slot_count)
        self.has_span, self.hash_count = span > 0, values.HASH_COUNT
        self.bitmap_span = span or min(max_keys * BITMAP_OFFSETS_PER_KEY, MAX_OFFSET_SPAN)
        self.entries = <Entry*>reserve(max_keys * sizeof(Entry))
        self.slots = <uint32_t*>reserve(self.max_slot_count * sizeof(uint32_t))
        self.superseded = <uint64_t*>reserve(bitmap_bytes(self.bitmap_span))
        self.irregular = <uint64_t*>reserve(bitmap_bytes(self.bitmap_span // OFFSETS_PER_IRREGULAR_BIT))
        if not (self.entries and self.slots and self.superseded and self.irregular):
            raise MemoryError(f"No address space for a key map of {max_keys:,} keys.")

    def __dealloc__(self):
        unreserve(self.entries, self.max_keys * sizeof(Entry))
        unreserve(self.ranks, self.max_keys * sizeof(Rank))
        unreserve(self.slots, self.max_slot_count * sizeof(uint32_t))
        unreserve(self.superseded, bitmap_bytes(self.bitmap_span))
        unreserve(self.irregular, bitmap_bytes(self.bitmap_span // OFFSETS_PER_IRREGULAR_BIT))

    @property
    def memory_bytes(self):
        cdef int64_t span = min(self.end_offset - self.origin, self.bitmap_span)
        cdef int64_t bitmaps = bitmap_bytes(span) + bitmap_bytes(span // OFFSETS_PER_IRREGULAR_BIT)
        cdef int64_t ranks = self.keys * sizeof(Rank) if self.ranks else 0
        return ranks + self.keys * sizeof(Entry) + self.slot_count * sizeof(uint32_t) + bitmaps

    def rank_by(self, ranking, int64_t spared):
        if self.keys or self.ranks or self.has_span:
            raise ValueError("Only an empty key table without a span takes a ranking.")
        self.header_name, self.spared = ranking.header, spared
        self.header = Field(NULL, -1)
        if self.header_name is not None:
            self.header = Field(<const uint8_t*>self.header_name, len(self.header_name))
        self.ranks = <Rank*>reserve(self.max_keys * sizeof(Rank))
        if not self.ranks:
            raise MemoryError(f"No address space for a key map of {self.max_keys:,} keys.")

    def add(self, data):
        cdef View view = view_of(data)
        cdef Cursor cursor = view.cursor(0)
        cdef Batch batch
        cdef Status status
        cdef PyThreadState* released = release_gil_for(view.size)
        while (status := next_batch(&cursor, &batch)) == OK:
            if batch.last_offset >= self.end_offset and (status := self.add_batch(&batch)) != END:
                break
        self.insert_waiting()
        take_gil(released)
        view.check(status, &batch)
        return status != FULL

    def load(self, bytes secret not None, bytes digests not None):
        cdef int64_t count = len(digests) // sizeof(Digest), number
        if len(secret) != sizeof(Digest) or self.keys or count > self.max_keys:
            raise ValueError("An empty key table takes a secret of 16 bytes, and as many digests as it holds.")
        self.secret = Digest(load_little64(secret), load_little64(<const uint8_t*>secret + 8))
        cdef const uint8_t* at = digests
        for number in range(count):
            self.entries[number] = Entry(load_little64(at + 16 * number), load_little64(at + 16 * number + 8), 0)
        self.keys = count
        self.reindex(self.max_slot_count)

    def select(self, uint64_t low, uint64_t high):
        cdef int64_t number, kept = 0
        self.lowest_hash, self.hash_count = low, high - low
        with nogil:
            for number in range(self.keys):
                if self.is_selected(self.entries[number].high):
                    self.entries[kept] = self.entries[number]
                    kept += 1
            self.keys = kept
            self.reindex(self.slot_count)

    def known_survivors(self, int64_t base_offset, int64_t last_offset, int64_t record_count):
        if not (base_offset <= last_offset and self.in_bitmap(base_offset) and self.in_bitmap(last_offset)):
            return None
        cdef uint64_t first = base_offset - self.origin, last = last_offset - self.origin
        if count_bits(self.irregular, first // OFFSETS_PER_IRREGULAR_BIT, last // OFFSETS_PER_IRREGULAR_BIT):
            return None
        return record_count - count_bits(self.superseded, first, last)

    cdef Status add_batch(self, Batch* batch) noexcept nogil:
        cdef Record record
        cdef Status status
        while (status := next_record(batch, &record)) == OK:
            if record.offset < self.end_offset:
                continue
            if record.key.size >= 0 and not self.enqueue(&record, batch):
                return FULL
            self.end_offset = record.offset + 1
            if (record.key.size < 0 or record.value.size < 0) and self.in_bitmap(record.offset):
                set_bit(self.irregular, (record.offset - self.origin) // OFFSETS_PER_IRREGULAR_BIT)
        if status == END:
            self.end_offset = batch.last_offset + 1
        return status

    cdef inline bint enqueue(self, const Record* record, const Batch* batch) noexcept nogil:
        if self.waiting_count == LOOK_AHEAD or self.is_full(self.waiting_count):
            self.insert_waiting()
            if self.is_full(0):
                return False
        if not self.has_origin():
            self.origin = record.offset
        if record.offset - self.origin >= MAX_OFFSET_SPAN:
            return False
        cdef Digest digest = self.digest_of(record.key)
        self.waiting[self.waiting_count].digest = digest
        self.waiting[self.waiting_count].offset = record.offset - self.origin
        if self.ranks:
            self.waiting_versions[self.waiting_count] = self.version_of(record, batch)
        self.waiting_count += self.is_selected(digest.high)
        return True

    cdef inline int64_t version_of(self, const Record* record, const Batch* batch) noexcept nogil:
        if self.header.size >= 0:
            return version_in(Cursor(record.headers, record.end), record.header_count, self.header)
        return batch.max_timestamp if batch.attributes & LOG_APPEND_TIME else record.timestamp

    cdef inline bint is_full(self, int64_t more) noexcept nogil:
        return self.keys + more >= self.max_keys and not self.looks_only

    cdef inline bint has_origin(self) noexcept nogil:
        return self.has_span or self.keys + self.waiting_count > 0

    cdef inline bint is_selected(self, uint64_t high) noexcept nogil:
        return (high >> 2) - self.lowest_hash < self.hash_count

    cdef void insert_waiting(self) noexcept nogil:
        cdef int i
        cdef uint32_t* slot
        cdef Sighting* seen
        cdef Entry* entry
        if (self.keys + self.waiting_count) * 5 > self.slot_count * 3 and self.slot_count < self.max_slot_count:
            self.reindex(min(self.slot_count * 2, self.max_slot_count))
        for i in range(self.waiting_count):
            self.prefetch_entry(self.waiting[i].digest)
        if self.ranks:
            self.rank_waiting()
        for i in range(self.waiting_count):
            seen = &self.waiting[i]
            slot = self.find(seen.digest)
            if self.looks_only:
                if slot[0] and seen.offset < min(self.entry_at(slot[0]).offset, self.bitmap_span):
                    set_bit(self.superseded, seen.offset)
            elif slot[0]:
                entry = self.entry_at(slot[0])
                if entry.offset < self.bitmap_span:
                    set_bit(self.superseded, entry.offset)
                entry.offset = seen.offset
            else:
                self.add_entry(slot, seen)
        self.waiting_count = 0

    cdef void rank_waiting(self) noexcept nogil:
        """A loop of its own, so that the default strategy pays nothing for it."""
        cdef int i
        cdef uint32_t* slot
        cdef Rank rank
        for i in range(self.waiting_count):
            slot = self.find(self.waiting[i].digest)
            if slot[0]:
                prefetch(self.rank_at(slot[0]))
        for i in range(self.waiting_count):
            slot, rank = self.find(self.waiting[i].digest), Rank(self.waiting_versions[i], self.waiting[i].offset)
            if slot[0]:
                self.keep_higher(self.rank_at(slot[0]), rank)
            elif not self.looks_only:
                self.ranks[self.keys] = rank
                self.add_entry(slot, &self.waiting[i])
        self.waiting_count = 0

    cdef inline void add_entry(self, uint32_t* slot, const Sighting* seen) noexcept nogil:
        self.entries[self.keys] = Entry(seen.digest.low, seen.digest.high, seen.offset)
        self.keys += 1
        slot[0] = self.tag_of(seen.digest.high) | <uint32_t>self.keys

    cdef inline void keep_higher(self, Rank* known, Rank seen) noexcept nogil:
        cdef int64_t loser = seen.offset
        if seen.offset == known.offset:
            return
        if seen.version > known.version or (seen.version == known.version and seen.offset > known.offset):
            loser, known[0] = known.offset, seen
        if self.origin + loser == self.spared:
            self.spared_is_stale = True
        elif 0 <= loser < self.bitmap_span:
            set_bit(self.superseded, loser)

    cdef void reindex(self, int64_t slot_count) noexcept nogil:
        cdef int64_t number
        cdef uint32_t* slot
        memset(self.slots, 0, self.slot_count * sizeof(uint32_t))
        self.slot_count = slot_count
        for number in range(self.keys):
            prefetch(self.home_of(self.entries[min(number + LOOK_AHEAD // 4, self.keys - 1)].low))
            slot = self.home_of(self.entries[number].low)
            while slot[0]:
                slot = self.after(slot)
            slot[0] = self.tag_of(self.entries[number].high) | <uint32_t>(number + 1)

    cdef inline Digest digest_of(self, Field key) noexcept nogil:
        """Hash a key, and start fetching the slot where its search begins."""
        cdef Digest digest = siphash(self.secret, key.data, key.size)
        prefetch(self.home_of(digest.low))
        return digest

    cdef inline void prefetch_entry(self, Digest digest) noexcept nogil:
        cdef uint32_t* slot = self.next_candidate(self.home_of(digest.low), self.tag_of(digest.high))
        if slot[0]:
            prefetch(self.entry_at(slot[0]))
            prefetch(<const char*>self.entry_at(slot[0]) + sizeof(Entry) - 1)

    cdef inline uint32_t* find(self, Digest digest) noexcept nogil:
        """The slot that holds the digest, or the empty one where it belongs. One is always empty."""
        cdef uint32_t tag = self.tag_of(digest.high)
        cdef uint32_t* slot = self.next_candidate(self.home_of(digest.low), tag)
        cdef Entry* entry
        while slot[0]:
            entry = self.entry_at(slot[0])
            if entry.low == digest.low and entry.high == digest.high:
                break
            slot = self.next_candidate(self.after(slot), tag)
        return slot

    cdef inline uint32_t* next_candidate(self, uint32_t* slot, uint32_t tag) noexcept nogil:
        while slot[0] and slot[0] & ~self.entry_mask != tag:
            slot = self.after(slot)
        return slot

    cdef inline uint32_t* home_of(self, uint64_t low) noexcept nogil:
        return self.slots + ((low >> 32) * <uint64_t>self.slot_count >> 32)

    cdef inline uint32_t* after(self, uint32_t* slot) noexcept nogil:
        return slot + 1 if slot + 1 < self.slots + self.slot_count else self.slots

    cdef inline uint32_t tag_of(self, uint64_t high) noexcept nogil:
        return <uint32_t>high & ~self.entry_mask

    cdef inline Entry* entry_at(self, uint32_t slot) noexcept nogil:
        return &self.entries[(slot & self.entry_mask) - 1]

    cdef inline Rank* rank_at(self, uint32_t slot) noexcept nogil:
        return &self.ranks[(slot & self.entry_mask) - 1]

    cdef inline bint in_bitmap(self, int64_t offset) noexcept nogil:
        return self.has_origin() and self.origin <= offset < self.end_offset and offset - self.origin < self.bitmap_span

    cdef inline bint bitmap_supersedes(self, int64_t offset) noexcept nogil:
        cdef uint64_t bit = offset - self.origin
        return self.superseded[bit // 64] >> bit % 64 & 1

    cdef inline bint entry_supersedes(self, Digest digest, int64_t offset) noexcept nogil:
        cdef uint32_t slot = self.find(digest)[0]
        if self.ranks:
            return slot != 0 and offset != self.spared and self.origin + self.rank_at(slot).offset != offset
        return slot != 0 and self.origin + self.entry_at(slot).offset > offset
