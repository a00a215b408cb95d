-- Restoring a plain pg_dump into a database that is in use. docs/history.md has the command.
--
-- A dump names its schema in every statement. So within one transaction, which no other session sees, the live schema
-- steps aside, psql loads the dump in its place, and the dump's history is merged into the live one.

-- A dump has rows and roll-ups both. Poured straight into these tables, it would be counted twice or in part.
-- Its script is known by its empty search_path. In an empty database it makes the triggers after the rows.
CREATE FUNCTION refuse_dump() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'a dump cannot be loaded straight into a database that Berth has migrated',
        HINT = 'Restore it with begin_restore(), as docs/history.md describes.';
END $$;

DO $$
DECLARE
    target regclass;
BEGIN
    FOREACH target IN ARRAY ARRAY[
        'capacity_samples', 'capacity_changes', 'known_pools', 'forecasts', 'decisions', 'decision_repeats',
        'attachment_events', 'attachments', 'open_attachments', 'event_counts', 'history_tiers', 'rejected_events']
    LOOP
        EXECUTE format($trigger$
            CREATE TRIGGER refuse_dump BEFORE INSERT ON %s
            WHEN (current_setting('search_path') = '') EXECUTE FUNCTION refuse_dump()$trigger$, target);
    END LOOP;
END $$;

-- A restore merges the roll-ups itself, since the dump's oldest cover rows that have expired.
CREATE FUNCTION is_restoring() RETURNS boolean
LANGUAGE sql STABLE RETURN coalesce(current_setting('berth.restoring', true) = 'on', false);

CREATE OR REPLACE TRIGGER roll_up AFTER INSERT ON capacity_samples REFERENCING NEW TABLE AS stored
WHEN (NOT is_restoring()) EXECUTE FUNCTION roll_up_samples();
CREATE OR REPLACE TRIGGER roll_up AFTER INSERT ON decisions REFERENCING NEW TABLE AS stored
WHEN (NOT is_restoring()) EXECUTE FUNCTION roll_up_decisions();
CREATE OR REPLACE TRIGGER roll_up AFTER INSERT ON attachment_events REFERENCING NEW TABLE AS stored
WHEN (NOT is_restoring()) EXECUTE FUNCTION roll_up_attachments();
CREATE OR REPLACE TRIGGER fold_repeat BEFORE INSERT ON decisions
FOR EACH ROW WHEN (NEW.outcome IN ('refused', 'retry') AND NOT is_restoring()) EXECUTE FUNCTION fold_repeat();

-- Adds the dump's rows whose keys the live table lacks. An older dump may have fewer columns.
CREATE PROCEDURE restore_rows(table_name text) LANGUAGE plpgsql AS $$
DECLARE
    columns text := (
        SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute
        WHERE attrelid = format('berth_dump.%I', table_name)::regclass AND attnum > 0 AND NOT attisdropped);
BEGIN
    EXECUTE format('INSERT INTO %1$I (%2$s) SELECT %2$s FROM berth_dump.%1$I ON CONFLICT DO NOTHING', table_name, columns);
END $$;

-- Thinned samples still give each pool's value at the end of each hour or day, so the sums follow from them.
CREATE PROCEDURE rebuild_capacity_sums() LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    PERFORM take_turn('capacity_samples');
    DELETE FROM known_pools;
    DELETE FROM capacity_changes;
    INSERT INTO known_pools SELECT DISTINCT node, pool_id FROM capacity_samples;
    INSERT INTO capacity_changes
    SELECT time, sum(pools), sum(unhealthy_pools), driver, kind,
           sum(size_bytes), sum(used_bytes), sum(free_bytes), sum(reserve_bytes), sum(volume_bytes)
    FROM (SELECT node, pool_id, array_agg(id) AS ids FROM capacity_samples GROUP BY node, pool_id) AS pool,
         changes_from_samples(node, pool_id, '-infinity', 'infinity', ids)
    GROUP BY time, driver, kind;
    UPDATE history_tiers SET done_time = DEFAULT, done_id = DEFAULT WHERE target = 'capacity_samples';
