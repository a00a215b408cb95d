-- The two large tables are keyed by time first. New rows then land at the end of the index, the key serves
-- queries by time range, and old rows can be expired in order. A redelivered event has the same time and id.

-- A pool at each moment that it appeared, changed or vanished. A row holds until the pool's next one.
CREATE TABLE capacity_samples (
    time          timestamptz NOT NULL,
    id            uuid        NOT NULL,
    size_bytes    bigint      NOT NULL,
    free_bytes    bigint      NOT NULL,
    reserve_bytes bigint      NOT NULL,
    cordoned      boolean     NOT NULL,
    removed       boolean     NOT NULL,
    node          text        NOT NULL,
    pool_id       text        NOT NULL,
    pool_name     text        NOT NULL,
    driver        text        NOT NULL,
    kind          text        NOT NULL,
    health        text        NOT NULL,
    PRIMARY KEY (time, id)
);
CREATE INDEX capacity_samples_by_pool ON capacity_samples (pool_id, time);
CREATE INDEX capacity_samples_by_node ON capacity_samples (node, time);

-- The gateway's answers to kube-scheduler.
CREATE TABLE decisions (
    time          timestamptz NOT NULL,
    id            uuid        NOT NULL,
    waited        interval    NOT NULL,
    pod_namespace text        NOT NULL,
    pod_name      text        NOT NULL,
    pod_uid       text        NOT NULL,
    verb          text        NOT NULL,
    outcome       text        NOT NULL,
    message       text        NOT NULL,
    claims        jsonb       NOT NULL,
    node_groups   jsonb       NOT NULL,
    PRIMARY KEY (time, id)
);
CREATE INDEX decisions_by_pod ON decisions (pod_namespace, pod_name, time);
CREATE INDEX decisions_by_claim ON decisions USING gin (claims jsonb_path_ops);

-- Keyed by id alone: two observers of one occurrence agree on its id, but not on its time.
CREATE TABLE attachment_events (
    time            timestamptz NOT NULL,
    duration        interval,
    seen_late       boolean     NOT NULL,
    id              text        PRIMARY KEY,
    kind            text        NOT NULL,
    attachment      text        NOT NULL,
    attachment_uid  text        NOT NULL,
    driver          text        NOT NULL,
    node            text        NOT NULL,
    volume          text,
    claim_namespace text,
    claim_name      text,
    error           text,
    pod             text,
    detail          text
);
CREATE INDEX attachment_events_by_time ON attachment_events (time);
CREATE INDEX attachment_events_by_attachment ON attachment_events (attachment_uid);
CREATE INDEX attachment_events_by_node ON attachment_events (node, time);
CREATE INDEX attachment_events_by_volume ON attachment_events (volume, time);
CREATE INDEX attachment_events_by_claim ON attachment_events (claim_namespace, claim_name, time);

-- Attachments with no 'detached' event, so that finding them never reads all of history.
CREATE TABLE open_attachments (
    attachment_uid text PRIMARY KEY
);

-- Events that Postgres refused as rows, kept as the protobuf messages that they came in.
CREATE TABLE rejected_events (
    time         timestamptz NOT NULL DEFAULT now(),
    digest       bytea       PRIMARY KEY,
    target_table text        NOT NULL,
    error        text        NOT NULL,
    message      bytea       NOT NULL
);
