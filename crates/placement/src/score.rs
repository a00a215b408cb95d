//! The capacity policy's share of the extender's score.

use berth_model::{Bytes, Policy, Preferences};

/// The top score that capacity may give.
///
/// At extender weight 5 a point is worth 50, against at most 200 for an affinity. The scheduler scales affinity
/// to the spread among nodes, so the step between two nodes can be far smaller, and no point is safely below it.
pub fn capacity_points(preferences: Preferences) -> u8 {
    match preferences {
        Preferences::None => 3,
        Preferences::Light => 1,
        Preferences::Full => 0,
    }
}

/// A score for each node, from the room that it has left. Only the best nodes get the top score.
pub fn capacity_scores(rooms: &[Bytes], policy: Policy, preferences: Preferences) -> impl Iterator<Item = u8> {
    let most = rooms.iter().copied().max().unwrap_or_default();
    let least = rooms.iter().copied().min().unwrap_or_default();
    let points = f64::from(capacity_points(preferences));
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
