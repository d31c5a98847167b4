-- A row of `live` is a run of messages: the newest, and in `earlier` the values of those before it.
ALTER TABLE live ADD COLUMN stride BIGINT NOT NULL DEFAULT 0;  -- samples between messages
ALTER TABLE live ADD COLUMN stride_ms BIGINT NOT NULL DEFAULT 0;
ALTER TABLE live ADD COLUMN every_s DOUBLE PRECISION NOT NULL DEFAULT 0;  -- between arrivals
ALTER TABLE live ADD COLUMN earlier $blob NOT NULL DEFAULT $no_bytes;
ALTER TABLE anchors ADD COLUMN stored_at_s DOUBLE PRECISION;
-- 1 for a device that numbers its blocks from 1.
ALTER TABLE streams ADD COLUMN numbered_from BIGINT NOT NULL DEFAULT 0;
-- The blocks before it have been pruned.
ALTER TABLE streams ADD COLUMN pruned_end BIGINT NOT NULL DEFAULT 0;
-- When the first live messages with each anchor arrived, or the first with none. `mono_ms` is the
-- sample's count, or the anchor's if that is later.
CREATE TABLE sightings (
    stream BIGINT NOT NULL,
    boot BIGINT NOT NULL,
    mono_ms BIGINT NOT NULL,
    seen_at_s DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (stream, boot, mono_ms)
) $clustered;
-- Plain numbered probes have no rows.
CREATE TABLE channels (
    fleet TEXT NOT NULL,
    device TEXT NOT NULL,
    channel BIGINT NOT NULL,
    name TEXT NOT NULL,
    unit TEXT NOT NULL,
    low DOUBLE PRECISION,
    high DOUBLE PRECISION,
    PRIMARY KEY (fleet, device, channel)
) $clustered;
-- Each boot's part of an excursion, and whether anyone has been told of it.
CREATE TABLE followed_excursions (
    stream BIGINT NOT NULL,
    boot BIGINT NOT NULL,
    channel BIGINT NOT NULL,
    in_history BIGINT NOT NULL,  -- 1 if it was found in blocks, 0 if in live messages
    first_mono_ms BIGINT NOT NULL,
    last_mono_ms BIGINT NOT NULL,
    began_s DOUBLE PRECISION,
    seen_s DOUBLE PRECISION,
    told_at_s DOUBLE PRECISION,
    PRIMARY KEY (stream, boot, channel, in_history, first_mono_ms)
) $clustered;
CREATE TABLE states (
    fleet TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,  -- JSON
    at_s DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (fleet, name)
);
