use std::collections::BTreeMap;

use berth_k8s::PodObject;
use berth_model::Pod;
use serde::{Deserialize, Serialize};

use super::{BadRequest, Name, reply::write_json};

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
        let mut body = Vec::new();
        write_json(&mut body, &BTreeMap::from([("NodeNameToMetaVictims", &kept)]));
        body
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_slice, json};

    use super::*;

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
