-- What the roll-ups share. Triggers maintain them in the transaction that stores the rows, so a row counts
-- exactly once whichever replica or version writes it. Lengths are in hours, since a day varies with the time zone.

-- Before its cutoff, a table's history has one value an hour, one a day, or is gone.
CREATE TABLE history_tiers (
    target    text        NOT NULL,
    tier      text        NOT NULL,
    width     interval,
    cutoff    timestamptz NOT NULL DEFAULT '-infinity',
    -- The last capacity sample that this tier has dealt with. A late sample moves it back.
    done_time timestamptz NOT NULL DEFAULT '-infinity',
    done_id   uuid        NOT NULL DEFAULT '00000000-0000-0000-0000-000000000000',
    PRIMARY KEY (target, tier)
);
INSERT INTO history_tiers (target, tier, width)
SELECT * FROM unnest(ARRAY['capacity_samples', 'decisions', 'attachment_events']),
              (VALUES ('hourly', interval '1 hour'), ('daily', interval '24 hours'), ('gone', NULL)) AS tiers;

CREATE FUNCTION bucket_start(width interval, moment timestamptz) RETURNS timestamptz
LANGUAGE sql IMMUTABLE RETURN date_bin(width, moment, timestamptz 'epoch');

-- A moment on a boundary ends the bucket before it.
CREATE FUNCTION bucket_end(width interval, moment timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE RETURN bucket_start(width, moment - interval '1 microsecond') + width;

-- Writers and expiry of one table take turns, because each works from the rows around its own.
CREATE FUNCTION take_turn(target regclass) RETURNS void
LANGUAGE sql AS $$ SELECT pg_advisory_xact_lock(target::oid::bigint) $$;

CREATE FUNCTION take_turn_to_insert() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM take_turn(TG_RELID);
    RETURN NULL;
END $$;

CREATE TRIGGER take_turn BEFORE INSERT ON capacity_samples EXECUTE FUNCTION take_turn_to_insert();
CREATE TRIGGER take_turn BEFORE INSERT ON decisions EXECUTE FUNCTION take_turn_to_insert();
CREATE TRIGGER take_turn BEFORE INSERT ON attachment_events EXECUTE FUNCTION take_turn_to_insert();

-- Decisions by verb and outcome, and attachment events by driver and kind, in the minute, hour or day from `time`.
CREATE TABLE event_counts (
    time     timestamptz NOT NULL,
    events   bigint      NOT NULL,
    -- How many of them have a duration.
    timed    bigint      NOT NULL,
    duration interval    NOT NULL,
    longest  interval,
    target   text        NOT NULL,
    subject  text        NOT NULL,
    outcome  text        NOT NULL,
    reasons  text[]      NOT NULL,
    PRIMARY KEY (target, time, subject, outcome, reasons)
);

CREATE FUNCTION add_counts(width interval, counts event_counts[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO event_counts AS kept
    SELECT bucket_start(width, time), sum(events), sum(timed), sum(duration), max(longest),
           target, subject, outcome, reasons
    FROM unnest(counts) GROUP BY 1, target, subject, outcome, reasons
    ON CONFLICT (target, time, subject, outcome, reasons) DO UPDATE
    SET events = kept.events + excluded.events, timed = kept.timed + excluded.timed,
        duration = kept.duration + excluded.duration, longest = greatest(kept.longest, excluded.longest);
END $$;

-- Like each `expire_` function, it does one batch and says whether there may be more.
CREATE FUNCTION expire_counts(tier history_tiers, batch integer) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    taken event_counts[];
BEGIN
    WITH deleted AS (
        DELETE FROM event_counts WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM event_counts
            WHERE target = tier.target AND time < tier.cutoff AND time IS DISTINCT FROM bucket_start(tier.width, time)
            LIMIT batch))
        RETURNING event_counts AS counted
    )
    SELECT array_agg(counted) INTO taken FROM deleted;
    IF tier.width IS NOT NULL THEN
        PERFORM add_counts(tier.width, taken);
    END IF;
    RETURN coalesce(cardinality(taken), 0) = batch;
END $$;

-- One batch of each kind of work on one table. A null age means for ever.
-- A plan made while a table is small is kept as it grows, so here and in the triggers sequential scans are ruled out.
CREATE FUNCTION expire_history(
    target_name text, detail interval, hourly interval, retention interval, batch integer, as_of timestamptz DEFAULT now()
) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    due  history_tiers;
    more boolean := false;
BEGIN
    PERFORM take_turn(target_name::regclass);
    FOR due IN SELECT * FROM history_tiers WHERE target = target_name ORDER BY width LOOP
        due.cutoff := bucket_start(coalesce(due.width, '24 hours'),
            as_of - CASE due.tier WHEN 'hourly' THEN detail WHEN 'daily' THEN hourly ELSE retention END);
        CONTINUE WHEN due.cutoff IS NULL;
        UPDATE history_tiers SET cutoff = due.cutoff
        WHERE (target, tier) = (due.target, due.tier) AND cutoff < due.cutoff;
        more := true = ANY (more || CASE target_name
            WHEN 'capacity_samples' THEN ARRAY[expire_samples(due, batch), expire_capacity_changes(due, batch)]
            WHEN 'decisions' THEN ARRAY[expire_decisions(due, batch), expire_counts(due, batch)]
            ELSE ARRAY[expire_attachments(due, batch), expire_counts(due, batch)] END);
    END LOOP;
    DELETE FROM rejected_events WHERE digest IN (
        SELECT digest FROM rejected_events WHERE target_table = target_name AND time < as_of - retention LIMIT batch);
    RETURN more OR FOUND;
END $$;
