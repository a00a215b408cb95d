use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use serde_json::json;

use super::{
    build::{build, output, unless_current},
    debian::base_and_inputs,
};

/// An image that takes the place of one from a registry. Its steps are applied in order to [`super::base`].
#[must_use]
pub struct StandIn {
    name: String,
    instructions: Vec<String>,
    packages: Vec<String>,
    /// In the build's context, each is named by its position.
    sources: Vec<Source>,
}

#[derive(Hash)]
enum Source {
    Path(PathBuf),
    Script(String),
}

impl StandIn {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), instructions: Vec::new(), packages: Vec::new(), sources: Vec::new() }
    }

    /// Installs Debian's packages, with their maintainer scripts.
    pub fn packages(mut self, names: &[&str]) -> Self {
        self.packages.extend(names.iter().map(ToString::to_string));
        let install = "DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends";
        self.instruction(&format!("RUN apt-get update && {install} {}", names.join(" ")))
    }

    /// Copies a file, or what a directory holds. Links inside a directory stay links.
    pub fn copy(self, from: impl AsRef<Path>, to: &str) -> Self {
        self.add(Source::Path(from.as_ref().into()), to)
    }

    /// Adds an executable file.
    pub fn script(self, path: &str, text: &str) -> Self {
        self.add(Source::Script(text.into()), path)
    }

    /// Adds a line to the Dockerfile.
    pub fn instruction(mut self, line: &str) -> Self {
        self.instructions.push(line.into());
        self
    }

    pub fn build(self) -> Result<String> {
        let (base, inputs) = base_and_inputs()?;
        let inputs = inputs.value((&self.instructions, &self.sources));
        let inputs = self.sources.iter().try_fold(inputs, |inputs, source| match source {
            Source::Path(path) => inputs.path(path),
            Source::Script(_) => Ok(inputs),
        })?;
        unless_current(&self.name, &inputs, |tag, label| {
            let context = tempfile::tempdir()?;
            fs::write(context.path().join("Dockerfile"), format!("FROM {base}\n{}\n", self.instructions.join("\n")))?;
            for (position, source) in self.sources.iter().enumerate() {
                source.write(&context.path().join(position.to_string()))?;
            }
            let packages: Vec<_> = self.packages.iter().map(String::as_str).collect();
            build(context.path(), tag, label, &packages, &[])
        })
    }

    fn add(mut self, source: Source, to: &str) -> Self {
        let copy = format!("COPY {}", json!([self.sources.len().to_string(), to]));
        self.sources.push(source);
        self.instruction(&copy)
    }
}

impl Source {
    fn write(&self, to: &Path) -> Result<()> {
        match self {
            Self::Path(from) => output(Command::new("cp").arg("--archive").arg(from.canonicalize()?).arg(to)).map(drop),
            Self::Script(text) => {
                fs::write(to, text)?;
                Ok(fs::set_permissions(to, fs::Permissions::from_mode(0o755))?)
            }
        }
    }
}
