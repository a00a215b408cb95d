//! Manifests as people keep them.

use serde_json::json;

use super::{SET, read, set};
use crate::trial::fixtures::with;

fn error(content: impl Into<Vec<u8>>) -> String {
    format!("{:#}", read(content).unwrap_err())
}

#[test]
fn every_way_to_write_a_set_reads_the_same() {
    let untyped = with(&set(), [("kind", json!(null)), ("apiVersion", json!(null))]).to_string();
    let untyped = untyped.replace(r#""kind":null,"#, "").replace(r#""apiVersion":null,"#, "");
    let utf16 = format!("\u{feff}{SET}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{}", SET.replace('\n', "\r\n")),
        format!("---\n# Source: chart/templates/off.yaml\n---\n\n--- # on\n{SET}...\n---\n{{}}\n---\nnull\n"),
        format!("Pulled: registry/chart:1\nDigest: sha256:0\n---\n{SET}"),
        format!("{SET}status: {{replicas: 0}}\n").replace("  name: db\n", "  name: db\n  namespace:\n  uid: x\n"),
        SET.replace("matchLabels: {", "matchLabels: &labels {").replace(" labels: {app: db}", " labels: *labels"),
        SET.replace("matchLabels: {", "matchLabels: &l {").replace(" labels: {app: db}", " labels: {<<: *l}"),
        SET.replace(" labels: {app: db}", " labels: {app: old, app: db} # repeated"),
        SET.replace("replicas: 3", "replicas: 3.0"),
        SET.replace("- name: main", "- name: main\n          env:\n        -"),
        set().to_string(),
        format!("\u{feff}{:#}", set()).replace("  ", "\t"),
        format!("{{}}\n{}\n", set()),
        json!([set()]).to_string(),
        json!({"apiVersion": "v1", "kind": "List", "items": [{"kind": "List", "items": [set()]}]}).to_string(),
        format!(r#"{{"apiVersion": "apps/v1", "kind": "StatefulSetList", "items": [{untyped}]}}"#),
    ];
    let clean = read(SET).unwrap();
    for content in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let shown = String::from_utf8_lossy(&content).into_owned();
        assert_eq!(read(content).unwrap_or_else(|error| panic!("{error}\n{shown}")), clean, "{shown}");
    }
}

#[test]
fn other_kinds_are_counted_and_a_misspelt_field_is_named() {
    let others = "kind: Service\n---\nkind: Service\n---\n{kind: StatefulSet, apiVersion: apps.kruise.io/v1beta1}\n---\n\
                  {kind: Pod, metadata: {annotations: {helm.sh/hook: test}}}\n---\n{kind: PodList, items: null}\n---\n";
    let manifests = read(format!("{others}{}", SET.replace("replicas", "replica"))).unwrap();
    assert_eq!(json!(manifests.ignored), json!({"Service": 2, "Helm test": 1}));
    assert_eq!(manifests.unknown[0].0, "StatefulSet.apps.kruise.io");
    let note = "db.yaml, document 6 (StatefulSet db): the field spec.replica is not known, and is ignored";
    assert_eq!(manifests.notes, [note]);
}

#[test]
fn the_later_of_two_objects_of_one_name_counts() {
    let later = SET.replace("replicas: 3", "replicas: 4000");
    let manifests = read(format!("{}---\n{later}", SET.replace("replicas: 3", "replicas: 2000"))).unwrap();
    assert_eq!(manifests.objects, read(later).unwrap().objects);
    assert_eq!(manifests.notes.len(), 1);
}

#[test]
fn errors_name_the_file_the_document_and_the_cause() {
    for (from, to, cause) in [
        ("6Gi", "6GB", r#"(StatefulSet db): claim template data: "6GB" is not a size"#),
        ("6Gi", "0", "must be more than zero"),
        ("storage: 6Gi", "size: 6Gi", "it has no resources.requests.storage"),
        ("[ReadWriteOnce]", "[RWO]", r#"access mode "RWO" is not one of"#),
        ("replicas: 3", "replicas: three", "spec.replicas: invalid type"),
        ("replicas: 3", "replicas: -1", "cannot be negative"),
        ("replicas: 3", "replicas: 2000000000", "that makes 2000000000 pods, and the limit is 5000"),
        ("replicas: 3", "replicas: {{ .Values.replicas }}", "`helm template`"),
        (
            "- name: main",
            "- {name: main, resources: {requests: {cpu: 2 cores}}}",
            r#"cpu: "2 cores" is not a quantity"#,
        ),
        ("  name: db\n", "  labels: {}\n", "it has no metadata.name"),
        ("kind: StatefulSet", "kind: Statefulset", "is spelt StatefulSet"),
        ("  name: db\n", "  name: My_DB\n", r#"metadata.name "My_DB": a name has only"#),
        ("kind: StatefulSet", "", "it has no kind"),
        ("apps/v1", "apps/v1beta2", "apps/v1beta2"),
        ("  replicas", "\treplicas", "line 8"),
    ] {
        let error = error(format!("kind: Service\n---\n{}", SET.replace(from, to)));
        assert!(error.starts_with("db.yaml, document 2") && error.contains(cause), "{to}: {error}");
    }
    assert!(error("Error: no such chart").contains("it has no kind"));
    assert!(error("hello").contains("not a Kubernetes object"));
    for content in ["", "# nothing\n---\n", "kind: Service"] {
        assert!(error(content).starts_with("nothing to check"), "{content}");
    }
}

#[test]
fn a_size_in_thousandths_of_a_byte_gets_a_note() {
    let notes = |size| read(SET.replace("6Gi", size)).unwrap().notes;
    assert!(notes("400m")[0].contains("400m, m is a thousandth of a byte"));
    assert!(notes("400M").is_empty());
}

#[test]
fn aliases_cannot_multiply_a_small_file() {
    let level = |level: usize| format!("l{level}: &l{level} [{}]\n", format!("*l{},", level - 1).repeat(9));
    let error = error(format!("kind: Pod\nl0: &l0 [x]\n{}", String::from_iter((1..12).map(level))));
    assert!(error.starts_with("db.yaml, document 1: "), "{error}");
}

#[test]
fn values_that_are_left_out_are_read_as_the_api_server_reads_them() {
    let sparse = SET
        .replace("  name: db\n", "  name: db\n  annotations:\n    note:\n")
        .replace("- name: main", "- {name: main, resources: {requests: {cpu: null}}}");
    let whole = sparse.replace("note:", "note: ''").replace("cpu: null", "");
    assert_eq!(read(sparse).unwrap(), read(whole).unwrap());
}
