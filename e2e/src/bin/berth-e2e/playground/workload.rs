//! A few StatefulSets that grow and shrink for ever. A pod's volumes go with it.

use std::time::Duration;

use anyhow::Result;
use berth_e2e::{Objects, fixtures};
use berth_model::Bytes;
use serde_json::{Value, json};

use super::{
    layout::{BULK, FAST, Pool, WORKLOAD_NAMESPACE},
    rounds,
};

const PAUSE: Duration = Duration::from_secs(10);

struct App {
    name: &'static str,
    pool: Pool,
    claims: &'static [Bytes],
    /// The replicas of each round, over and over. The lengths have no common factor, so the mix keeps changing.
    replicas: &'static [u32],
}

const APPS: [App; 4] = [
    App { name: "database", pool: FAST, claims: &[Bytes::mib(64), Bytes::mib(16)], replicas: &[2, 2, 3, 3, 3, 2, 1] },
    App { name: "queue", pool: FAST, claims: &[Bytes::mib(32)], replicas: &[1, 4, 4, 2, 0] },
    App { name: "archive", pool: BULK, claims: &[Bytes::mib(192)], replicas: &[1, 1, 2, 2, 3, 3, 4, 4, 2] },
    App { name: "too-large", pool: BULK, claims: &[Bytes::mib(320); 2], replicas: &[0, 1, 0, 0, 0, 0, 0, 0] },
];

pub async fn run(cluster: &Objects) -> Result<()> {
    rounds::repeat(PAUSE, async |round| {
        for app in &APPS {
            cluster.apply(app.in_round(round)).await?;
        }
        Ok(())
    })
    .await
}

impl App {
    fn in_round(&self, round: u64) -> Value {
        let replicas = self.replicas[round as usize % self.replicas.len()];
        let sizes: Vec<_> = self.claims.iter().map(|size| size.to_quantity()).collect();
        let sizes: Vec<_> = sizes.iter().map(String::as_str).collect();
        let mut set = fixtures::stateful_set(self.name, replicas, self.pool.name, &sizes);
        set["metadata"]["namespace"] = json!(WORKLOAD_NAMESPACE);
        set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenScaled": "Delete", "whenDeleted": "Delete"});
        set
    }
}
