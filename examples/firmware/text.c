#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "logger.h"

/* Enough digits that the backend reads exactly the value that the block gives. */
#define MOST_DECIMALS 24

static char said[4096];
static uint32_t said_size;

void say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(said + said_size, sizeof said - said_size, format, arguments);
    va_end(arguments);
    said_size = MIN(said_size + size, sizeof said - 1);
}

void say_value(int16_t count, Step step) {
    if (count == FAILED_COUNT) {
        say("null");
        return;
    }
    uint32_t scaled = (uint32_t)abs(count) * step.numerator, rest = scaled % step.denominator;
    char decimals[MOST_DECIMALS + 1] = "0";
    for (int i = 0; rest && i < MOST_DECIMALS; i++) {
        decimals[i] = (char)('0' + rest * 10 / step.denominator);
        rest = rest * 10 % step.denominator;
    }
    say("%s%u.%s", count < 0 ? "-" : "", (unsigned)(scaled / step.denominator), decimals);
}

void say_string(const char *text) {
    say("\"");
    for (; *text; text++) say(*text == '"' || *text == '\\' || !(*text & 0xe0) ? "\\u%04x" : "%c", *text);
    say("\"");
}

void send_said(const char *stream) {
    fd_publish(topic_of(stream), said, said_size, 1);
    said_size = 0;
}

/* The device's own topic of that name, or with NULL the tempo's. Good until the next call. */
const char *topic_of(const char *stream) {
    static char topic[256];
    static int prefix_size;
    if (!prefix_size) {
        const char *prefix = fd_setting("topic_prefix");
        prefix_size = sprintf(topic, "%.150s/", prefix ? prefix : "fleetdrill");
    }
    char *rest = topic + prefix_size;
    if (stream) {
        strcat(strcat(strcpy(rest, fd_device_id()), "/"), stream);
    } else {
        strcpy(rest, "tempo");
    }
    return topic;
}

/* Where a key's value begins, or "". The backend's messages are flat. */
const char *json_field(const char *json, const char *key) {
    size_t size = strlen(key);
    for (const char *at = json; (at = strchr(at, '"')) != NULL; at++) {
        if (strncmp(at + 1, key, size) || at[size + 1] != '"') continue;
        const char *colon = at + size + 2 + strspn(at + size + 2, " \t\r\n");
        if (*colon == ':') return colon + 1 + strspn(colon + 1, " \t\r\n");
    }
    return "";
}

/* A number from 0 up, JSON_NULL or MISSING. */
double json_number(const char *json, const char *key) {
    const char *value = json_field(json, key);
    if (*value >= '0' && *value <= '9') return strtod(value, NULL);
    return strncmp(value, "null", 4) ? MISSING : JSON_NULL;
}

double setting(const char *key, double otherwise) {
    const char *value = fd_setting(key);
    return value ? strtod(value, NULL) : otherwise;
}

const char *channel_setting(uint32_t channel, const char *key, const char *otherwise) {
    char name[48];
    snprintf(name, sizeof name, "channels.%u.%s", (unsigned)channel, key);
    const char *value = fd_setting(name);
    return value ? value : otherwise;
}
