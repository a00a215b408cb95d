-- A year of 1,000 nodes, as the default retention leaves it.
--
-- Each node has a thick pool that changes every 6 hours and a thin pool that changes every 30 minutes.
-- Each day 2,000 pods are placed and attach a volume, and 1,000 more are refused 5 times alike.
-- An attachment lasts from an hour to 2 days; one in 200 is never detached. Every half hour a client is fenced and
-- a volume is moved.
--
-- The last 2 days go through the triggers that the services' rows go through. Older rows and their roll-ups are
-- written directly, a day finer than the retention allows, which leaves a day's work at each age for the real expiry.

CREATE FUNCTION pg_temp.days_ago(days integer) RETURNS timestamptz LANGUAGE sql STABLE
AS $$ SELECT bucket_start('24 hours', now()) - days * interval '24 hours' $$;
SET TIME ZONE 'UTC';
SET jit = off;
SET work_mem = '256MB';
SET maintenance_work_mem = '512MB';

CREATE TEMP TABLE ages AS
SELECT pg_temp.days_ago(oldest) AS since, pg_temp.days_ago(newest) AS until, width::interval
FROM (VALUES (365, 61, '24 hours'), (61, 15, '1 hour'), (15, 2, '1 minute')) AS ages (oldest, newest, width);

CREATE TEMP VIEW pools AS
SELECT number, 'node-' || number / 2 AS node, 'pool-' || number AS pool_id,
       (ARRAY['local.berth.storage', 'local.csi.openebs.io', 'topolvm.io'])[1 + number / 2 % 3] AS driver,
       (ARRAY['thick', 'thin'])[1 + number % 2] AS kind
FROM generate_series(0, current_setting('bench.pools')::integer - 1) AS number;

-- Each pool changes at a second of its own within its period.
CREATE FUNCTION pg_temp.samples(since timestamptz, until timestamptz, width interval) RETURNS SETOF capacity_samples
LANGUAGE sql STABLE AS $$
    SELECT time, gen_random_uuid(), 1::bigint << 42, free, 0::bigint, false, false, node, pool_id, kind, driver, kind,
           'healthy', (1::bigint << 42) - free, free / 2, NULL::bigint, CASE kind WHEN 'thin' THEN 1::bigint << 41 END
    FROM (VALUES ('thick', greatest(width, '6 hours')), ('thin', greatest(width, '30 minutes'))) AS rate (kind, period)
         JOIN pools USING (kind),
         generate_series(since, until - period, period) AS start,
         LATERAL (SELECT start + period * ((number + 0.5) / 2000)::float8 AS time,
                         ((date_part('epoch', start)::bigint / 1800 * 37 + number * 101) % 4096) << 30 AS free) AS change
    WHERE time <= now() ORDER BY time
$$;

CREATE FUNCTION pg_temp.decisions(since timestamptz, until timestamptz, repeats integer) RETURNS SETOF decisions
LANGUAGE sql STABLE AS $$
    SELECT time, gen_random_uuid(), interval '1 ms', 'shop', pod, pod, verb, outcome, '',
           jsonb_build_array(jsonb_build_object('name', 'data-' || pod, 'class', 'fast', 'bytes', 1 << 30)),
           jsonb_build_array(jsonb_build_object('reason', reason, 'node_count', 1000, 'sample_nodes', '["node-1"]'::jsonb)),
           0::bigint, NULL::timestamptz
    FROM generate_series(since, until - interval '28.8 s', '28.8 s') WITH ORDINALITY AS pods (start, number),
         LATERAL (
             SELECT verb, 'offered', 'fits', 0 FROM unnest(ARRAY['filter', 'prioritize']) AS verb WHERE number % 3 > 0
             UNION ALL
             SELECT 'filter', 'refused', (ARRAY['no-room', 'fragmented', 'cordoned', 'no-pool'])[1 + number % 4], attempt
             FROM generate_series(0, repeats) AS attempt WHERE number % 3 = 0
         ) AS answer (verb, outcome, reason, attempt),
         LATERAL (SELECT start + attempt * interval '10 s' AS time, 'pod-' || date_part('epoch', start) AS pod) AS pod
    WHERE time <= now() ORDER BY time
$$;

CREATE TEMP VIEW planned AS
SELECT since, since + interval '2 s' AS attached_at,
       CASE WHEN number % 200 > 0 THEN since + (1 + number % 48) * interval '1 hour' END AS until,
       interval '2 s' AS attach_duration, interval '1 s' AS detach_duration, 0 AS failures,
       lpad(number::text, 36, '0') AS uid, (ARRAY['local.berth.storage', 'rbd.berth.storage'])[1 + number % 2] AS driver,
       'node-' || number * 7 % 1000 AS node, 'pvc-' || number % 20000 AS volume, 'shop' AS claim_namespace,
       'data-' || number % 20000 AS claim_name
FROM generate_series(pg_temp.days_ago(365), now(), '43.2 s') WITH ORDINALITY AS starts (since, number);

CREATE TEMP VIEW planned_events AS
SELECT since, time, duration, false AS seen_late, uid || kind AS id, kind, uid, driver, node, volume, claim_namespace, claim_name
FROM planned, LATERAL (VALUES ('attach-requested', since, NULL), ('attached', attached_at, attach_duration),
                              ('detach-requested', until - detach_duration, NULL), ('detached', until, detach_duration))
                      AS event (kind, time, duration)
