#include <stdio.h>
#include <string.h>

#include "logger.h"

#define ALARM_STAMPS 20

Block open_block;
static uint32_t samples_a_block, full_at;

static void add(uint32_t boot, const Sample *sample) {
    Block *block = &open_block;
    if (!block->samples) {
        block->boot = boot;
        block->first_sample = sample->number;
        block->mono_ms = sample->mono_ms;
        block->wall_ms = sample->wall_ms;
        block->has_failure = false;
    }
    for (uint32_t c = 0; c < block->channels; c++) {
        if (sample->counts[c] == FAILED_COUNT) block->has_failure = true;
    }
    memcpy(&block->counts[block->samples++ * block->channels], sample->counts, 2 * block->channels);
}

/* A block that cannot be written still uses up its sequence, so the drain will declare a gap. */
static bool write_block(uint32_t kind) {
    static uint8_t bytes[MAX_BLOCK_SIZE];
    open_block.generation = ring.generation;
    open_block.sequence = ring.next_sequence;
    bool is_written = ring_append(kind, ring.next_sequence, bytes, block_encode(&open_block, bytes));
    ring.next_sequence++;
    open_block.samples = 0;
    return is_written;
}

/* The wall clock is set only once the anchor that shows how wrong it was is in flash. */
void record_seal(void) {
    if (!open_block.samples) return;
    full_at = samples_a_block;
    if (!write_block(BLOCK) || !open_block.anchor_count) return;
    Anchor newest = open_block.anchors[open_block.anchor_count - 1];
    fd_rtc_set((int64_t)(newest.utc_ms + now_ms() - newest.mono_ms));
    open_block.anchor_count = 0;
}

void record_anchor(Anchor anchor) {
    if (open_block.anchor_count < MAX_ANCHORS) open_block.anchor_count++;
    open_block.anchors[open_block.anchor_count - 1] = anchor;
}

void record_sample(const Sample *sample, bool is_out_of_range) {
    add(ring.boot, sample);
    if (open_block.samples >= full_at) {
        record_seal();
    } else if (is_out_of_range) {
        uint8_t bytes[ALARM_STAMPS + 2 * MAX_CHANNELS];
        uint8_t *at = put(put(put(bytes, ring.boot, 4), sample->mono_ms, 8), sample->wall_ms, 8);
        for (uint32_t c = 0; c < open_block.channels; c++) at = put(at, (uint16_t)sample->counts[c], 2);
        ring_append(ALARM, sample->number, bytes, (uint32_t)(at - bytes));
    }
}

/* Make blocks of the alarm samples whose own block died in RAM. Safe to cut and repeat. */
static void recover_alarms(void) {
    uint64_t position = ring_recent(), unsealed = position, end = ring.end;
    uint64_t recovered = 0; /* the boot and the sample that recovered blocks reach */
    uint32_t damaged_bytes = 0;
    Record record;
    while (ring_next(&position, &record, &damaged_bytes)) {
        if (record.kind == BLOCK) unsealed = position;
        if (record.kind != RECOVERED_BLOCK) continue;
        const uint8_t *block = record.payload;
        recovered = get(block + 9, 4) << 32 | (get(block + 13, 4) + get(block + 39, 2));
    }
    for (position = unsealed; position < end && ring_next(&position, &record, &damaged_bytes);) {
        if (record.kind != ALARM) continue;
        uint32_t boot = get(record.payload, 4);
        if (((uint64_t)boot << 32 | record.number) < recovered) continue;
        Sample sample = {record.number, get(record.payload + 4, 8), get(record.payload + 12, 8), {0}};
        for (uint32_t c = 0; c < open_block.channels; c++) {
            sample.counts[c] = (int16_t)get(record.payload + ALARM_STAMPS + 2 * c, 2);
        }
        bool follows = boot == open_block.boot && open_block.samples < samples_a_block &&
                       sample.number == open_block.first_sample + open_block.samples;
        if (open_block.samples && !follows) write_block(RECOVERED_BLOCK);
        add(boot, &sample);
    }
    if (open_block.samples) write_block(RECOVERED_BLOCK);
}

void record_mount(void) {
    double wanted = setting("block_every", 900) * 1000 / open_block.period_ms;
    samples_a_block = (uint32_t)MAX(1, MIN(wanted, MAX_READINGS / open_block.channels));
    /* A shorter first block keeps a fleet from sealing in step. */
    full_at = 1 + fd_random() % samples_a_block;

    if (!ring_mount()) ring.generation = fd_random();
    uint8_t next_sequence[4];
    put(next_sequence, ring.next_sequence, 4);
    ring.boot++;
    if (!ring_append(BOOT, ring.boot, next_sequence, 4)) ring.boot = fd_random() | 0x80000000;
    recover_alarms();
    printf("boot %u, next block %u\n", (unsigned)ring.boot, (unsigned)ring.next_sequence);
}
