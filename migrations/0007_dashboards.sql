-- More for dashboards to read, and the role that they read it as. docs/history.md describes each.

-- Room is what new volumes may take. Fullness counts the reserve as taken, as the collector's metrics do.
CREATE FUNCTION pool_usage(moment timestamptz, of_node text DEFAULT NULL, of_driver text DEFAULT NULL)
RETURNS TABLE (
    node text, pool_id text, pool_name text, driver text, kind text, health text, cordoned boolean,
    size_bytes bigint, used_bytes bigint, free_bytes bigint, reserve_bytes bigint,
    volume_bytes bigint, largest_volume_bytes bigint, overcommit numeric, changed_at timestamptz,
    room_bytes bigint, fullness numeric
) LANGUAGE sql STABLE AS $$
    SELECT pool.*, CASE WHEN health = 'healthy' AND NOT cordoned THEN spare ELSE 0 END,
           CASE WHEN health <> 'healthy' THEN NULL WHEN spare = 0 THEN 1
                WHEN size_bytes > 0 THEN used_bytes(size_bytes, spare)::numeric / size_bytes END
    FROM pools_at(moment, of_node) AS pool, greatest(free_bytes - reserve_bytes, 0) AS spare
    WHERE of_driver IS NULL OR driver = of_driver
$$;

-- Berth's driver reports what a thin pool may promise and has promised; the others, what it holds and has written.
CREATE FUNCTION thin_pools(moment timestamptz, of_driver text DEFAULT NULL)
RETURNS TABLE (
    node text, pool_id text, pool_name text, driver text, health text, fullness numeric, overcommit numeric,
    promisable_bytes numeric, promised_bytes bigint, physical_bytes bigint, written_bytes bigint
) LANGUAGE sql STABLE AS $$
    SELECT node, pool_id, pool_name, driver, health, fullness, overcommit,
           CASE WHEN is_own THEN size_bytes ELSE floor(size_bytes * overcommit) END,
           CASE WHEN is_own THEN used_bytes END,
           CASE WHEN NOT is_own THEN size_bytes END, CASE WHEN NOT is_own THEN used_bytes END
    FROM pool_usage(moment, NULL, of_driver), LATERAL (SELECT driver = 'local.berth.storage') AS pool (is_own)
    WHERE kind = 'thin'
$$;

-- A volume lies in one pool, so the room in a node's other pools is of no use to it.
CREATE FUNCTION node_fragmentation(moment timestamptz, of_driver text DEFAULT NULL)
RETURNS TABLE (
    node text, driver text, kind text, pools bigint, room_bytes numeric, largest_fit_bytes bigint, fragmentation numeric
) LANGUAGE sql STABLE AS $$
    SELECT node, driver, kind, count(*), sum(room_bytes), max(fit), 1 - max(fit) / sum(room_bytes)
    FROM pool_usage(moment, NULL, of_driver), least(room_bytes, largest_volume_bytes) AS fit
    WHERE room_bytes > 0 GROUP BY node, driver, kind
$$;

-- A refusal that is being repeated may have begun at any time.
CREATE INDEX refusals_by_last_time ON decisions (coalesce(last_time, time)) WHERE outcome = 'refused' AND verb = 'filter';

CREATE VIEW refusals AS
SELECT time AS since, coalesce(last_time, time) AS last_time, repeats + 1 AS times, pod_namespace, pod_name,
       refused.reason, refused.class, refused.node_count AS nodes,
       refused.needed_bytes, refused.free_bytes, refused.held_bytes
FROM decisions, jsonb_to_recordset(node_groups) AS refused (
    reason text, class text, node_count bigint, needed_bytes numeric, free_bytes numeric, held_bytes numeric)
WHERE outcome = 'refused' AND verb = 'filter';

CREATE INDEX fence_events ON attachment_events (kind, time) WHERE kind IN ('fenced', 'unfenced');

-- A client's address has a nonce, so it is fenced at most once.
CREATE VIEW fences AS
SELECT fence.time AS since, lifted.time AS until, fence.driver, fence.node, fence.volume,
       fence.claim_namespace, fence.claim_name, fence.detail AS client
FROM attachment_events AS fence
LEFT JOIN attachment_events AS lifted
    ON lifted.kind = 'unfenced' AND lifted.volume = fence.volume AND lifted.detail = fence.detail
WHERE fence.kind = 'fenced';

-- Functions run with their caller's rights, so a reader needs the tables and functions behind them too.
-- They are named one by one, since the schema may hold others' as well.
CREATE FUNCTION grant_history_to(reader regrole) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT has_schema_privilege(reader, current_schema(), 'USAGE') THEN
        EXECUTE format('GRANT USAGE ON SCHEMA %I TO %s', current_schema(), reader);
    END IF;
    EXECUTE format('GRANT SELECT ON current_pools, refusals, fences,
        capacity_samples, capacity_changes, known_pools, decisions, event_counts, history_tiers,
        attachment_events, attachments, open_attachments TO %s', reader);
    EXECUTE format('GRANT EXECUTE ON FUNCTION fleet_capacity, node_capacity, pool_capacity, pools_at,
        pool_usage, thin_pools, node_fragmentation, decision_outcomes, refusal_reasons,
        attachment_activity, attachments_between,
        history_grid, counts_between, bucket_start, bucket_end, used_bytes, is_unhealthy TO %s', reader);
END $$;

-- Anyone may call a new function. These write or take the writers' lock, so they are the owner's alone.
REVOKE EXECUTE ON FUNCTION
    take_turn, take_turn_to_insert, add_counts, add_capacity_changes, fold_repeat,
    roll_up_samples, roll_up_decisions, roll_up_attachments,
    expire_history, expire_counts, expire_samples, expire_capacity_changes, expire_decisions, expire_attachments,
    grant_history_to
FROM PUBLIC;

DO $$
BEGIN
    BEGIN
        CREATE ROLE berth_reader NOLOGIN;
    -- Roles belong to the server, so another database's migration may be making this one now: that is the violation.
    EXCEPTION WHEN insufficient_privilege OR duplicate_object OR unique_violation THEN
        NULL;
    END;
    PERFORM grant_history_to(oid) FROM pg_roles WHERE rolname = 'berth_reader';
END $$;
