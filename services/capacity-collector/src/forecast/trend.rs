//! How fast use grows: a least-squares line through history, once the jumps that happened only once are taken out.
//!
//! Volumes come whole, so growth is a staircase, whose median change is zero. Size alone does not tell a step of it
//! from a migration. Recurrence does: a step has a peer on another day.

use std::ops::Range;

use super::usage::{HOURS_A_DAY, Usage};

pub const LEAST_DAYS: usize = 7;
/// With less than this, a lone rise may be the first of weekly steps.
pub const DAYS_TO_TELL_A_LONE_RISE: usize = 14;
/// A day is a one-off if it departs from the usual day by more than this many times as much as any other.
const PEER_RATIO: f64 = 3.0;
/// Rises are +1. A second fall may be set aside but no second rise, so that doubt makes the warning early.
const ONE_OFFS: [f64; 3] = [1.0, -1.0, -1.0];

/// Rates are in bytes a day.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trend {
    TooShort,
    /// The only growth is one rise, and history is too short to show whether it recurs.
    LoneRise,
    /// Shrinking, or rising by less than the noise.
    NotGrowing(f64),
    Growing(f64),
}

impl Trend {
    pub fn of(usage: &Usage) -> Self {
        let hours = usage.whole_days();
        let days: Vec<f64> = hours.chunks(HOURS_A_DAY).map(|day| day.iter().sum()).collect();
        if days.len() < LEAST_DAYS {
            return Self::TooShort;
        }
        let (is_one_off, has_lone_rise) = one_offs(&days);
        let ordinary: Vec<f64> = days.iter().zip(&is_one_off).filter(|(_, off)| !**off).map(|(day, _)| *day).collect();
        let ordinary_hour = ordinary.iter().sum::<f64>() / (ordinary.len().max(1) * HOURS_A_DAY) as f64;
        let cleaned = hours.iter().enumerate().map(|(hour, taken)| match is_one_off[hour / HOURS_A_DAY] {
            true => ordinary_hour,
            false => *taken,
        });
        let Line { per_day, scatter } = Line::through(cleaned);
        if per_day >= 1.0 && per_day * days.len() as f64 > scatter {
            Self::Growing(per_day)
        } else if has_lone_rise && days.len() < DAYS_TO_TELL_A_LONE_RISE {
            Self::LoneRise
        } else {
            Self::NotGrowing(per_day)
        }
    }

    pub fn rate(self) -> Option<f64> {
        match self {
            Self::TooShort | Self::LoneRise => None,
            Self::NotGrowing(rate) | Self::Growing(rate) => Some(rate),
        }
    }
}

/// Which days are one-offs, and whether a rise is among them.
fn one_offs(days: &[f64]) -> (Vec<bool>, bool) {
    let mut sorted = days.to_vec();
    sorted.sort_by(f64::total_cmp);
    let usual = sorted[sorted.len() / 2];
    let (mut is_one_off, mut has_rise) = (vec![false; days.len()], false);
    for direction in ONE_OFFS {
        let excess = |(day, off): (&f64, &bool)| if *off { 0.0 } else { (direction * (day - usual)).max(0.0) };
        let excesses: Vec<f64> = days.iter().zip(&is_one_off).map(excess).collect();
        let (around, bar) = around_peak(&excesses);
        for day in around.filter(|day| excesses[*day] > bar) {
            is_one_off[day] = true;
            has_rise |= direction > 0.0;
        }
    }
    (is_one_off, has_rise)
}

/// The largest day with its neighbours, into which one migration may run, and what they must exceed to have no peer.
fn around_peak(excesses: &[f64]) -> (Range<usize>, f64) {
    let peak = (0..excesses.len()).max_by(|a, b| excesses[*a].total_cmp(&excesses[*b])).unwrap_or_default();
    let around = peak.saturating_sub(1)..excesses.len().min(peak + 2);
    let others = excesses.iter().enumerate().filter(|(day, _)| !around.contains(day));
    let peer = others.map(|(_, excess)| *excess).fold(0.0, f64::max);
    (around, PEER_RATIO * peer)
}

/// The least-squares line through the levels that hourly changes lead to.
pub struct Line {
    pub per_day: f64,
    /// The root mean square of the levels' distances from it.
    scatter: f64,
}

impl Line {
    pub fn through(hourly: impl Iterator<Item = f64>) -> Self {
        let running = hourly.scan(0.0, |level, taken| {
            *level += taken;
            Some(*level)
        });
        let levels: Vec<f64> = std::iter::once(0.0).chain(running).collect();
        let count = levels.len() as f64;
        let (middle, mean) = ((count - 1.0) / 2.0, levels.iter().sum::<f64>() / count);
        let points = || levels.iter().enumerate().map(|(hour, level)| (hour as f64 - middle, level - mean));
        let slope = points().map(|(x, y)| x * y).sum::<f64>() / points().map(|(x, _)| x * x).sum::<f64>();
        let scatter = (points().map(|(x, y)| (y - slope * x).powi(2)).sum::<f64>() / count).sqrt();
        Self { per_day: slope * HOURS_A_DAY as f64, scatter }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Steady growth a day, and steps at noon of some days.
    fn trend(days: usize, steady: f64, steps: &[(usize, f64)]) -> Trend {
        let mut hours = vec![steady / 24.0; days * 24];
        steps.iter().for_each(|(day, bytes)| hours[day * 24 + 12] += bytes);
        Trend::of(&Usage(hours))
    }

    fn assert_grows(trend: Trend, rate: f64) {
        assert!(matches!(trend, Trend::Growing(found) if (found / rate - 1.0).abs() < 0.15), "{trend:?}");
    }

    #[test]
    fn steps_that_recur_are_growth() {
        assert_grows(trend(28, 0.0, &[(3, 700.0), (10, 700.0), (17, 700.0), (24, 700.0)]), 100.0);
        assert_grows(trend(28, 0.0, &[(5, 1400.0), (19, 1400.0)]), 100.0);
    }

    #[test]
    fn one_jump_sets_no_slope_whenever_it_came_and_whichever_way() {
        for (day, jump) in (0..28).flat_map(|day| [(day, 9000.0), (day, -9000.0)]) {
            assert_eq!(trend(28, 0.0, &[(day, jump)]), Trend::NotGrowing(0.0));
            assert_grows(trend(28, 240.0, &[(day, jump)]), 240.0);
        }
    }

    #[test]
    fn nor_does_a_migration_over_two_days_a_passing_spike_or_a_disk_and_a_deletion() {
        for steps in [[(9, 5000.0), (10, 4000.0)], [(9, 5000.0), (20, -5000.0)], [(9, -9000.0), (20, -2000.0)]] {
            assert_grows(trend(28, 240.0, &steps), 240.0);
        }
    }

    #[test]
    fn short_history_is_unknown_and_shrinking_is_not_growth() {
        assert_eq!([trend(0, 0.0, &[]), trend(6, 240.0, &[])], [Trend::TooShort; 2]);
        assert_grows(trend(7, 240.0, &[]), 240.0);
        assert_eq!(trend(13, 0.0, &[(6, 700.0)]), Trend::LoneRise);
        assert_eq!(trend(28, -240.0, &[]), Trend::NotGrowing(-240.0));
    }
}
