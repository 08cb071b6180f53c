cimport cython
from libc.stdint cimport int64_t

from cordwood.replica.writable_replica cimport WritableReplica
from cordwood.storage.writable_log cimport Appended, WritableLog


@cython.final
cdef class Produced:
    cdef readonly int64_t base_offset, log_start_offset
    cdef readonly object log_append_time, commit


@cython.final
cdef class Writes:
    cdef readonly object traffic
    cdef object _node, _clock, _budget
    cdef dict _led

    @cython.locals(replica=WritableReplica, admitted=list, refused=dict, place=Py_ssize_t, expects_retries=bint)
    cpdef list append_all(
        self, principal, topic, partition, batches, acks,
        bint pipelined=*, bint in_transaction=*, bint keep_timestamps=*
    )

    @cython.locals(replica=WritableReplica)
    cpdef WritableReplica leader(self, principal, topic, partition, acks)

    @cython.locals(replica=WritableReplica)
    cpdef bint is_early(self, topic, partition)

    @cython.locals(log=WritableLog, done=Appended, at=Py_ssize_t, end_offset=int64_t, count=int64_t, size=int64_t)
    cdef list _write(self, WritableReplica replica, list batches, acks, began)


cdef _check_request(principal, topic, acks)
