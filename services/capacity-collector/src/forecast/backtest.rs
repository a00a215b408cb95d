//! The trend against a plain least-squares line, on made-up series whose future is held out. Sizes are in GiB.

use std::ops::Range;

use fastrand::Rng;

use super::{
    trend::{Line, Trend},
    usage::{HOURS_A_DAY, Usage, WINDOW_HOURS},
};

const GIB: f64 = (1 << 30) as f64;
const PAST: usize = WINDOW_HOURS as usize;
const FUTURE_DAYS: usize = 14;
const HOURS: usize = PAST + FUTURE_DAYS * HOURS_A_DAY;
/// The method and the bounds were settled on seeds below 500, before these were run.
const SEEDS: Range<u64> = 1000..1500;

/// What is taken in each hour.
struct Series {
    hours: Vec<f64>,
    random: Rng,
}

impl Series {
    /// No growth, under a level that wanders by about 2 GiB and a daily cycle of up to 3.
    fn noise(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (cycle, phase, mut wander) = (random.f64() * 3.0, random.f64() * 24.0, 0.0);
        let level = |hour: usize| {
            wander = 0.9 * wander + 3.0 * (random.f64() - 0.5);
            wander + cycle * ((hour as f64 + phase) * std::f64::consts::TAU / 24.0).sin()
        };
        let levels: Vec<f64> = (0..=HOURS).map(level).collect();
        Self { hours: levels.windows(2).map(|pair| pair[1] - pair[0]).collect(), random }
    }

    fn steady(mut self) -> Self {
        let per_day = 2.0 + 8.0 * self.random.f64();
        self.hours.iter_mut().for_each(|hour| *hour += per_day / 24.0);
        self
    }

    fn steps_every(mut self, days: Range<usize>) -> Self {
        let (period, size) = (self.random.usize(days.start * 24..days.end * 24), self.random.u8(20..=100));
        let first = self.random.usize(..period);
        self.hours.iter_mut().skip(first).step_by(period).for_each(|hour| *hour += f64::from(size));
        self
    }

    /// Volumes of mixed sizes, at random times.
    fn arrivals(mut self, mean_days_apart: usize) -> Self {
        for hour in &mut self.hours {
            if self.random.usize(..mean_days_apart * 24) == 0 {
                *hour += [10.0, 20.0, 50.0, 100.0][self.random.usize(..4)];
            }
        }
        self
    }

    /// 200 to 1,000 GiB within 12 hours, in the past.
    fn jump(mut self, direction: f64) -> Self {
        let (length, size) = (self.random.usize(1..=12), f64::from(self.random.u16(200..=1000)));
        let start = self.random.usize(..PAST - length);
        self.hours[start..start + length].iter_mut().for_each(|hour| *hour += direction * size / length as f64);
        self
    }

    /// How far the trend and the line are from what the future took. Neither predicts shrinking.
    fn errors(&self) -> [f64; 2] {
        let (past, future) = self.hours.split_at(PAST);
        let usage = Usage(past.iter().map(|hour| hour * GIB).collect());
        let trend = if let Trend::Growing(rate) = Trend::of(&usage) { rate / GIB } else { 0.0 };
        let line = Line::through(past.iter().copied()).per_day.max(0.0);
        [trend, line].map(|rate| (rate * FUTURE_DAYS as f64 - future.iter().sum::<f64>()).abs())
    }
}

type Shape = fn(Series) -> Series;

/// Each with the most that the trend's mean error may be, as a share of the line's.
const SHAPES: [(&str, Shape, f64); 13] = [
    ("Flat", |series| series, 1.1),
    ("Steady", Series::steady, 1.1),
    ("A step every 1 to 7 days", |series| series.steps_every(1..7), 1.1),
    ("A step every 7 to 14 days", |series| series.steps_every(7..14), 1.1),
    ("A step every 14 to 28 days", |series| series.steps_every(14..28), 2.0),
    ("Mixed volumes at random, one a day", |series| series.arrivals(1), 1.1),
    ("Mixed volumes at random, one a week", |series| series.arrivals(7), 1.1),
    ("Flat, one jump up", |series| series.jump(1.0), 0.1),
    ("Steady, one jump up", |series| series.steady().jump(1.0), 0.1),
    ("Steady, one jump down", |series| series.steady().jump(-1.0), 0.1),
    ("Steps every 1 to 7 days, one jump up", |series| series.steps_every(1..7).jump(1.0), 0.3),
    ("Steps every 1 to 7 days, one jump down", |series| series.steps_every(1..7).jump(-1.0), 0.3),
    ("Steady, two jumps up", |series| series.steady().jump(1.0).jump(1.0), 1.0),
];

#[test]
fn the_trend_is_far_better_than_a_line_after_a_jump_and_near_it_otherwise() {
    println!(
        "| Series | Berth, mean | Line, mean | Berth, 95th percentile | Line, 95th percentile |\n|---|--:|--:|--:|--:|"
    );
    let mut missed = Vec::new();
    for (name, shape, most) in SHAPES {
        let errors: Vec<_> = SEEDS.map(|seed| shape(Series::noise(seed)).errors()).collect();
        let [(trend, trend_tail), (line, line_tail)] = [0, 1].map(|method| {
            let mut errors: Vec<f64> = errors.iter().map(|pair| pair[method]).collect();
            errors.sort_by(f64::total_cmp);
            (errors.iter().sum::<f64>() / errors.len() as f64, errors[errors.len() * 95 / 100])
        });
        println!("| {name} | {trend:.1} | {line:.1} | {trend_tail:.1} | {line_tail:.1} |");
        missed.extend((trend > most * line).then_some(name));
    }
    assert!(missed.is_empty(), "{missed:?}");
}
