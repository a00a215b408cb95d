-- A pool's samples are rolled up in place: as they age, only the last of each hour stays, then of each day.
-- So its value at any moment is one index lookup. Sums over the fleet come from `capacity_changes`.

ALTER TABLE capacity_samples
    ADD COLUMN volume_bytes           bigint,
    ADD COLUMN largest_volume_bytes   bigint,
    ADD COLUMN overcommit_thousandths bigint;

DROP INDEX capacity_samples_by_pool, capacity_samples_by_node;
CREATE INDEX capacity_samples_by_pool ON capacity_samples (node, pool_id, time, id);

-- The pools that have samples.
CREATE TABLE known_pools (
    node    text NOT NULL,
    pool_id text NOT NULL,
    PRIMARY KEY (node, pool_id)
);

-- By how much the fleet's sums moved in the minute, hour or day that ends at `time`.
-- Differences, because a late sample then alters two rows and not every later one.
CREATE TABLE capacity_changes (
    time            timestamptz NOT NULL,
    pools           bigint      NOT NULL,
    unhealthy_pools bigint      NOT NULL,
    driver          text        NOT NULL,
    kind            text        NOT NULL,
    size_bytes      numeric     NOT NULL,
    used_bytes      numeric     NOT NULL,
    free_bytes      numeric     NOT NULL,
    reserve_bytes   numeric     NOT NULL,
    volume_bytes    numeric     NOT NULL,
    PRIMARY KEY (time, driver, kind)
);

