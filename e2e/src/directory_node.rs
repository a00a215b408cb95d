use std::path::PathBuf;

use anyhow::Result;
use berth_crds::Layout;
use serde_json::{Value, json};

use crate::{Cluster, Program, Service, fixtures};

/// A node whose real agent serves directory pools.
pub struct DirectoryNode {
    pub name: String,
    pub agent: Service,
    /// The agent's configuration file.
    pub config: PathBuf,
    pools: PathBuf,
}

impl DirectoryNode {
    pub fn pool_path(&self, pool: &str) -> PathBuf {
        self.pools.join(pool)
    }

    pub fn volume_path(&self, pool: &str, volume: &str) -> PathBuf {
        self.pool_path(pool).join("volumes").join(volume)
    }
}

impl Cluster {
    /// Adds a node and starts its agent. Each pool is a name and a budget, which the disk must have room for.
    /// Its volumes are subdirectories, so that a test can put files in them.
    pub async fn add_directory_node(&self, name: &str, pools: &[(&str, &str)]) -> Result<DirectoryNode> {
        self.add_node_with(name, pools, Some(Layout::Directory)).await
    }

    /// As [`Self::add_directory_node`], with the layout that a pool has by default.
    pub async fn add_image_node(&self, name: &str, pools: &[(&str, &str)]) -> Result<DirectoryNode> {
        self.add_node_with(name, pools, None).await
    }

    async fn add_node_with(&self, name: &str, pools: &[(&str, &str)], layout: Option<Layout>) -> Result<DirectoryNode> {
        self.create(fixtures::node(name)).await?;
        let home = format!("nodes/{}", berth_crds::topology_value(name));
        let pool = |(pool, budget): &(&str, &str)| {
            let directory = self.sandbox.directory(&format!("{home}/pools/{pool}"))?;
            Ok(json!({"name": pool, "directory": directory, "layout": layout, "budget": budget, "keepFree": 0}))
        };
        let directory = self.sandbox.directory(&format!("{home}/pools"))?;
        let config = json!({"pools": pools.iter().map(pool).collect::<Result<Value>>()?});
        let config = self.sandbox.write(&format!("{home}/agent.json"), config.to_string())?;
        let agent = self.service(Program::Agent)?.env("BERTH_NODE_NAME", name).env("BERTH_CONFIG", &config);
        Ok(DirectoryNode { name: name.into(), agent: agent.start().await?, config, pools: directory })
    }
}
