#include <stdio.h>
#include <string.h>

#include "logger.h"

#define HEADER_SIZE 28
#define DATA_SIZE (FD_SECTOR_SIZE - 2 * HEADER_SIZE)
#define MOST_ROTTEN_BITS 12
#define MOST_WORN_IN_A_ROW 32
#define RECORD_MARK 0xa5
#define RECORD_HEAD 8
#define RECORD_TAIL 4
/* More than the alarm records of one block can fill. */
#define RECENT_SECTORS 12

typedef struct {
    uint32_t ordinal, generation, boot, next_sequence, released;
} Header;

struct Ring ring;
static uint32_t opened; /* one more than the newest sector's ordinal */
static uint32_t opened_at_boot;
static uint8_t buffer[RECORD_HEAD + MAX_BLOCK_SIZE + RECORD_TAIL];
/* Where the last search ended, since the next block is usually wanted next. */
static struct {
    uint32_t sequence;
    uint64_t position;
} hint = {UINT32_MAX, 0};

static uint32_t address_of(uint32_t ordinal) { return ordinal % ring.sectors * FD_SECTOR_SIZE; }
static uint32_t oldest_ordinal(void) { return opened > ring.sectors ? opened - ring.sectors : 0; }

static bool parse_header(const uint8_t *bytes, Header *header) {
    if (memcmp(bytes, "FDL1", 4) || crc32(bytes, 24) != get(bytes + 24, 4)) return false;
    *header = (Header){get(bytes + 4, 4), get(bytes + 8, 4), get(bytes + 12, 4),
                       get(bytes + 16, 4), get(bytes + 20, 4)};
    return true;
}

static bool read_header(uint32_t address, Header *header) {
    uint8_t bytes[2 * HEADER_SIZE], unlike[8 * HEADER_SIZE];
    uint32_t count = 0;
    fd_flash_read(address, bytes, sizeof bytes);
    if (parse_header(bytes, header) || parse_header(bytes + HEADER_SIZE, header)) return true;
    if (!memcmp(bytes, bytes + HEADER_SIZE, HEADER_SIZE)) return false;
    /* A bit that has rotted in one copy is right in the other: try each mix, a flip at a time. */
    for (uint32_t bit = 0; bit < 8 * HEADER_SIZE; bit++) {
        if ((bytes[bit / 8] ^ bytes[HEADER_SIZE + bit / 8]) >> bit % 8 & 1) unlike[count++] = bit;
    }
    for (uint32_t mix = 1; count <= MOST_ROTTEN_BITS && mix < 1u << count; mix++) {
        uint32_t bit = unlike[__builtin_ctz(mix)];
        bytes[bit / 8] ^= 1 << bit % 8;
        if (parse_header(bytes, header)) return true;
    }
    return false;
}

/* A sector that was passed over holds nothing, or what an earlier lap left. */
static bool is_held(uint32_t ordinal, Header *header) {
    return read_header(address_of(ordinal), header) && header->ordinal == ordinal;
}

/* ---- Writing ---- */

static bool open_sector(void) {
    for (uint32_t ordinal = opened; ordinal < opened + ring.sectors; ordinal++) {
        uint8_t bytes[2 * HEADER_SIZE] = "FDL1", *at = bytes + 4;
        uint32_t fields[] = {ordinal, ring.generation, ring.boot, ring.next_sequence, ring.released};
        for (int i = 0; i < 5; i++) at = put(at, fields[i], 4);
        put(at, crc32(bytes, 24), 4);
        memcpy(bytes + HEADER_SIZE, bytes, HEADER_SIZE);
        uint32_t address = address_of(ordinal);
        if (fd_flash_erase(address) >= 0 && fd_flash_program(address, bytes, sizeof bytes) >= 0) {
            if (ordinal < opened_at_boot + ring.sectors) ring.bad_sectors += ordinal - opened;
            opened = ordinal + 1;
            ring.end = (uint64_t)ordinal * DATA_SIZE;
            return true;
        }
    }
    ring.bad_sectors = ring.sectors;
    return false;
}

