use berth_proto::v1::{Decision, DecisionClaim, NodeGroup, RoomHolder};
use serde_json::{Value, json};
use sqlx::{Row, postgres::PgRow};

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
            .bind(column(decisions, |decision| decision.claims.iter().map(claim).collect::<Value>()))
            .bind(column(decisions, |decision| decision.groups.iter().map(node_group).collect::<Value>()))
    }
}

fn claim(DecisionClaim { name, uid, class, bytes, policy }: &DecisionClaim) -> Value {
    json!({ "name": name, "uid": uid, "class": class, "bytes": bytes, "policy": policy })
}

fn holder(RoomHolder { node, namespace, claim, pod, bytes }: &RoomHolder) -> Value {
    json!({ "node": node, "namespace": namespace, "claim": claim, "pod": pod, "bytes": bytes })
}

fn node_group(group: &NodeGroup) -> Value {
    json!({
        "reason": group.reason,
        "class": group.class,
        "needed_bytes": group.needed_bytes,
        "free_bytes": group.free_bytes,
        "held_bytes": group.held_bytes,
        "score": group.score,
        "node_count": group.node_count,
        "sample_nodes": group.sample_nodes,
        "holders": group.holders.iter().map(holder).collect::<Value>(),
        "claim": group.claim,
    })
}

/// Fills in what is stored as JSON. A field that an older row lacks is left empty.
pub(crate) fn read_details(decision: &mut Decision, row: &PgRow) -> Result<(), sqlx::Error> {
    decision.claims = each(&row.try_get("claims")?, read_claim);
    decision.groups = each(&row.try_get("node_groups")?, read_node_group);
    Ok(())
}

fn read_claim(claim: &Value) -> DecisionClaim {
    DecisionClaim {
        name: text(&claim["name"]),
        uid: text(&claim["uid"]),
        class: text(&claim["class"]),
        bytes: number(&claim["bytes"]).unwrap_or_default(),
        policy: text(&claim["policy"]),
    }
}

fn read_holder(holder: &Value) -> RoomHolder {
    RoomHolder {
        node: text(&holder["node"]),
        namespace: text(&holder["namespace"]),
        claim: text(&holder["claim"]),
        pod: text(&holder["pod"]),
        bytes: number(&holder["bytes"]).unwrap_or_default(),
    }
}

fn read_node_group(group: &Value) -> NodeGroup {
    NodeGroup {
        reason: text(&group["reason"]),
        class: text(&group["class"]),
        needed_bytes: number(&group["needed_bytes"]).unwrap_or_default(),
        free_bytes: number(&group["free_bytes"]).unwrap_or_default(),
        held_bytes: number(&group["held_bytes"]).unwrap_or_default(),
        score: number(&group["score"]),
        node_count: number(&group["node_count"]).unwrap_or_default(),
        sample_nodes: each(&group["sample_nodes"], text),
        holders: each(&group["holders"], read_holder),
        claim: text(&group["claim"]),
    }
}

fn each<T>(list: &Value, read: fn(&Value) -> T) -> Vec<T> {
    list.as_array().into_iter().flatten().map(read).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn number<T: TryFrom<u64>>(value: &Value) -> Option<T> {
    value.as_u64()?.try_into().ok()
}
