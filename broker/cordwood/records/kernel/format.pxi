# The layout of batches and records, and cursors that read them within bounds.

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.pystate cimport PyThreadState
from libc.stdint cimport INT32_MAX, INT64_MAX, UINT32_MAX, int16_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from cordwood.records import header as header_module, values
from cordwood.records.header import bad_header
from cordwood.records.record import bad_records


cdef extern from "Python.h":
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState*)

cdef extern from "kernel/machine.h" nogil:
    int16_t load16(const uint8_t*)
    int32_t load32(const uint8_t*)
    int64_t load64(const uint8_t*)
    void store16(uint8_t*, int64_t)
    void store32(uint8_t*, int64_t)
    void store64(uint8_t*, int64_t)
    void* reserve(size_t)
    void unreserve(void*, size_t)
    void prefetch_ahead(const uint8_t*)
    void prefetch "__builtin_prefetch"(const void*)

cdef extern from "kernel/crc32c.h" nogil:
    void checksum_init()
    uint32_t checksum(uint32_t, const uint8_t*, size_t)
    uint32_t checksum_portable(uint32_t, const uint8_t*, size_t)

checksum_init()

cdef enum:
    LENGTH_AT = 8
    LEADER_EPOCH_AT = 12
    MAGIC_AT = 16
    CRC_AT = 17
    ATTRIBUTES_AT = 21
    LAST_OFFSET_DELTA_AT = 23
    BASE_TIMESTAMP_AT = 27
    MAX_TIMESTAMP_AT = 35
    RECORD_COUNT_AT = 57
    PREFIX_SIZE = 12
    HEADER_SIZE = 61

    MAGIC = 2
    CODEC_MASK = 0x07
    LOG_APPEND_TIME = 0x08
    TRANSACTIONAL = 0x10
    CONTROL = 0x20
    DELETE_HORIZON = 0x40
    NO_TIMESTAMP = -1

    # Taking the GIL back can cost a whole switch interval, which shorter work does not repay.
    GIL_FREE_BYTES = 128 * 1024

cdef int64_t MAX_BASE_OFFSET = header_module.MAX_BASE_OFFSET

cdef enum Status:
    OK
    END
    FULL
    BAD_HEADER
    BAD_RECORDS
    NO_MEMORY


cdef struct Cursor:
    const uint8_t* at
    const uint8_t* end

cdef struct Batch:
    const uint8_t* start
    int64_t size
    int64_t base_offset
    int64_t last_offset
    int64_t base_timestamp
    int64_t max_timestamp
    int32_t record_count
    int16_t attributes
    # Where `next_record` stands.
    Cursor records
    int32_t unread
    int64_t previous_offset

cdef struct Field:
    const uint8_t* data
    int64_t size  # -1 for null.

cdef struct Record:
    const uint8_t* start
    const uint8_t* end
    int64_t offset
    int64_t timestamp
    Field key
    Field value
    const uint8_t* headers
    int64_t header_count


@cython.final
@cython.internal
@cython.freelist(8)
cdef class View:
    """Pins the bytes of a buffer for as long as it lives."""

    cdef Py_buffer buffer
    cdef const uint8_t* data
    cdef int64_t size

    def __dealloc__(self):
        PyBuffer_Release(&self.buffer)

    cdef inline Cursor cursor(self, int64_t start) noexcept nogil:
        return Cursor(self.data + min(max(start, 0), self.size), self.data + self.size)

    cdef int check(self, Status status, const Batch* batch) except -1:
        if status == BAD_HEADER:
            raise bad_header(batch.start - self.data)
        if status == BAD_RECORDS:
            raise bad_records(batch.base_offset)
        if status == NO_MEMORY:
            raise MemoryError
        return 0


cdef View view_of(source):
    cdef View view = View.__new__(View)
    PyObject_GetBuffer(source, &view.buffer, PyBUF_SIMPLE)
    view.data, view.size = <const uint8_t*>view.buffer.buf, view.buffer.len
    return view


cdef inline PyThreadState* release_gil_for(int64_t size) noexcept:
    """Until `take_gil`, call only functions that are `noexcept nogil`."""
    return PyEval_SaveThread() if size >= GIL_FREE_BYTES else NULL


cdef inline void take_gil(PyThreadState* released) noexcept:
    if released != NULL:
        PyEval_RestoreThread(released)


cdef inline int64_t wrapping_sum(int64_t a, int64_t b) noexcept nogil:
    return <int64_t>(<uint64_t>a + <uint64_t>b)


cdef inline int64_t wrapping_difference(int64_t a, int64_t b) noexcept nogil:
    return <int64_t>(<uint64_t>a - <uint64_t>b)


