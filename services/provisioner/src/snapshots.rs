//! Snapshots of both drivers' volumes. The cluster's snapshot-controller binds each VolumeSnapshot to a **content**, and
//! this does the driver's part for that content, as CSI's sidecar would.
//!
//! A local snapshot is a LocalVolume that begins as a copy and is never published, so it takes room as any volume does.
//! Its **handle** is its first name. It keeps that handle when an evacuation gives it a further copy on another node.

pub mod api;
pub mod contents;
pub mod placement;
pub mod volumes;
