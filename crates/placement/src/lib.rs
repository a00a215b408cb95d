//! Where volumes fit on one node, and how good a node is. Pure functions of their arguments.
//!
//! Fitting is bin packing: a **bin** is a pool, and an **item** is a volume to be made. A pool's **room** is what is
//! free less its reserve, or nothing if it is closed. **Headroom** is what a node certainly takes with no search.
//! To **rank** a node is to work out which classes each of its pools serves. A **refusal** says why nothing fits.

mod any_order;
mod bins;
mod exact;
mod fit;
mod locality;
mod pool_set;
mod rank;
mod refusal;
mod score;
#[cfg(test)]
mod tests;

pub use bins::{Bin, Bins, Chooser, Item};
pub use fit::{Headroom, fits, headroom, pack, screen};
pub use locality::{TOP_SCORE, locality_scores, rank_volume};
pub use pool_set::PoolSet;
pub use rank::{ClassCapacity, class_capacity, rank};
pub use refusal::{Reason, Refusal};
pub use score::{Aim, Gauge, capacity_points};

/// The most new volumes that one pod may ask for.
pub const MAX_CLAIMS_PER_POD: usize = 64;
/// The most steps that one search takes before it refuses.
pub const SEARCH_STEPS: u32 = 20_000;