bool ring_append(uint32_t kind, uint32_t number, const uint8_t *payload, uint32_t size) {
    put(put(put(put(buffer, RECORD_MARK, 1), kind, 1), size, 2), number, 4);
    memcpy(buffer + RECORD_HEAD, payload, size);
    size += RECORD_HEAD;
    put(buffer + size, crc32(buffer, size), RECORD_TAIL);
    size += RECORD_TAIL;

    for (uint32_t done = 0; done < size;) {
        if (ring.end == (uint64_t)opened * DATA_SIZE) {
            uint64_t end = ring.end;
            if (ring.bad_sectors == ring.sectors || !open_sector()) {
                ring.failed_writes++;
                return false;
            }
            if (ring.end != end) done = 0; /* a record cannot span a bad sector */
        }
        uint32_t offset = ring.end % DATA_SIZE, part = MIN(size - done, DATA_SIZE - offset);
        uint32_t address = address_of(opened - 1) + 2 * HEADER_SIZE + offset;
        if (fd_flash_program(address, buffer + done, part) < 0) {
            printf("sector %u has failed\n", (unsigned)(address / FD_SECTOR_SIZE));
            ring.end = (uint64_t)opened * DATA_SIZE;
            done = 0;
        } else {
            ring.end += part;
            done += part;
        }
    }
    return true;
}

/* ---- Reading ---- */

static bool read_stream(uint64_t position, uint8_t *to, uint32_t size) {
    if (position + size > ring.end) return false;
    while (size) {
        uint32_t offset = position % DATA_SIZE, part = MIN(size, DATA_SIZE - offset);
        fd_flash_read(address_of(position / DATA_SIZE) + 2 * HEADER_SIZE + offset, to, part);
        position += part, to += part, size -= part;
    }
    return true;
}

static bool read_record(uint64_t position, Record *record) {
    if (!read_stream(position, buffer, RECORD_HEAD) || buffer[0] != RECORD_MARK) return false;
    uint32_t size = get(buffer + 2, 2), checked = RECORD_HEAD + size;
    if (size > MAX_BLOCK_SIZE || !read_stream(position, buffer, checked + RECORD_TAIL)) return false;
    if (crc32(buffer, checked) != get(buffer + checked, RECORD_TAIL)) return false;
    *record = (Record){buffer[1], get(buffer + 4, 4), size, buffer + RECORD_HEAD};
    return true;
}

/* The next intact record. It leaves `position` after it, and counts the bytes that it passed. */
bool ring_next(uint64_t *position, Record *record, uint32_t *damaged_bytes) {
    Header header;
    *position = MAX(*position, (uint64_t)oldest_ordinal() * DATA_SIZE);
    while (*position < ring.end) {
        uint32_t ordinal = *position / DATA_SIZE;
        uint64_t sector_end = MIN(ring.end, ((uint64_t)ordinal + 1) * DATA_SIZE);
        if (!is_held(ordinal, &header)) *position = sector_end;
        for (; *position < sector_end; ++*position, ++*damaged_bytes) {
            if (!read_record(*position, record)) continue;
            *position += RECORD_HEAD + record->size + RECORD_TAIL;
            return true;
        }
    }
    return false;
}

/* The oldest block that it holds from that sequence on. */
bool ring_find_block(uint32_t sequence, Record *record) {
    Header header;
    uint32_t ordinal = opened, damaged_bytes = 0;
    if (sequence != hint.sequence) {
        while (ordinal > oldest_ordinal()) {
            if (is_held(--ordinal, &header) && header.next_sequence < sequence) break;
        }
        hint.position = (uint64_t)ordinal * DATA_SIZE;
    }
    hint.sequence = UINT32_MAX;
    while (ring_next(&hint.position, record, &damaged_bytes)) {
        if (record->kind > RECOVERED_BLOCK || record->number < sequence) continue;
        hint.sequence = record->number + 1;
        return true;
    }
    return false;
}

