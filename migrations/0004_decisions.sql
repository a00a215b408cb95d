-- The scheduler asks about a pending pod again and again. The same refusal is then counted on its first row.

ALTER TABLE decisions
    ADD COLUMN repeats   bigint NOT NULL DEFAULT 0,
    ADD COLUMN last_time timestamptz;

-- The repeats that have been counted. They arrive in any order, so only their ids tell a redelivery.
CREATE TABLE decision_repeats (
    time timestamptz NOT NULL,
    id   uuid        NOT NULL,
    PRIMARY KEY (time, id)
);

-- The scheduler shuffles its nodes, which changes the examples in each group and the order of the groups.
CREATE FUNCTION group_figures(node_groups jsonb) RETURNS jsonb[] LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT value - 'sample_nodes' FROM jsonb_array_elements(node_groups) ORDER BY 1);

CREATE FUNCTION decision_count(decision decisions) RETURNS SETOF event_counts LANGUAGE sql STABLE AS $$
    SELECT decision.time, 1::bigint, 1::bigint, decision.waited, decision.waited,
           'decisions', decision.verb, decision.outcome,
           ARRAY(SELECT DISTINCT value ->> 'reason' FROM jsonb_array_elements(decision.node_groups)
                 WHERE decision.outcome = 'refused' AND value ->> 'reason' <> 'fits' ORDER BY 1)
$$;

CREATE FUNCTION fold_repeat() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    previous decisions;
BEGIN
    IF EXISTS (SELECT FROM decision_repeats WHERE time = NEW.time AND id = NEW.id)
        OR EXISTS (SELECT FROM decisions WHERE time = NEW.time AND id = NEW.id) THEN
        RETURN NULL;
    END IF;
    SELECT * INTO previous FROM decisions
    WHERE pod_namespace = NEW.pod_namespace AND pod_name = NEW.pod_name AND verb = NEW.verb AND time <= NEW.time
    ORDER BY time DESC LIMIT 1;
    IF (previous.pod_uid, previous.outcome, previous.message, previous.claims)
        IS DISTINCT FROM (NEW.pod_uid, NEW.outcome, NEW.message, NEW.claims)
        OR group_figures(previous.node_groups) <> group_figures(NEW.node_groups) THEN
        RETURN NEW;
    END IF;
    INSERT INTO decision_repeats VALUES (NEW.time, NEW.id);
    UPDATE decisions SET repeats = repeats + 1, last_time = greatest(last_time, NEW.time)
    WHERE time = previous.time AND id = previous.id;
    PERFORM add_counts('1 minute', array_agg(counted)) FROM decision_count(NEW) AS counted;
    RETURN NULL;
END $$;

CREATE TRIGGER fold_repeat BEFORE INSERT ON decisions
FOR EACH ROW WHEN (NEW.outcome IN ('refused', 'retry')) EXECUTE FUNCTION fold_repeat();

CREATE FUNCTION roll_up_decisions() RETURNS trigger LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    PERFORM add_counts('1 minute', array_agg(counted)) FROM stored, decision_count(stored) AS counted;
    RETURN NULL;
END $$;

CREATE TRIGGER roll_up AFTER INSERT ON decisions REFERENCING NEW TABLE AS stored EXECUTE FUNCTION roll_up_decisions();

-- A refusal stays for as long as it is being repeated.
CREATE FUNCTION expire_decisions(due history_tiers, batch integer) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    more boolean;
BEGIN
    IF due.tier <> 'hourly' THEN
        RETURN false;
    END IF;
    DELETE FROM decisions WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM decisions WHERE time < due.cutoff AND coalesce(last_time, time) < due.cutoff LIMIT batch));
    more := FOUND;
    DELETE FROM decision_repeats WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM decision_repeats WHERE time < due.cutoff LIMIT batch));
    RETURN more OR FOUND;
END $$;

-- The decisions that are already there.
SELECT add_counts('1 minute', array_agg(counted)) FROM decisions, decision_count(decisions) AS counted
GROUP BY bucket_start('1 hour', counted.time);
