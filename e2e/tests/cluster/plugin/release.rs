use std::process::Command;

use anyhow::Result;
use berth_e2e::helm::chart_dir;
use serde_json::{Value, json};

#[test]
fn the_krew_manifest_has_each_archive_under_its_platform() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let archives = ["darwin-arm64", "windows-amd64"]
        .map(|it| directory.path().join(format!("kubectl-berth-1.0.0-rc.1-{it}.tar.gz")));
    archives.iter().try_for_each(|archive| std::fs::write(archive, "abc"))?;
    let output = Command::new(chart_dir().join("../krew.sh"))
        .args(["https://example.com/berth", "1.0.0-rc.1"])
        .args(archives)
        .output()?;
    let manifest: Value = serde_saphyr::from_slice(&output.stdout)?;
    let windows = json!({
        "selector": {"matchLabels": {"os": "windows", "arch": "amd64"}},
        "uri": "https://example.com/berth/releases/download/v1.0.0-rc.1/kubectl-berth-1.0.0-rc.1-windows-amd64.tar.gz",
        "sha256": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
        "bin": "kubectl-berth.exe",
    });
    assert_eq!(
        [&manifest["spec"]["platforms"][0]["bin"], &manifest["spec"]["platforms"][1]],
        [&json!("kubectl-berth"), &windows]
    );
    Ok(())
}
