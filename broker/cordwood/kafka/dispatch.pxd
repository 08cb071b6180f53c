cimport cython

from cordwood.kafka cimport produce
from cordwood.protocol.wire cimport Reader


@cython.final
cdef class Started:
    cdef readonly object correlation_id
    cdef public object reply
    cdef readonly bint pipelined, only_waits


@cython.locals(reader=Reader)
cpdef start(frame, service, session)

cpdef tuple read_header(Reader reader, service, session)
