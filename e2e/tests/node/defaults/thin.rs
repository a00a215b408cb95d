//! An overcommitted thin pool, of 96Mi.

use anyhow::{Context, Result, ensure};
use berth_model::Bytes;

use crate::stage::Stage;

pub async fn comes_back_and_warns(stage: &Stage) -> Result<()> {
    stage.start_pod("churner", "sparse", "100Mi").await?;
    stage.node.exec("churner", "dd if=/dev/zero of=/churner/file bs=1M count=80 conv=fsync").await?;
    let filling = stage.pool_where("sparse/pool", |pool| pool.warning.is_some()).await?;
    ensure!(filling.written_bytes.context("no use is reported")? > Bytes::mib(80), "the pool is {filling:?}");
    let warning = stage.event("churner", "PoolAlmostFull").await?;
    ensure!(warning.contains("85% full"), "the claim is told {warning:?}");

    stage.node.exec("churner", "rm /churner/file").await?;
    let emptied = stage.pool_where("sparse/pool", |pool| pool.written_bytes < Some(Bytes::mib(24))).await?;
    ensure!(emptied.warning.is_none(), "the pool is {emptied:?}");
    stage.node.delete_pod("churner").await
}