WHERE time <= now() AND coalesce(until, 'infinity') >= pg_temp.days_ago(15);

-- Written directly. The indexes are built afterwards, which is faster.
SET session_replication_role = replica;
CREATE TEMP TABLE indexes AS
SELECT indexrelid::regclass::text AS name, pg_get_indexdef(indexrelid) AS definition FROM pg_index
WHERE NOT indisunique AND indrelid = ANY ('{capacity_samples, decisions, attachments, attachment_events}'::regclass[]);
DO $$ BEGIN EXECUTE (SELECT 'DROP INDEX ' || string_agg(name, ', ') FROM indexes); END $$;

INSERT INTO capacity_samples SELECT sample.* FROM ages, pg_temp.samples(since, until, width) AS sample;
INSERT INTO known_pools SELECT node, pool_id FROM pools;
INSERT INTO capacity_changes
SELECT bucket_end(width, time), sum(first), 0, driver, kind,
       sum(first) * (1::bigint << 42)::numeric, sum(first) * (1::bigint << 42)::numeric - sum(freed), sum(freed), 0,
       sum(first) * (1::bigint << 42)::numeric - sum(freed)
FROM (SELECT time, driver, kind, (lag(time) OVER pool IS NULL)::integer AS first,
             free_bytes - lag(free_bytes, 1, 0) OVER pool AS freed
      FROM capacity_samples WINDOW pool AS (PARTITION BY substr(pool_id, 6)::integer ORDER BY time)) AS change
     JOIN ages ON time >= since AND time < until
GROUP BY 1, driver, kind;
UPDATE history_tiers SET done_time = pg_temp.days_ago(CASE tier WHEN 'hourly' THEN 15 ELSE 61 END) WHERE tier <> 'gone';

INSERT INTO decisions SELECT * FROM pg_temp.decisions(pg_temp.days_ago(15), pg_temp.days_ago(2), 0);
INSERT INTO attachments
SELECT since, attached_at, until, attach_duration, detach_duration, failures, uid, driver, node, volume,
       claim_namespace, claim_name
FROM planned WHERE since < pg_temp.days_ago(2);
INSERT INTO attachment_events
SELECT time, duration, seen_late, id, kind, uid, uid, driver, node, volume, claim_namespace, claim_name
FROM planned_events WHERE since < pg_temp.days_ago(2);

-- A day's events are spread evenly over its buckets.
INSERT INTO event_counts
SELECT time, events, events, events * interval '1 ms', '1 ms', target, subject, outcome, reasons
FROM ages, generate_series(since, until - width, width) AS time, (
         SELECT 'decisions', verb, 'offered', '{}'::text[], 2000 FROM unnest(ARRAY['filter', 'prioritize']) AS verb
         UNION ALL
         SELECT 'decisions', 'filter', 'refused', ARRAY[reason], 1250
         FROM unnest(ARRAY['no-room', 'fragmented', 'cordoned', 'no-pool']) AS reason
         UNION ALL
         SELECT 'attachment_events', driver, kind, '{}', 1000
         FROM unnest(ARRAY['local.berth.storage', 'rbd.berth.storage']) AS driver,
              unnest(ARRAY['attach-requested', 'attached', 'detach-requested', 'detached']) AS kind
     ) AS series (target, subject, outcome, reasons, daily),
     LATERAL (SELECT (floor(date_part('epoch', time + width) * daily / 86400)
                    - floor(date_part('epoch', time) * daily / 86400))::bigint AS events) AS share
WHERE events > 0;

DO $$ BEGIN EXECUTE (SELECT string_agg(definition, '; ') FROM indexes); END $$;
RESET session_replication_role;
ANALYZE;

-- Through the triggers.
INSERT INTO capacity_samples SELECT * FROM pg_temp.samples(pg_temp.days_ago(2), pg_temp.days_ago(-1), '1 minute');
INSERT INTO decisions SELECT * FROM pg_temp.decisions(pg_temp.days_ago(2), pg_temp.days_ago(-1), 4);
INSERT INTO attachment_events
SELECT time, duration, seen_late, id, kind, uid, uid, driver, node, volume, claim_namespace, claim_name
FROM planned_events WHERE since >= pg_temp.days_ago(2);
INSERT INTO attachment_events (time, seen_late, id, kind, attachment, attachment_uid, driver, node, volume, detail)
SELECT time, false, kind || number, kind, '', '', driver, 'node-' || number % 1000, 'pvc-' || number,
       'client-' || number
FROM generate_series(pg_temp.days_ago(365), now(), '30 minutes') WITH ORDINALITY AS fences (since, number),
     LATERAL (VALUES ('fenced', since, 'rbd.berth.storage'), ('unfenced', since + interval '45 minutes', 'rbd.berth.storage'),
                     ('moved', since, 'local.berth.storage')) AS event (kind, time, driver)
WHERE time <= now();

INSERT INTO forecasts
SELECT now(), number % 90, 1 << 30, number % 90 * (1::bigint << 30), 28, node, pool_id, class, driver, 'filling'
FROM (SELECT number, node, pool_id, '' AS class, driver FROM pools
      UNION ALL
      SELECT number, '', '', 'class-' || number, driver FROM pools WHERE number < 20) AS subject;
