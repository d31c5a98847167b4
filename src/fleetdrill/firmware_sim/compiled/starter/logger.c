/* A small store-and-forward logger, to replace with your own.
 *
 * Each sample goes into a ring of slots in flash. Batches go out as JSON, and are let go only when
 * the backend acknowledges them. It trusts its RTC and its flash chip: add a power_cut with
 * rtc = "reset", or flash_wear, to scenario.toml, and see what that costs. */
#include <assert.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fleetdrill.h"

#define MAX_CHANNELS 11
#define BATCH 40
#define ACK_TIMEOUT_MS 30000
#define REDIAL_WITHIN_MS 20000
#define SYNC_EVERY_MS 3600000

typedef struct {
    int64_t time_ms;
    uint32_t number;
    float values[MAX_CHANNELS];
    uint32_t crc;     /* of all above */
    uint32_t is_owed; /* all ones, and cleared in the last slot of an acknowledged batch */
} Slot;

#define SLOTS (fd_flash_size() / sizeof(Slot))
#define SLOTS_A_SECTOR (FD_SECTOR_SIZE / sizeof(Slot))

static Slot newest;
static uint32_t channels;
/* Slot numbers: the oldest that is not acknowledged, one past the batch, and the next to write. */
static uint32_t oldest, batch_end, next;
static bool is_online;
static uint32_t synced_ms;
static char message[BATCH * (32 + 16 * MAX_CHANNELS)];

/* ---- Flash ---- */

static uint32_t address_of(uint32_t number) { return number % SLOTS * sizeof(Slot); }

static uint32_t crc_of(const Slot *slot) {
    uint32_t crc = 0xffffffff;
    for (size_t i = 0; i < offsetof(Slot, crc); i++) {
        crc ^= ((const uint8_t *)slot)[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}

/* A power cut can leave a slot half written. */
static bool read_slot(uint32_t number, Slot *slot) {
    fd_flash_read(address_of(number), slot, sizeof *slot);
    return slot->number % SLOTS == number % SLOTS && slot->crc == crc_of(slot);
}

static bool is_blank(uint32_t number) {
    uint8_t bytes[sizeof(Slot)];
    fd_flash_read(address_of(number), bytes, sizeof bytes);
    return bytes[0] == 0xff && !memcmp(bytes, bytes + 1, sizeof bytes - 1);
}

static void mount(void) {
    Slot slot;
    for (uint32_t at = 0; at < SLOTS; at++) {
        if (!read_slot(at, &slot)) continue;
        if (slot.number >= next) next = slot.number + 1;
        if (slot.number >= oldest && slot.is_owed != UINT32_MAX) oldest = slot.number + 1;
    }
    while (next % SLOTS_A_SECTOR && !is_blank(next)) next++;
    printf("mounted: %u samples to send\n", (unsigned)(next - oldest));
}

static void store(Slot *slot) {
    if (next % SLOTS_A_SECTOR == 0) fd_flash_erase(address_of(next));
    slot->number = next++;
    slot->crc = crc_of(slot);
    slot->is_owed = UINT32_MAX;
    fd_flash_program(address_of(slot->number), slot, sizeof *slot);
}

/* ---- Sending ---- */

static const char *topic_of(const char *stream) {
    static char topic[100];
    snprintf(topic, sizeof topic, "logger/%s/%s", fd_device_id(), stream);
    return topic;
}

static char *print_sample(char *at, const Slot *slot) {
    at += sprintf(at, "{\"t\":%lld,\"v\":", (long long)slot->time_ms);
    for (uint32_t c = 0; c < channels; c++) {
        *at++ = c ? ',' : '[';
        at += isnan(slot->values[c]) ? sprintf(at, "null") : sprintf(at, "%.6g", slot->values[c]);
    }
    return at + sprintf(at, "]}");
}

static void send_live(void) {
    fd_publish(topic_of("live"), message, print_sample(message, &newest) - message, 1);
}

static void send_batch(void) {
    char *at = message + sprintf(message, "{\"samples\":[");
    uint32_t count = 0;
    Slot slot;
    for (batch_end = oldest; batch_end < next && count < BATCH; batch_end++) {
        if (!read_slot(batch_end, &slot) || slot.number != batch_end) continue;
        if (count++) *at++ = ',';
        at = print_sample(at, &slot);
    }
    if (!count) {
        oldest = batch_end;
        return;
    }
    at += sprintf(at, "],\"end\":%u}", (unsigned)batch_end);
    fd_publish(topic_of("history"), message, at - message, 1);
    fd_set_timer(ACK_TIMEOUT_MS);
}

static void sync_clock(void) {
    synced_ms = fd_uptime_ms();
    fd_request_time();
}

/* ---- Events ---- */

void fw_boot(void) {
    mount();
    fd_connect();
}

void fw_sample(const float *values, uint32_t count) {
    assert(count <= MAX_CHANNELS);
    channels = count;
    newest.time_ms = fd_rtc_ms();
    memcpy(newest.values, values, count * sizeof *values);
    store(&newest);
    if (!is_online) return;
    if (oldest < batch_end) {
        send_live(); /* so that it does not wait behind the backlog */
    } else {
        send_batch();
    }
    if (fd_uptime_ms() - synced_ms >= SYNC_EVERY_MS) sync_clock();
}

void fw_connected(void) {
    printf("connected: %u samples to send\n", (unsigned)(next - oldest));
    is_online = true;
    fd_subscribe(topic_of("ack"));
    sync_clock();
    send_live();
    send_batch();
}

void fw_disconnected(void) {
    is_online = false;
    fd_set_timer(fd_random() % REDIAL_WITHIN_MS);
}

void fw_timer(void) {
    if (!is_online) {
        fd_connect();
    } else if (oldest < batch_end) {
        send_batch();
    }
}

void fw_message(const char *topic, const uint8_t *payload, uint32_t size) {
    char text[12] = "";
    memcpy(text, payload, size < sizeof text ? size : sizeof text - 1);
    uint32_t end = strtoul(text, NULL, 10), cleared = 0;
    if (strcmp(topic, topic_of("ack")) || end <= oldest || end > batch_end) return;
    fd_flash_program(address_of(end - 1) + offsetof(Slot, is_owed), &cleared, sizeof cleared);
    oldest = end;
    if (oldest == batch_end) send_batch();
}

void fw_time(int64_t utc_ms, uint32_t error_ms) {
    if (llabs(utc_ms - fd_rtc_ms()) > 2 * (int64_t)error_ms) fd_rtc_set(utc_ms);
}
