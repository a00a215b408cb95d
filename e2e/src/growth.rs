//! Weeks of capacity history, for a cluster that is seconds old.

use anyhow::{Result, ensure};
use berth_model::Bytes;

use crate::{Postgres, eventually};

/// The samples lie half an hour further back, so that each stays in its hour while a test runs.
const BACK_DATE: &str = "
    INSERT INTO capacity_samples
        (time, id, node, pool_id, pool_name, driver, kind, health, cordoned, removed,
         size_bytes, free_bytes, reserve_bytes)
    SELECT now() - (hours + 0.5) * interval '1 hour', gen_random_uuid(), node, pool_id, pool_name, driver, kind, health,
           cordoned, false, size_bytes, free_bytes + more_free, reserve_bytes
    FROM current_pools, unnest($3, $4) AS past (hours, more_free) WHERE node = $1 AND pool_name = $2";

/// Gives a pool a past of steady growth that ends at its present figures. Waits for its first sample.
pub async fn seed_growth(postgres: &Postgres, node: &str, pool_name: &str, per_day: Bytes, days: i32) -> Result<()> {
    let past = (1..=days * 24).map(|hours| (hours, Bytes::new(per_day.get() * u64::from(hours.unsigned_abs()) / 24)));
    seed_past(postgres, node, pool_name, &Vec::from_iter(past)).await
}

/// As [`seed_growth`], with a sample for each pair: how many hours ago, and how much more was free than now.
pub async fn seed_past(postgres: &Postgres, node: &str, pool_name: &str, past: &[(i32, Bytes)]) -> Result<()> {
    let hours = Vec::from_iter(past.iter().map(|(hours, _)| *hours));
    let more_free = past.iter().map(|(_, bytes)| i64::try_from(bytes.get())).collect::<Result<Vec<_>, _>>()?;
    eventually(&format!("a sample of {pool_name} on {node}"), async || {
        let insert = sqlx::query(BACK_DATE).bind(node).bind(pool_name).bind(&hours).bind(&more_free);
        ensure!(insert.execute(&mut postgres.connect().await?).await?.rows_affected() > 0, "there is none");
        Ok(())
    })
    .await
}