END $$;

-- Counts are the dump's and the live ones, less those of the events that both have. It must run before the rows are
-- merged. Where the rows no longer tell what both have, in expired detail or in repeats, the larger count stands.
CREATE PROCEDURE restore_counts() LANGUAGE plpgsql AS $$
BEGIN
    CREATE TEMP TABLE merged_counts ON COMMIT DROP AS
    WITH counted AS (
        SELECT 'dump' AS side, * FROM berth_dump.event_counts
        UNION ALL SELECT 'live', * FROM event_counts
        UNION ALL SELECT 'both', counts.* FROM decisions, decision_count(decisions) AS counts
        WHERE (decisions.time, id) IN (SELECT time, id FROM berth_dump.decisions
                                       UNION ALL SELECT time, id FROM berth_dump.decision_repeats)
        UNION ALL SELECT 'both', counts.* FROM attachment_events, attachment_count(attachment_events) AS counts
        WHERE id IN (SELECT id FROM berth_dump.attachment_events)
    ), sides AS (
        SELECT side, bucket_start(coalesce(width, '1 minute'), time) AS time, width IS NOT NULL AS is_aged,
               sum(events) AS events, sum(timed) AS timed, sum(duration) AS duration, max(longest) AS longest,
               target, subject, outcome, reasons
        FROM counted, LATERAL (
            SELECT max(width) AS width FROM history_tiers WHERE target = counted.target AND counted.time < cutoff
        ) AS tier
        GROUP BY side, 2, 3, target, subject, outcome, reasons
    ), shared_repeats AS (
        SELECT DISTINCT bucket_start('1 minute', time) AS time FROM decision_repeats
        WHERE (time, id) IN (SELECT time, id FROM berth_dump.decisions
                             UNION ALL SELECT time, id FROM berth_dump.decision_repeats)
    ), weighed AS (
        SELECT *, CASE
            WHEN is_aged OR (outcome IN ('refused', 'retry') AND time IN (TABLE shared_repeats))
                THEN (row_number() OVER (bucket ORDER BY side = 'both', events DESC, side) = 1 AND side <> 'both')::integer
            WHEN side = 'dump' THEN 1
            -- The live side adds nothing if the dump has all of its events.
            WHEN sum(events * CASE side WHEN 'live' THEN 1 WHEN 'both' THEN -1 ELSE 0 END) OVER bucket <= 0 THEN 0
            WHEN side = 'live' THEN 1 ELSE -1 END AS weight
        FROM sides WINDOW bucket AS (PARTITION BY target, time, subject, outcome, reasons)
    )
    SELECT time, sum(weight * events) AS events, sum(weight * timed) AS timed, sum(weight * duration) AS duration,
           max(longest) AS longest, target, subject, outcome, reasons
    FROM weighed WHERE weight <> 0 GROUP BY time, target, subject, outcome, reasons;

    DELETE FROM event_counts;
    INSERT INTO event_counts TABLE merged_counts;
END $$;

CREATE PROCEDURE restore_decisions() LANGUAGE plpgsql AS $$
BEGIN
    UPDATE decisions AS kept SET repeats = dumped.repeats, last_time = dumped.last_time
    FROM berth_dump.decisions AS dumped
    WHERE (kept.time, kept.id) = (dumped.time, dumped.id) AND kept.repeats < dumped.repeats;
    CALL restore_rows('decisions');
    CALL restore_rows('decision_repeats');
END $$;

