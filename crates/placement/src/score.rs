//! The capacity policy's share of the extender's score.

use berth_model::{Bytes, Policy};

/// How strongly a pod asks for some nodes over others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Preferences {
    #[default]
    None,
    /// A preferred affinity of less than full weight, or a soft spread constraint.
    Light,
    /// A preferred affinity or anti-affinity of weight 100.
    Full,
}

impl Preferences {
    /// At extender weight 5 a point is worth 50, against at most 200 for an affinity. The scheduler scales affinity
    /// to the spread among nodes, so the step between two nodes can be far smaller, and no point is safely below it.
    pub fn points(self) -> u8 {
        match self {
            Self::None => 3,
            Self::Light => 1,
            Self::Full => 0,
        }
    }
}

/// A score for each node, from the room that it has left. Only the best nodes get the top score.
pub fn capacity_scores(rooms: &[Bytes], policy: Policy, preferences: Preferences) -> impl Iterator<Item = u8> {
    let most = rooms.iter().copied().max().unwrap_or_default();
    let least = rooms.iter().copied().min().unwrap_or_default();
    let points = f64::from(preferences.points());
    rooms.iter().map(move |room| {
        let (merit, best) = match policy {
            Policy::Spread => (*room, most),
            // Measured over the range, or packing would never start among nodes that are almost alike.
            Policy::Binpack => (most - *room, most - least),
        };
        if merit == best { points as u8 } else { (points * (merit.get() as f64 / best.get() as f64)) as u8 }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scores(rooms: [u64; 4], policy: Policy, preferences: Preferences) -> Vec<u8> {
        capacity_scores(&rooms.map(Bytes::gib), policy, preferences).collect()
    }

    #[test]
    fn spread_favours_room_and_binpack_the_lack_of_it() {
        assert_eq!(scores([100, 99, 40, 0], Policy::Spread, Preferences::None), [3, 2, 1, 0]);
        assert_eq!(scores([100, 100, 99, 100], Policy::Binpack, Preferences::None), [0, 0, 3, 0]);
        assert_eq!(scores([0; 4], Policy::Spread, Preferences::None), [3; 4]);
    }

    #[test]
    fn the_pods_own_preferences_come_first() {
        assert_eq!(scores([400, 32, 32, 1], Policy::Spread, Preferences::Light), [1, 0, 0, 0]);
        assert_eq!(scores([400, 32, 32, 1], Policy::Spread, Preferences::Full), [0; 4]);
    }
}
