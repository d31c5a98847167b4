/* The part of the board that is linked into every firmware.
 *
 * A call into or out of a module is slow, so the clocks, the timer, dials that fail and most
 * reads of flash are played in here. interface.py is the other side of `struct shared`. */
#include <stdio.h>
#include <string.h>

#include "fleetdrill.h"

#define EXPORT(name) __attribute__((export_name(#name)))
#define IMPORT(name) __attribute__((import_module("fleetdrill"), import_name(#name)))
#define OPTIONAL __attribute__((weak))

OPTIONAL void fw_timer(void);
OPTIONAL void fw_connected(void);
OPTIONAL void fw_disconnected(void);
OPTIONAL void fw_message(const char *topic, const uint8_t *payload, uint32_t size);
OPTIONAL void fw_puback(uint32_t packet_id);
OPTIONAL void fw_time(int64_t utc_ms, uint32_t error_ms);

IMPORT(flash_read) void board_flash_read(uint32_t address, void *to, uint32_t size);
IMPORT(flash_program) void board_flash_program(uint32_t address, const void *from, uint32_t size);
IMPORT(flash_erase) void board_flash_erase(uint32_t address);
IMPORT(set_will) void board_set_will(const char *topic, const void *payload, uint32_t size);
IMPORT(attach) void board_attach(void);
IMPORT(disconnect) void board_disconnect(void);
IMPORT(subscribe) void board_subscribe(const char *filter);
IMPORT(publish) void board_publish(const char *topic, const void *payload, uint32_t size, uint32_t id);
IMPORT(request_time) void board_request_time(void);

#define NEVER UINT64_MAX
#define STEPS_A_CALL 128
#define CACHED_SECTORS 4

enum event { NOTHING, BOOT, CONNECTED, DISCONNECTED, MESSAGE, PUBACK, TIME };

/* Times are milliseconds since the boot, by the device's own crystal. */
static struct shared {
    /* Written by the host before a call. */
    uint64_t until_ms;
    int64_t utc_ms;
    uint32_t event, number, samples, has_coverage;
    /* Read by the host after it. */
    uint64_t now_ms, wake_ms;
    int64_t rtc_at_boot_ms;
    uint32_t steps, has_more;
    /* Written by the host before the boot, and the last whenever it fills `used_sectors`. */
    uint64_t random;
    uint32_t uptime_at_boot_ms, period_ms, channels, dial_ms, flash_size;
    uint16_t flash_has_changed;
    /* Written by every import, for which giving a result would double the cost of a call. */
    uint16_t import_has_failed;
    float values[4096];
    char settings[16384];
    uint8_t used_sectors[32768];
    char message[65536];
} shared;

static enum { IDLE, HANGING_UP, DIALLING, ATTACHING, ONLINE } link;
static uint64_t sample_ms, timer_ms = NEVER, link_ms = NEVER;
static uint32_t samples_played, last_packet_id;
static struct {
    uint32_t sector_plus_one;
    uint8_t bytes[FD_SECTOR_SIZE];
} cache[CACHED_SECTORS];

#define OUTCOME(call) ((call), shared.import_has_failed ? -1 : 0)

/* ---- Events ---- */

static void board_lose_link(void) {
    link = IDLE;
    link_ms = NEVER;
    if (fw_disconnected) fw_disconnected();
}

/* Play the next sample, timer or end of a dial, if one is due. */
static int board_step(void) {
    uint64_t other_ms = timer_ms < link_ms ? timer_ms : link_ms;
    if (samples_played < shared.samples && sample_ms <= other_ms) {
        if (sample_ms > shared.now_ms) shared.now_ms = sample_ms;
        sample_ms += shared.period_ms;
        fw_sample(shared.values + shared.channels * samples_played++, shared.channels);
        return 1;
    }
    if (other_ms > shared.until_ms) return 0;
    shared.now_ms = other_ms;
    if (timer_ms == other_ms) {
        timer_ms = NEVER;
        if (fw_timer) fw_timer();
    } else if (link == DIALLING && shared.has_coverage) {
        link = ATTACHING;
        link_ms = NEVER;
        board_attach();
    } else {
        board_lose_link();
    }
    return 1;
}

static void board_deliver(void) {
    switch (shared.event) {
    case BOOT:
        setvbuf(stdout, NULL, _IONBF, 0); /* or a crash would lose the last words */
        fw_boot();
        break;
    case CONNECTED:
        if (link != ATTACHING) break; /* a timer has just hung up */
        link = ONLINE;
        if (fw_connected) fw_connected();
        break;
    case DISCONNECTED:
        if (link >= ATTACHING) board_lose_link();
        break;
    case MESSAGE:
        if (link == ONLINE && fw_message) {
            const char *payload = shared.message + strlen(shared.message) + 1;
            fw_message(shared.message, (const uint8_t *)payload, shared.number);
        }
        break;
    case PUBACK:
        if (link == ONLINE && fw_puback) fw_puback(shared.number);
        break;
    case TIME:
        if (link == ONLINE && fw_time) fw_time(shared.utc_ms, shared.number);
        break;
    }
}

