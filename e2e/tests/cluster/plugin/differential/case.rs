//! One random cluster, and its workloads.

use std::fmt;

use berth_e2e::fixtures;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::plugin::fit::{HOSTNAME, REQUIRED};

const ZONE: &str = "topology.kubernetes.io/zone";
/// With their pools. A case sizes the pools by their reserves.
pub const NODES: [(&str, &[&str]); 5] =
    [("n0", &["a"]), ("n1", &["a"]), ("n2", &["a"]), ("n3", &["a", "b"]), ("n4", &["a", "b"])];
/// In Mi, as all sizes here are.
pub const BUDGET: u64 = 256;

pub struct Case {
    pub nodes: Vec<NodeCase>,
    pub sets: Vec<Value>,
}

pub struct NodeCase {
    pub rooms: Vec<u64>,
    pub cpus: u32,
    /// A patch of the Node.
    pub settings: Value,
}

impl Case {
    pub fn new(random: &mut Rng) -> Self {
        let (zones, most_room) = (random.usize(2..=3), random.u64(30..120));
        let node = |(_, pools): &(_, &[_])| {
            let zone = (random.u8(..16) > 0).then(|| format!("z{}", random.usize(..zones)));
            let taints = (random.u8(..6) == 0).then(|| json!([{"key": "own", "effect": "NoSchedule"}]));
            NodeCase {
                rooms: pools.iter().map(|_| random.u64(4..most_room)).collect(),
                cpus: random.u32(2..=6),
                settings: json!({"metadata": {"labels": {ZONE: zone}}, "spec": {"taints": taints, "unschedulable": random.u8(..12) == 0}}),
            }
        };
        let nodes = NODES.iter().map(node).collect();
        Self { nodes, sets: (0..random.usize(1..=3)).map(|number| set(random, number)).collect() }
    }

    pub fn pods(&self) -> usize {
        self.sets.iter().filter_map(|set| set["spec"]["replicas"].as_u64()).sum::<u64>() as usize
    }
}

impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for ((name, _), NodeCase { rooms, cpus, settings }) in NODES.iter().zip(&self.nodes) {
            write!(out, "\n{name}: {rooms:?}Mi, {cpus} CPUs, {settings}")?;
        }
        self.sets.iter().try_for_each(|set| write!(out, "\n{}", set["spec"]))
    }
}

fn set(random: &mut Rng, number: usize) -> Value {
    let (name, sizes) =
        (format!("s{number}"), Vec::from_iter((0..random.usize(1..=3)).map(|_| format!("{}Mi", random.u32(2..16)))));
    let mut set =
        fixtures::stateful_set(&name, random.u32(1..=4), "any", &Vec::from_iter(sizes.iter().map(String::as_str)));
    let pod = &mut set["spec"]["template"]["spec"];
    pod["containers"][0]["resources"] = json!({"requests": {"cpu": format!("{}m", 250 * random.u32(1..=5))}});
    let term = |random: &mut Rng, app: &str| {
        let key = [ZONE, HOSTNAME][random.usize(..2)];
        json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key})
    };
    let earlier = format!("s{}", random.usize(..=number));
    if random.bool() {
        let mut rule = term(random, &name);
        (rule["maxSkew"], rule["whenUnsatisfiable"]) =
            (json!(1 + u8::from(random.u8(..4) == 0)), json!("DoNotSchedule"));
        rule["nodeTaintsPolicy"] = json!(["Honor", "Ignore"][random.usize(..2)]);
        rule["minDomains"] = json!((random.u8(..8) == 0).then_some(3));
        pod["topologySpreadConstraints"] = json!([rule]);
    }
    match random.u8(..10) {
        0 | 1 => pod["affinity"] = json!({"podAntiAffinity": {REQUIRED: [term(random, &earlier)]}}),
        2 => pod["affinity"] = json!({"podAffinity": {REQUIRED: [term(random, &earlier)]}}),
        3 => {
            let terms = json!([{"matchExpressions": [{"key": ZONE, "operator": "NotIn", "values": ["z0"]}]}]);
            pod["affinity"] = json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}});
        }
        _ => {}
    }
    if random.u8(..3) == 0 {
        pod["tolerations"] = json!([{"key": "own", "operator": "Exists"}]);
    }
    set
}
