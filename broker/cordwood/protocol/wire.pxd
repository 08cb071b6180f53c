cimport cython


@cython.final
cdef class Reader:
    cdef object _data
    cdef Py_ssize_t _position
    cdef public bint flexible
    cdef public Py_ssize_t items

    @cython.locals(start=Py_ssize_t)
    cpdef tuple unpack(self, layout)

    @cython.locals(start=Py_ssize_t, end=Py_ssize_t)
    cpdef take(self, Py_ssize_t size)

    cpdef nullable_bytes(self)
    cpdef nullable_string(self)
    cpdef string(self)
    cpdef Py_ssize_t count(self) except -1
    cpdef skip_tags(self)
    cdef _length(self, legacy)

    @cython.locals(value=Py_ssize_t, shift=int, byte=Py_ssize_t)
    cdef _varint(self)

    cdef _admit(self, Py_ssize_t count)


cpdef bytes varint(value)
