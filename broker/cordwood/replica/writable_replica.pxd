cimport cython
from libc.stdint cimport int64_t

from cordwood.replica.flusher cimport Flusher
from cordwood.storage.writable_log cimport WritableLog


cdef class WritableReplica:
    cdef readonly object partition, commit_watchers, append_watchers, _context
    cdef public object state, leadership, cleaner_state
    cdef readonly WritableLog log
    cdef readonly Flusher flusher
    cdef public tuple rooms
    cdef public bint _lacks_quorum
    cdef object _loop
    cdef list _acks
    cdef int64_t _ack_count

    cpdef append_all(self, batches, bint needs_quorum)
    cpdef committed(self, int64_t offset)

    @cython.locals(log=WritableLog)
    cpdef advance(self)

    @cython.locals(log=WritableLog, rises=bint)
    cpdef commit_to(self, int64_t offset)
