-- What PostgreSQL has beside the ledger: rows of readings, and what keeps them up to date.
CREATE TABLE schema_version (version INTEGER NOT NULL);
INSERT INTO schema_version VALUES (1);

-- A writer locks a device's row before it touches that device's ledger.
CREATE TABLE device_locks (
    fleet TEXT NOT NULL,
    device TEXT NOT NULL,
    PRIMARY KEY (fleet, device)
);
CREATE TABLE boots (
    stream BIGINT NOT NULL,
    boot BIGINT NOT NULL,
    first_sample BIGINT,
    last_sample BIGINT,
    anchored BOOLEAN NOT NULL,
    -- For a boot with no anchor: the times and bounds with which its rows were written.
    timing DOUBLE PRECISION[],
    PRIMARY KEY (stream, boot)
);
CREATE INDEX dark_boots ON boots (stream) WHERE NOT anchored;
-- Which samples each block holds.
CREATE TABLE block_spans (
    stream BIGINT NOT NULL,
    boot BIGINT NOT NULL,
    first_sample BIGINT NOT NULL,
    last_sample BIGINT NOT NULL,
    first_mono_ms BIGINT NOT NULL,
    last_mono_ms BIGINT NOT NULL,
    sequence BIGINT NOT NULL
);
CREATE INDEX block_spans_by_sample ON block_spans (stream, boot, last_sample);
CREATE INDEX block_spans_by_counter ON block_spans (stream, boot, last_mono_ms);
CREATE INDEX live_by_counter ON live (stream, boot, mono_ms);

-- No unique index could keep a reading from doubling: a hypertable's must include the time, which
-- a late anchor changes. The ledger does that, and each stretch of rows is replaced whole.
CREATE TABLE reading_rows (
    time TIMESTAMPTZ NOT NULL,
    stream BIGINT NOT NULL,
    boot BIGINT NOT NULL,
    sample BIGINT NOT NULL,
    celsius DOUBLE PRECISION NOT NULL,
    error_s DOUBLE PRECISION NOT NULL,
    device_time TIMESTAMPTZ NOT NULL,
    received_at TIMESTAMPTZ NOT NULL,
    channel INTEGER NOT NULL,
    variant INTEGER NOT NULL  -- 0, and from 1 up for other content under the same identity
);
CREATE INDEX reading_rows_by_sample ON reading_rows (stream, boot, sample);
CREATE INDEX reading_rows_by_time ON reading_rows (stream, time);

DO $$$$
DECLARE
    timescale regnamespace;
BEGIN
    -- This setting exists only on a server that has loaded TimescaleDB.
    IF current_setting('timescaledb.disable_load', true) = 'off' THEN
        CREATE EXTENSION IF NOT EXISTS timescaledb SCHEMA public;
        SELECT extnamespace INTO timescale FROM pg_extension WHERE extname = 'timescaledb';
        EXECUTE format(
            'SELECT %s.create_hypertable(%L, %L, create_default_indexes => false)',
            timescale, 'fleetdrill.reading_rows', 'time'
        );
    END IF;
END
$$$$;
