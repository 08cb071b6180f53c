/* CRC-32C, on the processor's own instruction if it has one. Call checksum_init() first. */
#ifndef CORDWOOD_CRC32C_H
#define CORDWOOD_CRC32C_H

#include "machine.h"

#if defined(__x86_64__)
#define CRC_TARGET __attribute__((target("sse4.2")))
#define CRC_BYTE __builtin_ia32_crc32qi
#define CRC_WORD __builtin_ia32_crc32di
#define CRC_SUPPORTED __builtin_cpu_supports("sse4.2")
#elif defined(__aarch64__) && (defined(__APPLE__) || defined(__linux__))
#ifdef __clang__
#define CRC_TARGET __attribute__((target("crc")))
#define CRC_BYTE __builtin_arm_crc32cb
#define CRC_WORD __builtin_arm_crc32cd
#else
#define CRC_TARGET __attribute__((target("+crc")))
#define CRC_BYTE __builtin_aarch64_crc32cb
#define CRC_WORD __builtin_aarch64_crc32cx
#endif
#ifdef __APPLE__
#define CRC_SUPPORTED 1
#else
#include <sys/auxv.h>
#define CRC_SUPPORTED (getauxval(AT_HWCAP) & HWCAP_CRC32)
#endif
#endif

/* crc_bytes[k][b] is the state that byte b leaves behind after k more zero bytes. */
static uint32_t crc_bytes[8][256];

static uint32_t checksum_portable(uint32_t initial, const uint8_t *data, size_t size) {
    uint32_t state = ~initial;
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word = load_little64(data) ^ state;
        state = 0;
        for (int i = 0; i < 8; i++) state ^= crc_bytes[7 - i][(word >> 8 * i) & 0xff];
    }
    for (; size; data++, size--) state = crc_bytes[0][(state ^ *data) & 0xff] ^ (state >> 8);
    return ~state;
}

static uint32_t (*checksum)(uint32_t, const uint8_t *, size_t) = checksum_portable;

#ifdef CRC_TARGET
/* The instruction takes three cycles but can start on each, so three lanes run side by side. */
enum { CRC_LANE = 512 };

/* crc_lane[i][b] is what byte i of a state, holding b, becomes after a lane of zeros. */
static uint32_t crc_lane[4][256];

static inline uint32_t past_lane(uint32_t state) {
    return crc_lane[0][state & 0xff] ^ crc_lane[1][(state >> 8) & 0xff] ^
           crc_lane[2][(state >> 16) & 0xff] ^ crc_lane[3][state >> 24];
}

CRC_TARGET static uint32_t checksum_hardware(uint32_t initial, const uint8_t *data, size_t size) {
    uint64_t state = (uint32_t)~initial;
    for (; size >= 3 * CRC_LANE; data += 3 * CRC_LANE, size -= 3 * CRC_LANE) {
        uint64_t second = 0, third = 0;
        for (int i = 0; i < CRC_LANE; i += 8) {
            state = CRC_WORD(state, load_little64(data + i));
            second = CRC_WORD(second, load_little64(data + CRC_LANE + i));
            third = CRC_WORD(third, load_little64(data + 2 * CRC_LANE + i));
        }
        state = past_lane(past_lane(state) ^ second) ^ third;
    }
    for (; size >= 8; data += 8, size -= 8) state = CRC_WORD(state, load_little64(data));
    for (; size; data++, size--) state = CRC_BYTE(state, *data);
    return ~(uint32_t)state;
}

CRC_TARGET static void use_hardware(void) {
    for (int i = 0; i < 4; i++) {
        for (uint32_t byte = 0; byte < 256; byte++) {
            uint64_t state = byte << 8 * i;
            for (int word = 0; word < CRC_LANE / 8; word++) state = CRC_WORD(state, 0);
            crc_lane[i][byte] = state;
        }
    }
    checksum = checksum_hardware;
}
#endif

static void checksum_init(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t state = byte;
        for (int k = 0; k < 8; k++) {
            for (int bit = 0; bit < 8; bit++) state = (state >> 1) ^ (state & 1 ? 0x82f63b78 : 0);
            crc_bytes[k][byte] = state;
        }
    }
#ifdef CRC_TARGET
    if (CRC_SUPPORTED) use_hardware();
#endif
}

#endif
