cimport cython


@cython.final
cdef class Frames:
    cdef object _space, _scratch, _unfinished
    cdef bytes _start_of_size
    cdef Py_ssize_t _size, _filled

    cpdef Py_ssize_t held_bytes(self)
    cpdef room(self)
    cpdef received(self, Py_ssize_t count, max_bytes)


@cython.final
cdef class Backlog:
    cdef bytearray _packed
