//! kube-scheduler's extender protocol. Names and whole Nodes are borrowed from the request, never copied.

mod plain;
mod preemption;

use std::{borrow::Cow, sync::OnceLock};

use berth_ledger::Pod;
use berth_objects::PodObject;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use self::plain::PlainNames;
pub use self::preemption::Preemption;

const BY_NAME: &[u8] = br#"{"Nodes":null,"NodeNames":["#;
const WHOLE: &[u8] = br#"{"NodeNames":null,"Nodes":{"items":["#;
/// Not `FailedNodes`, where the scheduler would evict pods to make room that evictions do not make.
const FAILURES: &[u8] = br#","FailedAndUnresolvableNodes":{"#;
const NO_ERROR: &[u8] = br#","Error":""}"#;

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

/// Why a node does not pass, as JSON: it is escaped once, and written for thousands of nodes.
pub struct Failure(Vec<u8>);

impl Failure {
    pub fn new(text: &str) -> Self {
        let mut json = Vec::new();
        write_json(&mut json, text);
        Self(json)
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

    /// The reply to filter that passes every node.
    pub fn unfiltered(&self) -> Vec<u8> {
        match self.nodes {
            Nodes::Plain(names) => [BY_NAME, names.text(), b"]", FAILURES, b"}", NO_ERROR].concat(),
            Nodes::Named | Nodes::Whole(_) => self.filtered(|_| None),
        }
    }

    /// The reply to filter. `failure` gives the reason why the node at a position does not pass.
    pub fn filtered<'t>(&self, failure: impl Fn(usize) -> Option<&'t Failure>) -> Vec<u8> {
        let names = self.names();
        let failed: Vec<_> = (0..names.len()).filter_map(|node| Some((node, failure(node)?))).collect();
        let reasons: usize = failed.iter().map(|(_, failure)| failure.0.len() + 1).sum();
        let mut body = Vec::with_capacity(self.size + reasons + FAILURES.len() + NO_ERROR.len());
        self.write_passing(&mut body, failed.iter().map(|(node, _)| *node));
        body.extend(FAILURES);
        for (node, failure) in failed {
            self.write_name(&mut body, &names[node]);
            body.push(b':');
            body.extend(&failure.0);
            body.push(b',');
        }
        close(&mut body, b'}');
        body.extend(NO_ERROR);
        body
    }

    /// Writes the nodes between the failed ones, whose positions rise.
    fn write_passing(&self, body: &mut Vec<u8>, failed: impl Iterator<Item = usize>) {
        let names = self.names();
        let is_whole = matches!(self.nodes, Nodes::Whole(_));
        body.extend(if is_whole { WHOLE } else { BY_NAME });
        let (mut next, mut offset) = (0, 0);
        for end in failed.chain([names.len()]) {
            let (run, skipped) = (next..end, names.get(end));
            match &self.nodes {
                Nodes::Plain(list) => {
                    let width = |name: &Name<'_>| name.0.len() + r#""","#.len();
                    let length: usize = names[run].iter().map(width).sum();
                    if length > 0 {
                        write_item(body, &list.text()[offset..offset + length - 1]);
                    }
                    offset += length + skipped.map_or(0, width);
                }
                Nodes::Named => names[run].iter().for_each(|name| {
                    write_json(body, name);
                    body.push(b',');
                }),
                Nodes::Whole(nodes) => nodes[run].iter().for_each(|node| write_item(body, node.get().as_bytes())),
            }
            next = end + 1;
        }
        close(body, b']');
        body.extend(is_whole.then_some(b'}'));
    }

    /// The reply to prioritize. Nodes past the end of `scores` get none.
    pub fn scored(&self, scores: &[u8]) -> Vec<u8> {
        const FRAME: usize = r#"{"Host":"","Score":10},"#.len();
        let names = self.names();
        let mut body = Vec::with_capacity(names.iter().map(|name| name.0.len() + FRAME).sum::<usize>() + 2);
        body.push(b'[');
        for (name, score) in names.iter().zip(scores.iter().copied().chain(std::iter::repeat(0))) {
            body.extend_from_slice(br#"{"Host":"#);
            self.write_name(&mut body, name);
            body.extend_from_slice(br#","Score":"#);
            match score {
                0..10 => body.push(b'0' + score),
                _ => write_json(&mut body, &score),
            }
            body.extend_from_slice(b"},");
        }
        close(&mut body, b']');
        body
    }

    #[inline(always)]
    fn write_name(&self, body: &mut Vec<u8>, name: &Name<'_>) {
        if let Nodes::Plain(_) = self.nodes {
            body.push(b'"');
            body.extend_from_slice(name.0.as_bytes());
            body.push(b'"');
        } else {
            write_json(body, name);
        }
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

/// The reply to filter that makes the scheduler try the pod again, without preempting for it.
pub fn retry(error: &str) -> Vec<u8> {
    [br#"{"Nodes":null,"NodeNames":null"#, FAILURES, br#"},"Error":"#, &Failure::new(error).0, b"}"].concat()
}

fn write_item(body: &mut Vec<u8>, json: &[u8]) {
    body.extend_from_slice(json);
    body.push(b',');
}

fn write_json(body: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    // These types have only text keys, and a vector takes any write.
    _ = serde_json::to_writer(body, value);
}

/// Ends a list or a map whose every item was written with a comma after it.
fn close(body: &mut Vec<u8>, bracket: u8) {
    body.pop_if(|last| *last == b',');
    body.push(bracket);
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
