-- All that history answers, as sorted lines. Ranges end a day after $1, and reach back into each tier.
WITH range AS (
    SELECT day - days * interval '24 hours' AS since, day + interval '24 hours' AS until
    FROM bucket_start('24 hours', $1::timestamptz) AS day, unnest(ARRAY[1, 12, 50, 390]) AS days
)
SELECT 'fleet ' || since || answer FROM range, fleet_capacity(since, until, '1 minute') AS answer
UNION ALL SELECT 'outcomes ' || since || answer FROM range, decision_outcomes(since, until, '1 minute') AS answer
UNION ALL SELECT 'reasons ' || since || answer FROM range, refusal_reasons(since, until, '1 minute') AS answer
UNION ALL SELECT 'activity ' || since || answer FROM range, attachment_activity(since, until, '1 minute') AS answer
UNION ALL SELECT 'pool ' || answer FROM current_pools AS answer
UNION ALL SELECT 'sample ' || answer FROM capacity_samples AS answer
UNION ALL SELECT 'decision ' || answer FROM decisions AS answer
UNION ALL SELECT 'repeat ' || answer FROM decision_repeats AS answer
UNION ALL SELECT 'event ' || answer FROM attachment_events AS answer
UNION ALL SELECT 'attachment ' || answer FROM attachments AS answer
UNION ALL SELECT 'open ' || answer FROM open_attachments AS answer
UNION ALL SELECT 'forecast ' || answer FROM forecasts AS answer
UNION ALL SELECT 'rejected ' || digest::text FROM rejected_events
ORDER BY 1
