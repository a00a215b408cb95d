-- The rows in which the capacity functions differ from a plain reading of `written`.
WITH range AS (
    SELECT now() - days * interval '1 day' AS since, now() - days * interval '1 day' + length::interval AS until,
           step::interval
    FROM (VALUES (0.02, '30 min', '1s'), (2, '2 days', '47 min'), (14.05, '1 day', '50 min'), (16, '3 days', '61 min'),
                 (60.1, '1 day', '5 hours'), (62, '4 days', '1s'), (200.5, '1 hour', '1s'), (402, '5 days', '3 hours'),
                 (500, '500 days', '170 hours')) AS ranges (days, length, step)
), point AS (
    SELECT since, generate_series(first_point, last_point, stride) AS point
    FROM range, history_grid('capacity_samples', since, until, step)
), held AS (
    SELECT since, point, sample.*, greatest(size_bytes - free_bytes, 0) AS used
    FROM point, (SELECT *, lead(time, 1, 'infinity') OVER (PARTITION BY node, pool_id ORDER BY time, id) AS until
                 FROM written) AS sample
    WHERE time <= point AND point < until AND NOT removed
), expected AS (
    SELECT concat_ws(' ', 'fleet', since, point, driver, kind, count(*), count(*) FILTER (WHERE health <> 'healthy'),
                     sum(size_bytes), sum(used), sum(free_bytes), sum(reserve_bytes), coalesce(sum(volume_bytes), 0))
    FROM held GROUP BY since, point, driver, kind
    UNION ALL
    SELECT concat_ws(' ', 'node', since, point, count(*), sum(used), sum(free_bytes))
    FROM held WHERE node = 'a' AND driver = 'lvm' GROUP BY since, point
    UNION ALL
    SELECT concat_ws(' ', 'pool', since, point, health, size_bytes, used, free_bytes, volume_bytes)
    FROM held WHERE node = 'a' AND pool_id = 'pool-1'
), answered AS (
    SELECT concat_ws(' ', 'fleet', since, time, driver, kind, pools, unhealthy_pools,
                     size_bytes, used_bytes, free_bytes, reserve_bytes, volume_bytes)
    FROM range, fleet_capacity(since, until, step)
    UNION ALL
    SELECT concat_ws(' ', 'node', since, time, pools, used_bytes, free_bytes)
    FROM range, node_capacity(since, until, step, 'a', 'lvm')
    UNION ALL
    SELECT concat_ws(' ', 'pool', since, time, health, size_bytes, used_bytes, free_bytes, volume_bytes)
    FROM range, pool_capacity(since, until, step, 'a', 'pool-1')
)
(SELECT 'missing: ' || concat_ws FROM (TABLE expected EXCEPT ALL TABLE answered) AS missing LIMIT 5)
UNION ALL (SELECT 'wrong: ' || concat_ws FROM (TABLE answered EXCEPT ALL TABLE expected) AS wrong LIMIT 5)
UNION ALL SELECT 'no points from ' || since FROM range WHERE since NOT IN (SELECT since FROM held)
