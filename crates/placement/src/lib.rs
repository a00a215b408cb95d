//! Where volumes fit on one node, and how good a node is. Pure functions of their arguments.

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
pub use score::{Preferences, capacity_scores};

/// The most new volumes that one pod may ask for.
pub const MAX_CLAIMS_PER_POD: usize = 64;
/// The most steps that one search takes before it refuses.
pub const SEARCH_STEPS: u32 = 20_000;
