-- Times ending in _s are UTC seconds since 1970. A change to this file needs a new
-- SCHEMA_VERSION and a migration.
CREATE TABLE fleets (
    fleet TEXT PRIMARY KEY,
    settings TEXT NOT NULL
);
-- One row for each generation of a device's flash.
CREATE TABLE streams (
    stream INTEGER PRIMARY KEY,
    fleet TEXT NOT NULL,
    device TEXT NOT NULL,
    generation INTEGER NOT NULL,
    next_sequence INTEGER NOT NULL DEFAULT 0,  -- all before it are stored or declared a gap
    seen_end INTEGER NOT NULL DEFAULT 0,  -- one past the highest sequence heard of
    duplicates INTEGER NOT NULL DEFAULT 0,  -- blocks that arrived again
    UNIQUE (fleet, device, generation)
);
CREATE TABLE blocks (
    stream INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    stored_at_s REAL NOT NULL,
    payload BLOB NOT NULL,
    PRIMARY KEY (stream, sequence)
) WITHOUT ROWID;
-- Blocks whose identity is taken by other content.
CREATE TABLE block_conflicts (
    stream INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    stored_at_s REAL NOT NULL,
    payload BLOB NOT NULL,
    UNIQUE (stream, sequence, payload)
);
-- The content is part of the key, so both sides of a conflict are kept.
CREATE TABLE live (
    stream INTEGER NOT NULL,
    boot INTEGER NOT NULL,
    sample INTEGER NOT NULL,
    mono_ms INTEGER NOT NULL,
    celsius BLOB NOT NULL,
    wall_ms INTEGER NOT NULL,
    stored_at_s REAL NOT NULL,
    PRIMARY KEY (stream, boot, sample, mono_ms, celsius)
) WITHOUT ROWID;
CREATE TABLE anchors (
    stream INTEGER NOT NULL,
    boot INTEGER NOT NULL,
    mono_ms INTEGER NOT NULL,
    utc_ms INTEGER NOT NULL,
    error_ms INTEGER NOT NULL,
    PRIMARY KEY (stream, boot, mono_ms, utc_ms, error_ms)
) WITHOUT ROWID;
CREATE TABLE gaps (
    stream INTEGER NOT NULL,
    first_sequence INTEGER NOT NULL,
    end_sequence INTEGER NOT NULL,
    cause TEXT NOT NULL,
    PRIMARY KEY (stream, first_sequence, end_sequence, cause)
) WITHOUT ROWID;
CREATE TABLE hellos (
    stream INTEGER PRIMARY KEY,
    stored_at_s REAL NOT NULL,
    hello TEXT NOT NULL
);
CREATE TABLE spells (
    stream INTEGER NOT NULL,
    boot INTEGER NOT NULL,
    channel INTEGER NOT NULL,
    first_sample INTEGER NOT NULL,
    last_sample INTEGER NOT NULL,
    first_mono_ms INTEGER NOT NULL,
    period_ms INTEGER NOT NULL,
    lowest_celsius REAL NOT NULL,
    highest_celsius REAL NOT NULL,
    alarm_after_s REAL NOT NULL,
    PRIMARY KEY (stream, boot, channel, first_sample, last_sample)
) WITHOUT ROWID;
CREATE TABLE pages (
    page INTEGER PRIMARY KEY,
    stream INTEGER NOT NULL,
    boot INTEGER NOT NULL,
    channel INTEGER NOT NULL,
    since_mono_ms INTEGER NOT NULL,
    sample INTEGER NOT NULL,
    celsius REAL NOT NULL,
    paged_at_s REAL NOT NULL,
    UNIQUE (stream, boot, channel, since_mono_ms)
);
CREATE TABLE set_aside (
    message INTEGER PRIMARY KEY,
    fleet TEXT NOT NULL,
    device TEXT NOT NULL,
    stream_name TEXT NOT NULL,
    reason TEXT NOT NULL,
    payload BLOB NOT NULL,
    stored_at_s REAL NOT NULL
);
