use berth_proto::v1::AttachmentEvent;
use sqlx::{Row, postgres::PgRow};

use crate::{
    Error, History,
    database::Query,
    record::{Record, bigint, column},
};

/// A repeated detach also closes its attachment, which repairs a race between two writers.
const INSERT: &str = "
    WITH batch AS (
        SELECT * FROM UNNEST($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15) AS batch
            (micros, duration, seen_late, id, kind, attachment, attachment_uid, driver, node,
             volume, claim_namespace, claim_name, error, pod, detail)
    ), closed AS (
        DELETE FROM open_attachments
        WHERE attachment_uid IN (SELECT attachment_uid FROM batch WHERE kind = 'detached')
    ), opened AS (
        INSERT INTO open_attachments
        SELECT attachment_uid FROM batch WHERE attachment_uid <> ''
        GROUP BY attachment_uid
        HAVING NOT bool_or(kind = 'detached') AND NOT EXISTS (
            SELECT FROM attachment_events earlier
            WHERE earlier.attachment_uid = batch.attachment_uid AND earlier.kind = 'detached'
        )
        ON CONFLICT DO NOTHING
    )
    INSERT INTO attachment_events
        (time, duration, seen_late, id, kind, attachment, attachment_uid, driver, node,
         volume, claim_namespace, claim_name, error, pod, detail)
    SELECT timestamptz 'epoch' + micros * interval '1 microsecond', duration * interval '1 microsecond', seen_late,
           id, kind, attachment, attachment_uid, driver, node,
           NULLIF(volume, ''), NULLIF(claim_namespace, ''), NULLIF(claim_name, ''), NULLIF(error, ''),
           NULLIF(pod, ''), NULLIF(detail, '')
    FROM batch
    ON CONFLICT DO NOTHING";

const SELECT_OPEN: &str = "
    SELECT attachment_uid, max(attachment) AS attachment, max(driver) AS driver, max(node) AS node,
           coalesce(max(volume), '') AS volume,
           coalesce(max(claim_namespace), '') AS claim_namespace, coalesce(max(claim_name), '') AS claim_name,
           coalesce(max(pod), '') AS pod, array_agg(id) AS event_ids
    FROM open_attachments JOIN attachment_events USING (attachment_uid)
    GROUP BY attachment_uid";

/// An attachment that history has events of, but no detach.
#[derive(Clone, Debug)]
pub struct OpenAttachment {
    /// The fields that all of its events share. The rest are empty.
    pub subject: AttachmentEvent,
    pub event_ids: Vec<String>,
}

impl Record for AttachmentEvent {
    const TABLE: &'static str = "attachment_events";

    fn insert(events: &[Self]) -> Query<'_> {
        sqlx::query(INSERT)
            .bind(column(events, |event| event.time_unix_micros))
            .bind(column(events, |event| event.duration_micros.map(bigint)))
            .bind(column(events, |event| event.seen_late))
            .bind(column(events, |event| event.id.as_str()))
            .bind(column(events, |event| event.kind().as_str()))
            .bind(column(events, |event| event.attachment.as_str()))
            .bind(column(events, |event| event.attachment_uid.as_str()))
            .bind(column(events, |event| event.driver.as_str()))
            .bind(column(events, |event| event.node.as_str()))
            .bind(column(events, |event| event.volume.as_str()))
            .bind(column(events, |event| event.claim_namespace.as_str()))
            .bind(column(events, |event| event.claim_name.as_str()))
            .bind(column(events, |event| event.error.as_str()))
            .bind(column(events, |event| event.pod.as_str()))
            .bind(column(events, |event| event.detail.as_str()))
    }
}

impl History {
    /// Tries once, unlike a write.
    pub async fn open_attachments(&self) -> Result<Vec<OpenAttachment>, Error> {
        self.database.run(sqlx::query(SELECT_OPEN)).await?.iter().map(open_attachment).collect()
    }
}

fn open_attachment(row: &PgRow) -> Result<OpenAttachment, Error> {
    let subject = AttachmentEvent {
        attachment: row.try_get("attachment")?,
        attachment_uid: row.try_get("attachment_uid")?,
        driver: row.try_get("driver")?,
        node: row.try_get("node")?,
        volume: row.try_get("volume")?,
        claim_namespace: row.try_get("claim_namespace")?,
        claim_name: row.try_get("claim_name")?,
        pod: row.try_get("pod")?,
        ..AttachmentEvent::default()
    };
    Ok(OpenAttachment { subject, event_ids: row.try_get("event_ids")? })
}
