# A shortcut past `admission.admit`, which has the rules and words the refusals. A rule that is added there
# must be added here.

cdef enum:
    PRODUCER_ID_AT = 43
    BASE_SEQUENCE_AT = 53


def passes_as_it_is(data, rules, int64_t now_ms):
    cdef View view = view_of(data)
    cdef Cursor cursor = view.cursor(0)
    cdef Batch batch
    if view.buffer.readonly or rules.log_append_time or rules.codec or view.size > rules.max_message_bytes:
        return False
    if next_batch(&cursor, &batch) != OK or batch.size != view.size or not has_plain_header(&batch):
        return False
    cdef int64_t before_max_ms = rules.before_max_ms, after_max_ms = rules.after_max_ms
    if now_ms < 0 or before_max_ms < 0 or after_max_ms < 0:
        return False
    cdef int64_t earliest_ms = now_ms - before_max_ms, latest_ms = now_ms + min(after_max_ms, INT64_MAX - now_ms)
    cdef bint require_keys = rules.require_keys
    cdef PyThreadState* released = release_gil_for(batch.size // 16)
    cdef bint passes = has_checksum(batch.start, batch.size)
    passes = passes and has_welcome_records(&batch, earliest_ms, latest_ms, require_keys)
    take_gil(released)
    return passes


cdef inline bint has_plain_header(const Batch* batch) noexcept nogil:
    if batch.start[MAGIC_AT] != MAGIC or batch.base_offset != 0 or batch.record_count != batch.last_offset + 1:
        return False
    if load64(batch.start + PRODUCER_ID_AT) < 0:
        return batch.attributes == 0
    return batch.attributes & ~TRANSACTIONAL == 0 and load32(batch.start + BASE_SEQUENCE_AT) >= 0


cdef inline bint has_welcome_records(
    Batch* batch, int64_t earliest_ms, int64_t latest_ms, bint require_keys
) noexcept nogil:
    cdef int64_t max_timestamp = NO_TIMESTAMP
    cdef Record record
    cdef Status status
    while (status := next_record(batch, &record)) == OK:
        if not earliest_ms <= record.timestamp <= latest_ms or (require_keys and record.key.size < 0):
            return False
        max_timestamp = max(max_timestamp, record.timestamp)
    return status == END and max_timestamp == batch.max_timestamp
