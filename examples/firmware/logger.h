/* A store-and-forward logger that speaks all of docs/protocol.md, in C99 with no heap.
 *
 *   main.c    the story of a boot: sample, connect, sync, send live
 *   record.c  from samples to blocks in flash, and back after a power cut
 *   drain.c   sending blocks: jitter, tempo, acks, resends, gaps and repairs
 *   ring.c    records in a ring of flash sectors
 *   block.c   the bytes of a block
 *   text.c    JSON and settings
 *   jitter.c  a device's place in the jitter window
 */
#ifndef LOGGER_H
#define LOGGER_H

#include <stdbool.h>
#include <stdint.h>

#include "fleetdrill.h"

#define NEVER UINT64_MAX
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* ---- block.c ---- */

#define MAX_CHANNELS 32
#define MAX_READINGS 1024
#define MAX_ANCHORS 8
#define MAX_BLOCK_SIZE 3000
#define FAILED_COUNT INT16_MIN

typedef struct {
    uint64_t mono_ms, utc_ms;
    uint32_t error_ms;
} Anchor;

typedef struct {
    uint16_t numerator, denominator;
} Step;

typedef struct {
    uint32_t generation, sequence, boot, first_sample, period_ms;
    uint64_t mono_ms, wall_ms;
    uint32_t samples, channels, anchor_count;
    Anchor anchors[MAX_ANCHORS];
    Step steps[MAX_CHANNELS];
    int16_t counts[MAX_READINGS]; /* sample by sample */
    bool has_failure;             /* whether FAILED_COUNT is a failed probe */
} Block;

uint32_t block_encode(const Block *block, uint8_t *to);
uint32_t crc32(const uint8_t *data, uint32_t size);
uint8_t *put(uint8_t *to, uint64_t value, int size);
uint64_t get(const uint8_t *from, int size);

/* ---- ring.c ---- */

enum { BLOCK = 1, RECOVERED_BLOCK, ALARM, BOOT };

typedef struct {
    uint32_t kind, number, size;
    const uint8_t *payload; /* good until the next call to the ring */
} Record;

/* A position is a byte of the stream that the sectors make, and never wraps. */
extern struct Ring {
    uint32_t generation, boot, next_sequence, released;
    uint32_t sectors, bad_sectors, failed_writes;
    uint64_t end;
} ring;

bool ring_mount(void);
bool ring_append(uint32_t kind, uint32_t number, const uint8_t *payload, uint32_t size);
bool ring_next(uint64_t *position, Record *record, uint32_t *damaged_bytes);
uint64_t ring_recent(void);
bool ring_find_block(uint32_t sequence, Record *record);
uint32_t ring_oldest_sequence(void);

/* ---- record.c ---- */

typedef struct {
    uint32_t number;
    uint64_t mono_ms, wall_ms;
    int16_t counts[MAX_CHANNELS];
} Sample;

extern Block open_block;

void record_mount(void);
void record_sample(const Sample *sample, bool is_out_of_range);
void record_anchor(Anchor anchor);
void record_seal(void);

/* ---- drain.c ---- */

void drain_boot(void);
void drain_open(void);
void drain_restart(void);
uint64_t drain_pump(void);
void drain_on_ack(uint32_t wanted);
void drain_on_repair(uint32_t first, uint32_t end);
void drain_on_tempo(double rate, double jitter_s);
void drain_lose_tempo(void);

/* ---- text.c ---- */

#define MISSING (-1.0)
#define JSON_NULL (-2.0)

void say(const char *format, ...);
void say_value(int16_t count, Step step);
void say_string(const char *text);
void send_said(const char *stream);
const char *topic_of(const char *stream);
const char *json_field(const char *json, const char *key);
double json_number(const char *json, const char *key);
double setting(const char *key, double otherwise);
const char *channel_setting(uint32_t channel, const char *key, const char *otherwise);

/* ---- jitter.c, main.c ---- */

double id_fraction(const char *id);
uint64_t now_ms(void);

#endif
