-- What dashboards and tools read. docs/history.md describes each; later migrations keep them compatible.
-- JIT is off because compiling these queries takes longer than running them.

-- The step that is asked for, widened to a whole number of what is kept at the start and to about 1,000 points.
CREATE FUNCTION history_grid(
    of_target text, from_time timestamptz, to_time timestamptz, step interval,
    OUT first_point timestamptz, OUT last_point timestamptz, OUT stride interval
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    oldest timestamptz := (SELECT cutoff FROM history_tiers WHERE (target, tier) = (of_target, 'gone'));
    unit   numeric;
BEGIN
    IF (isfinite(from_time) AND isfinite(to_time) AND from_time <= to_time) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'a range needs two finite times, the earlier first, but this one is from %L to %L', from_time, to_time);
    END IF;
    from_time := greatest(from_time, oldest);
    IF from_time > to_time THEN
        RETURN;
    END IF;
    SELECT extract(epoch FROM coalesce(max(width), '1 minute')) INTO unit
    FROM history_tiers WHERE target = of_target AND from_time < cutoff;
    stride := make_interval(secs => unit * ceil(
        greatest(extract(epoch FROM step), extract(epoch FROM to_time - from_time) / 1000, unit) / unit));
    first_point := bucket_start(stride, from_time);
    -- A count may cover a step that has partly expired, but a value needs its moment.
    IF first_point < oldest AND of_target = 'capacity_samples' THEN
        first_point := first_point + stride;
    END IF;
    -- Rounding down may have crossed into history that is kept more coarsely.
    IF EXISTS (SELECT FROM history_tiers WHERE target = of_target
               AND greatest(first_point, oldest) < cutoff AND extract(epoch FROM width) > unit) THEN
        SELECT * INTO first_point, last_point, stride FROM history_grid(of_target, first_point, to_time, stride);
        RETURN;
    END IF;
    last_point := bucket_end(stride, to_time);
END $$;

-- Every pool as it was at one moment.
CREATE FUNCTION pools_at(moment timestamptz, of_node text DEFAULT NULL)
RETURNS TABLE (
    node text, pool_id text, pool_name text, driver text, kind text, health text, cordoned boolean,
    size_bytes bigint, used_bytes bigint, free_bytes bigint, reserve_bytes bigint,
    volume_bytes bigint, largest_volume_bytes bigint, overcommit numeric, changed_at timestamptz
) LANGUAGE sql STABLE AS $$
    SELECT pool.node, pool.pool_id, pool_name, driver, kind, health, cordoned,
           size_bytes, used_bytes(size_bytes, free_bytes), free_bytes, reserve_bytes,
           volume_bytes, largest_volume_bytes, round(overcommit_thousandths / 1000.0, 3), time
    FROM known_pools AS pool, LATERAL (
        SELECT * FROM capacity_samples WHERE node = pool.node AND pool_id = pool.pool_id AND time <= moment
        ORDER BY time DESC, id DESC LIMIT 1
    ) AS sample
    WHERE NOT removed AND (of_node IS NULL OR pool.node = of_node)
$$;

CREATE VIEW current_pools AS SELECT * FROM pools_at('infinity');

CREATE FUNCTION pool_capacity(
    from_time timestamptz, to_time timestamptz, step interval,
    of_node text, of_pool text DEFAULT NULL, of_driver text DEFAULT NULL
) RETURNS TABLE (
    "time" timestamptz, node text, pool_id text, pool_name text, driver text, kind text, health text, cordoned boolean,
    size_bytes bigint, used_bytes bigint, free_bytes bigint, reserve_bytes bigint,
    volume_bytes bigint, largest_volume_bytes bigint, overcommit numeric, changed_at timestamptz
) LANGUAGE sql STABLE SET jit = off AS $$
    SELECT point, pool.*
    FROM history_grid('capacity_samples', from_time, to_time, step),
         generate_series(first_point, last_point, stride) AS point, pools_at(point, of_node) AS pool
    WHERE (of_pool IS NULL OR of_pool IN (pool_name, pool_id)) AND (of_driver IS NULL OR driver = of_driver)
    ORDER BY point, node, pool_id
$$;

CREATE FUNCTION node_capacity(
    from_time timestamptz, to_time timestamptz, step interval, of_node text, of_driver text DEFAULT NULL
) RETURNS TABLE (
    "time" timestamptz, node text, pools bigint, unhealthy_pools bigint,
    size_bytes numeric, used_bytes numeric, free_bytes numeric, reserve_bytes numeric, volume_bytes numeric
) LANGUAGE sql STABLE AS $$
    SELECT time, node, count(*), count(*) FILTER (WHERE is_unhealthy(health)),
           sum(size_bytes), sum(used_bytes), sum(free_bytes), sum(reserve_bytes), coalesce(sum(volume_bytes), 0)
    FROM pool_capacity(from_time, to_time, step, of_node, NULL, of_driver) GROUP BY time, node ORDER BY time, node
$$;

