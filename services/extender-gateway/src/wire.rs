//! kube-scheduler's extender protocol. Names and whole Nodes are borrowed from the request, never copied.

use std::{borrow::Cow, collections::BTreeMap};

use berth_ledger::Pod;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::objects::PodObject;

#[derive(Debug, thiserror::Error)]
pub enum BadRequest {
    #[error("the body is not a valid extender request: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the request has no Pod")]
    NoPod,
    #[error("the request has neither NodeNames nor Nodes")]
    NoNodes,
    #[error("item {0} of Nodes is not a Node with a name: {1}")]
    BadNode(usize, serde_json::Error),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl AsRef<str> for Name<'_> {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// A call to filter or prioritize.
pub struct Request<'a> {
    pub pod: Pod,
    pub names: Vec<Name<'a>>,
    /// The same nodes, if the scheduler sent them whole and so expects them back.
    whole: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize, Serialize)]
struct NodeList<'a> {
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

impl<'a> Request<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, BadRequest> {
        // Go reads keys in any case, and schedulers before 1.17 sent them in lower case.
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase", expecting = "an object with Pod and NodeNames or Nodes")]
        struct Arguments<'a> {
            #[serde(alias = "pod")]
            pod: Option<PodObject>,
            #[serde(borrow, alias = "nodes")]
            nodes: Option<NodeList<'a>>,
            #[serde(borrow, alias = "nodenames", alias = "nodeNames")]
            node_names: Option<Vec<Name<'a>>>,
        }
        let Arguments { pod, nodes, node_names } = serde_json::from_slice(body)?;
        let pod = pod.ok_or(BadRequest::NoPod)?.into_pod();
        if let Some(names) = node_names {
            return Ok(Self { pod, names, whole: None });
        }
        let whole = nodes.ok_or(BadRequest::NoNodes)?.items.unwrap_or_default();
        let name = |(position, node): (usize, &&'a RawValue)| {
            name_of(node).map_err(|error| BadRequest::BadNode(position, error))
        };
        Ok(Self { pod, names: whole.iter().enumerate().map(name).collect::<Result<_, _>>()?, whole: Some(whole) })
    }

    /// The reply to filter. `failure` gives the reason why the node at a position does not pass.
    pub fn filtered<'t>(&self, failure: impl Fn(usize) -> Option<&'t str>) -> Vec<u8> {
        let positions = || 0..self.names.len();
        let passing = || positions().filter(|node| failure(*node).is_none());
        let reply = FilterReply {
            nodes: self
                .whole
                .as_ref()
                .map(|whole| NodeList { items: Some(passing().map(|node| whole[node]).collect()) }),
            node_names: self.whole.is_none().then(|| passing().map(|node| &self.names[node]).collect()),
            failed_and_unresolvable_nodes: positions()
                .filter_map(|node| Some((&self.names[node], failure(node)?)))
                .collect(),
            error: "",
        };
        encode(&reply, self.names.len())
    }

    pub fn scored(&self, scores: &[u8]) -> Vec<u8> {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct HostPriority<'a> {
            host: &'a Name<'a>,
            score: u8,
        }
        let scores = scores.iter().copied().chain(std::iter::repeat(0));
        let priorities: Vec<_> =
            self.names.iter().zip(scores).map(|(host, score)| HostPriority { host, score }).collect();
        encode(&priorities, priorities.len())
    }
}

fn name_of(node: &RawValue) -> serde_json::Result<Name<'_>> {
    #[derive(Deserialize)]
    struct Node<'a> {
        #[serde(borrow)]
        metadata: Metadata<'a>,
    }
    #[derive(Deserialize)]
    struct Metadata<'a> {
        #[serde(borrow)]
        name: Name<'a>,
    }
    serde_json::from_str(node.get()).map(|node: Node| node.metadata.name)
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct FilterReply<'a> {
    nodes: Option<NodeList<'a>>,
    node_names: Option<Vec<&'a Name<'a>>>,
    /// Not `FailedNodes`, where the scheduler would evict pods to make room that evictions do not make.
    #[serde(serialize_with = "as_map")]
    failed_and_unresolvable_nodes: Vec<(&'a Name<'a>, &'a str)>,
    error: &'a str,
}