/* Play all that is due by `until_ms` in order, and then the event. */
EXPORT(board_run_v1) void board_run(void) {
    if (shared.flash_has_changed) {
        for (int i = 0; i < CACHED_SECTORS; i++) cache[i].sector_plus_one = 0;
        shared.flash_has_changed = 0;
    }
    shared.has_more = 1;
    for (int steps = 0; shared.steps++, board_step();) {
        if (++steps == STEPS_A_CALL) return; /* so that the watchdog is fed */
    }
    shared.has_more = samples_played = 0;
    if (shared.until_ms > shared.now_ms) shared.now_ms = shared.until_ms;
    board_deliver();
    shared.wake_ms = timer_ms < link_ms ? timer_ms : link_ms;
}

EXPORT(board_shared) void *board_shared(void) { return &shared; }

/* The host calls this from inside an import, to learn from the trap who called that. */
EXPORT(board_trap) void board_trap(void) { __builtin_trap(); }

/* ---- Settings and clocks ---- */

const char *fd_setting(const char *key) {
    for (const char *at = shared.settings; *at;) {
        const char *value = at + strlen(at) + 1;
        if (!strcmp(at, key)) return value;
        at = value + strlen(value) + 1;
    }
    return NULL;
}

const char *fd_device_id(void) { return fd_setting("device_id"); }
uint32_t fd_uptime_ms(void) { return shared.uptime_at_boot_ms + (uint32_t)shared.now_ms; }
int64_t fd_rtc_ms(void) { return shared.rtc_at_boot_ms + shared.now_ms; }
void fd_rtc_set(int64_t utc_ms) { shared.rtc_at_boot_ms = utc_ms - shared.now_ms; }

/* At least a millisecond, or a timer that sets itself would stop time. */
void fd_set_timer(uint32_t after_ms) { timer_ms = shared.now_ms + (after_ms ? after_ms : 1); }

uint32_t fd_random(void) { /* SplitMix64 */
    uint64_t bits = shared.random += 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return (bits ^ bits >> 31) >> 32;
}

/* ---- Flash ---- */

uint32_t fd_flash_size(void) { return shared.flash_size; }

static int board_in_flash(uint32_t address, uint32_t size) {
    return (uint64_t)address + size <= shared.flash_size;
}

static void board_touch_sector(uint32_t sector) {
    shared.used_sectors[sector / 8] |= 1 << sector % 8;
    cache[sector % CACHED_SECTORS].sector_plus_one = 0;
}

int32_t fd_flash_read(uint32_t address, void *to, uint32_t size) {
    if (!to || !board_in_flash(address, size)) return OUTCOME(board_flash_read(address, to, size));
    for (uint8_t *next = to; size;) {
        uint32_t sector = address / FD_SECTOR_SIZE, offset = address % FD_SECTOR_SIZE;
        uint32_t part = size < FD_SECTOR_SIZE - offset ? size : FD_SECTOR_SIZE - offset;
        if (shared.used_sectors[sector / 8] >> sector % 8 & 1) {
            uint32_t slot = sector % CACHED_SECTORS;
            if (cache[slot].sector_plus_one != sector + 1) {
                board_flash_read(address - offset, cache[slot].bytes, FD_SECTOR_SIZE);
                cache[slot].sector_plus_one = sector + 1;
            }
            memcpy(next, cache[slot].bytes + offset, part);
        } else {
            memset(next, 0xff, part);
        }
        next += part, address += part, size -= part;
    }
    return 0;
}

int32_t fd_flash_program(uint32_t address, const void *from, uint32_t size) {
    if (size && board_in_flash(address, size)) {
        uint32_t last = (address + size - 1) / FD_SECTOR_SIZE;
        for (uint32_t at = address / FD_SECTOR_SIZE; at <= last; at++) board_touch_sector(at);
    }
    return OUTCOME(board_flash_program(address, from, size));
}

int32_t fd_flash_erase(uint32_t address) {
    if (board_in_flash(address, 1)) board_touch_sector(address / FD_SECTOR_SIZE);
    return OUTCOME(board_flash_erase(address));
}

/* ---- Network ---- */

int32_t fd_set_will(const char *topic, const void *payload, uint32_t size) {
    return OUTCOME(board_set_will(topic, payload, size));
}

void fd_connect(void) {
    if (link >= DIALLING) return;
    link = DIALLING;
    link_ms = shared.now_ms + shared.dial_ms;
}

void fd_disconnect(void) {
    if (link < DIALLING) return;
    if (link >= ATTACHING) board_disconnect();
    link = HANGING_UP;
    link_ms = shared.now_ms + 1;
}

int32_t fd_subscribe(const char *filter) {
    return link == ONLINE ? OUTCOME(board_subscribe(filter)) : -1;
}

int32_t fd_publish(const char *topic, const void *payload, uint32_t size, uint32_t qos) {
    if (link != ONLINE) return -1;
    uint32_t id = qos ? last_packet_id % 65535 + 1 : 0;
    if (OUTCOME(board_publish(topic, payload, size, fw_puback ? id : 0))) return -1;
    if (id) last_packet_id = id;
    return id;
}

int32_t fd_request_time(void) {
    if (link != ONLINE) return -1;
    board_request_time();
    return 0;
}