uint32_t ring_oldest_sequence(void) {
    Header header;
    for (uint32_t ordinal = oldest_ordinal(); ordinal < opened; ordinal++) {
        if (is_held(ordinal, &header)) return header.next_sequence;
    }
    return ring.next_sequence;
}

/* Where mounting must begin to read. */
uint64_t ring_recent(void) {
    Header header;
    uint32_t ordinal = opened;
    for (int held = 0; ordinal > oldest_ordinal() && held < RECENT_SECTORS;) {
        held += is_held(--ordinal, &header);
    }
    return (uint64_t)ordinal * DATA_SIZE;
}

/* ---- Mounting ---- */

static bool find_newest_sector(void) {
    Header header;
    for (uint32_t sector = 0; sector < ring.sectors; sector++) {
        if (!read_header(sector * FD_SECTOR_SIZE, &header) || header.ordinal < opened) continue;
        opened = header.ordinal + 1;
        ring.generation = header.generation;
        ring.boot = header.boot;
        ring.next_sequence = header.next_sequence;
        ring.released = header.released;
    }
    opened_at_boot = opened;
    return opened > 0;
}

/* Most likely a torn erase, but it could be a newer sector whose header is past mending. */
static bool has_damage_ahead(void) {
    Header header;
    for (uint32_t ahead = 0; ahead < MIN(ring.sectors - 1, MOST_WORN_IN_A_ROW + 1); ahead++) {
        uint32_t address = address_of(opened + ahead), start;
        fd_flash_read(address, &start, sizeof start);
        if (start != UINT32_MAX && !read_header(address, &header)) return true;
    }
    return false;
}

/* It finds the newest boot and sequence that may have been used. False is a blank flash. */
bool ring_mount(void) {
    ring.sectors = fd_flash_size() / FD_SECTOR_SIZE;
    if (!find_newest_sector()) return false;

    uint64_t newest = (uint64_t)(opened - 1) * DATA_SIZE, position = ring_recent();
    uint64_t intact_end = newest, numbered_end = newest;
    uint32_t damaged_bytes = 0, hidden_bytes = 0;
    ring.end = newest + DATA_SIZE;
    for (Record record; ring_next(&position, &record, &damaged_bytes); damaged_bytes = 0) {
        if (record.kind <= RECOVERED_BLOCK) {
            ring.next_sequence = MAX(ring.next_sequence, record.number + 1);
        } else if (record.kind == BOOT) {
            ring.next_sequence = MAX(ring.next_sequence, (uint32_t)get(record.payload, 4));
        }
        uint32_t boot = record.kind == BOOT    ? record.number
                        : record.kind == BLOCK ? get(record.payload + 9, 4)
                                               : 0;
        if (boot < 0x80000000) ring.boot = MAX(ring.boot, boot);
        if (position <= newest) continue;
        /* A boot or a block gives both counters, so damage before it hides nothing. */
        hidden_bytes = boot ? 0 : hidden_bytes + MIN(damaged_bytes, position - numbered_end);
        if (boot) numbered_end = position;
        intact_end = position;
    }
    for (uint8_t byte; ring.end > intact_end; ring.end--) {
        if (read_stream(ring.end - 1, &byte, 1) && byte != 0xff) break;
    }
    uint32_t skipped = (hidden_bytes + (uint32_t)(ring.end - intact_end)) / 8;
    if (has_damage_ahead()) {
        skipped += FD_SECTOR_SIZE;
        ring.end = newest + DATA_SIZE;
    }
    if (skipped) printf("flash is damaged: skipping %u numbers\n", (unsigned)skipped);
    ring.next_sequence += skipped;
    ring.boot += skipped;
    return true;
}
