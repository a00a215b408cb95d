//! The pods, and what becomes of each.

use std::{fmt, time::Duration};

use anyhow::Result;
use berth_e2e::{Cluster, fixtures};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use tokio::time::{Instant, sleep, sleep_until};

use crate::churn::stage::{CLASSES, SCHEDULER};

const INTERVAL: Duration = Duration::from_millis(500);
/// A slow machine lowers the rate, and so never has more pods than the nodes have room for.
const MOST_AT_ONCE: usize = 8;

#[derive(Clone, Copy)]
enum Fate {
    /// Deleted once its claims are bound.
    Placed,
    /// Deleted after this long, wherever it has got to.
    Interrupted(Duration),
    /// Too large for every node, and deleted once the scheduler says so.
    Refused,
}

#[derive(Default)]
pub struct Tally {
    placed: u32,
    interrupted: u32,
    refused: u32,
    pub redirected: u32,
}

pub async fn run(cluster: &Cluster, length: Duration) -> Result<Tally> {
    let started = Instant::now();
    let numbers = stream::iter(0u32..).take_while(|number| {
        let due = started + INTERVAL * *number;
        async move {
            sleep_until(due).await;
            started.elapsed() < length
        }
    });
    let lives = numbers.map(|number| live(cluster, number)).buffer_unordered(MOST_AT_ONCE);
    lives.try_fold(Tally::default(), async |tally, (fate, redirected)| Ok(tally.with(fate, redirected))).await
}

/// Also returns whether the webhook gave the pod Berth's scheduler.
async fn live(cluster: &Cluster, number: u32) -> Result<(Fate, bool)> {
    // The periods have no common factor, so that every combination comes up.
    let fate = match number % 7 {
        0 => Fate::Refused,
        1 | 2 => Fate::Interrupted(Duration::from_millis(25) * (number % 11)),
        _ => Fate::Placed,
    };
    let sizes = match fate {
        Fate::Refused => &["1Ti"],
        _ => &["16Mi", "8Mi", "4Mi"][..=number as usize % 3],
    };
    let (name, class) = (format!("pod-{number}"), CLASSES[number as usize % CLASSES.len()]);
    let mut redirected = false;
    for object in fixtures::pod_with_claims(&name, class, sizes) {
        redirected |= cluster.create(object).await?.data["spec"]["schedulerName"] == SCHEDULER;
    }
    let claims = || (0..sizes.len()).map(|index| format!("{name}-{index}"));
    match fate {
        Fate::Placed => {
            cluster.scheduled(&name).await?;
            for claim in claims() {
                cluster.bound(&claim).await?;
            }
        }
        Fate::Interrupted(after) => sleep(after).await,
        Fate::Refused => drop(cluster.unschedulable(&name).await?),
    }
    cluster.delete::<Pod>(&name).await?;
    for claim in claims() {
        cluster.delete::<PersistentVolumeClaim>(&claim).await?;
    }
    Ok((fate, redirected))
}

impl Tally {
    fn with(mut self, fate: Fate, redirected: bool) -> Self {
        match fate {
            Fate::Placed => self.placed += 1,
            Fate::Interrupted(_) => self.interrupted += 1,
            Fate::Refused => self.refused += 1,
        }
        self.redirected += u32::from(redirected);
        self
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { placed, interrupted, refused, redirected } = self;
        write!(out, "Pods: {placed} placed, {interrupted} deleted on their way, {refused} refused as too large. ")?;
        write!(out, "The webhook redirected {redirected}.")
    }
}
