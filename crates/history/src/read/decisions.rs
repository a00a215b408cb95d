use berth_proto::v1::{Decision, ListDecisionsRequest, Outcome, StoredDecision, Verb};
use sqlx::{Row, postgres::PgRow, types::Json};
use tonic::Status;

use super::{Cursor, Reader, Window, number, require_namespace, text, variant};

const SELECT: &str = "
    SELECT *, (extract(epoch FROM time) * 1000000)::bigint AS micros, id::text AS key,
           (extract(epoch FROM coalesce(last_time, time)) * 1000000)::bigint AS last_micros,
           (extract(epoch FROM waited) * 1000000)::bigint AS waited_micros
    FROM decisions
    WHERE (time, id) < (timestamptz 'epoch' + $1 * interval '1 microsecond', $2::uuid)
      AND coalesce(last_time, time) >= timestamptz 'epoch' + $4 * interval '1 microsecond'
      AND time < timestamptz 'epoch' + $5 * interval '1 microsecond'
      AND ($6 = '' OR pod_namespace = $6) AND ($7 = '' OR pod_name = $7) AND ($8 = '' OR pod_uid = $8)
      AND ($9 = '' OR claims @> jsonb_build_array(jsonb_build_object('name', $9)))
      AND ($10 = '' OR verb = $10)
    ORDER BY time DESC, id DESC LIMIT $3";

impl Reader {
    pub async fn decisions(
        &self,
        request: &ListDecisionsRequest,
        window: Window<'_>,
    ) -> Result<Vec<(Cursor, StoredDecision)>, Status> {
        let ListDecisionsRequest { namespace, pod, pod_uid, claim, range, verb, .. } = request;
        require_namespace(namespace, "pod", pod)?;
        require_namespace(namespace, "claim", claim)?;
        let verb = match Verb::try_from(*verb) {
            Ok(Verb::Unspecified) => "",
            Ok(verb) => verb.as_str(),
            Err(_) => return Err(Status::invalid_argument(format!("no verb has the number {verb}"))),
        };
        let rows = (window, *range);
        self.page(SELECT, rows, |query| query.bind(namespace).bind(pod).bind(pod_uid).bind(claim).bind(verb), stored)
            .await
    }
}

fn stored(row: &PgRow) -> sqlx::Result<StoredDecision> {
    let decision = Decision {
        id: text(row, "key")?,
        time_unix_micros: row.try_get("micros")?,
        pod_namespace: text(row, "pod_namespace")?,
        pod_name: text(row, "pod_name")?,
        pod_uid: text(row, "pod_uid")?,
        verb: variant(row, "verb", Verb::as_str)?,
        outcome: variant(row, "outcome", Outcome::as_str)?,
        message: text(row, "message")?,
        waited_micros: number(row, "waited_micros")?.unwrap_or_default(),
        claims: row.try_get::<Json<_>, _>("claims")?.0,
        groups: row.try_get::<Json<_>, _>("node_groups")?.0,
    };
    Ok(StoredDecision {
        decision: Some(decision),
        repeats: number(row, "repeats")?.unwrap_or_default(),
        last_time_unix_micros: row.try_get("last_micros")?,
    })
}
