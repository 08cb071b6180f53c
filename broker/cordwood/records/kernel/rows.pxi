# Loops that turn Python records into batches and back.

from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.string cimport memcmp

from cordwood.records.record import checked_record

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object)
    const char* PyUnicode_AsUTF8AndSize(object, Py_ssize_t*) except NULL



def encode_records(records, int64_t now_ms):
    cdef bytearray batch = bytearray(HEADER_SIZE)
    cdef int64_t used = HEADER_SIZE, index = 0, size, timestamp, delta
    cdef int64_t base_timestamp = NO_TIMESTAMP, max_timestamp = NO_TIMESTAMP
    cdef Field key_field, value_field
    cdef uint8_t* out
    for record in records:
        if not is_simple(record):
            record = checked_record(index, record, now_ms)
        key, value, given_timestamp, headers = record
        key_field, value_field = field_of(key), field_of(value)
        timestamp = now_ms if given_timestamp is None else given_timestamp
        if index == 0:
            base_timestamp = timestamp
        max_timestamp = max(max_timestamp, timestamp)
        delta = wrapping_difference(timestamp, base_timestamp)

        size = 1 + varint_size(delta) + varint_size(index) + field_size(key_field) + field_size(value_field)
        size += varint_size(len(headers) if headers else 0)
        if headers:
            for name, field in headers:
                size += field_size(field_of(name)) + field_size(field_of(field))
        if used + varint_size(size) + size > len(batch):
            PyByteArray_Resize(batch, max(used + varint_size(size) + size, 2 * used))

        # No Python code runs between measuring and writing, so the headers cannot have changed.
        out = write_varint(<uint8_t*>PyByteArray_AS_STRING(batch) + used, size)
        out[0] = 0
        out = write_varint(write_varint(out + 1, delta), index)
        out = write_field(write_field(out, key_field), value_field)
        out = write_varint(out, len(headers) if headers else 0)
        if headers:
            for name, field in headers:
                out = write_field(write_field(out, field_of(name)), field_of(field))
        used += varint_size(size) + size
        index += 1
    PyByteArray_Resize(batch, used)
    return batch, base_timestamp, max_timestamp


cdef inline bint is_simple(record) except -1:
    """Whether a record is of the usual types, and can be encoded without `checked_record`."""
    cdef int overflow = 0
    if not is_sequence(record) or len(record) != 4:
        return False
    key, value, timestamp, headers = record
    if not is_simple_field(key) or not is_simple_field(value):
        return False
    if timestamp is not None:
        if type(timestamp) is not int or PyLong_AsLongLongAndOverflow(timestamp, &overflow) < 0:
            return False
    if headers is None:
        return True
    if not is_sequence(headers):
        return False
    for pair in headers:
        if not is_sequence(pair) or len(pair) != 2 or type(pair[0]) is not str:
            return False
        if not is_simple_field(pair[0]) or not is_simple_field(pair[1]):
            return False
    return True


cdef inline bint is_sequence(candidate) noexcept:
    return type(candidate) is list or type(candidate) is tuple


cdef inline bint is_simple_field(field) noexcept:
    return field is None or type(field) is bytes or (type(field) is str and PyUnicode_IS_ASCII(field))


cdef inline Field field_of(field) except *:
    cdef Py_ssize_t size = 0
    cdef const char* text
    if field is None:
        return Field(NULL, -1)
    if isinstance(field, bytes):
        return Field(<const uint8_t*>PyBytes_AS_STRING(field), PyBytes_GET_SIZE(field))
    text = PyUnicode_AsUTF8AndSize(field, &size)
    return Field(<const uint8_t*>text, size)


cdef inline int64_t field_size(Field field) noexcept:
    return varint_size(field.size) + max(field.size, 0)


cdef inline uint8_t* write_field(uint8_t* out, Field field) noexcept:
    out = write_varint(out, field.size)
    if field.size <= 0:
        return out
    memcpy(out, field.data, field.size)
    return out + field.size


def decode_records(data, int64_t from_offset, list rows not None):
    cdef View view = view_of(data)
    cdef Cursor cursor = view.cursor(0)
    cdef int64_t next_offset = 0
    cdef Batch batch
    cdef Status status
    while (status := next_batch(&cursor, &batch)) == OK:
        next_offset = batch.last_offset + 1
        if next_offset > from_offset:
            view.check(append_rows(&batch, from_offset, rows), &batch)
    view.check(status, &batch)
    return next_offset


cdef Status append_rows(Batch* batch, int64_t from_offset, list rows) except? NO_MEMORY:
    cdef bint log_append_time = batch.attributes & LOG_APPEND_TIME
    cdef object timestamp_type = 1 if log_append_time else 0
    cdef object leader_epoch = load32(batch.start + LEADER_EPOCH_AT)
    cdef int64_t shown = batch.max_timestamp
    cdef object timestamp = shown  # Neighbours mostly share one, and then share the object too.
    cdef Record record
    cdef Status status
    while (status := next_record(batch, &record)) == OK:
        if record.offset < from_offset:
            continue
        if not log_append_time and record.timestamp != shown:
            shown = record.timestamp
            timestamp = shown
        headers = headers_of(&record) if record.header_count else ()
        key, value = bytes_of(record.key), bytes_of(record.value)
        rows.append((record.offset, timestamp, key, value, headers, timestamp_type, leader_epoch))
    return status


cdef inline object bytes_of(Field field):
    return None if field.size < 0 else PyBytes_FromStringAndSize(<const char*>field.data, field.size)


cdef tuple headers_of(const Record* record):
    cdef Cursor cursor = Cursor(record.headers, record.end)
    cdef Field name, value
    cdef list headers = []
    while read_field(&cursor, &name) and read_field(&cursor, &value):
        headers.append((PyUnicode_DecodeUTF8(<const char*>name.data, name.size, "replace"), bytes_of(value)))
    return tuple(headers)


def match_key(data, bytes key, int64_t start, int64_t end):
    cdef View view = view_of(data)
    cdef Cursor cursor = view.cursor(0)
    cdef Field wanted = field_of(key)
    cdef int64_t count = 0, first = -1, last = -1
    cdef Batch batch
    cdef Record record
    cdef Status status
    cdef PyThreadState* released = release_gil_for(view.size)
    while (status := next_batch(&cursor, &batch)) == OK:
        while (status := next_record(&batch, &record)) == OK:
            if record.key.size != wanted.size or not start <= record.offset < end:
                continue
            if wanted.size <= 0 or memcmp(record.key.data, wanted.data, wanted.size) == 0:
                if count == 0:
                    first = record.offset
                count, last = count + 1, record.offset
        if status != END:
            break
    take_gil(released)
    view.check(status, &batch)
    return count, first, last
