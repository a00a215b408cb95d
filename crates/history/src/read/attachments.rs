use berth_proto::v1::{Attachment, AttachmentEvent, AttachmentFilter, AttachmentKind};
use sqlx::{Row, postgres::PgRow};
use tonic::Status;

use super::{Cursor, Reader, Window, number, require_namespace, text, variant};

const SELECT_SPANS: &str = "
    SELECT *, (extract(epoch FROM since) * 1000000)::bigint AS micros, attachment_uid AS key,
           (extract(epoch FROM attached_at) * 1000000)::bigint AS attached_micros,
           (extract(epoch FROM until) * 1000000)::bigint AS until_micros,
           (extract(epoch FROM attach_duration) * 1000000)::bigint AS attach_micros,
           (extract(epoch FROM detach_duration) * 1000000)::bigint AS detach_micros
    FROM attachments
    WHERE (since, attachment_uid) < (timestamptz 'epoch' + $1 * interval '1 microsecond', $2)
      AND coalesce(until, 'infinity') >= timestamptz 'epoch' + $4 * interval '1 microsecond'
      AND since < timestamptz 'epoch' + $5 * interval '1 microsecond'
      AND ($6 = '' OR claim_namespace = $6) AND ($7 = '' OR claim_name = $7)
      AND ($8 = '' OR volume = $8) AND ($9 = '' OR node = $9)
    ORDER BY since DESC, attachment_uid DESC LIMIT $3";

const SELECT_EVENTS: &str = "
    SELECT *, (extract(epoch FROM time) * 1000000)::bigint AS micros, id AS key,
           (extract(epoch FROM duration) * 1000000)::bigint AS duration_micros
    FROM attachment_events
    WHERE (time, id) < (timestamptz 'epoch' + $1 * interval '1 microsecond', $2)
      AND time >= timestamptz 'epoch' + $4 * interval '1 microsecond'
      AND time < timestamptz 'epoch' + $5 * interval '1 microsecond'
      AND ($6 = '' OR claim_namespace = $6) AND ($7 = '' OR claim_name = $7)
      AND ($8 = '' OR volume = $8) AND ($9 = '' OR node = $9)
    ORDER BY time DESC, id DESC LIMIT $3";

impl Reader {
    pub async fn attachments(
        &self,
        filter: &AttachmentFilter,
        window: Window<'_>,
    ) -> Result<Vec<(Cursor, Attachment)>, Status> {
        self.filtered(SELECT_SPANS, filter, window, span).await
    }

    pub async fn attachment_events(
        &self,
        filter: &AttachmentFilter,
        window: Window<'_>,
    ) -> Result<Vec<(Cursor, AttachmentEvent)>, Status> {
        self.filtered(SELECT_EVENTS, filter, window, event).await
    }

    async fn filtered<M>(
        &self,
        sql: &'static str,
        AttachmentFilter { namespace, claim, volume, node, range }: &AttachmentFilter,
        window: Window<'_>,
        read: fn(&PgRow) -> sqlx::Result<M>,
    ) -> Result<Vec<(Cursor, M)>, Status> {
        require_namespace(namespace, "claim", claim)?;
        self.page(sql, (window, *range), |query| query.bind(namespace).bind(claim).bind(volume).bind(node), read).await
    }
}

fn span(row: &PgRow) -> sqlx::Result<Attachment> {
    Ok(Attachment {
        attachment_uid: text(row, "attachment_uid")?,
        driver: text(row, "driver")?,
        node: text(row, "node")?,
        volume: text(row, "volume")?,
        claim_namespace: text(row, "claim_namespace")?,
        claim_name: text(row, "claim_name")?,
        pod: text(row, "pod")?,
        since_unix_micros: row.try_get("micros")?,
        attached_unix_micros: row.try_get("attached_micros")?,
        until_unix_micros: row.try_get("until_micros")?,
        attach_duration_micros: number(row, "attach_micros")?,
        detach_duration_micros: number(row, "detach_micros")?,
        failures: number(row, "failures")?.unwrap_or_default(),
        last_error: text(row, "last_error")?,
    })
}

fn event(row: &PgRow) -> sqlx::Result<AttachmentEvent> {
    Ok(AttachmentEvent {
        id: text(row, "id")?,
        time_unix_micros: row.try_get("micros")?,
        kind: variant(row, "kind", AttachmentKind::as_str)?,
        driver: text(row, "driver")?,
        volume: text(row, "volume")?,
        claim_namespace: text(row, "claim_namespace")?,
        claim_name: text(row, "claim_name")?,
        node: text(row, "node")?,
        duration_micros: number(row, "duration_micros")?,
        error: text(row, "error")?,
        attachment: text(row, "attachment")?,
        attachment_uid: text(row, "attachment_uid")?,
        seen_late: row.try_get("seen_late")?,
        pod: text(row, "pod")?,
        detail: text(row, "detail")?,
    })
}
