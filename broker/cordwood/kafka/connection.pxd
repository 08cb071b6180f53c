cimport cython

from cordwood.kafka cimport dispatch, produce
from cordwood.kafka.dispatch cimport Started
from cordwood.kafka.frames cimport Backlog, Frames
from cordwood.kafka.produce cimport PendingReply, ProduceRequest
from cordwood.kafka.send_queue cimport SendQueue
from cordwood.service.produce cimport Writes


cdef class RequestStream:
    cdef readonly object finished, _transport, _service, _session, _hold
    cdef readonly SendQueue _send_queue
    cdef Frames _frames
    cdef Backlog _backlog
    cdef Writes _writes
    cdef list _gathered
    cdef object _loop, _monotonic, _max_frame_bytes, _owed, _awaited, _idle_seconds, _active_at
    cdef object _timer, _commit_timer, _next_turn, _unmuting
    cdef double _commit_deadline
    cdef Py_ssize_t _reported_bytes
    cdef bint _reading, _closing, _lost

    cdef bint _may_start(self, frame)
    cdef bint _backlog_may_start(self)
    cdef _start_all(self, frames)
    cpdef _start(self, frame)

    @cython.locals(request=ProduceRequest)
    cpdef _start_gathered(self)

    cpdef _answer(self, Started started)

    @cython.locals(first=Started)
    cdef _send_owed(self)

    cdef _await_commit(self, Started started, PendingReply pending)
    cdef _send(self, correlation_id, list reply)

    @cython.locals(waiting_bytes=Py_ssize_t, held=Py_ssize_t)
    cdef _settle(self)
