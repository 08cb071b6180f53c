# cython: language_level=3
"""The loop of a thread of `Syncer`, which has the layout of its orders and results."""

from libc.errno cimport EINTR, errno
from libc.stdint cimport int32_t
from posix.unistd cimport pwrite, read, write

cdef extern from * nogil:
    """
    #include <errno.h>
    #include <fcntl.h>
    #include <unistd.h>
    #ifdef F_FULLFSYNC
    /* The same choice as `_sync` in filesystem.py. */
    static int sync_data(int descriptor) {
        if (fcntl(descriptor, F_FULLFSYNC) != -1) return 0;
        int unsupported = errno == ENOTSUP || errno == EOPNOTSUPP || errno == ENOTTY || errno == EINVAL;
        return unsupported ? fsync(descriptor) : -1;
    }
    #else
    #define sync_data fdatasync
    #endif
    """
    int sync_data(int descriptor)

cdef struct Order:
    int32_t ticket
    int32_t file
    int32_t mark_file
    int32_t mark_size
    char[32] mark

cdef struct Result:
    int32_t ticket
    int32_t error


def serve(int orders, int results):
    """Until the pipe of orders is closed."""
    cdef Order order
    cdef Result result
    cdef ssize_t size
    with nogil:
        while (size := read(orders, &order, sizeof(Order))) == sizeof(Order) or (size < 0 and errno == EINTR):
            if size > 0:
                result = Result(order.ticket, carry_out(&order))
                while write(results, &result, sizeof(Result)) < 0 and errno == EINTR:
                    pass


cdef int carry_out(const Order* order) noexcept nogil:
    while sync_data(order.file) < 0:
        if errno != EINTR:
            return errno
    cdef ssize_t _ = order.mark_size and pwrite(order.mark_file, order.mark, order.mark_size, 0)
    return 0
