#include <string.h>

#include "logger.h"

uint8_t *put(uint8_t *to, uint64_t value, int size) {
    for (; size--; value >>= 8) *to++ = (uint8_t)value;
    return to;
}

uint64_t get(const uint8_t *from, int size) {
    uint64_t value = 0;
    while (size--) value = value << 8 | from[size];
    return value;
}

uint32_t crc32(const uint8_t *data, uint32_t size) {
    uint32_t crc = 0xffffffff;
    while (size--) {
        crc ^= *data++;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}

static uint16_t zigzag_delta(const Block *block, uint32_t channel, uint32_t sample) {
    const int16_t *count = &block->counts[sample * block->channels + channel];
    uint16_t delta = (uint16_t)(count[block->channels] - count[0]);
    return (uint16_t)(delta << 1 ^ (delta & 0x8000 ? 0xffff : 0));
}

/* Version 1 has one resolution for all channels, and cannot show a failed probe. */
static bool fits_version_1(const Block *block) {
    for (uint32_t c = 0; c < block->channels; c++) {
        Step step = block->steps[c];
        if (step.numerator != 1 || step.denominator != block->steps[0].denominator) return false;
    }
    return !block->has_failure;
}

static uint8_t *put_header(const Block *block, uint8_t *at) {
    bool is_version_1 = fits_version_1(block);
    at = put(at, is_version_1 ? 1 : 2, 1);
    at = put(at, block->generation, 4);
    at = put(at, block->sequence, 4);
    at = put(at, block->boot, 4);
    at = put(at, block->first_sample, 4);
    at = put(at, block->mono_ms, 8);
    at = put(at, block->period_ms, 4);
    at = put(at, block->wall_ms, 8);
    at = put(at, is_version_1 ? block->steps[0].denominator : 0, 2);
    at = put(at, block->samples, 2);
    at = put(at, block->channels, 1);
    at = put(at, block->anchor_count, 1);
    for (uint32_t i = 0; i < block->anchor_count; i++) {
        at = put(at, block->anchors[i].mono_ms, 8);
        at = put(at, block->anchors[i].utc_ms, 8);
        at = put(at, block->anchors[i].error_ms, 4);
    }
    for (uint32_t c = 0; c < block->channels && !is_version_1; c++) {
        at = put(at, block->steps[c].numerator, 2);
        at = put(at, block->steps[c].denominator, 2);
    }
    return at;
}

uint32_t block_encode(const Block *block, uint8_t *to) {
    uint32_t deltas = block->samples - 1, plane_size = (deltas + 7) / 8;
    uint8_t *at = put_header(block, to);
    for (uint32_t c = 0; c < block->channels; c++) at = put(at, (uint16_t)block->counts[c], 2);
    uint8_t *widths = at;
    at += block->channels;
    for (uint32_t c = 0; c < block->channels; c++) {
        memset(at, 0, 16 * plane_size);
        widths[c] = 0;
        for (uint32_t i = 0; i < deltas; i++) {
            uint32_t delta = zigzag_delta(block, c, i);
            for (uint8_t bit = 0; delta >> bit; bit++) {
                at[bit * plane_size + i / 8] |= (delta >> bit & 1) << i % 8;
                widths[c] = MAX(widths[c], bit + 1);
            }
        }
        at += widths[c] * plane_size;
    }
    uint32_t size = (uint32_t)(at - to);
    put(at, crc32(to, size), 4);
    return size + 4;
}
