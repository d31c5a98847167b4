-- What users query. A view may only gain columns at its end, so that views built on it live on.
CREATE OR REPLACE VIEW readings AS
SELECT fleet, device, channel, time, celsius, error_s, device_time, received_at,
       generation, boot, sample, variant
FROM reading_rows JOIN streams USING (stream);

CREATE OR REPLACE VIEW latest_values AS
SELECT DISTINCT ON (fleet, device, channel)
       fleet, device, channel, time, celsius, error_s, received_at
FROM streams, LATERAL (
    -- Two samples of the most channels that a device can have.
    SELECT * FROM reading_rows WHERE stream = streams.stream ORDER BY time DESC LIMIT 64
) AS newest
ORDER BY fleet, device, channel, time DESC, variant;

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
       min(lowest_celsius) AS lowest_celsius, max(highest_celsius) AS highest_celsius
FROM numbered
GROUP BY fleet, device, channel, number
HAVING extract(epoch FROM max(ended) - min(began)) >= $counts_from_share * min(alarm_after_s);

CREATE OR REPLACE VIEW declared_gaps AS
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
