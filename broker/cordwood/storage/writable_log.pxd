cimport cython
from libc.stdint cimport int64_t

from cordwood.storage.disk cimport DiskLock, LogDisk
from cordwood.storage.producers cimport ProducerStates


@cython.final
cdef class Appended:
    cdef readonly int64_t base_offset, next_offset, max_timestamp


cdef class WritableLog:
    cdef readonly object directory, name, config, max_segment_bytes, admission_rules, written, _clock, _lock
    cdef public object epochs, kept_from, cleaned_to, _closed, _active, _saved_at
    cdef public int64_t start_offset, stable_offset, high_watermark, synced_offset, end_offset
    cdef public int64_t size, uncheckpointed_bytes
    cdef public bint unrecoverable_tail
    cdef readonly ProducerStates producers
    cdef readonly LogDisk _disk
    cdef readonly DiskLock _disk_lock
    cdef readonly int64_t _journaled_offset
    cdef int64_t _syncing_to
    cdef object _limits, _syncing, _journaling

    @cython.locals(base_offset=int64_t)
    cpdef append(self, batch)

    cpdef append_all(self, batches)

    @cython.locals(stable=int64_t)
    cpdef advance_high_watermark(self, int64_t offset)

    cpdef take_tail(self, max_bytes)
    cpdef note_journaled(self, tail)
    cpdef begin_sync(self)
    cpdef end_sync(self, error)

    @cython.locals(size=Py_ssize_t, offset=int64_t, at=Py_ssize_t, each=Appended)
    cdef _append_joined(self, batches)

    cdef _write(self, data, last, now_ms)
    cdef _extend(self, data, now_ms, bint is_marker)
