-- One row for each attachment, from its first event to its detach. It outlives the events.
CREATE TABLE attachments (
    since           timestamptz NOT NULL,
    attached_at     timestamptz,
    until           timestamptz,
    attach_duration interval,
    detach_duration interval,
    failures        bigint      NOT NULL,
    attachment_uid  text        PRIMARY KEY,
    driver          text        NOT NULL,
    node            text        NOT NULL,
    volume          text,
    claim_namespace text,
    claim_name      text,
    pod             text,
    last_error      text
);
CREATE INDEX attachments_by_time ON attachments (since, coalesce(until, 'infinity'));
CREATE INDEX attachments_by_node ON attachments (node);
CREATE INDEX attachments_by_volume ON attachments (volume);
CREATE INDEX attachments_by_claim ON attachments (claim_namespace, claim_name);

CREATE VIEW attachments_from_events AS
SELECT min(time) AS since,
       min(time) FILTER (WHERE kind = 'attached') AS attached_at,
       max(time) FILTER (WHERE kind = 'detached') AS until,
       max(duration) FILTER (WHERE kind = 'attached') AS attach_duration,
       max(duration) FILTER (WHERE kind = 'detached') AS detach_duration,
       count(*) FILTER (WHERE kind IN ('attach-failed', 'detach-failed')) AS failures,
       attachment_uid, max(driver) AS driver, max(node) AS node, max(volume) AS volume,
       max(claim_namespace) AS claim_namespace, max(claim_name) AS claim_name, max(pod) AS pod,
       (array_agg(error ORDER BY time DESC) FILTER (WHERE error IS NOT NULL))[1] AS last_error
FROM attachment_events WHERE attachment_uid <> '' GROUP BY attachment_uid;

CREATE FUNCTION attachment_count(event attachment_events) RETURNS SETOF event_counts LANGUAGE sql STABLE AS $$
    SELECT event.time, 1::bigint, (event.duration IS NOT NULL)::integer::bigint, coalesce(event.duration, '0'),
           event.duration, 'attachment_events', event.driver, event.kind, '{}'::text[]
$$;

CREATE FUNCTION roll_up_attachments() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    expired timestamptz := (SELECT cutoff FROM history_tiers WHERE (target, tier) = ('attachment_events', 'hourly'));
BEGIN
    -- An event that is seen again after its row has expired was counted the first time.
    PERFORM add_counts('1 minute', array_agg(counted)) FROM stored, attachment_count(stored) AS counted
    WHERE (SELECT until < expired FROM attachments WHERE attachment_uid = stored.attachment_uid) IS NOT TRUE;
    INSERT INTO attachments AS kept
    SELECT summary.* FROM (SELECT DISTINCT attachment_uid FROM stored) AS touched,
         LATERAL (SELECT * FROM attachments_from_events WHERE attachment_uid = touched.attachment_uid LIMIT 1) AS summary
    ON CONFLICT (attachment_uid) DO UPDATE
    SET (since, attached_at, until, attach_duration, detach_duration, failures,
         volume, claim_namespace, claim_name, pod, last_error)
      = (excluded.since, excluded.attached_at, excluded.until, excluded.attach_duration, excluded.detach_duration,
         excluded.failures, excluded.volume, excluded.claim_namespace, excluded.claim_name, excluded.pod,
         excluded.last_error)
    WHERE (kept.until < expired) IS NOT TRUE;
    RETURN NULL;
END $$;

CREATE TRIGGER roll_up AFTER INSERT ON attachment_events REFERENCING NEW TABLE AS stored
EXECUTE FUNCTION roll_up_attachments();

-- An attachment ages from its detach, so one that is open keeps its row and all of its events.
CREATE FUNCTION expire_attachments(due history_tiers, batch integer) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    more boolean := false;
BEGIN
    IF due.tier = 'hourly' THEN
        DELETE FROM attachment_events WHERE attachment_uid = ANY (ARRAY(
            SELECT attachment_uid FROM attachment_events
            WHERE time < due.cutoff AND kind = 'detached' AND attachment_uid <> '' LIMIT batch));
        more := FOUND;
    ELSIF due.tier = 'gone' THEN
        DELETE FROM attachments WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM attachments
            WHERE since < due.cutoff AND coalesce(until, 'infinity') < due.cutoff LIMIT batch));
        more := FOUND;
        DELETE FROM attachment_events WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM attachment_events WHERE time < due.cutoff AND attachment_uid = '' LIMIT batch));
        more := more OR FOUND;
    END IF;
    RETURN more;
END $$;

-- The events that are already there.
INSERT INTO attachments SELECT * FROM attachments_from_events;
SELECT add_counts('1 minute', array_agg(counted)) FROM attachment_events, attachment_count(attachment_events) AS counted
GROUP BY bucket_start('1 hour', counted.time);
