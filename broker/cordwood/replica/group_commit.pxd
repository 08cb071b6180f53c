cimport cython

from cordwood.storage.writable_log cimport WritableLog


@cython.final
cdef class GroupCommit:
    cdef readonly object reconciler, syncer
    cdef public Py_ssize_t lone_syncs
    cdef object _directory, _threads, _loop, _numbers, _current, _synced, _removing, _timer
    cdef list _ended, _waiting
    cdef bint _is_wanted, _is_syncing

    cpdef bint join(self, WritableLog log, done)
