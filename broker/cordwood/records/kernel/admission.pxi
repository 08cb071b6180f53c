# The rules that a client's batch must pass. `admission.admit` words the refusals.

cdef enum:
    PRODUCER_ID_AT = 43
    BASE_SEQUENCE_AT = 53

cdef object Flaw = values.Flaw
cdef object Ruling = values.Ruling


cdef struct Findings:
    int64_t max_timestamp
    int64_t first_keyless
    int64_t first_untimely
    int64_t untimely_timestamp


def check_batch(data, rules, int64_t now_ms):
    cdef View view = view_of(data)
    if (flaw := header_flaw(view, rules.max_message_bytes)) is not None:
        return Ruling(flaw)
    if load16(view.data + ATTRIBUTES_AT) & CODEC_MASK:
        return Ruling()
    return ruling_on_records(view, rules, now_ms, not view.buffer.readonly and not rules.codec)


def check_records(data, rules, int64_t now_ms):
    return ruling_on_records(view_of(data), rules, now_ms, False)


cdef object header_flaw(View view, int64_t max_bytes):
    cdef const uint8_t* start = view.data
    if view.size > MAGIC_AT and start[MAGIC_AT] != MAGIC:
        return Flaw.MAGIC
    if view.size < HEADER_SIZE:
        return Flaw.NOT_ONE_BATCH
    cdef int64_t size = <int64_t>load32(start + LENGTH_AT) + PREFIX_SIZE, count = load32(start + RECORD_COUNT_AT)
    if size != view.size:
        return Flaw.LENGTH if size < HEADER_SIZE else Flaw.NOT_ONE_BATCH
    if load64(start) != 0:
        return Flaw.BASE_OFFSET
    if size > max_bytes:
        return Flaw.SIZE
    cdef PyThreadState* released = release_gil_for(size // 16)
    cdef bint is_intact = has_checksum(start, size)
    take_gil(released)
    if not is_intact:
        return Flaw.CHECKSUM
    if count <= 0:
        return Flaw.EMPTY
    if count - 1 != load32(start + LAST_OFFSET_DELTA_AT):
        return Flaw.COUNT
    cdef int16_t attributes = load16(start + ATTRIBUTES_AT)
    if attributes & CONTROL:
        return Flaw.CONTROL
    if load64(start + PRODUCER_ID_AT) >= 0:
        return Flaw.SEQUENCE if load32(start + BASE_SEQUENCE_AT) < 0 else None
    return Flaw.NO_PRODUCER if attributes & TRANSACTIONAL else None


cdef object ruling_on_records(View view, rules, int64_t now_ms, bint may_stay):
    cdef Cursor cursor = view.cursor(0)
    cdef Batch batch
    cdef Findings found
    cdef int64_t earliest_ms, latest_ms
    earliest_ms, latest_ms = rules.timely(now_ms)
    if next_batch(&cursor, &batch) != OK:
        return Ruling(Flaw.RECORDS)
    cdef PyThreadState* released = release_gil_for(batch.size // 16)
    cdef Status status = survey(&batch, earliest_ms, latest_ms, &found)
    take_gil(released)
    cdef bint is_dated_here = rules.log_append_time
    if status != END:
        return Ruling(Flaw.RECORDS)
    if is_dated_here and batch.attributes & LOG_APPEND_TIME:
        return Ruling(Flaw.APPEND_TIME)
    if not is_dated_here and found.first_untimely >= 0:
        return Ruling(Flaw.TIMESTAMP, found.untimely_timestamp, found.first_untimely)
    if found.first_keyless >= 0 and rules.require_keys:
        return Ruling(Flaw.KEY, NO_TIMESTAMP, found.first_keyless)
    if may_stay and not is_dated_here and not batch.attributes & (DELETE_HORIZON | LOG_APPEND_TIME):
        if found.max_timestamp == batch.max_timestamp:
            return None
    return Ruling(None, found.max_timestamp)


cdef inline Status survey(Batch* batch, int64_t earliest_ms, int64_t latest_ms, Findings* found) noexcept nogil:
    cdef int64_t index = 0
    cdef Record record
    cdef Status status
    found[0] = Findings(NO_TIMESTAMP, -1, -1, NO_TIMESTAMP)
    while (status := next_record(batch, &record)) == OK:
        found.max_timestamp = max(found.max_timestamp, record.timestamp)
        if record.key.size < 0 and found.first_keyless < 0:
            found.first_keyless = index
        if not earliest_ms <= record.timestamp <= latest_ms:
            if record.timestamp != NO_TIMESTAMP and found.first_untimely < 0:
                found.first_untimely, found.untimely_timestamp = index, record.timestamp
        index += 1
    return status
