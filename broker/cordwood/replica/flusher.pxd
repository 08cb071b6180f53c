cimport cython

from cordwood.replica.group_commit cimport GroupCommit
from cordwood.storage.writable_log cimport WritableLog


@cython.final
cdef class Flusher:
    cdef WritableLog _log
    cdef GroupCommit _group
    cdef object _broker, _wall, _syncer, _on_synced, _loop, _watchers, _sync_timer, _checkpoint_timer
    cdef bint _running, _is_checkpoint, _has_complained, _sync_wanted, _checkpoint_wanted

    @cython.locals(log=WritableLog, must_sync=bint)
    cpdef bint note_write(self)

    @cython.locals(log=WritableLog)
    cdef bint _must_sync(self)

    cdef _request_sync(self)
    cdef _start(self)
    cdef _sync_alone(self)
    cpdef _finished(self, error)
