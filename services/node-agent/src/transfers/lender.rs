//! Sends the data that a volume has at one instant, while it stays in use.
//!
//! Where LVM can hold that instant still, the copy is made from its snapshot. Otherwise it is made from the volume
//! itself, and counts only if nothing was written during its final pass. Freezing only makes that likely.

use std::{
    hash::RandomState,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tracing::{info, warn};

use super::{
    Job, Shared,
    pass::{Route, form_of},
};
use crate::{
    backend::{Contents, Still},
    copy::{
        Chunks, Form, Regions,
        blocks::{self, Survey},
        tree,
    },
    instant::Activity,
    lvm::ThinDevice,
};

const ATTEMPTS: u32 = 3;
/// How long a pass may fail to begin, always for the same reason.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(1);
/// Longer than a tick of the clock that a filesystem stamps changes with.
const TICK: Duration = Duration::from_millis(50);
const MOST_LIVE_PASSES: usize = 6;

pub(super) fn run(shared: &Shared, job: &Job) {
    let mut stuck_since = Instant::now();
    while let Some(orders) = job.orders() {
        let progress = job.state.lock().progress.clone();
        let is_due = orders.peer.is_some() && !progress.verified && !progress.gave_up;
        match is_due.then(|| copy(Route { shared, job, orders: &orders }, progress.failures)) {
            None => {}
            Some(Ok(())) => job.report(|progress| progress.verified = true),
            // The orders broke it off.
            Some(Err(_)) if job.orders().as_ref() != Some(&orders) => job.report(|it| it.failures = progress.failures),
            Some(Err(error)) => {
                let delay = Some(format!("{error:#}"));
                if delay != progress.delay {
                    stuck_since = Instant::now();
                }
                job.report(|it| {
                    (it.delay, it.gave_up) = (delay, it.failures >= ATTEMPTS || stuck_since.elapsed() > PATIENCE)
                })
            }
        }
        job.rest(&orders, RETRY);
    }
    // What the job held can now be released.
    job.wake.notify_one();
}

fn copy(route: Route<'_>, failures: u32) -> Result<()> {
    let (name, began) = (&route.job.volume, Instant::now());
    let source = route.shared.allocator.blocking(|allocator| allocator.open_to_lend(name))?;
    let size = source.bytes.get();
    let form = form_of(&source.contents, size);
    match &source.contents {
        Contents::Tree(root) => copy_tree(route, root, size)?,
        Contents::Blocks { is_blank: true, .. } => route.pass(form, size, |_, _| Ok(()))?,
        Contents::Blocks { path, .. } => {
            let lender = Lender { route, form, size };
            if !lender.copy_still(failures)? {
                lender.copy_in_place(path)?;
            }
        }
    }
    route.pass(Form::Whole, 0, |_, _| Ok(()))?;
    info!(volume = %name, millis = began.elapsed().as_millis() as u64, "finished a copy");
    Ok(())
}

fn copy_tree(route: Route<'_>, root: &Path, size: u64) -> Result<()> {
    route.pass(Form::Tree, size, |link, count| {
        let hasher = &RandomState::new();
        let before = tree::fingerprint(root, hasher, count)?;
        thread::sleep(TICK);
        let sent = tree::send(link, root, true, count);
        ensure!(
            tree::fingerprint(root, hasher, count)? == before,
            "the volume was written to while it was copied, and a directory cannot be held still. \
             Stop its writers, or keep such data in a pool of images or of LVM"
        );
        sent
    })
}

struct Lender<'a> {
    route: Route<'a>,
    form: Form,
    size: u64,
}

impl Lender<'_> {
    /// Returns false if the volume needs or can have no still.
    fn copy_still(&self, failures: u32) -> Result<bool> {
        let (allocator, name) = (&self.route.shared.allocator, &self.route.job.volume);
        if name.is_snapshot() {
            return Ok(false);
        }
        // The receiver is asked first, since it may have to zero its room for a long time.
        let outcome = self.route.pass(self.form, self.size, |link, count| {
            let still = allocator.on_volume(name, |backend, pool| backend.still(pool, name, failures));
            let still = still.inspect_err(|error| warn!(volume = %name, "cannot take a snapshot: {error:#}"));
            let Ok(Some(Still { path, thin })) = still else { return blocks::skip(link).map(|()| false) };
            let (source, mut sender) = (Chunks::of_volume(&path, self.size, false)?, blocks::Sender::new(self.size));
            sender.absorb(Survey { data: self.data(&source, thin.as_ref())?, changed: None });
            let hint = "a thick volume's snapshot fails once its pod has overwritten more than it has room for";
            sender.final_pass(link, &source, count).map_err(|error| match source.is_readable() {
                false if thin.is_none() => error.context(hint),
                _ => error,
            })?;
            Ok(true)
        });
        if let Err(error) = allocator.on_volume(name, |backend, pool| backend.drop_snapshots(pool, name)) {
            warn!(volume = %name, "cannot remove a snapshot yet: {error:#}");
        }
        outcome
    }

    fn copy_in_place(&self, path: &Path) -> Result<()> {
        let (Shared { allocator, holds, args, .. }, name) = (self.route.shared, &self.route.job.volume);
        let (source, mut sender) = (Chunks::of_volume(path, self.size, false)?, blocks::Sender::new(self.size));
        let thin = allocator.on_volume(name, |backend, pool| backend.thin_device(pool, name))?;
        let hold = holds.take(path)?;
        // The changes come first, so that the data takes in all of them.
        let survey = || {
            let changed = hold.as_ref().and_then(|hold| hold.changes(self.size));
            anyhow::Ok(Survey { changed, data: self.data(&source, thin.as_ref())? })
        };
        // The last live pass tells how long the final one would keep the pod waiting.
        let mut took = Duration::MAX;
        for _ in 0..hold.as_ref().map_or(0, |hold| if hold.is_tracked() { MOST_LIVE_PASSES } else { 2 }) {
            let began = Instant::now();
            self.route.pass(self.form, self.size, |link, count| {
                hold.iter().try_for_each(|hold| hold.sync())?;
                sender.absorb(survey()?);
                sender.live_pass(link, &source, count)
            })?;
            took = began.elapsed();
            if took <= args.freeze_limit / 10 {
                break;
            }
        }
        self.route.pass(self.form, self.size, |link, count| {
            let short = hold.as_ref().filter(|_| took <= args.freeze_limit);
            let frozen = short.and_then(|hold| hold.freeze(args.freeze_limit));
            count.is_urgent = frozen.is_some();
            source.sync()?;
            let before = Activity::of(path)?;
            sender.absorb(survey()?);
            sender.final_pass(link, &source, count)?;
            let why = match hold.as_ref().is_some_and(|hold| hold.is_mounted()) {
                true => format!("its pod writes more than can be copied in a freeze of {:?}", args.freeze_limit),
                false => "a raw device of this kind cannot be held still".into(),
            };
            ensure!(
                Activity::of(path)?.is_quiet_since(&before),
                "the volume was written to while it was copied: {why}"
            );
            Ok(())
        })
    }

    /// Where it may be other than zeros.
    fn data(&self, source: &Chunks, thin: Option<&ThinDevice>) -> Result<Regions> {
        let mapped = thin.map(|thin| thin.mapped(self.size));
        mapped.map_or_else(|| source.allocated(), |mapped| Ok(mapped?.0))
    }
}
