//! Questions about nodes and workloads that do not exist, and about nodes that will not.

use clap::Parser;
use serde_json::json;

use crate::{
    fit::{
        Args,
        manifests::{Manifests, Object},
        nodes,
        plan::plan,
        report::Fit,
    },
    state::State,
    trial::{Verdict, fixtures::*},
};

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    args: Args,
}

fn ask(mut state: State, line: &str) -> anyhow::Result<Fit> {
    let args = Line::try_parse_from(["fit"].into_iter().chain(line.split(' ')))?.args;
    let objects = Vec::from_iter(args.sketch.workload("shop")?.map(|it| Object::Workload(it.into())));
    args.add_node.iter().try_for_each(|addition| nodes::add(&mut state, addition))?;
    plan(Manifests { objects, ..Manifests::default() }, state, &args.without_node)
}

/// Node c1 is nearly full, and cordoned.
fn cluster() -> State {
    let objects =
        [&bound("old", "450Gi", "c1")[..], &[with(&node("c1"), [("spec/unschedulable", json!(true))])]].concat();
    state(&[("a1", &[500]), ("b1", &[500]), ("c1", &[500])], &objects)
}

#[test]
fn claims_are_asked_about_without_a_manifest_and_new_nodes_are_empty() {
    let verdict = |more: &str| {
        ask(cluster(), &format!("--claims 300Gi,100GiB:fast --replicas 3 --spread {ZONE}{more}")).unwrap().verdict
    };
    assert_eq!(verdict(""), Verdict::DoesNotFit);
    assert_eq!(verdict(" --add-node like=a1,count=5"), Verdict::DoesNotFit, "they are in the wrong zone");
    assert_eq!(verdict(" --add-node like=c1"), Verdict::Fits);
    for (line, cause) in [
        ("--claims 300", "give a unit"),
        ("--claims 1Gi --add-node like=z", "node z does not exist"),
        ("--claims 1Gi --add-node count=2", "like=NODE"),
    ] {
        assert!(ask(cluster(), line).unwrap_err().to_string().contains(cause), "{line}");
    }
}

#[test]
fn without_a_node_its_volumes_need_room_too() {
    let lost = ask(cluster(), "--without-node c1").unwrap();
    assert!(
        lost.fits
            && words(&lost).contains("pvc/old fits a1 450Gi")
            && words(&lost).contains("the only copy of 1 volume (450Gi)"),
        "{}",
        words(&lost)
    );
    let verdict = |line| ask(cluster(), line).unwrap().verdict;
    assert_eq!(verdict("--without-node c1 --claims 400Gi"), Verdict::Fits);
    assert_eq!(verdict("--without-node c1,b1 --claims 400Gi"), Verdict::DoesNotFit);
}
