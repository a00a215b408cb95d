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

/// How full a node or a pool is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gauge {
    pub room: Bytes,
    /// The room, and what is used or held.
    pub size: Bytes,
}

/// What a policy looks for in a place for some bytes, given how full all the places are.
#[derive(Clone, Copy, Debug)]
pub enum Aim {
    Roomiest,
    Tightest,
    /// The place that they leave emptiest. With `spares_empty`, few are left that could take a very large volume.
    Emptiest {
        bytes: Bytes,
        spares_empty: bool,
    },
}

impl Aim {
    /// Spreading leaves volumes room to grow. Carried on, it would wear every gap down until no large volume fits.
    pub fn of(policy: Policy, bytes: Bytes, places: impl Iterator<Item = Gauge>) -> Self {
        match policy {
            Policy::Spread => return Self::Roomiest,
            Policy::Binpack => return Self::Tightest,
            Policy::Balanced => {}
        }
        let (mut used, mut size, mut count, mut empty) = (bytes, Bytes::ZERO, 0, 0);
        places.filter(|place| place.size > Bytes::ZERO).for_each(|place| {
            (used, size) = (used + place.used(), size + place.size);
            (count, empty) = (count + 1, empty + usize::from(place.is_empty()));
        });
        if used.get() < size.get() / 3 {
            Self::Emptiest { bytes, spares_empty: empty * 8 <= count }
        } else {
            Self::Tightest
        }
    }

    /// The higher, the better.
    #[inline]
    pub fn merit(self, place: Gauge) -> f64 {
        let number = |bytes: Bytes| bytes.as_i64() as f64;
        match self {
            Self::Roomiest => number(place.room),
            Self::Tightest => -number(place.room),
            Self::Emptiest { bytes, spares_empty } => match number(place.room - bytes) / number(place.size).max(1.0) {
                left if left < 1.0 / 3.0 => left,
                left if spares_empty && place.is_empty() => 1.0 + left,
                left => 2.0 + left,
            },
        }
    }

    /// A score for each merit. Only the best get the top score.
    pub fn scores(self, merits: &[f64], preferences: Preferences) -> impl Iterator<Item = u8> {
        let (worst, best) = merits.iter().fold((f64::MAX, f64::MIN), |(worst, best), it| (it.min(worst), it.max(best)));
        // Packing is measured over the range, or it would never start among nodes that are almost alike.
        let zero = if matches!(self, Self::Tightest) { worst } else { 0.0 };
        let points = capacity_points(preferences);
        let scale = f64::from(points) / (best - zero);
        let lesser = move |merit: f64| (((merit - zero) * scale) as u8).min(points.saturating_sub(1));
        merits.iter().map(move |merit| if *merit == best { points } else { lesser(*merit) })
    }
}

impl Gauge {
    #[inline]
    fn used(self) -> Bytes {
        self.size - self.room
    }

    #[inline]
    fn is_empty(self) -> bool {
        self.used().get() <= self.size.get() / 10
    }
}

#[cfg(test)]
mod tests;
