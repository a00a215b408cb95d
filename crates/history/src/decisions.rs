use berth_proto::v1::Decision;
use sqlx::types::Json;

use crate::{
    database::Query,
    record::{Record, bigint, column},
};

/// In order of time, since a trigger compares each refusal with the one before it.
const INSERT: &str = "
    INSERT INTO decisions
        (time, id, waited, pod_namespace, pod_name, pod_uid, verb, outcome, message, claims, node_groups)
    SELECT timestamptz 'epoch' + micros * interval '1 microsecond', id::uuid, waited * interval '1 microsecond',
           pod_namespace, pod_name, pod_uid, verb, outcome, message, claims, node_groups
    FROM UNNEST($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) AS batch
        (micros, id, waited, pod_namespace, pod_name, pod_uid, verb, outcome, message, claims, node_groups)
    ORDER BY micros
    ON CONFLICT DO NOTHING";

impl Record for Decision {
    const TABLE: &'static str = "decisions";

    fn insert(decisions: &[Self]) -> Query<'_> {
        sqlx::query(INSERT)
            .bind(column(decisions, |decision| decision.time_unix_micros))
            .bind(column(decisions, |decision| decision.id.as_str()))
            .bind(column(decisions, |decision| bigint(decision.waited_micros)))
            .bind(column(decisions, |decision| decision.pod_namespace.as_str()))
            .bind(column(decisions, |decision| decision.pod_name.as_str()))
            .bind(column(decisions, |decision| decision.pod_uid.as_str()))
            .bind(column(decisions, |decision| decision.verb().as_str()))
            .bind(column(decisions, |decision| decision.outcome().as_str()))
            .bind(column(decisions, |decision| decision.message.as_str()))
            .bind(column(decisions, |decision| Json(&decision.claims)))
            .bind(column(decisions, |decision| Json(&decision.groups)))
    }
}
