//! Figures, their baselines and their targets.

use std::{fmt, time::Duration};

use berth_model::Bytes;
use comfy_table::{CellAlignment, Table, presets};

#[derive(Clone, Copy)]
pub enum Figure {
    Time(Duration),
    Memory(Bytes),
    /// From 0 to 1.
    Share(f64),
    Count(f64),
}

#[derive(Clone, Copy)]
pub enum Target {
    /// The figure is at most so many times its baseline.
    AtMost(f64),
    /// The baseline is at least so many times the figure.
    FasterBy(f64),
}

pub struct Row {
    what: String,
    measured: Figure,
    against: Against,
}

enum Against {
    Nothing,
    Baseline(Figure, Target),
    Limit(Figure),
    /// The figure is at least its baseline, and at least the second.
    Floor(Figure, Figure),
}

impl Row {
    pub fn ratio(what: impl Into<String>, measured: Figure, baseline: Figure, target: Target) -> Self {
        Self { what: what.into(), measured, against: Against::Baseline(baseline, target) }
    }

    pub fn absolute(what: impl Into<String>, measured: Figure, limit: Figure) -> Self {
        Self { what: what.into(), measured, against: Against::Limit(limit) }
    }

    pub fn plain(what: impl Into<String>, measured: Figure) -> Self {
        Self { what: what.into(), measured, against: Against::Nothing }
    }

    pub fn at_least(what: impl Into<String>, measured: Figure, baseline: Figure, least: Figure) -> Self {
        Self { what: what.into(), measured, against: Against::Floor(baseline, least) }
    }

    fn cells(&self) -> [String; 6] {
        let measured = self.measured.value();
        let (baseline, ratio, target, is_met) = match self.against {
            Against::Nothing => return [&self.what, &self.measured.to_string(), "", "", "", ""].map(String::from),
            Against::Limit(limit) => (String::new(), String::new(), limit.to_string(), measured <= limit.value()),
            Against::Floor(baseline, least) => {
                let (ratio, is_met) = (measured / baseline.value(), measured >= baseline.value().max(least.value()));
                (baseline.to_string(), format!("{ratio:.2}x"), format!("1x, {least}"), is_met)
            }
            Against::Baseline(baseline, Target::AtMost(most)) => {
                let ratio = measured / baseline.value();
                (baseline.to_string(), format!("{ratio:.2}x"), format!("{most}x"), ratio <= most)
            }
            Against::Baseline(baseline, Target::FasterBy(least)) => {
                let ratio = baseline.value() / measured;
                (baseline.to_string(), format!("{ratio:.2}x faster"), format!("{least}x faster"), ratio >= least)
            }
        };
        let verdict = if is_met { "yes" } else { "NO" };
        [self.what.clone(), self.measured.to_string(), baseline, ratio, target, verdict.into()]
    }
}

impl Figure {
    pub fn value(self) -> f64 {
        match self {
            Self::Time(time) => time.as_secs_f64(),
            Self::Memory(bytes) => bytes.get() as f64,
            Self::Share(number) | Self::Count(number) => number,
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.value()) {
            (Self::Memory(_), bytes) => write!(out, "{:.0} MiB", bytes / Bytes::mib(1).get() as f64),
            (Self::Share(_), share) => write!(out, "{:.1}%", share * 100.0),
            (Self::Count(_), count) => write!(out, "{}", (count * 10.0).round() / 10.0),
            (Self::Time(_), seconds) if seconds >= 1.0 => write!(out, "{seconds:.2} s"),
            (Self::Time(_), seconds) if seconds >= 1e-3 => write!(out, "{:.1} ms", seconds * 1e3),
            (Self::Time(_), seconds) => write!(out, "{:.0} µs", seconds * 1e6),
        }
    }
}

/// The least sample that `percent` of them do not exceed.
pub fn percentile(samples: &[Duration], percent: usize) -> Duration {
    let mut sorted = samples.to_vec();
    sorted.sort_unstable();
    sorted[(sorted.len() * percent).div_ceil(100).max(1) - 1]
}

/// Of figures of one kind.
pub fn median(figures: impl IntoIterator<Item = Figure>) -> Figure {
    let mut sorted = Vec::from_iter(figures);
    sorted.sort_by(|one, other| one.value().total_cmp(&other.value()));
    sorted[(sorted.len() - 1) / 2]
}

pub fn render(rows: &[Row]) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header(["What", "Berth", "Baseline", "Ratio", "Target", "Met"]);
    table.add_rows(rows.iter().map(Row::cells));
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}
