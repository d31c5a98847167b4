-- The ledger, on both databases; each fills in the words that start with a dollar sign. Times
-- ending in _s are UTC seconds since 1970. A change goes in a new file, with a new SCHEMA_VERSION.
CREATE TABLE fleets (
    fleet TEXT PRIMARY KEY,
    settings TEXT NOT NULL
);
-- One row for each generation of a device's flash.
CREATE TABLE streams (
    stream $serial_key,
    fleet TEXT NOT NULL,
    device TEXT NOT NULL,
    generation BIGINT NOT NULL,
    next_sequence BIGINT NOT NULL DEFAULT 0,  -- all before it are stored or declared a gap
    seen_end BIGINT NOT NULL DEFAULT 0,  -- one past the highest sequence heard of
    UNIQUE (fleet, device, generation)
);
CREATE TABLE blocks (
    stream BIGINT NOT NULL,
    sequence BIGINT NOT NULL,
    stored_at_s DOUBLE PRECISION NOT NULL,
    payload $blob NOT NULL,
    PRIMARY KEY (stream, sequence)
) $clustered;
-- Blocks whose identity is taken by other content.
CREATE TABLE block_conflicts (
    stream BIGINT NOT NULL,
    sequence BIGINT NOT NULL,
    stored_at_s DOUBLE PRECISION NOT NULL,
    payload $blob NOT NULL
);
CREATE INDEX block_conflicts_by_identity ON block_conflicts (stream, sequence);
-- How many times a block arrived again, unchanged.
CREATE TABLE duplicates (
    stream BIGINT NOT NULL,
    sequence BIGINT NOT NULL,
    repeats BIGINT NOT NULL,
    PRIMARY KEY (stream, sequence)
) $clustered;
-- The content is part of the key, so both sides of a conflict are kept.
CREATE TABLE live (
    stream BIGINT NOT NULL,
    boot BIGINT NOT NULL,
    sample BIGINT NOT NULL,
    mono_ms BIGINT NOT NULL,
    celsius $blob NOT NULL,
    wall_ms BIGINT NOT NULL,
    stored_at_s DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (stream, boot, sample, mono_ms, celsius)
) $clustered;
CREATE TABLE anchors (
    stream BIGINT NOT NULL,
    boot BIGINT NOT NULL,
    mono_ms BIGINT NOT NULL,
    utc_ms BIGINT NOT NULL,
    error_ms BIGINT NOT NULL,
    PRIMARY KEY (stream, boot, mono_ms, utc_ms, error_ms)
) $clustered;
CREATE TABLE gaps (
    stream BIGINT NOT NULL,
    first_sequence BIGINT NOT NULL,
    end_sequence BIGINT NOT NULL,
    cause TEXT NOT NULL,
    PRIMARY KEY (stream, first_sequence, end_sequence, cause)
) $clustered;
CREATE TABLE hellos (
    stream BIGINT PRIMARY KEY,
    stored_at_s DOUBLE PRECISION NOT NULL,
    hello TEXT NOT NULL
);
CREATE TABLE spells (
    stream BIGINT NOT NULL,
    boot BIGINT NOT NULL,
    channel BIGINT NOT NULL,
    first_sample BIGINT NOT NULL,
    last_sample BIGINT NOT NULL,
    first_mono_ms BIGINT NOT NULL,
    period_ms BIGINT NOT NULL,
    lowest_celsius DOUBLE PRECISION NOT NULL,
    highest_celsius DOUBLE PRECISION NOT NULL,
    alarm_after_s DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (stream, boot, channel, first_sample, last_sample)
) $clustered;
CREATE TABLE pages (
    page $serial_key,
    stream BIGINT NOT NULL,
    boot BIGINT NOT NULL,
    channel BIGINT NOT NULL,
    since_mono_ms BIGINT NOT NULL,
    sample BIGINT NOT NULL,
    celsius DOUBLE PRECISION NOT NULL,
    paged_at_s DOUBLE PRECISION NOT NULL,
    UNIQUE (stream, boot, channel, since_mono_ms)
);
CREATE TABLE set_aside (
    message $serial_key,
    fleet TEXT NOT NULL,
    device TEXT NOT NULL,
    stream_name TEXT NOT NULL,
    reason TEXT NOT NULL,
    payload $blob NOT NULL,
    stored_at_s DOUBLE PRECISION NOT NULL
);
CREATE INDEX set_aside_by_device ON set_aside (fleet, device);
CREATE TABLE events (
    id $serial_key,
    fleet TEXT NOT NULL,
    kind TEXT NOT NULL,
    key TEXT NOT NULL,  -- names the cause, so that a repeat is not a second event
    device TEXT,
    at_s DOUBLE PRECISION NOT NULL,
    details TEXT NOT NULL,  -- JSON
    UNIQUE (fleet, kind, key)
);
CREATE INDEX events_in_order ON events (fleet, id);
