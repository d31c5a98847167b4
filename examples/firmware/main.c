#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "logger.h"

#define SYNC_EVERY_MS 3600000
#define SYNC_TIMEOUT_MS 10000
#define STEADY_AFTER_MS 60000
#define EXCURSION_ENDS_AFTER_MS 300000
/* Once online, it seals early for a sync only if its wall clock is this far off. */
#define WRONG_CLOCK_MS 30000

static struct {
    double low, high;
    uint64_t out_since_ms, last_out_ms;
} channels[MAX_CHANNELS];
static bool has_names;

static enum { OFFLINE, SYNCING, ONLINE } state;
static Sample newest;
static uint32_t taken, live_stride, next_live;
static Anchor anchor;
static bool has_anchor;
static uint32_t backoff_ms, longest_backoff_ms;
static uint64_t connected_ms, dial_ms, sync_ms = NEVER, greet_ms = NEVER;
static uint64_t ring_end_at_boot;
static uint32_t health_reported;
static double backend_epoch = MISSING;

/* The counter, extended past its wrap. Each sample calls this, which is often enough. */
uint64_t now_ms(void) {
    static uint64_t extended_ms;
    return extended_ms += (uint32_t)(fd_uptime_ms() - (uint32_t)extended_ms);
}

/* ---- Messages ---- */

static void say_identity(void) {
    say("\"v\":%d,\"generation\":%u,\"boot\":%u", has_names ? 2 : 1, (unsigned)ring.generation,
        (unsigned)ring.boot);
    if (!has_anchor) return;
    say(",\"anchor\":[%llu,%llu,%u]", (unsigned long long)anchor.mono_ms,
        (unsigned long long)anchor.utc_ms, (unsigned)anchor.error_ms);
}

static uint32_t health(void) { return 2 * ring.bad_sectors + (ring.failed_writes > 0); }

static void send_hello(void) {
    say("{\"type\":\"hello\",");
    say_identity();
    say(",\"next_sequence\":%u,\"oldest_sequence\":%u,\"backlog_blocks\":%u",
        (unsigned)ring.next_sequence, (unsigned)ring_oldest_sequence(),
        (unsigned)(ring.next_sequence - ring.released));
    say(",\"bad_sectors\":%u,\"failed_writes\":%u", (unsigned)ring.bad_sectors,
        (unsigned)ring.failed_writes);
    double recorded_s = (double)(taken - open_block.samples) * open_block.period_ms / 1000;
    if (ring.bad_sectors + 1 >= ring.sectors) {
        say(",\"holds_s\":0");
    } else if (recorded_s >= setting("block_every", 900)) {
        double room = (double)(ring.sectors - ring.bad_sectors - 1) * FD_SECTOR_SIZE;
        say(",\"holds_s\":%.0f", MIN(4e9, recorded_s * room / (ring.end - ring_end_at_boot)));
    }
    for (uint32_t c = 0; has_names && c < open_block.channels; c++) {
        say(c ? ",{\"name\":" : ",\"channels\":[{\"name\":");
        say_string(channel_setting(c, "name", ""));
        say(",\"unit\":");
        say_string(channel_setting(c, "unit", "C"));
        say(c + 1 < open_block.channels ? "}" : "}]");
    }
    say("}");
    send_said("status");
    health_reported = health();
}

static void send_live(void) {
    say("{");
    say_identity();
    say(",\"sample\":%u,\"mono_ms\":%llu,\"wall_ms\":%llu,\"period_ms\":%u,\"%s\":[",
        (unsigned)newest.number, (unsigned long long)newest.mono_ms,
        (unsigned long long)newest.wall_ms, (unsigned)open_block.period_ms,
        has_names ? "values" : "celsius");
    for (uint32_t c = 0; c < open_block.channels; c++) {
        if (c) say(",");
        say_value(newest.counts[c], open_block.steps[c]);
    }
    uint32_t out = 0;
    for (uint32_t c = 0; c < open_block.channels; c++) {
        if (channels[c].last_out_ms != newest.mono_ms) continue;
        say("%s\"%u\":%llu", out++ ? "," : "],\"out_since_ms\":{", (unsigned)c,
            (unsigned long long)channels[c].out_since_ms);
    }
    say(out ? "}}" : "]}");
    send_said("live");
    next_live = newest.number + live_stride;
}

/* ---- The connection ---- */

static void plan_dial(void) { dial_ms = now_ms() + fd_random() % backoff_ms; }

static void ask_the_time(void) {
    fd_request_time();
    sync_ms = now_ms() + SYNC_TIMEOUT_MS;
}

static void go_online(void) {
    state = ONLINE;
    record_seal();
    send_hello();
    send_live();
    drain_open();
}

/* Every event ends here: do what is due, and set the one timer for what is next. */
static void carry_on(void) {
    uint64_t now = now_ms(), wake_ms = NEVER;
    if (now >= dial_ms) {
        dial_ms = NEVER;
        fd_connect();
    }
    if (now >= sync_ms) ask_the_time();
    if (state == SYNCING && now >= connected_ms + SYNC_TIMEOUT_MS) go_online();
    if (now >= greet_ms) {
        greet_ms = NEVER;
        send_hello();
        drain_restart();
    }
    if (state == ONLINE) {
        if (health() != health_reported) send_hello();
        wake_ms = MIN(drain_pump(), greet_ms);
    }
    wake_ms = MIN(wake_ms, MIN(dial_ms, sync_ms));
    if (wake_ms != NEVER) fd_set_timer((uint32_t)MIN(wake_ms - now, SYNC_EVERY_MS));
}

