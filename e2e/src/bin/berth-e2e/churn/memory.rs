//! Each service's resident memory over the run.

use std::{fmt, fs, time::Duration};

use anyhow::{Context, Result};
use berth_e2e::Process;
use berth_model::Bytes;
use comfy_table::{Table, presets::NOTHING};
use tokio::time::interval;

use crate::churn::stage::Stage;

const PARTS: usize = 5;
const SAMPLES_PER_PART: usize = 15;
/// The parts before this one are the warm-up.
const BASELINE: usize = 2;
/// Growth up to this, or up to a tenth, is put down to the allocator.
const SLACK: Bytes = Bytes::mib(1);

/// For each service, the median of each part of the run.
pub struct Samples(Vec<(String, [Bytes; PARTS])>);

impl Samples {
    pub async fn take(stage: &Stage, length: Duration) -> Result<Self> {
        let mut medians: Vec<_> = stage.services().map(|(name, _)| (name, [Bytes::ZERO; PARTS])).collect();
        let mut ticks = interval(length / (PARTS * SAMPLES_PER_PART) as u32);
        for part in 0..PARTS {
            let mut samples = vec![[Bytes::ZERO; SAMPLES_PER_PART]; medians.len()];
            for sample in 0..SAMPLES_PER_PART {
                ticks.tick().await;
                for (sizes, (_, service)) in samples.iter_mut().zip(stage.services()) {
                    sizes[sample] = resident(service)?;
                }
            }
            for (mut sizes, (_, medians)) in samples.into_iter().zip(&mut medians) {
                medians[part] = *sizes.select_nth_unstable(SAMPLES_PER_PART / 2).1;
            }
            println!("{}% done", 100 * (part + 1) / PARTS);
        }
        Ok(Self(medians))
    }

    pub fn growing(&self) -> Vec<&str> {
        self.0.iter().filter(|(_, medians)| !is_flat(medians)).map(|(name, _)| name.as_str()).collect()
    }
}

fn is_flat(medians: &[Bytes; PARTS]) -> bool {
    medians[PARTS - 1] - medians[BASELINE] <= SLACK.max(Bytes::new(medians[BASELINE].get() / 10))
}

/// Without the pages of the program's file, which come and go with the machine's load.
fn resident(process: &Process) -> Result<Bytes> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let size = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    Ok(Bytes::kib(size.with_context(|| format!("{} has ended", process.name()))?.trim().parse()?))
}

impl fmt::Display for Samples {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new();
        let parts = (1..=PARTS).map(|part| format!("to {}%", 100 * part / PARTS));
        table.load_preset(NOTHING).set_header(["Resident memory".into()].into_iter().chain(parts));
        for (name, medians) in &self.0 {
            table.add_row([name.clone()].into_iter().chain(medians.iter().map(Bytes::to_string)));
        }
        table.fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_counts_only_after_the_warm_up() {
        assert!(is_flat(&[2, 5, 8, 8, 8].map(Bytes::mib)));
        assert!(!is_flat(&[6, 7, 8, 9, 10].map(Bytes::mib)));
    }
}
