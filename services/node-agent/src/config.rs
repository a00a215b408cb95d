//! The configuration file, which is one for all nodes.

mod keep_free;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeSet,
    fmt,
    fs::File,
    io::Read,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use berth_model::{Bytes, MAX_POOLS_PER_NODE, NodeName, PoolName};
pub use keep_free::KeepFree;
use serde::Deserialize;

const MAX_FILE_SIZE: Bytes = Bytes::mib(1);
const MAX_POOL_NAME: usize = 63;

#[derive(Debug, PartialEq, Eq)]
pub struct Config {
    pools: Vec<PoolConfig>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolConfig {
    pub name: PoolName,
    pub directory: PathBuf,
    pub budget: Option<Bytes>,
    pub keep_free: Option<KeepFree>,
    /// `None` for every node.
    pub nodes: Option<Vec<NodeName>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenConfig {
    pools: Vec<WrittenPool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WrittenPool {
    name: String,
    directory: String,
    budget: Option<String>,
    keep_free: Option<String>,
    nodes: Option<Vec<String>>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let mut text = Vec::new();
        File::open(path)?.take(MAX_FILE_SIZE.get() + 1).read_to_end(&mut text)?;
        ensure!(text.len() as u64 <= MAX_FILE_SIZE.get(), "the file is larger than {MAX_FILE_SIZE}");
        Self::parse(&text)
    }

    fn parse(text: &[u8]) -> Result<Self> {
        let written: WrittenConfig = serde_saphyr::from_reader(text)?;
        let pools = written.pools.iter().map(|pool| pool.read().with_context(|| format!("pool {:?}", pool.name)));
        let config = Self { pools: pools.collect::<Result<_>>()? };
        check_together(config.pools.iter().filter(|pool| pool.nodes.is_none()).collect())?;
        let named: BTreeSet<_> = config.pools.iter().flat_map(|pool| &pool.nodes).flatten().collect();
        for node in named {
            check_together(config.pools.iter().filter(|pool| pool.is_on(node)).collect())
                .with_context(|| format!("on node {node}"))?;
        }
        Ok(config)
    }

    /// The pools of one node, or all of them.
    pub fn pools_of(self, node: Option<&NodeName>) -> Vec<PoolConfig> {
        self.pools.into_iter().filter(|pool| node.is_none_or(|node| pool.is_on(node))).collect()
    }
}

impl PoolConfig {
    fn is_on(&self, node: &NodeName) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.contains(node))
    }
}

impl WrittenPool {
    fn read(&self) -> Result<PoolConfig> {
        let name = self.name.trim();
        ensure!(
            is_plain_name(name, MAX_POOL_NAME),
            "a name is 1 to {MAX_POOL_NAME} letters, digits, '-', '_' and '.', and starts with a letter or digit"
        );
        let directory: PathBuf = Path::new(self.directory.trim()).components().collect();
        ensure!(
            directory.is_absolute() && directory.components().all(|part| part != Component::ParentDir),
            "the directory {directory:?} must be an absolute path without \"..\""
        );
        ensure!(directory.parent().is_some(), "the directory must be one of the pool's own, not \"/\"");
        let budget = self.budget.as_deref().map(str::parse::<Bytes>).transpose().context("budget")?;
        if let Some(budget) = budget.filter(|budget| *budget < Bytes::mib(1)) {
            bail!("a budget of {} bytes holds no volume; give a unit, as in 100Gi", budget.get());
        }
        let keep_free = self.keep_free.as_deref().map(str::parse).transpose().context("keepFree")?;
        ensure!(self.nodes.as_ref().is_none_or(|nodes| !nodes.is_empty()), "nodes is empty; leave it out to mean all");
        let nodes = self.nodes.as_ref().map(|nodes| nodes.iter().map(|node| node_name(node)).collect()).transpose()?;
        Ok(PoolConfig { name: name.into(), directory, budget, keep_free, nodes })
    }
}

/// Lower case, as the kubelet registers a host name.
pub fn node_name(text: &str) -> Result<NodeName> {
    let name = text.trim().to_ascii_lowercase();
    ensure!(is_plain_name(&name, 253), "{text:?} is not the name of a node");
    Ok(name.into())
}

/// Whether the text is safe as one component of a path and as a value in a selector.
pub fn is_plain_name(text: &str, limit: usize) -> bool {
    text.len() <= limit
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}

fn check_together(pools: Vec<&PoolConfig>) -> Result<()> {
    ensure!(pools.len() <= MAX_POOLS_PER_NODE, "a node may have {MAX_POOLS_PER_NODE} pools at most");
    for (index, one) in pools.iter().enumerate() {
        for other in &pools[index + 1..] {
            ensure!(one.name != other.name, "two pools are named {:?}", one.name);
            ensure!(
                !one.directory.starts_with(&other.directory) && !other.directory.starts_with(&one.directory),
                "the directories of pools {:?} and {:?} overlap",
                one.name,
                other.name
            );
        }
    }
    Ok(())
}

impl fmt::Display for PoolConfig {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: directory {}", self.name, self.directory.display())?;
        if let Some(budget) = self.budget {
            write!(out, ", budget {}", budget.to_quantity())?;
        }
        if let Some(keep_free) = self.keep_free {
            write!(out, ", keeping {keep_free} free")?;
        }
        match &self.nodes {
            Some(nodes) => write!(out, ", on {}", nodes.iter().map(NodeName::as_str).collect::<Vec<_>>().join(" ")),
            None => write!(out, ", on every node"),
        }
    }
}