CREATE FUNCTION fleet_capacity(from_time timestamptz, to_time timestamptz, step interval, of_driver text DEFAULT NULL)
RETURNS TABLE (
    "time" timestamptz, driver text, kind text, pools bigint, unhealthy_pools bigint,
    size_bytes numeric, used_bytes numeric, free_bytes numeric, reserve_bytes numeric, volume_bytes numeric
) LANGUAGE sql STABLE SET jit = off AS $$
    WITH grid AS MATERIALIZED (
        SELECT * FROM history_grid('capacity_samples', from_time, to_time, step)
    ), moved AS (
        SELECT greatest(bucket_end(stride, time), first_point) AS point, driver, kind,
               sum(pools) AS pools, sum(unhealthy_pools) AS unhealthy, sum(size_bytes) AS size, sum(used_bytes) AS used,
               sum(free_bytes) AS free, sum(reserve_bytes) AS reserve, sum(volume_bytes) AS volumes
        FROM grid JOIN capacity_changes ON time <= last_point
        WHERE of_driver IS NULL OR driver = of_driver GROUP BY 1, driver, kind
    ), running AS (
        SELECT point, lead(point) OVER so_far AS until, driver, kind,
               sum(pools) OVER so_far AS pools, sum(unhealthy) OVER so_far AS unhealthy, sum(size) OVER so_far AS size,
               sum(used) OVER so_far AS used, sum(free) OVER so_far AS free, sum(reserve) OVER so_far AS reserve,
               sum(volumes) OVER so_far AS volumes
        FROM moved WINDOW so_far AS (PARTITION BY driver, kind ORDER BY point)
    )
    SELECT held, driver, kind, pools::bigint, unhealthy::bigint, size, used, free, reserve, volumes
    FROM grid, running, generate_series(point, coalesce(until - stride, last_point), stride) AS held
    WHERE pools > 0 ORDER BY held, driver, kind
$$;

CREATE FUNCTION counts_between(of_target text, from_time timestamptz, to_time timestamptz, step interval)
RETURNS SETOF event_counts LANGUAGE sql STABLE AS $$
    SELECT bucket_start(stride, time), events, timed, duration, longest, target, subject, outcome, reasons
    FROM history_grid(of_target, from_time, to_time, step)
    JOIN event_counts ON target = of_target AND time >= first_point AND time < last_point
$$;

CREATE FUNCTION decision_outcomes(from_time timestamptz, to_time timestamptz, step interval)
RETURNS TABLE ("time" timestamptz, verb text, outcome text, decisions bigint, mean_wait interval, longest_wait interval)
LANGUAGE sql STABLE SET jit = off AS $$
    SELECT time, subject, outcome, sum(events)::bigint, sum(duration) / sum(timed), max(longest)
    FROM counts_between('decisions', from_time, to_time, step) GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
$$;

CREATE FUNCTION refusal_reasons(from_time timestamptz, to_time timestamptz, step interval)
RETURNS TABLE ("time" timestamptz, reason text, refusals bigint) LANGUAGE sql STABLE SET jit = off AS $$
    SELECT time, reason, sum(events)::bigint
    FROM counts_between('decisions', from_time, to_time, step), unnest(reasons) AS reason
    WHERE (subject, outcome) = ('filter', 'refused') GROUP BY 1, 2 ORDER BY 1, 2
$$;

CREATE FUNCTION attachment_activity(
    from_time timestamptz, to_time timestamptz, step interval, of_driver text DEFAULT NULL
) RETURNS TABLE (
    "time" timestamptz, driver text, kind text, events bigint, mean_duration interval, longest_duration interval
) LANGUAGE sql STABLE SET jit = off AS $$
    SELECT time, subject, outcome, sum(events)::bigint, sum(duration) / nullif(sum(timed), 0), max(longest)
    FROM counts_between('attachment_events', from_time, to_time, step)
    WHERE of_driver IS NULL OR subject = of_driver GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
$$;

-- Planned at each call, so that the filters that are given choose the index.
CREATE FUNCTION attachments_between(
    from_time timestamptz, to_time timestamptz, of_node text DEFAULT NULL, of_driver text DEFAULT NULL,
    of_namespace text DEFAULT NULL, of_claim text DEFAULT NULL, of_volume text DEFAULT NULL, at_most integer DEFAULT 1000
) RETURNS SETOF attachments LANGUAGE plpgsql STABLE SET jit = off SET plan_cache_mode = force_custom_plan AS $$
BEGIN
    RETURN QUERY SELECT * FROM attachments
    WHERE since <= to_time AND coalesce(until, 'infinity') >= from_time
      AND (of_node IS NULL OR node = of_node) AND (of_driver IS NULL OR driver = of_driver)
      AND (of_namespace IS NULL OR claim_namespace = of_namespace) AND (of_claim IS NULL OR claim_name = of_claim)
      AND (of_volume IS NULL OR volume = of_volume)
    ORDER BY since DESC LIMIT at_most;
END $$;