-- A driver that reports only what is free has a size of zero.
CREATE FUNCTION used_bytes(size_bytes bigint, free_bytes bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN greatest(size_bytes - free_bytes, 0);

CREATE FUNCTION is_unhealthy(health text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN health NOT IN ('healthy', 'unmeasured');

CREATE FUNCTION add_capacity_changes(changes capacity_changes[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO capacity_changes AS kept
    SELECT time, sum(pools), sum(unhealthy_pools), driver, kind,
           sum(size_bytes), sum(used_bytes), sum(free_bytes), sum(reserve_bytes), sum(volume_bytes)
    FROM unnest(changes) GROUP BY time, driver, kind
    ON CONFLICT (time, driver, kind) DO UPDATE
    SET pools = kept.pools + excluded.pools, unhealthy_pools = kept.unhealthy_pools + excluded.unhealthy_pools,
        size_bytes = kept.size_bytes + excluded.size_bytes, used_bytes = kept.used_bytes + excluded.used_bytes,
        free_bytes = kept.free_bytes + excluded.free_bytes, reserve_bytes = kept.reserve_bytes + excluded.reserve_bytes,
        volume_bytes = kept.volume_bytes + excluded.volume_bytes;
END $$;

-- Accounts for samples of one pool that have just been stored. A sample adds its figures at its own time and takes
-- them away at the next one's. The change is what the stretch gives now, less what it gave without the new samples.
CREATE FUNCTION changes_from_samples(of_node text, of_pool text, earliest timestamptz, latest timestamptz, ids uuid[])
RETURNS SETOF capacity_changes LANGUAGE sql STABLE AS $$
    WITH pool AS NOT MATERIALIZED (
        SELECT * FROM capacity_samples WHERE node = of_node AND pool_id = of_pool
    ), stretch AS (
        (SELECT * FROM pool WHERE time < earliest ORDER BY time DESC, id DESC LIMIT 1)
        UNION ALL SELECT * FROM pool WHERE time BETWEEN earliest AND latest
        UNION ALL (SELECT * FROM pool WHERE time > latest ORDER BY time, id LIMIT 1)
    ), held AS (
        SELECT *, 1 AS weight, lead(time) OVER (ORDER BY time, id) AS until FROM stretch
        UNION ALL
        SELECT *, -1, lead(time) OVER (ORDER BY time, id) FROM stretch WHERE id NOT IN (SELECT unnest(ids))
    )
    SELECT bucket_end('1 minute', moment), sign::bigint, sign::bigint * is_unhealthy(health)::integer, driver, kind,
           (sign * size_bytes)::numeric, (sign * used_bytes(size_bytes, free_bytes))::numeric,
           (sign * free_bytes)::numeric, (sign * reserve_bytes)::numeric, (sign * coalesce(volume_bytes, 0))::numeric
    FROM held, LATERAL (VALUES (time, weight), (until, -weight)) AS edge (moment, sign)
    WHERE moment IS NOT NULL AND NOT removed
$$;

CREATE FUNCTION roll_up_samples() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    oldest timestamptz := (SELECT min(time) FROM stored);
BEGIN
    INSERT INTO known_pools SELECT DISTINCT node, pool_id FROM stored ON CONFLICT DO NOTHING;
    PERFORM add_capacity_changes(array_agg(change))
    FROM (SELECT node, pool_id, min(time), max(time), array_agg(id) AS ids FROM stored GROUP BY node, pool_id) AS pool,
         changes_from_samples(node, pool_id, min, max, ids) AS change;
    UPDATE history_tiers SET done_time = oldest, done_id = DEFAULT
    WHERE target = 'capacity_samples' AND done_time >= oldest;
    RETURN NULL;
END $$;

CREATE TRIGGER roll_up AFTER INSERT ON capacity_samples REFERENCING NEW TABLE AS stored
EXECUTE FUNCTION roll_up_samples();

-- A sample is deleted only by the pool's next one, so a pool that never changes keeps its value.
CREATE FUNCTION expire_samples(due history_tiers, batch integer) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    aged capacity_samples[] := ARRAY(
        SELECT sample FROM capacity_samples AS sample
        WHERE (time, id) > (due.done_time, due.done_id) AND time <= due.cutoff ORDER BY time, id LIMIT batch);
    newest capacity_samples := aged[cardinality(aged)];
BEGIN
    IF cardinality(aged) = 0 THEN
        RETURN false;
    END IF;
    DELETE FROM capacity_samples WHERE ctid = ANY (ARRAY(
        SELECT previous.ctid FROM unnest(aged) AS sample, LATERAL (
            SELECT ctid, time FROM capacity_samples
            WHERE node = sample.node AND pool_id = sample.pool_id AND (time, id) < (sample.time, sample.id)
            ORDER BY time DESC, id DESC LIMIT 1
        ) AS previous
        WHERE bucket_end(due.width, previous.time) IS NOT DISTINCT FROM bucket_end(due.width, sample.time)));
    IF due.tier = 'gone' THEN
        DELETE FROM capacity_samples WHERE (time, id) IN (SELECT time, id FROM unnest(aged) WHERE removed);
        DELETE FROM known_pools AS pool
        WHERE (node, pool_id) IN (SELECT node, pool_id FROM unnest(aged) WHERE removed)
          AND NOT EXISTS (SELECT FROM capacity_samples WHERE node = pool.node AND pool_id = pool.pool_id);
    END IF;
    UPDATE history_tiers SET done_time = newest.time, done_id = newest.id WHERE (target, tier) = (due.target, due.tier);
    RETURN cardinality(aged) = batch;
END $$;

-- Changes are merged and never dropped: those before the retention become the opening balance.
CREATE FUNCTION expire_capacity_changes(due history_tiers, batch integer) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    taken capacity_changes[];
BEGIN
    WITH deleted AS (
        DELETE FROM capacity_changes WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM capacity_changes
            WHERE time < due.cutoff AND time IS DISTINCT FROM bucket_end(due.width, time) LIMIT batch))
        RETURNING coalesce(bucket_end(due.width, time), due.cutoff), pools, unhealthy_pools, driver, kind,
                  size_bytes, used_bytes, free_bytes, reserve_bytes, volume_bytes
    )
    SELECT array_agg(ROW(deleted.*)::capacity_changes) INTO taken FROM deleted;
    PERFORM add_capacity_changes(taken);
    RETURN coalesce(cardinality(taken), 0) = batch;
END $$;

-- The samples that are already there. Summed first, as one array could not hold them all.
INSERT INTO known_pools SELECT DISTINCT node, pool_id FROM capacity_samples;
INSERT INTO capacity_changes
SELECT time, sum(pools), sum(unhealthy_pools), driver, kind,
       sum(size_bytes), sum(used_bytes), sum(free_bytes), sum(reserve_bytes), sum(volume_bytes)
FROM (SELECT node, pool_id, array_agg(id) AS ids FROM capacity_samples GROUP BY node, pool_id) AS pool,
     changes_from_samples(node, pool_id, '-infinity', 'infinity', ids)
GROUP BY time, driver, kind;
