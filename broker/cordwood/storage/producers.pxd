cimport cython
from libc.stdint cimport int64_t


@cython.locals(expected=int64_t)
cpdef find_duplicate(producer, header)


@cython.final
cdef class ProducerStates:
    cdef public dict by_id
    cdef public list aborted
    cdef public object undo
    cdef dict _open

    cpdef record(self, header, base_offset, marker, wall_ms)
    cpdef settle(self, high_watermark)
    cdef _set(self, producer_id, producer)


cdef _due_sequence(producer, epoch)
