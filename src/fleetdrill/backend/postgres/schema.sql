-- What PostgreSQL has beside the ledger: rows of readings, and the views that users query.
CREATE TABLE schema_version (version INTEGER NOT NULL);
INSERT INTO schema_version VALUES ($version);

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

CREATE VIEW readings AS
SELECT fleet, device, channel, time, celsius, error_s, device_time, received_at,
       generation, boot, sample, variant
FROM reading_rows JOIN streams USING (stream);

CREATE VIEW latest_values AS
SELECT DISTINCT ON (fleet, device, channel)
       fleet, device, channel, time, celsius, error_s, received_at
FROM streams, LATERAL (
    -- Two samples of the most channels that a device can have.
    SELECT * FROM reading_rows WHERE stream = streams.stream ORDER BY time DESC LIMIT 64
) AS newest
ORDER BY fleet, device, channel, time DESC, variant;

CREATE VIEW excursions AS
WITH timed AS (
    SELECT fleet, device, spells.*,
           (SELECT min(time) FROM reading_rows AS r WHERE (r.stream, r.boot, r.sample)
                = (spells.stream, spells.boot, first_sample)) AS began,
           (SELECT max(time) FROM reading_rows AS r WHERE (r.stream, r.boot, r.sample)
                = (spells.stream, spells.boot, last_sample)) AS ended
    FROM spells JOIN streams USING (stream)
), marked AS (
    SELECT *, extract(epoch FROM began - max(ended) OVER earlier)
              >= $apart_base_s + $apart_per_period * period_ms / 1000 AS opens
    FROM timed
    WINDOW earlier AS (PARTITION BY fleet, device, channel ORDER BY began, ended
                       ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
), numbered AS (
    SELECT *, count(*) FILTER (WHERE opens)
              OVER (PARTITION BY fleet, device, channel ORDER BY began, ended) AS number
    FROM marked
)
SELECT fleet, device, channel, min(began) AS began, max(ended) AS ended,
       min(lowest_celsius) AS lowest_celsius, max(highest_celsius) AS highest_celsius
FROM numbered
GROUP BY fleet, device, channel, number
HAVING extract(epoch FROM max(ended) - min(began)) >= $counts_from_share * min(alarm_after_s);

CREATE VIEW declared_gaps AS
SELECT fleet, device, generation, first_sequence, end_sequence, cause, lost_blocks,
       (SELECT max(time) FROM reading_rows AS r WHERE r.stream = gaps.stream
            AND (r.boot, r.sample) = (before.boot, before.last_sample)) AS after,
       (SELECT min(time) FROM reading_rows AS r WHERE r.stream = gaps.stream
            AND (r.boot, r.sample) = (beyond.boot, beyond.first_sample)) AS before
FROM gaps JOIN streams USING (stream)
CROSS JOIN LATERAL (
    SELECT end_sequence - first_sequence - count(*) AS lost_blocks FROM blocks AS b
    WHERE b.stream = gaps.stream AND sequence >= first_sequence AND sequence < end_sequence
) AS counted
LEFT JOIN LATERAL (
    SELECT * FROM block_spans AS s WHERE s.stream = gaps.stream AND sequence < first_sequence
    ORDER BY sequence DESC LIMIT 1
) AS before ON true
LEFT JOIN LATERAL (
    SELECT * FROM block_spans AS s WHERE s.stream = gaps.stream AND sequence >= end_sequence
    ORDER BY sequence LIMIT 1
) AS beyond ON true
WHERE lost_blocks > 0;
