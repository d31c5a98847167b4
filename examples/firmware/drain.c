#include <math.h>
#include <stdio.h>
#include <string.h>

#include "logger.h"

#define MAX_IN_FLIGHT 64
#define MIN_ACK_TIMEOUT_MS 40000
#define MAX_ACK_TIMEOUT_MS 3600000
#define HELLO_WAIT_MS 5000
#define SLOW_INTERVAL_MS 1000

static struct {
    uint32_t end; /* one past the blocks that it stands for */
    uint64_t at_ms;
} sent[MAX_IN_FLIGHT];
static uint32_t in_flight, window, widest_window;
static uint32_t cursor, resent_below, repair_next, repair_end;
static uint64_t ack_timeout_ms, hold_until_ms, backlog_since_ms = NEVER;
/* The pace outlives connections. */
static double fraction, own_jitter_s, jitter_s;
static double interval_ms = SLOW_INTERVAL_MS, last_sent_ms = -INFINITY;

void drain_boot(void) {
    fraction = id_fraction(fd_device_id());
    jitter_s = own_jitter_s = setting("jitter", 300);
    widest_window = (uint32_t)MIN(setting("in_flight", 4), MAX_IN_FLIGHT);
}

void drain_on_tempo(double rate, double backend_jitter_s) {
    double now = (double)now_ms(), before_ms = interval_ms, waited_ms = now - last_sent_ms;
    interval_ms = rate == JSON_NULL ? 0 : rate > 0 ? 1000 / rate : INFINITY;
    /* Keep the share of the wait that is over, or a new tempo would put a fleet in step. */
    if (waited_ms < before_ms && !isinf(before_ms + interval_ms)) {
        last_sent_ms = now - waited_ms / before_ms * interval_ms;
    }
    jitter_s = backend_jitter_s >= 0 ? backend_jitter_s : own_jitter_s;
}

void drain_lose_tempo(void) {
    if (interval_ms < SLOW_INTERVAL_MS || isinf(interval_ms)) interval_ms = SLOW_INTERVAL_MS;
}

/* Only the first reconnect starts the jitter, so a flapping link cannot put it off. */
static void note_backlog(void) {
    if (ring.released < ring.next_sequence) backlog_since_ms = MIN(backlog_since_ms, now_ms());
}

static void go_back(uint32_t new_window) {
    resent_below = MAX(resent_below, cursor);
    cursor = ring.released;
    window = new_window;
    in_flight = 0;
}

void drain_restart(void) {
    ack_timeout_ms = MIN_ACK_TIMEOUT_MS;
    go_back(widest_window);
}

/* The answer to the hello says where to resume, so it is worth a short wait. */
void drain_open(void) {
    drain_restart();
    note_backlog();
    resent_below = 0;
    hold_until_ms = now_ms() + HELLO_WAIT_MS;
}

static void release(uint32_t end) {
    ring.released = end;
    cursor = MAX(cursor, end);
    window = widest_window;
    if (!in_flight) return;
    /* An ack for a resend may answer the first sending, and so be slower than it looks. */
    uint64_t least_ms = sent[0].end <= resent_below ? ack_timeout_ms / 2 : 0;
    ack_timeout_ms = MAX(3 * (now_ms() - sent[0].at_ms), MAX(least_ms, MIN_ACK_TIMEOUT_MS));
    while (in_flight && sent[0].end <= end) memmove(sent, sent + 1, --in_flight * sizeof *sent);
}

void drain_on_ack(uint32_t wanted) {
    hold_until_ms = 0;
    if (wanted > ring.released && wanted <= ring.next_sequence) {
        release(wanted);
    } else if (wanted < ring.released) {
        printf("the backend went back to block %u\n", (unsigned)wanted);
        ring.released = wanted;
        note_backlog();
        drain_restart();
    }
}

void drain_on_repair(uint32_t first, uint32_t end) {
    bool is_repairing = repair_next < repair_end;
    repair_next = is_repairing ? MIN(repair_next, first) : first;
    repair_end = MIN(ring.released, is_repairing ? MAX(repair_end, end) : end);
}

static void send_repair(void) {
    Record block;
    bool is_held = ring_find_block(repair_next, &block) && block.number < repair_end;
    if (is_held) fd_publish(topic_of("history"), block.payload, block.size, 1);
    repair_next = is_held ? block.number + 1 : repair_end;
}

/* A publish that the modem refuses is just another lost message: its ack will time out. */
static void send_next(void) {
    Record block;
    uint32_t held = ring_find_block(cursor, &block) ? block.number : ring.next_sequence;
    if (held == cursor) {
        fd_publish(topic_of("history"), block.payload, block.size, 1);
        cursor++;
    } else {
        const char *cause = ring.failed_writes                  ? "full"
                            : cursor <= ring_oldest_sequence() ? "overwritten"
                                                               : "corrupt";
        printf("blocks %u to %u are gone: %s\n", (unsigned)cursor, (unsigned)held - 1, cause);
        say("{\"type\":\"gap\",\"v\":1,\"generation\":%u,\"first\":%u,\"end\":%u,\"cause\":\"%s\"}",
            (unsigned)ring.generation, (unsigned)cursor, (unsigned)held, cause);
        send_said("status");
        cursor = held;
    }
    sent[in_flight].end = cursor;
    sent[in_flight++].at_ms = now_ms();
}

static uint64_t ready_ms(void) {
    if (isinf(interval_ms)) return NEVER;
    double at_ms = MAX(last_sent_ms + interval_ms, hold_until_ms);
    if (backlog_since_ms != NEVER) at_ms = MAX(at_ms, backlog_since_ms + fraction * jitter_s * 1000);
    return at_ms < 1e15 ? (uint64_t)ceil(at_ms) : NEVER;
}

/* Send what may go now. It gives the time at which more may. */
uint64_t drain_pump(void) {
    uint64_t now = now_ms(), wake_ms = NEVER;
    if (in_flight && now >= sent[0].at_ms + ack_timeout_ms) {
        /* One probe, ever more rarely: a slow backend must not cause a storm. */
        ack_timeout_ms = MIN(3 * ack_timeout_ms, MAX_ACK_TIMEOUT_MS);
        go_back(1);
    }
    while (repair_next < repair_end || (cursor < ring.next_sequence && in_flight < window)) {
        if (now < ready_ms()) {
            wake_ms = ready_ms();
            break;
        }
        last_sent_ms = (double)now;
        if (repair_next < repair_end) {
            send_repair();
        } else {
            send_next();
        }
    }
    if (in_flight) return MIN(wake_ms, sent[0].at_ms + ack_timeout_ms);
    if (cursor >= ring.next_sequence) backlog_since_ms = NEVER;
    return wake_ms;
}