cdef inline Status next_batch(Cursor* data, Batch* batch) noexcept nogil:
    """Step over one whole batch. END if the data holds none, or only part of one."""
    cdef const uint8_t* start = data.at
    if data.end - start < HEADER_SIZE:
        return END
    cdef int32_t last_offset_delta = load32(start + LAST_OFFSET_DELTA_AT)
    batch.start = start
    batch.size = <int64_t>load32(start + LENGTH_AT) + PREFIX_SIZE
    batch.base_offset = load64(start)
    batch.record_count = load32(start + RECORD_COUNT_AT)
    if batch.size < HEADER_SIZE or not 0 <= batch.base_offset <= MAX_BASE_OFFSET:
        return BAD_HEADER
    if last_offset_delta < 0 or batch.record_count < 0:
        return BAD_HEADER
    if batch.size > data.end - start:
        return END
    batch.last_offset = batch.base_offset + last_offset_delta
    batch.base_timestamp = load64(start + BASE_TIMESTAMP_AT)
    batch.max_timestamp = load64(start + MAX_TIMESTAMP_AT)
    batch.attributes = load16(start + ATTRIBUTES_AT)
    batch.records = Cursor(start + HEADER_SIZE, start + batch.size)
    batch.unread = batch.record_count
    batch.previous_offset = batch.base_offset - 1
    data.at = start + batch.size
    return OK


cdef inline bint has_checksum(const uint8_t* batch, int64_t size) noexcept nogil:
    return <uint32_t>load32(batch + CRC_AT) == checksum(0, batch + ATTRIBUTES_AT, size - ATTRIBUTES_AT)


cdef inline bint read_varint(Cursor* cursor, int64_t* number, int bits) noexcept nogil:
    cdef uint64_t zigzag, byte
    cdef int shift = 7
    if cursor.at == cursor.end:
        return False
    zigzag = byte = cursor.at[0]
    cursor.at += 1
    zigzag &= 0x7F
    while byte >= 0x80:
        if cursor.at == cursor.end:
            return False
        byte = cursor.at[0]
        cursor.at += 1
        if bits - shift < 7 and byte >> (bits - shift):
            return False
        zigzag |= (byte & 0x7F) << shift
        shift += 7
    number[0] = <int64_t>(zigzag >> 1) ^ -<int64_t>(zigzag & 1)
    return True


cdef inline bint read_field(Cursor* cursor, Field* field) noexcept nogil:
    if not read_varint(cursor, &field.size, 32) or not -1 <= field.size <= cursor.end - cursor.at:
        return False
    field.data = cursor.at
    if field.size > 0:
        cursor.at += field.size
    return True


cdef inline Status next_record(Batch* batch, Record* record) noexcept nogil:
    """Step over one record, checking all of it. END once the batch is used up exactly."""
    cdef Cursor cursor = batch.records
    cdef Field name, value
    cdef int64_t size, timestamp_delta, offset_delta, _
    if batch.unread == 0:
        return END if cursor.at == cursor.end else BAD_RECORDS
    record.start = cursor.at
    prefetch_ahead(cursor.at)
    if not read_varint(&cursor, &size, 32) or not 0 < size <= cursor.end - cursor.at:
        return BAD_RECORDS
    record.end = cursor.end = cursor.at + size
    cursor.at += 1  # The record's attributes, which Kafka does not use.
    if not (
        read_varint(&cursor, &timestamp_delta, 64)
        and read_varint(&cursor, &offset_delta, 32)
        and read_field(&cursor, &record.key)
        and read_field(&cursor, &record.value)
        and read_varint(&cursor, &record.header_count, 32)
    ):
        return BAD_RECORDS
    record.headers = cursor.at
    for _ in range(record.header_count):
        if not read_field(&cursor, &name) or name.size < 0 or not read_field(&cursor, &value):
            return BAD_RECORDS
    record.timestamp = wrapping_sum(batch.base_timestamp, timestamp_delta)
    record.offset = batch.base_offset + offset_delta
    if record.header_count < 0 or cursor.at != cursor.end:
        return BAD_RECORDS
    if not batch.previous_offset < record.offset <= batch.last_offset:
        return BAD_RECORDS
    batch.records.at, batch.previous_offset = cursor.at, record.offset
    batch.unread -= 1
    return OK


cdef inline bint is_tombstone(const Record* record) noexcept nogil:
    return record.key.size >= 0 and record.value.size < 0


cdef inline uint64_t to_zigzag(int64_t number) noexcept nogil:
    return (<uint64_t>number << 1) ^ <uint64_t>(number >> 63)


cdef inline int varint_size(int64_t number) noexcept nogil:
    cdef uint64_t rest = to_zigzag(number) >> 7
    cdef int size = 1
    while rest:
        rest >>= 7
        size += 1
    return size


cdef inline uint8_t* write_varint(uint8_t* out, int64_t number) noexcept nogil:
    cdef uint64_t rest = to_zigzag(number)
    while rest >= 0x80:
        out[0] = <uint8_t>(rest | 0x80)
        rest >>= 7
        out += 1
    out[0] = <uint8_t>rest
    return out + 1