fn as_map<S: Serializer>(pairs: &[(&Name<'_>, &str)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().copied())
}

/// The reply to filter that makes the scheduler try the pod again, without preempting for it.
pub fn retry(error: &str) -> Vec<u8> {
    encode(&FilterReply { error, ..FilterReply::default() }, 0)
}

/// A call to preempt.
pub struct Preemption<'a> {
    pub pod: Pod,
    pub names: Vec<Name<'a>>,
    victims: Vec<Victims>,
}

#[derive(Default, Deserialize, Serialize)]
struct Victims {
    #[serde(rename = "Pods", alias = "pods")]
    pods: Option<Vec<Victim>>,
    #[serde(default, rename = "NumPDBViolations", alias = "numPDBViolations")]
    violations: i64,
}

/// Read from a whole Pod or from its UID alone; always written as the UID alone.
#[derive(Deserialize, Serialize)]
struct Victim {
    #[serde(default, rename = "UID", alias = "uid")]
    uid: String,
    #[serde(default, skip_serializing)]
    metadata: Option<Box<Victim>>,
}

impl<'a> Preemption<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, BadRequest> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase", expecting = "an object with Pod and the victims by node")]
        struct Arguments<'a> {
            #[serde(alias = "pod")]
            pod: Option<PodObject>,
            #[serde(borrow, alias = "nodeNameToVictims")]
            node_name_to_victims: Option<BTreeMap<Name<'a>, Option<Victims>>>,
            #[serde(borrow, alias = "nodeNameToMetaVictims")]
            node_name_to_meta_victims: Option<BTreeMap<Name<'a>, Option<Victims>>>,
        }
        let arguments: Arguments = serde_json::from_slice(body)?;
        let pod = arguments.pod.ok_or(BadRequest::NoPod)?.into_pod();
        let by_node = arguments.node_name_to_meta_victims.into_iter().chain(arguments.node_name_to_victims).flatten();
        let (names, mut victims): (_, Vec<Victims>) =
            by_node.map(|(node, victims)| (node, victims.unwrap_or_default())).unzip();
        for victim in victims.iter_mut().flat_map(|victims| victims.pods.iter_mut().flatten()) {
            if let Some(metadata) = victim.metadata.take() {
                victim.uid = metadata.uid;
            }
        }
        Ok(Self { pod, names, victims })
    }

    /// The reply: the nodes that are kept, each with its victims as they were.
    pub fn keeping(&self, keeps: impl Fn(usize) -> bool) -> Vec<u8> {
        let kept = (0..self.names.len()).filter(|node| keeps(*node));
        let kept: BTreeMap<_, _> = kept.map(|node| (&self.names[node], &self.victims[node])).collect();
        encode(&BTreeMap::from([("NodeNameToMetaVictims", &kept)]), kept.len())
    }
}

fn encode(reply: &impl Serialize, nodes: usize) -> Vec<u8> {
    const BYTES_PER_NODE: usize = 48;
    let mut body = Vec::with_capacity(128 + nodes * BYTES_PER_NODE);
    // These types have only text keys, and a vector takes any write.
    _ = serde_json::to_writer(&mut body, reply);
    body
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_slice, json};

    use super::*;

    fn filter(request: Value) -> Result<Value, String> {
        let body = request.to_string();
        let request = Request::parse(body.as_bytes()).map_err(|error| error.to_string())?;
        Ok(from_slice(&request.filtered(|node| (node == 1).then_some("full"))).unwrap())
    }

    #[test]
    fn the_reply_has_the_form_of_the_request() {
        let by_name = filter(json!({"Pod": {}, "Nodes": null, "NodeNames": ["a\"", "b"]})).unwrap();
        let failed = json!({"b": "full"});
        assert_eq!(
            by_name,
            json!({"Nodes": null, "NodeNames": ["a\""], "FailedAndUnresolvableNodes": failed, "Error": ""})
        );
        let node = |name| json!({"metadata": {"name": name}, "status": {"fromTheFuture": 1}});
        let whole = filter(json!({"pod": {}, "nodes": {"items": [node("a"), node("b")]}})).unwrap();
        assert_eq!((&whole["Nodes"], &whole["NodeNames"]), (&json!({"items": [node("a")]}), &Value::Null));
    }

    #[test]
    fn a_malformed_request_names_the_cause() {
        for (request, cause) in [
            (json!(7), "expected an object with Pod"),
            (json!({"NodeNames": []}), "has no Pod"),
            (json!({"Pod": {}}), "neither NodeNames nor Nodes"),
            (json!({"Pod": {}, "NodeNames": [1]}), "expected a string"),
            (json!({"Pod": {}, "Nodes": {"items": [{"metadata": {}}]}}), "item 0 of Nodes is not a Node with a name"),
        ] {
            let error = filter(request).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn victims_come_back_as_uids_whichever_way_they_came() {
        let victims = |pod| json!({"a": {"Pods": [pod], "NumPDBViolations": 2}, "b": {"Pods": null}});
        for request in [
            json!({"Pod": {}, "NodeNameToMetaVictims": victims(json!({"UID": "u"})), "NodeNameToVictims": null}),
            json!({"Pod": {}, "NodeNameToVictims": victims(json!({"metadata": {"uid": "u", "name": "n"}, "spec": {}}))}),
        ] {
            let reply = Preemption::parse(request.to_string().as_bytes()).unwrap().keeping(|node| node == 0);
            let kept = json!({"a": {"Pods": [{"UID": "u"}], "NumPDBViolations": 2}});
            assert_eq!(from_slice::<Value>(&reply).unwrap(), json!({"NodeNameToMetaVictims": kept}));
        }
    }
}
