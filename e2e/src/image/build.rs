use std::{
    ffi::OsStr,
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::{debian, mirror::Mirror};
use crate::{Tools, tools::cache_directory};

const INPUTS_LABEL: &str = "storage.berth.test.inputs";

/// Runs Docker's client, and returns its standard output, trimmed.
pub fn docker(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
    output(Command::new("docker").args(arguments))
}

pub(super) fn output(command: &mut Command) -> Result<String> {
    let ended = command.stdin(Stdio::null()).output().with_context(|| format!("running {command:?}"))?;
    let (printed, errors) = (String::from_utf8_lossy(&ended.stdout), String::from_utf8_lossy(&ended.stderr));
    ensure!(ended.status.success(), "{command:?} ended with {}:\n{printed}{errors}", ended.status);
    Ok(printed.trim().into())
}

/// A digest of all that an image is made from.
#[derive(Default)]
pub(super) struct Inputs(DefaultHasher);

impl Inputs {
    pub fn value(mut self, value: impl Hash) -> Self {
        value.hash(&mut self.0);
        self
    }

    /// Goes by sizes and times, since the files are large.
    pub fn path(self, path: &Path) -> Result<Self> {
        let metadata = fs::metadata(path).with_context(|| format!("reading {}", path.display()))?;
        let inputs = self.value((path, metadata.len(), metadata.modified()?));
        if !metadata.is_dir() {
            return Ok(inputs);
        }
        let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        entries.sort();
        entries.iter().filter(|entry| !entry.is_symlink()).try_fold(inputs, |inputs, entry| inputs.path(entry))
    }

    pub fn digest(&self) -> String {
        format!("{:016x}", self.0.finish())
    }
}

/// Calls `make` with the tag and a label that the image must carry, unless the image already does.
pub(super) fn unless_current(
    name: &str,
    inputs: &Inputs,
    make: impl FnOnce(&str, &str) -> Result<()>,
) -> Result<String> {
    let (tag, digest) = (format!("localhost/berth-test-{name}:latest"), inputs.digest());
    let cache = cache_directory()?;
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join(format!("image-{name}.lock")))?;
    lock.lock()?;

    let inspect = |format: &str| docker(["image", "inspect", "--format", format, &tag]).ok();
    if inspect(&format!("{{{{index .Config.Labels {INPUTS_LABEL:?}}}}}")).as_ref() != Some(&digest) {
        let outdated = inspect("{{.Id}}");
        eprintln!("Building {tag}");
        make(&tag, &format!("{INPUTS_LABEL}={digest}")).with_context(|| format!("building {tag}"))?;
        if let Some(outdated) = outdated {
            // Docker refuses while a container or another image uses it.
            docker(["image", "rm", &outdated]).ok();
        }
    }
    Ok(tag)
}

/// Builds `context` with BuildKit. The Dockerfile's apt can install these packages, and no others.
pub(super) fn build(context: &Path, tag: &str, label: &str, packages: &[&str], flags: &[String]) -> Result<()> {
    let mut buildx = Command::new(Tools::Buildx.program("docker-buildx")?);
    buildx.args(["build", "--builder=default", "--progress=plain", "--tag", tag, "--label", label]).args(flags);
    let mirror = (!packages.is_empty()).then(|| Mirror::serve(debian::repository(packages)?)).transpose()?;
    if let Some(mirror) = &mirror {
        // Unlike other arguments, a proxy is no part of a layer's cache key, so its port may change.
        buildx.args(["--network=host", "--build-arg=no_proxy=", &format!("--build-arg=http_proxy={}", mirror.url())]);
    }
    output(buildx.arg(context)).map(drop)
}
