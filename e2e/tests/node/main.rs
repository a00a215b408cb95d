//! Volumes under a real kubelet, on real LVM and Ceph, in VMs. `make test-node` runs it.
//!
//! A guest is slow to boot, so the tests are few, and the scenarios of each share its guests.

mod data;
mod defaults;
mod disks;
mod failover;
mod kinds;
mod network;
mod stage;

use anyhow::Result;
use berth_e2e::take_turn;

#[tokio::test]
async fn an_rbd_volume_moves_from_a_node_that_is_cut_off() -> Result<()> {
    let _turn = take_turn().await;
    failover::run().await
}

#[tokio::test]
async fn local_volumes_on_a_real_node() -> Result<()> {
    let _turn = take_turn().await;
    kinds::run().await
}

#[tokio::test]
async fn the_defaults_are_safe_on_a_real_node() -> Result<()> {
    let _turn = take_turn().await;
    defaults::run().await
}
