//! kube-scheduler's extender protocol. Names and whole Nodes are borrowed from the request, never copied.

mod plain;
mod preemption;
mod reply;

use std::{borrow::Cow, sync::OnceLock};

use berth_k8s::PodObject;
use berth_model::Pod;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use self::plain::PlainNames;
pub use self::{
    preemption::Preemption,
    reply::{Failure, retry},
};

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
    nodes: Nodes<'a>,
    names: OnceLock<Vec<Name<'a>>>,
    size: usize,
}

/// How the nodes were sent, which is how the scheduler expects them back.
enum Nodes<'a> {
    Plain(PlainNames<'a>),
    Named,
    Whole(Vec<&'a RawValue>),
}

#[derive(Deserialize)]
struct NodeList<'a> {
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

impl<'a> Request<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, BadRequest> {
        let Some((rest, names)) = PlainNames::cut_from(body) else { return Self::from_json(body) };
        let pod = Request::from_json(&rest)?.pod;
        Ok(Self { pod, nodes: Nodes::Plain(names), names: OnceLock::new(), size: body.len() })
    }

    fn from_json(body: &'a [u8]) -> Result<Self, BadRequest> {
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
            return Ok(Self { pod, nodes: Nodes::Named, names: names.into(), size: body.len() });
        }
        let whole = nodes.ok_or(BadRequest::NoNodes)?.items.unwrap_or_default();
        let name = |(position, node): (usize, &&'a RawValue)| {
            name_of(node).map_err(|error| BadRequest::BadNode(position, error))
        };
        let names: Vec<_> = whole.iter().enumerate().map(name).collect::<Result<_, _>>()?;
        Ok(Self { pod, nodes: Nodes::Whole(whole), names: names.into(), size: body.len() })
    }

    pub fn names(&self) -> &[Name<'a>] {
        self.names.get_or_init(|| match self.nodes {
            Nodes::Plain(names) => names.split(|name| Name(name.into())),
            Nodes::Named | Nodes::Whole(_) => Vec::new(),
        })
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_slice, json};

    use super::*;

    fn filter(request: Value) -> Result<Value, String> {
        let body = request.to_string();
        let request = Request::parse(body.as_bytes()).map_err(|error| error.to_string())?;
        let full = Failure::new("full");
        Ok(from_slice(&request.filtered(|node| (node == 1).then_some(&full))).unwrap())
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
    fn the_schedulers_own_spelling_gets_the_same_replies_as_any_other() {
        let own = b"{\"Pod\":{},\"Nodes\":null,\"NodeNames\":[\"a\",\"bb\",\"\",\"d.e\"]}\n";
        let other = br#"{"NodeNames": ["\u0061", "bb", "", "d.e"], "Pod": {}}"#;
        let (own, other) = (Request::parse(own).unwrap(), Request::parse(other).unwrap());
        assert!(matches!((&own.nodes, &other.nodes), (Nodes::Plain(_), Nodes::Named)));
        let full = Failure::new("\"full\"");
        for failing in 0..16 {
            let [own, other] =
                [&own, &other].map(|ask| ask.filtered(|node| (failing >> node & 1 == 1).then_some(&full)));
            assert_eq!(from_slice::<Value>(&own).unwrap(), from_slice::<Value>(&other).unwrap());
        }
        assert_eq!((own.unfiltered(), other.unfiltered()), (own.filtered(|_| None), own.filtered(|_| None)));
        assert_eq!(own.scored(&[10, 3]), other.scored(&[10, 3]));
        let scores =
            [("a", 10), ("bb", 3), ("", 0), ("d.e", 0)].map(|(host, score)| json!({"Host": host, "Score": score}));
        assert_eq!(from_slice::<Value>(&own.scored(&[10, 3])).unwrap(), json!(scores));
    }
}
