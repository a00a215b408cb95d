//! Volumes under a real kubelet, on real LVM and Ceph, in VMs. `make test-node` runs it.
//!
//! A guest is slow to boot, so the tests are few, and the scenarios of each share its guests.

mod data;
mod defaults;
mod disks;
mod failover;
mod kinds;
mod moves;
mod network;
mod stage;
