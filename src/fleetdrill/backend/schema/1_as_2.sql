WITH live AS (
    SELECT *, 0 AS stride, 0 AS stride_ms, 0 AS every_s, substr(celsius, 1, 0) AS earlier
    FROM $schema.live
), anchors AS (
    SELECT *, CAST(NULL AS DOUBLE PRECISION) AS stored_at_s FROM $schema.anchors
), streams AS NOT MATERIALIZED (
    SELECT *, 0 AS numbered_from, 0 AS pruned_end FROM $schema.streams
), sightings (stream, boot, mono_ms, seen_at_s) AS (
    SELECT 0, 0, 0, 0 WHERE false
), channels (fleet, device, channel, name, unit, low, high) AS (
    SELECT '', '', 0, '', '', 0, 0 WHERE false
), states (fleet, name, value, at_s) AS (
    SELECT '', '', '', 0 WHERE false
)