void fw_timer(void) { carry_on(); }

void fw_connected(void) {
    state = SYNCING;
    connected_ms = now_ms();
    drain_lose_tempo();
    fd_subscribe(topic_of(NULL));
    fd_subscribe(topic_of("ack"));
    ask_the_time();
    carry_on();
}

void fw_disconnected(void) {
    bool was_steady = state != OFFLINE && now_ms() - connected_ms >= STEADY_AFTER_MS;
    if (state != OFFLINE) printf("offline at block %u\n", (unsigned)ring.released);
    backoff_ms = was_steady ? longest_backoff_ms / 4 : MIN(2 * backoff_ms, longest_backoff_ms);
    state = OFFLINE;
    sync_ms = greet_ms = NEVER;
    plan_dial();
    carry_on();
}

void fw_time(int64_t utc_ms, uint32_t error_ms) {
    if (utc_ms < 0) return;
    anchor = (Anchor){now_ms(), (uint64_t)utc_ms, error_ms};
    has_anchor = true;
    sync_ms = now_ms() + SYNC_EVERY_MS;
    record_anchor(anchor);
    if (llabs(fd_rtc_ms() - utc_ms) >= WRONG_CLOCK_MS) record_seal();
    if (state == SYNCING) go_online();
    carry_on();
}

static void on_tempo(const char *json) {
    double rate = json_number(json, "rate"), epoch = json_number(json, "epoch");
    if (json_number(json, "v") != 1 || rate == MISSING) {
        drain_lose_tempo();
        return;
    }
    drain_on_tempo(rate, json_number(json, "jitter_s"));
    if (state == ONLINE && epoch != backend_epoch) {
        greet_ms = now_ms() + fd_random() % longest_backoff_ms;
    }
    backend_epoch = epoch;
}

static void on_answer(const char *json) {
    double next = json_number(json, "next");
    if (json_number(json, "generation") != ring.generation) return;
    if (!strncmp(json_field(json, "type"), "\"repair\"", 8)) {
        double first = json_number(json, "first"), end = json_number(json, "end");
        if (first >= 0 && first < end && end <= UINT32_MAX) drain_on_repair(first, end);
    } else if (next >= 0 && next <= UINT32_MAX) {
        drain_on_ack((uint32_t)next);
    }
}

void fw_message(const char *topic, const uint8_t *payload, uint32_t size) {
    char json[512] = "";
    memcpy(json, payload, MIN(size, sizeof json - 1));
    if (!strcmp(topic, topic_of(NULL))) {
        on_tempo(json);
    } else if (state == ONLINE) {
        on_answer(json);
    }
    carry_on();
}

/* ---- Samples ---- */

/* Whether the channel is out of range. */
static bool take_reading(uint32_t c, float value) {
    Step step = open_block.steps[c];
    newest.counts[c] = FAILED_COUNT;
    if (isnan(value)) return false;
    double count = rint((double)value * step.denominator / step.numerator);
    newest.counts[c] = (int16_t)MAX(-INT16_MAX, MIN(count, INT16_MAX));
    double rounded = count * step.numerator / step.denominator;
    if (rounded >= channels[c].low && rounded <= channels[c].high) return false;

    uint64_t last_ms = channels[c].last_out_ms;
    if (last_ms == NEVER ||
        newest.mono_ms - last_ms >= EXCURSION_ENDS_AFTER_MS + open_block.period_ms) {
        channels[c].out_since_ms = newest.mono_ms;
    }
    channels[c].last_out_ms = newest.mono_ms;
    return true;
}

void fw_sample(const float *values, uint32_t count) {
    bool is_out_of_range = false;
    newest.number = taken++;
    newest.mono_ms = now_ms();
    newest.wall_ms = (uint64_t)MAX(0, fd_rtc_ms());
    for (uint32_t c = 0; c < count; c++) is_out_of_range |= take_reading(c, values[c]);
    record_sample(&newest, is_out_of_range);
    if (state == ONLINE && newest.number >= next_live) send_live();
    carry_on();
}

/* ---- Boot ---- */

static void read_channels(void) {
    open_block.channels = (uint32_t)setting("channels", 1);
    for (uint32_t c = 0; c < open_block.channels; c++) {
        char number[12];
        sprintf(number, "%u", (unsigned)c);
        has_names |= strcmp(channel_setting(c, "name", number), number) != 0;
        has_names |= strcmp(channel_setting(c, "unit", "C"), "C") != 0;
        open_block.steps[c].numerator = (uint16_t)atoi(channel_setting(c, "step_numerator", "1"));
        open_block.steps[c].denominator = (uint16_t)atoi(channel_setting(c, "step_denominator", "16"));
        channels[c].low = atof(channel_setting(c, "low", "-inf"));
        channels[c].high = atof(channel_setting(c, "high", "inf"));
        channels[c].last_out_ms = NEVER;
    }
}

void fw_boot(void) {
    static const char will[] = "{\"type\":\"offline\",\"v\":1}";
    open_block.period_ms = (uint32_t)rint(setting("sample_every", 15) * 1000);
    live_stride = (uint32_t)MAX(1, rint(setting("live_every", 0) * 1000 / open_block.period_ms));
    longest_backoff_ms = (uint32_t)(setting("reconnect_max", 20) * 1000);
    backoff_ms = longest_backoff_ms / 4;
    read_channels();
    record_mount();
    ring_end_at_boot = ring.end;
    drain_boot();
    fd_set_will(topic_of("status"), will, sizeof will - 1);
    plan_dial();
    carry_on();
}
