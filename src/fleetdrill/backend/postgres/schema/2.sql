CREATE INDEX live_runs ON live (stream, boot, sample) WHERE stride > 0;

-- The points by which the rows of readings were timed: see `ClockPoint`.
CREATE TABLE clock_points (
    stream BIGINT NOT NULL,
    boot BIGINT NOT NULL,
    mono_ms BIGINT NOT NULL,
    utc_s DOUBLE PRECISION NOT NULL,
    earliest_s DOUBLE PRECISION NOT NULL,
    latest_s DOUBLE PRECISION NOT NULL,
    drift DOUBLE PRECISION NOT NULL,
    is_synced BOOLEAN NOT NULL
);
CREATE INDEX clock_points_by_counter ON clock_points (stream, boot, mono_ms);
-- At most one for a boot: the point that it has from its neighbours.
CREATE INDEX clock_points_from_neighbours ON clock_points (stream, boot) WHERE NOT is_synced;
-- See `BootOutline`.
ALTER TABLE boots DROP timing, ADD opening DOUBLE PRECISION[], ADD last_mono_ms BIGINT,
    ADD first_block BIGINT[], ADD last_block BIGINT[], ADD seen_offset_s DOUBLE PRECISION;
-- The last sample of each boot at which a channel gave a value.
CREATE TABLE newest_readings (
    stream BIGINT NOT NULL,
    boot BIGINT NOT NULL,
    channel INTEGER NOT NULL,
    sample BIGINT NOT NULL,
    PRIMARY KEY (stream, boot, channel)
);

INSERT INTO newest_readings
SELECT stream, boot, channel, max(sample) FROM reading_rows GROUP BY stream, boot, channel;

UPDATE boots AS b SET
    last_mono_ms = greatest(
        (SELECT max(last_mono_ms) FROM block_spans WHERE (stream, boot) = (b.stream, b.boot)),
        (SELECT max(mono_ms) FROM live WHERE (stream, boot) = (b.stream, b.boot))
    ),
    opening = (
        SELECT ARRAY[
            least(
                (SELECT min(first_mono_ms) FROM block_spans WHERE (stream, boot) = (b.stream, b.boot)),
                (SELECT min(mono_ms) FROM live WHERE (stream, boot) = (b.stream, b.boot))
            ),
            extract(epoch FROM device_time) * 1000,
            extract(epoch FROM received_at)
        ]
        FROM reading_rows WHERE (stream, boot) = (b.stream, b.boot) ORDER BY sample LIMIT 1
    );

WITH drifts AS (
    SELECT stream, ppm / (1e6 - ppm) AS drift FROM streams JOIN fleets USING (fleet),
        LATERAL (SELECT (settings::json ->> 'max_drift_ppm')::float8 AS ppm) AS setting
)
INSERT INTO clock_points
SELECT stream, boot, mono_ms, utc_ms / 1000.0, (utc_ms - error_ms) / 1000.0,
       (utc_ms + error_ms) / 1000.0, drift, true
FROM anchors JOIN drifts USING (stream)
UNION ALL
SELECT stream, boot, opening[1], utc_s, utc_s - error_s, utc_s + error_s, drift, false
FROM boots AS b JOIN drifts USING (stream), LATERAL (
    SELECT extract(epoch FROM time)::float8 AS utc_s, error_s FROM reading_rows
    WHERE (stream, boot) = (b.stream, b.boot) ORDER BY sample LIMIT 1
) AS first
WHERE NOT anchored;
