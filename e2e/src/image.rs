//! Container images for tests, made with no registry: Berth's own from the real Dockerfile, and stand-ins for others.
//!
//! Each `build` blocks, and returns the image's tag. It does nothing if the image exists and its inputs are unchanged.

mod build;
mod debian;
mod mirror;
mod stand_in;
mod target;

pub use build::docker;
pub use debian::base;
pub use stand_in::StandIn;
pub use target::Target;
