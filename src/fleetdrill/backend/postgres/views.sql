-- What users query. A view may only gain columns at its end, so that views built on it live on.
CREATE OR REPLACE VIEW readings AS
SELECT fleet, device, r.channel, time,
       CASE WHEN coalesce(unit, 'C') = 'C' THEN nullif(celsius, 'NaN') END AS celsius,
       error_s, device_time, received_at, generation, boot, sample, variant,
       coalesce(name, r.channel::text) AS name, nullif(celsius, 'NaN') AS value,
       coalesce(unit, 'C') AS unit
FROM reading_rows AS r JOIN streams USING (stream) LEFT JOIN channels USING (fleet, device, channel);

CREATE OR REPLACE VIEW latest_values AS
SELECT DISTINCT ON (fleet, device, n.channel)
       fleet, device, n.channel, time,
       CASE WHEN coalesce(unit, 'C') = 'C' THEN celsius END AS celsius, error_s, received_at,
       coalesce(name, n.channel::text) AS name, celsius AS value, coalesce(unit, 'C') AS unit
FROM newest_readings AS n JOIN streams USING (stream)
LEFT JOIN channels USING (fleet, device, channel), LATERAL (
    SELECT * FROM reading_rows AS r WHERE celsius <> 'NaN'
        AND (r.stream, r.boot, r.sample, r.channel) = (n.stream, n.boot, n.sample, n.channel)
    OFFSET 0
) AS newest
ORDER BY fleet, device, n.channel, time DESC, variant;

CREATE OR REPLACE VIEW excursions AS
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
       CASE WHEN coalesce(unit, 'C') = 'C' THEN min(lowest_celsius) END AS lowest_celsius,
       CASE WHEN coalesce(unit, 'C') = 'C' THEN max(highest_celsius) END AS highest_celsius,
       coalesce(name, channel::text) AS name, min(lowest_celsius) AS lowest,
       max(highest_celsius) AS highest, coalesce(unit, 'C') AS unit
FROM numbered LEFT JOIN channels USING (fleet, device, channel)
GROUP BY fleet, device, channel, name, unit, number
HAVING extract(epoch FROM max(ended) - min(began)) >= $counts_from_share * min(alarm_after_s);

CREATE OR REPLACE VIEW declared_gaps AS
SELECT fleet, device, generation, first_sequence, end_sequence, cause, lost_blocks,
       (SELECT max(time) FROM reading_rows AS r WHERE r.stream = gaps.stream
            AND (r.boot, r.sample) = (before.boot, before.last_sample)) AS after,
       (SELECT min(time) FROM reading_rows AS r WHERE r.stream = gaps.stream
            AND (r.boot, r.sample) = (beyond.boot, beyond.first_sample)) AS before
FROM gaps JOIN streams USING (stream)
CROSS JOIN LATERAL (
    SELECT end_sequence - greatest(first_sequence, pruned_end) - count(*) AS lost_blocks
    FROM blocks AS b WHERE b.stream = gaps.stream AND sequence < end_sequence
        AND sequence >= greatest(first_sequence, pruned_end)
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
