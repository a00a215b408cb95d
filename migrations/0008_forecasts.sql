-- Forecasts, and the physical size of Berth's own thin pools. docs/forecast.md describes the views.

-- The collector's latest forecast of a pool, with no class, or of a class, with no node or pool.
CREATE TABLE forecasts (
    computed_at          timestamptz NOT NULL,
    days_until_full      double precision,
    growth_bytes_per_day bigint,
    room_bytes           bigint      NOT NULL,
    history_days         integer     NOT NULL,
    node                 text        NOT NULL,
    pool_id              text        NOT NULL,
    class                text        NOT NULL,
    driver               text        NOT NULL,
    outlook              text        NOT NULL,
    PRIMARY KEY (node, pool_id, class)
);

CREATE VIEW pool_forecasts AS
SELECT pool.node, pool.pool_id, pool_name, pool.driver, kind, cordoned, coalesce(outlook, 'unknown') AS outlook,
       days_until_full, growth_bytes_per_day, room_bytes, history_days, computed_at
FROM current_pools AS pool
LEFT JOIN forecasts ON (forecasts.node, forecasts.pool_id, class) = (pool.node, pool.pool_id, '');

CREATE VIEW class_forecasts AS
SELECT class, driver, outlook, days_until_full, growth_bytes_per_day, room_bytes, history_days, computed_at
FROM forecasts WHERE (node, pool_id) = ('', '');

ALTER TABLE capacity_samples ADD COLUMN physical_bytes bigint;

CREATE OR REPLACE FUNCTION thin_pools(moment timestamptz, of_driver text DEFAULT NULL)
RETURNS TABLE (
    node text, pool_id text, pool_name text, driver text, health text, fullness numeric, overcommit numeric,
    promisable_bytes numeric, promised_bytes bigint, physical_bytes bigint, written_bytes bigint
) LANGUAGE sql STABLE AS $$
    SELECT node, pool_id, pool_name, driver, health, fullness,
           CASE WHEN is_own THEN round(size_bytes::numeric / nullif(physical, 0), 3) ELSE overcommit END,
           CASE WHEN is_own THEN size_bytes ELSE floor(size_bytes * overcommit) END,
           CASE WHEN is_own THEN used_bytes END,
           CASE WHEN is_own THEN physical ELSE size_bytes END, CASE WHEN NOT is_own THEN used_bytes END
    FROM pool_usage(moment, NULL, of_driver) AS pool, LATERAL (
        SELECT driver = 'local.berth.storage', physical_bytes FROM capacity_samples
        WHERE node = pool.node AND pool_id = pool.pool_id AND time = pool.changed_at ORDER BY id DESC LIMIT 1
    ) AS sample (is_own, physical)
    WHERE kind = 'thin'
$$;

CREATE OR REPLACE FUNCTION grant_history_to(reader regrole) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT has_schema_privilege(reader, current_schema(), 'USAGE') THEN
        EXECUTE format('GRANT USAGE ON SCHEMA %I TO %s', current_schema(), reader);
    END IF;
    EXECUTE format('GRANT SELECT ON current_pools, refusals, fences, pool_forecasts, class_forecasts,
        capacity_samples, capacity_changes, known_pools, decisions, event_counts, history_tiers,
        attachment_events, attachments, open_attachments TO %s', reader);
    EXECUTE format('GRANT EXECUTE ON FUNCTION fleet_capacity, node_capacity, pool_capacity, pools_at,
        pool_usage, thin_pools, node_fragmentation, decision_outcomes, refusal_reasons,
        attachment_activity, attachments_between,
        history_grid, counts_between, bucket_start, bucket_end, used_bytes, is_unhealthy TO %s', reader);
END $$;

-- Whoever may read the pools may read their forecasts, and gains nothing else.
DO $$
DECLARE
    reader regrole;
BEGIN
    FOR reader IN
        SELECT DISTINCT grantee FROM pg_class, aclexplode(relacl)
        WHERE oid = 'current_pools'::regclass AND privilege_type = 'SELECT' AND grantee NOT IN (0, relowner)
    LOOP
        EXECUTE format('GRANT SELECT ON pool_forecasts, class_forecasts TO %s', reader);
    END LOOP;
END $$;
