cimport cython

from cordwood.protocol.wire cimport Reader
from cordwood.service.produce cimport Produced, Writes


@cython.final
cdef class ProduceRequest:
    cdef readonly object correlation_id, client_id
    cdef readonly int version
    cdef readonly tuple terms
    cdef readonly list batches
    cdef readonly bint pipelined
    cdef public object ids, throttle_ms


@cython.final
cdef class PendingReply:
    cdef readonly double deadline
    cdef ProduceRequest _request
    cdef list _results
    cdef object _service, _session
    cdef Py_ssize_t _topic, _place
    cdef bint _has_failed

    @cython.locals(outcomes=list)
    cpdef awaited(self)

    cpdef list reply(self)


cpdef bint is_produce(frame)
cpdef ProduceRequest with_names(ProduceRequest request, service)
cpdef list early_partitions(Writes writes, ProduceRequest request)

@cython.locals(each=ProduceRequest, last=ProduceRequest, runs=list)
cdef list _runs_of_alike(list requests)

@cython.locals(request=ProduceRequest, waiting=dict, outcomes=dict)
cdef dict _append_all(service, session, list alike)

@cython.locals(writes=Writes)
cdef _append(service, principal, topic, index, batches, ProduceRequest request)

@cython.locals(must_wait=bint, size=Py_ssize_t, results=list, of_topic=list)
cdef _answer(ProduceRequest request, dict outcomes, service, session)

@cython.locals(request=ProduceRequest, batches=list, partitions=list)
cpdef ProduceRequest read_request(Reader reader, int version, correlation_id, client_id=*)

@cython.locals(parts=list, outcome=Produced)
cpdef list write_reply(ProduceRequest request, list results)
