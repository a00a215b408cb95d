//! Each program, resolved alone, must get its dependencies with the features that the workspace gives them.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
};

const PROGRAMS: &str = include_str!("../../../deploy/programs.txt");

/// Cargo resolves features twice: for the program, and for the macros and build scripts that make it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    Program,
    Build,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Dependency {
    side: Side,
    name: String,
    version: String,
}

type Resolution = BTreeMap<Dependency, BTreeSet<String>>;

fn resolve(selection: &[&str]) -> Resolution {
    let options = ["--locked", "--target=host-tuple", "--edges=normal,build", "--charset=ascii", "--color=never"];
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.arg("tree").args(options).arg("--format={p};{f}").args(selection).output().expect("cargo runs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    parse(&String::from_utf8_lossy(&output.stdout))
}

fn parse(tree: &str) -> Resolution {
    let mut resolution = Resolution::new();
    // For each ancestor of a line, the side of the children that are being listed.
    let mut sides = Vec::new();
    for line in tree.lines().filter(|line| !line.is_empty()) {
        let entry = line.trim_start_matches(['|', '`', '-', ' ']);
        sides.truncate((line.len() - entry.len()) / "|-- ".len());
        if entry == "[build-dependencies]" {
            sides.push(Side::Build);
            continue;
        }
        let (package, features) = entry.trim_end_matches(" (*)").rsplit_once(';').expect("the format has a semicolon");
        let side = if package.contains("(proc-macro)") { Side::Build } else { *sides.last().unwrap_or(&Side::Program) };
        sides.push(side);
        let (name, rest) = package.split_once(" v").expect("a package has a version");
        let version = rest.split([' ', '+']).next().unwrap_or(rest);
        let features = features.split_terminator(',').map(String::from).collect();
        resolution.insert(Dependency { side, name: name.into(), version: version.into() }, features);
    }
    resolution
}

#[test]
fn each_program_alone_resolves_the_features_of_the_workspace() {
    let workspace = resolve(&["--workspace"]);
    let mut missing = BTreeSet::new();
    for program in PROGRAMS.lines() {
        let alone = resolve(&["--package", program]);
        assert!(alone.keys().any(|found| found.name == "berth-features"), "{program} must depend on berth-features");
        for (dependency, features) in alone {
            let lacking: Vec<_> = workspace[&dependency].difference(&features).collect();
            if !lacking.is_empty() {
                missing.insert(format!("{dependency:?} lacks {lacking:?}"));
            }
        }
    }
    assert!(missing.is_empty(), "run `cargo hakari generate`:\n{}", Vec::from_iter(missing).join("\n"));
}
