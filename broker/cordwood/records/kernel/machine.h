/* Byte order, prefetching and lazily committed memory. */
#ifndef CORDWOOD_MACHINE_H
#define CORDWOOD_MACHINE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define BIG(bits, x) __builtin_bswap##bits(x)
#define LITTLE64(x) (x)
#else
#define BIG(bits, x) (x)
#define LITTLE64(x) __builtin_bswap64(x)
#endif

#define BIG_ENDIAN_ACCESSORS(bits)                              \
    static inline int##bits##_t load##bits(const uint8_t *at) { \
        uint##bits##_t x;                                       \
        memcpy(&x, at, sizeof x);                               \
        return (int##bits##_t)BIG(bits, x);                     \
    }                                                           \
    static inline void store##bits(uint8_t *at, int64_t value) {\
        uint##bits##_t x = BIG(bits, (uint##bits##_t)value);    \
        memcpy(at, &x, sizeof x);                               \
    }

BIG_ENDIAN_ACCESSORS(16)
BIG_ENDIAN_ACCESSORS(32)
BIG_ENDIAN_ACCESSORS(64)

static inline uint64_t load_little64(const uint8_t *at) {
    uint64_t x;
    memcpy(&x, at, sizeof x);
    return LITTLE64(x);
}

/* Each record's place follows from the one before, so a walk would otherwise wait for every cache line.
   A prefetch never faults, even past the end of the buffer. */
static inline void prefetch_ahead(const uint8_t *at) {
    __builtin_prefetch((const void *)((uintptr_t)at + 2048));
    __builtin_prefetch((const void *)((uintptr_t)at + 2048 + 64));
}

/* Zeroed address space, or NULL. A page costs memory only once it is written. */
static void *reserve(size_t size) {
    void *region = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
    if (region == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    /* Random access to a large table is bound by TLB misses. A small one should stay small. */
    const size_t small = 2 << 20;
    if (size > small) madvise((char *)region + small, size - small, MADV_HUGEPAGE);
#endif
    return region;
}

static void unreserve(void *region, size_t size) {
    if (region) munmap(region, size);
}

#endif
