use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use super::build::{Inputs, docker, output, unless_current};
use crate::tools::{cached, private_apt};

const RECIPE: &str = include_str!("debian.sh");

/// Stands in for Debian's slim image, with this machine's release of Debian.
pub fn base() -> Result<String> {
    let archive = base_files()?.join("root.tar");
    unless_current("debian", &Inputs::default().path(&archive)?, |tag, label| {
        let path = "--change=ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
        let label = format!("--change=LABEL {label}");
        docker(["import", path, &label, r#"--change=CMD ["bash"]"#, &archive.to_string_lossy(), tag]).map(drop)
    })
}

/// The base image, and the start of the inputs of an image that is built on it.
pub(super) fn base_and_inputs() -> Result<(String, Inputs)> {
    let base = base()?;
    let id = docker(["image", "inspect", "--format={{.Id}}", &base])?;
    Ok((base, Inputs::default().value(id)))
}

/// A directory that has these packages, all that the base image lacks for them, and an index.
pub(super) fn repository(packages: &[&str]) -> Result<PathBuf> {
    let status = base_files()?.join("status");
    let name = format!("packages-{}", Inputs::default().path(&status)?.value(packages).digest());
    let arguments = [OsStr::new("repository"), status.as_os_str()].into_iter().chain(packages.iter().map(OsStr::new));
    cached(&name, "packages", |to| follow_recipe(to, arguments))
}

fn base_files() -> Result<PathBuf> {
    let name = format!("debian-{}", Inputs::default().value(RECIPE).digest());
    cached(&name, "", |to| follow_recipe(to, ["base"]))
}

fn follow_recipe(directory: &Path, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<()> {
    private_apt(directory)?;
    output(Command::new("bash").args(["-c", RECIPE, "debian.sh"]).arg(directory).args(arguments)).map(drop)
}