CREATE PROCEDURE restore_attachments() LANGUAGE plpgsql AS $$
BEGIN
    -- A broker that finds history empty tells of each open attachment again, with a later time.
    DELETE FROM attachment_events WHERE id IN (SELECT id FROM berth_dump.attachment_events);
    CALL restore_rows('attachment_events');

    UPDATE attachments AS kept
    SET (since, attached_at, until, attach_duration, detach_duration, failures,
         volume, claim_namespace, claim_name, pod, last_error) = (
        SELECT min(since), min(attached_at), max(until), max(attach_duration), max(detach_duration), max(failures),
               max(volume), max(claim_namespace), max(claim_name), max(pod),
               (array_agg(last_error ORDER BY failures DESC) FILTER (WHERE last_error IS NOT NULL))[1]
        FROM (SELECT kept.*
              UNION ALL SELECT * FROM berth_dump.attachments WHERE attachment_uid = kept.attachment_uid
              UNION ALL SELECT * FROM attachments_from_events WHERE attachment_uid = kept.attachment_uid) AS known)
    WHERE attachment_uid IN (SELECT attachment_uid FROM berth_dump.attachments);
    CALL restore_rows('attachments');

    CALL restore_rows('open_attachments');
    DELETE FROM open_attachments WHERE attachment_uid IN (SELECT attachment_uid FROM attachments WHERE until IS NOT NULL);
    -- Events expire with their detach. Without it they would stay for ever.
    DELETE FROM attachment_events WHERE attachment_uid IN (
        SELECT attachment_uid FROM attachments WHERE until IS NOT NULL
        EXCEPT SELECT attachment_uid FROM attachment_events WHERE kind = 'detached');
END $$;

CREATE PROCEDURE begin_restore() LANGUAGE plpgsql AS $$
DECLARE
    live name := current_schema();
BEGIN
    -- These two rows make a commit fail until finish_restore deletes them, so the schema is never left aside.
    CREATE TEMP TABLE unfinished_restore (
        schema_name name CONSTRAINT "a restore must finish in the transaction that began it" UNIQUE INITIALLY DEFERRED);
    INSERT INTO unfinished_restore VALUES (live), (live);
    EXECUTE format('ALTER SCHEMA %I RENAME TO berth_live', live);
    -- A dump makes any other schema itself.
    IF live = 'public' THEN
        CREATE SCHEMA public;
    END IF;
END $$;

CREATE PROCEDURE finish_restore() LANGUAGE plpgsql SET jit = off SET client_min_messages = warning AS $$
DECLARE
    live name := (SELECT DISTINCT schema_name FROM pg_temp.unfinished_restore);
BEGIN
    -- Triggers come after all rows, so a file that was cut short lacks them.
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE (tgrelid, tgname) = (to_regclass(format('%I.decisions', live)), 'take_turn')) THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'the input is not a whole pg_dump of Berth''s history in the schema %I', live);
    END IF;
    EXECUTE format('ALTER SCHEMA %I RENAME TO berth_dump; ALTER SCHEMA berth_live RENAME TO %1$I', live);
    PERFORM set_config('search_path', quote_ident(live), true), set_config('berth.restoring', 'on', true);
    IF EXISTS (SELECT version FROM berth_dump._sqlx_migrations EXCEPT SELECT version FROM _sqlx_migrations) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the dump is from a newer Berth: upgrade this one first';
    END IF;

    PERFORM take_turn('capacity_samples'), take_turn('decisions'), take_turn('attachment_events');
    UPDATE history_tiers AS kept SET cutoff = greatest(kept.cutoff, dumped.cutoff)
    FROM berth_dump.history_tiers AS dumped WHERE (kept.target, kept.tier) = (dumped.target, dumped.tier);
    CALL restore_counts();
    CALL restore_decisions();
    CALL restore_attachments();
    CALL restore_rows('capacity_samples');
    CALL rebuild_capacity_sums();
    CALL restore_rows('forecasts');
    CALL restore_rows('rejected_events');

    DROP SCHEMA berth_dump CASCADE;
    DELETE FROM pg_temp.unfinished_restore;
END $$;

REVOKE EXECUTE ON ROUTINE
    refuse_dump, restore_rows, rebuild_capacity_sums, restore_counts, restore_decisions, restore_attachments,
    begin_restore, finish_restore
FROM PUBLIC;
