//! Sends a volume in passes, for as long as its LocalVolume says so.

use std::time::{Duration, Instant};

use anyhow::Result;
use berth_crds::{Transfer, TransferStage};
use tracing::{info, warn};

use super::{
    Job, Shared,
    pass::{Count, Route, form_of},
};
use crate::{
    backend::Contents,
    copy::{
        Chunks, Link,
        blocks::{self, Survey},
        tree,
    },
    lvm::ThinDevice,
};

const RETRY: Duration = Duration::from_secs(1);
/// The pod is down meanwhile.
const RETRY_IF_FINAL: Duration = Duration::from_millis(200);
/// Between passes once there is little left, so that a move that must wait does not keep the disks busy.
const SHORTEST_REST: Duration = Duration::from_secs(10);
const LITTLE: u64 = 32 << 20;
const MOST_PASSES: u32 = 6;

struct Sender<'a> {
    shared: &'a Shared,
    job: &'a Job,
    /// With the size that it is for.
    blocks: Option<(u64, blocks::Sender)>,
    /// The snapshot of a thin volume that the last survey saw.
    base: Option<ThinDevice>,
    backlog: Option<u64>,
}

pub(super) fn run(shared: &Shared, job: &Job) {
    let mut sender = Sender { shared, job, blocks: None, base: None, backlog: None };
    while let Some(orders) = job.orders() {
        let is_final = orders.stage == TransferStage::Final;
        let is_idle = is_final && job.state.lock().progress.verified;
        let rest = match orders.peer.as_ref().filter(|_| !is_idle).map(|_| sender.pass(&orders)) {
            None => SHORTEST_REST,
            Some(Ok(rest)) => rest,
            // The orders broke it off.
            Some(Err(_)) if job.orders().as_ref() != Some(&orders) => Duration::ZERO,
            Some(Err(error)) => {
                job.report(|progress| progress.delay = Some(format!("{error:#}")));
                if is_final { RETRY_IF_FINAL } else { RETRY }
            }
        };
        job.rest(&orders, rest);
    }
    // What the job held can now be released.
    job.wake.notify_one();
}

impl Sender<'_> {
    /// Returns how long to rest.
    fn pass(&mut self, orders: &Transfer) -> Result<Duration> {
        let (shared, job, is_final, began) =
            (self.shared, self.job, orders.stage == TransferStage::Final, Instant::now());
        let source = shared.allocator.blocking(|allocator| allocator.open_to_send(&job.volume, is_final))?;
        let size = source.bytes.get();
        let (backlog, sent) =
            Route { shared, job, orders }.pass(form_of(&source.contents, size), size, |link, count| {
                let backlog = match &source.contents {
                    Contents::Tree(root) => tree::send(link, root, is_final, count).map(|()| count.sent)?,
                    Contents::Blocks { is_blank: true, .. } => 0,
                    Contents::Blocks { path, .. } => {
                        self.send_blocks(link, &Chunks::of_volume(path, size, false)?, size, is_final, count)?
                    }
                };
                Ok((backlog, count.sent))
            })?;
        let (took, before) = (began.elapsed(), self.backlog.replace(backlog));
        info!(volume = %job.volume, is_final, sent, millis = took.as_millis() as u64, "finished a pass");
        let mut is_converged = false;
        job.report(|progress| {
            progress.passes += 1;
            is_converged = has_converged(progress.passes, before, backlog);
            (progress.converged, progress.verified, progress.failures) =
                (progress.converged || is_converged, is_final, 0);
            (progress.done_bytes, progress.final_pass_millis) =
                (progress.total_bytes, is_final.then_some(took.as_millis() as u32));
        });
        Ok(if is_converged { took.max(SHORTEST_REST) } else { Duration::ZERO })
    }

    /// Returns how much the next pass has to look at for this one's sake.
    fn send_blocks(
        &mut self,
        link: &mut Link<'_>,
        source: &Chunks,
        size: u64,
        is_final: bool,
        count: &mut Count<'_>,
    ) -> Result<u64> {
        if is_final {
            source.sync()?;
        }
        let survey = match self.survey_thin(size) {
            Some(survey) => survey,
            None => Survey { data: source.allocated()?, changed: None },
        };
        self.blocks.take_if(|(known, _)| *known != size);
        let (_, sender) = self.blocks.get_or_insert_with(|| (size, blocks::Sender::new(size)));
        sender.absorb(survey);
        if is_final {
            sender.final_pass(link, source, count)?
        } else {
            sender.live_pass(link, source, count)?
        }
        Ok(sender.backlog())
    }

    /// `None` if the volume is not thin, or its pool cannot tell. Then all of it is compared, which is only slower.
    fn survey_thin(&mut self, size: u64) -> Option<Survey> {
        let (name, base) = (&self.job.volume, self.base.take());
        let mut survey = || {
            let snapshots =
                self.shared.allocator.on_volume(name, |backend, pool| backend.snapshot(pool, name, base.as_ref()))?;
            let Some((base, new)) = snapshots else { return Ok(None) };
            let (data, changed) = new.since(base.as_ref(), size)?;
            self.base = Some(new);
            anyhow::Ok(Some(Survey { data, changed }))
        };
        survey()
            .inspect_err(|error| warn!(volume = %name, error = format!("{error:#}"), "cannot tell what has changed"))
            .ok()?
    }
}

/// Little is left, or the pod writes about as fast as is sent.
fn has_converged(passes: u32, before: Option<u64>, backlog: u64) -> bool {
    backlog <= LITTLE || passes >= MOST_PASSES || before.is_some_and(|before| backlog >= before / 4 * 3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_go_on_while_each_leaves_much_less_than_the_last() {
        let gib = |gib: u64| gib << 30;
        assert!(has_converged(1, None, LITTLE) && !has_converged(1, None, gib(9)));
        assert!(!has_converged(2, Some(gib(9)), gib(3)) && has_converged(2, Some(gib(9)), gib(8)));
        assert!(has_converged(MOST_PASSES, Some(gib(9)), gib(1)));
    }
}
