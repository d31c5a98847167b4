/* The board that fleetdrill gives a firmware. docs/firmware.md is the manual. */
#ifndef FLEETDRILL_H
#define FLEETDRILL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The firmware defines these. All but the first two are optional. ----
 * They are called one at a time, take no time, and must return. What they are
 * handed is good only until then. */

/* Power is on and RAM is fresh. The first sample follows at once. */
void fw_boot(void);
/* Every sample_every. NaN is a failed probe. */
void fw_sample(const float *values, uint32_t channels);
void fw_timer(void);
/* A new, clean MQTT session: subscribe again. */
void fw_connected(void);
/* Also when a dial fails, and after fd_disconnect unless fd_connect came first. */
void fw_disconnected(void);
void fw_message(const char *topic, const uint8_t *payload, uint32_t size);
/* The broker has the message. The backend may not. */
void fw_puback(uint32_t packet_id);
/* UTC now, give or take. The network may also say so unasked. */
void fw_time(int64_t utc_ms, uint32_t error_ms);

/* ---- The board gives these. A negative result is a failure. ---- */

const char *fd_device_id(void);
/* From the scenario, or NULL. Durations such as "jitter" are in seconds. */
const char *fd_setting(const char *key);

/* It drifts, need not start at 0, and wraps every 49.7 days. */
uint32_t fd_uptime_ms(void);
/* Since 1970. It drifts, and a power cut may reset it. */
int64_t fd_rtc_ms(void);
void fd_rtc_set(int64_t utc_ms);
uint32_t fd_random(void);
/* One timer, which fires once. This replaces the last. */
void fd_set_timer(uint32_t after_ms);

/* NOR flash: an erase sets a sector to 0xff, and programming only clears bits.
 * Power can fail in the middle of either, and a worn sector refuses both. */
#define FD_SECTOR_SIZE 4096u
uint32_t fd_flash_size(void);
int32_t fd_flash_read(uint32_t address, void *to, uint32_t size);
int32_t fd_flash_program(uint32_t address, const void *from, uint32_t size);
int32_t fd_flash_erase(uint32_t address); /* the sector that holds it */

/* The last will of later connections. */
int32_t fd_set_will(const char *topic, const void *payload, uint32_t size);
/* Answered by fw_connected or fw_disconnected. It does nothing if one is due. */
void fd_connect(void);
void fd_disconnect(void);
int32_t fd_subscribe(const char *filter);
/* Gives the packet id, which is 0 at QoS 0. It fails with no connection, and
 * when the message does not fit in what is free of the 64 KiB send buffer. */
int32_t fd_publish(const char *topic, const void *payload, uint32_t size, uint32_t qos);
/* Answered by fw_time, unless the link fails first. It needs a connection. */
int32_t fd_request_time(void);

#ifdef __cplusplus
}
#endif

#endif
