//! Passes over a device or an image.

use anyhow::{Result, bail};

use super::{
    Chunks, Link, Meter, Regions, Reply, Request,
    chunks::{Buffer, batches, widen},
    regions::CHUNK,
};

/// What the source's backend can tell of the volume, as of one moment.
pub struct Survey {
    /// All else was zeros.
    pub data: Regions,
    /// Since the survey before. Without it, anything may have changed.
    pub changed: Option<Regions>,
}

/// What the sender remembers from one pass to the next, and across a connection that breaks.
pub struct Sender {
    data: Regions,
    /// What the next pass must look at: what has changed, and what was sent and has not been read back.
    pending: Regions,
    knows_changes: bool,
    /// A pass that broke off: what it had to look at, and where it was.
    broken: Option<(Regions, u64)>,
    granule: u64,
    buffer: Buffer,
}

impl Sender {
    pub fn new(size: u64) -> Self {
        let (data, pending) = (Regions::none(size), Regions::none(size));
        Self { data, pending, knows_changes: false, broken: None, granule: CHUNK, buffer: Buffer::default() }
    }

    /// Every survey must be given, or its changes would be missed.
    pub fn absorb(&mut self, Survey { data, changed }: Survey) {
        self.data = data;
        match changed {
            Some(changed) => self.pending.add_all(&changed),
            None => self.knows_changes = false,
        }
    }

    /// About how much the last pass found to differ.
    pub fn backlog(&self) -> u64 {
        self.pending.bytes()
    }

    /// It goes on from where a broken one was.
    pub fn live_pass(&mut self, link: &mut Link<'_>, source: &Chunks, meter: &mut dyn Meter) -> Result<()> {
        let (due, reached) = match self.broken.take() {
            Some(broken) => broken,
            None => (self.take_due(link, source)?, 0),
        };
        let Self { data, pending, broken, granule, buffer, .. } = self;
        let (due, reached) = broken.insert((due, reached));
        let from = *reached;
        let left = || due.offsets().filter(move |offset| *offset >= from);
        meter.expect(left().count() as u64 * CHUNK);
        for batch in batches(left()) {
            let sent = source.mend(link, (&batch, data), buffer, |bytes| pending.add(widen(bytes, *granule)))?;
            *reached = batch[batch.len() - 1] + CHUNK;
            meter.advance(batch.len() as u64 * CHUNK, sent)?;
        }
        link.ask(&Request::Sync)?;
        self.broken = None;
        Ok(())
    }

    /// The last survey must be from after the volume's last user had gone.
    pub fn final_pass(&mut self, link: &mut Link<'_>, source: &Chunks, meter: &mut dyn Meter) -> Result<()> {
        let mut due = self.take_due(link, source)?;
        self.broken.take().inspect(|(unfinished, _)| due.add_all(unfinished));
        // Should this pass break, all of it is due again.
        self.pending.add_all(&due);
        meter.expect(due.bytes());
        source.mend_all(link, (due, &self.data, self.granule), true, (&mut self.buffer, meter))?;
        link.ask(&Request::Sync).map(drop)
    }

    fn take_due(&mut self, link: &mut Link<'_>, source: &Chunks) -> Result<Regions> {
        if !self.knows_changes {
            // The target may have what an earlier pass sent, or on a thick volume an earlier tenant's bytes.
            let Reply::Allocated { regions, granule } = link.ask(&Request::Allocated)? else {
                bail!("the target's agent did not say what it has");
            };
            self.pending.add_all(&regions);
            self.pending.add_all(&self.data);
            (self.knows_changes, self.granule) = (true, granule);
        }
        Ok(std::mem::replace(&mut self.pending, Regions::none(source.size)))
    }
}

/// Ends a pass that has nothing to do.
pub fn skip(link: &mut Link<'_>) -> Result<()> {
    link.ask(&Request::Sync).map(drop)
}

/// Serves one pass. `allocated` gives what [`Reply::Allocated`] has.
pub fn receive(link: &mut Link<'_>, target: &Chunks, allocated: impl Fn() -> Result<(Regions, u64)>) -> Result<()> {
    let mut buffer = Buffer::default();
    loop {
        let request = link.receive()?;
        match target.serve(link, request, &mut buffer)? {
            None => {}
            Some(Request::Allocated) => {
                let (regions, granule) = allocated()?;
                link.send(&Reply::Allocated { regions, granule })?;
            }
            Some(Request::Sync) => {
                target.sync()?;
                link.send(&Reply::Done)?;
                return link.flush();
            }
            Some(_) => bail!("the source's agent asked for something that a device cannot do"),
        }
    }
}
