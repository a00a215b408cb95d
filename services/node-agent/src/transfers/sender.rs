//! Sends a volume in passes, for as long as its LocalVolume says so.

use std::{
    net::TcpStream,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use berth_crds::{Peer, Transfer, TransferStage};
use berth_model::Bytes;
use tracing::{info, warn};

use super::{Job, Shared};
use crate::{
    backend::Contents,
    copy::{
        Chunks, Form, Hello, Link, Meter,
        blocks::{self, Survey},
        tree,
    },
    lvm::ThinDevice,
};

const CONNECT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);
/// The pod is down meanwhile.
const RETRY_IF_FINAL: Duration = Duration::from_millis(200);
const REPORT_EVERY: Duration = Duration::from_secs(1);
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

/// Counts one pass.
struct Count<'a> {
    shared: &'a Shared,
    job: &'a Job,
    total: u64,
    done: u64,
    sent: u64,
    /// When, and what was done and sent by then.
    reported: (Instant, u64, u64),
}

pub(super) fn run(shared: &Shared, job: &Job) {
    let mut sender = Sender { shared, job, blocks: None, base: None, backlog: None };
    while let Some(orders) = job.orders() {
        let is_final = orders.stage == TransferStage::Final;
        let is_idle = is_final && job.state.lock().progress.verified;
        let rest = match orders.peer.as_ref().filter(|_| !is_idle).map(|peer| sender.pass(&orders, peer)) {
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
    fn pass(&mut self, orders: &Transfer, peer: &Peer) -> Result<Duration> {
        let (shared, job, is_final, began) =
            (self.shared, self.job, orders.stage == TransferStage::Final, Instant::now());
        let source = shared.allocator.blocking(|allocator| allocator.open_to_send(&job.volume, is_final))?;
        let size = source.bytes.get();
        let form = match source.contents {
            Contents::Tree(_) => Form::Tree,
            Contents::Blocks { sector_size, is_blank, .. } => Form::Blocks { size, sector_size, is_blank },
        };
        let address = peer.address.as_deref().context("the target's agent has given no address")?;
        let socket = TcpStream::connect_timeout(&address.parse()?, CONNECT);
        let socket = socket.with_context(|| format!("cannot reach the target's agent at {address}"))?;
        job.connect(&socket, orders)?;
        let mut stream = shared.identity.connect(socket, &peer.certificate)?;
        let link = &mut Link::new(&mut stream);
        link.ask(&Hello::new(peer.volume.to_string(), orders.volume_move.clone(), form))?;

        job.report(|progress| progress.delay = None);
        let mut count = Count { shared, job, total: size, done: 0, sent: 0, reported: (began, 0, 0) };
        let outcome = match &source.contents {
            Contents::Tree(root) => tree::send(link, root, is_final, &mut count).map(|()| count.sent),
            Contents::Blocks { is_blank: true, .. } => Ok(0),
            Contents::Blocks { path, .. } => {
                self.send_blocks(link, &Chunks::of_volume(path, size, false)?, size, is_final, &mut count)
            }
        };
        count.report();
        job.state.lock().disconnect();
        let backlog = outcome.inspect_err(|error| {
            warn!(volume = %job.volume, error = format!("{error:#}"), "a pass broke off");
            job.report(|progress| progress.failures += 1);
        })?;
        let (took, before) = (began.elapsed(), self.backlog.replace(backlog));
        info!(volume = %job.volume, is_final, sent = count.sent, millis = took.as_millis() as u64, "finished a pass");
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

impl Count<'_> {
    fn report(&mut self) {
        let (since, done, sent) = std::mem::replace(&mut self.reported, (Instant::now(), self.done, self.sent));
        self.job.report(|progress| {
            (progress.done_bytes, progress.total_bytes) =
                (Bytes::new(self.done), Bytes::new(self.total.max(self.done)));
            progress.sent_bytes += Bytes::new(self.sent - sent);
            progress.bytes_per_second = Bytes::new(((self.done - done) as f64 / since.elapsed().as_secs_f64()) as u64);
        });
    }
}

impl Meter for Count<'_> {
    fn expect(&mut self, bytes: u64) {
        self.total = bytes;
    }

    fn advance(&mut self, done: u64, sent: u64) -> Result<()> {
        // A pass over many small files that are equal shows that it is alive, too.
        (self.done, self.sent) = (self.done + done.max(1), self.sent + sent);
        self.shared.throttle.pay(sent);
        if self.reported.0.elapsed() >= REPORT_EVERY {
            self.report();
        }
        Ok(())
    }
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
