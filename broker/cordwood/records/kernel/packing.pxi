# Turns records straight into msgpack rows, without a Python object for any field.

cdef enum:
    # The array's tag, three integers, the timestamp type, and three lengths.
    MAX_ROW_OVERHEAD = 1 + 3 * 9 + 1 + 3 * 5
    MAX_HEADER_OVERHEAD = 1 + 2 * 5
    MAX_REPLACEMENT_GROWTH = 3  # A byte that is not UTF-8 becomes U+FFFD.


def pack_records(data, int64_t from_offset, bytearray packed not None):
    cdef View view = view_of(data)
    cdef Cursor cursor = view.cursor(0)
    cdef int64_t next_offset = 0, count = 0, used = len(packed), most
    cdef uint8_t* start
    cdef Batch batch
    cdef Record record
    cdef Status status
    while (status := next_batch(&cursor, &batch)) == OK:
        next_offset = batch.last_offset + 1
        if next_offset <= from_offset:
            continue
        while (status := next_record(&batch, &record)) == OK:
            if record.offset < from_offset:
                continue
            most = used + MAX_ROW_OVERHEAD + (record.headers - record.start)
            most += MAX_HEADER_OVERHEAD * record.header_count
            most += MAX_REPLACEMENT_GROWTH * (record.end - record.headers)
            if most > len(packed):
                PyByteArray_Resize(packed, most + view.size + view.size // 4)
            start = <uint8_t*>PyByteArray_AS_STRING(packed)
            used = pack_row(start + used, &batch, &record) - start
            count += 1
        view.check(status, &batch)
    view.check(status, &batch)
    PyByteArray_Resize(packed, used)
    return count, next_offset


cdef uint8_t* pack_row(uint8_t* out, const Batch* batch, const Record* record) except NULL:
    cdef bint log_append_time = batch.attributes & LOG_APPEND_TIME != 0
    cdef Cursor cursor = Cursor(record.headers, record.end)
    cdef Field name, value
    out[0] = 0x97
    out = pack_integer(out + 1, record.offset)
    out = pack_integer(out, batch.max_timestamp if log_append_time else record.timestamp)
    out = pack_bytes(pack_bytes(out, record.key), record.value)
    if record.header_count < 16:
        out = pack_tagged(out, 0x90 | record.header_count, 0, 0)
    elif record.header_count < 65536:
        out = pack_tagged(out, 0xDC, record.header_count, 2)
    else:
        out = pack_tagged(out, 0xDD, record.header_count, 4)
    while read_field(&cursor, &name) and read_field(&cursor, &value):
        text = PyUnicode_DecodeUTF8(<const char*>name.data, name.size, "replace")
        name = field_of(text)
        out[0] = 0x92
        if name.size < 32:
            out = pack_tagged(out + 1, 0xA0 | name.size, 0, 0)
        else:
            out = pack_size(out + 1, 0xD9, name.size)
        memcpy(out, name.data, name.size)
        out = pack_bytes(out + name.size, value)
    out[0] = log_append_time
    return pack_integer(out + 1, load32(batch.start + LEADER_EPOCH_AT))


cdef inline uint8_t* pack_tagged(uint8_t* out, int64_t tag, int64_t number, int width) noexcept nogil:
    out[0] = <uint8_t>tag
    if width == 1:
        out[1] = <uint8_t>number
    elif width == 2:
        store16(out + 1, number)
    elif width == 4:
        store32(out + 1, number)
    elif width == 8:
        store64(out + 1, number)
    return out + 1 + width


cdef inline uint8_t* pack_size(uint8_t* out, int64_t first_tag, int64_t size) noexcept nogil:
    """The tags for 1, 2 and 4 bytes follow each other."""
    cdef int step = (size > 0xFF) + (size > 0xFFFF)
    return pack_tagged(out, first_tag + step, size, 1 << step)


cdef inline uint8_t* pack_bytes(uint8_t* out, Field field) noexcept nogil:
    if field.size < 0:
        return pack_tagged(out, 0xC0, 0, 0)
    out = pack_size(out, 0xC4, field.size)
    memcpy(out, field.data, field.size)
    return out + field.size


cdef inline uint8_t* pack_integer(uint8_t* out, int64_t number) noexcept nogil:
    cdef int step
    if -32 <= number < 128:
        return pack_tagged(out, number, 0, 0)
    if number > 0:
        step = (number > 0xFF) + (number > 0xFFFF) + (number >> 32 != 0)
        return pack_tagged(out, 0xCC + step, number, 1 << step)
    step = (number < -0x80) + (number < -0x8000) + (number >> 31 != -1)
    return pack_tagged(out, 0xD0 + step, number, 1 << step)
