//! Replies to filter and prioritize, in the form of the request.

use serde::Serialize;

use super::{Name, Nodes, Request};

const BY_NAME: &[u8] = br#"{"Nodes":null,"NodeNames":["#;
const WHOLE: &[u8] = br#"{"NodeNames":null,"Nodes":{"items":["#;
/// Not `FailedNodes`, where the scheduler would evict pods to make room that evictions do not make.
const FAILURES: &[u8] = br#","FailedAndUnresolvableNodes":{"#;
const NO_ERROR: &[u8] = br#","Error":""}"#;

/// Why a node does not pass, as JSON: it is escaped once, and written for thousands of nodes.
pub struct Failure(Vec<u8>);

impl Failure {
    pub fn new(text: &str) -> Self {
        let mut json = Vec::new();
        write_json(&mut json, text);
        Self(json)
    }
}

impl Request<'_> {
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

/// The reply to filter that makes the scheduler try the pod again, without preempting for it.
pub fn retry(error: &str) -> Vec<u8> {
    [br#"{"Nodes":null,"NodeNames":null"#, FAILURES, br#"},"Error":"#, &Failure::new(error).0, b"}"].concat()
}

fn write_item(body: &mut Vec<u8>, json: &[u8]) {
    body.extend_from_slice(json);
    body.push(b',');
}

pub(super) fn write_json(body: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    // These types have only text keys, and a vector takes any write.
    _ = serde_json::to_writer(body, value);
}

/// Ends a list or a map whose every item was written with a comma after it.
fn close(body: &mut Vec<u8>, bracket: u8) {
    body.pop_if(|last| *last == b',');
    body.push(bracket);
}
