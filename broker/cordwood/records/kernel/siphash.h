/* SipHash-1-3 with 128 bits of output: without the secret, nobody can choose keys that collide. */
#ifndef CORDWOOD_SIPHASH_H
#define CORDWOOD_SIPHASH_H

#include "machine.h"

typedef struct {
    uint64_t low, high;
} Digest;

static inline uint64_t rotate(uint64_t x, int bits) { return (x << bits) | (x >> (64 - bits)); }

static inline void sip_round(uint64_t v[4]) {
    v[0] += v[1], v[1] = rotate(v[1], 13) ^ v[0], v[0] = rotate(v[0], 32);
    v[2] += v[3], v[3] = rotate(v[3], 16) ^ v[2];
    v[0] += v[3], v[3] = rotate(v[3], 21) ^ v[0];
    v[2] += v[1], v[1] = rotate(v[1], 17) ^ v[2], v[2] = rotate(v[2], 32);
}

static inline void sip_absorb(uint64_t v[4], uint64_t word) {
    v[3] ^= word;
    sip_round(v);
    v[0] ^= word;
}

static inline uint64_t sip_squeeze(uint64_t v[4]) {
    sip_round(v), sip_round(v), sip_round(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

static inline Digest siphash(Digest secret, const uint8_t *data, size_t size) {
    uint64_t v[4] = {secret.low ^ 0x736f6d6570736575, secret.high ^ 0x646f72616e646f6d ^ 0xee,
                     secret.low ^ 0x6c7967656e657261, secret.high ^ 0x7465646279746573};
    size_t rest = size % 8;
    uint64_t last = (uint64_t)size << 56;
    for (size_t at = 0; at < size - rest; at += 8) sip_absorb(v, load_little64(data + at));
    if (size < 8) {
        for (size_t i = 0; i < size; i++) last |= (uint64_t)data[i] << 8 * i;
    } else if (rest) {
        last |= load_little64(data + size - 8) >> (64 - 8 * rest);
    }
    sip_absorb(v, last);

    Digest digest;
    v[2] ^= 0xee;
    digest.low = sip_squeeze(v);
    v[1] ^= 0xdd;
    digest.high = sip_squeeze(v);
    return digest;
}

#endif
