cimport cython


@cython.final
cdef class SendQueue:
    cdef public bint is_writable
    cdef readonly Py_ssize_t held_bytes
    cdef object _transport, _buffers, _socket, _slices
    cdef bytearray _unsent
    cdef bint _is_plain

    @cython.locals(size=Py_ssize_t)
    cpdef put(self, correlation_id, list reply)

    cpdef flush(self)
