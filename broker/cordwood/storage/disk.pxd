cimport cython


@cython.final
cdef class DiskLock:
    cdef object _lock
    cdef list _claims

    cpdef bint take_if_free(self)
    cpdef give_back(self)


@cython.final
cdef class LogDisk:
    cdef readonly object failure
    cdef object _directory, _sequence, _mark, _lock, _unjournaled_at
    cdef list _unsynced_files, _rolled_files
    cdef bint _unsynced_names

    cpdef require_online(self)
    cpdef append(self, segment, data)
    cpdef take_plain_sync(self, offset)
    cpdef unjournaled_bytes(self, active)
    cpdef take_tail(self, active, max_bytes)
