//! Compares and mends one device or file, a batch of chunks at a time.

use std::{
    fs::File,
    io,
    ops::Range,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use ring::digest::{SHA256, digest};
use rustix::fs::{FallocateFlags, OFlags, fallocate};

use super::{Link, MENDINGS, Meter, Regions, Reply, Request, regions::CHUNK};

pub const BATCH: usize = 64;
const BATCH_BYTES: usize = BATCH * CHUNK as usize;
/// Direct I/O needs memory that is aligned as a sector is.
const ALIGNMENT: usize = 4096;
static ZEROS: [u8; CHUNK as usize] = [0; CHUNK as usize];

pub type Digest = [u8; 32];

pub struct Chunks {
    pub(super) file: File,
    pub(super) size: u64,
    /// Zeros are left as holes. In a volume's device or image they are written, so that it keeps its room.
    is_sparse: bool,
}

pub struct Buffer(Vec<u8>);

impl Default for Buffer {
    fn default() -> Self {
        Self(vec![0; BATCH_BYTES + ALIGNMENT])
    }
}

impl Buffer {
    pub fn bytes(&mut self) -> &mut [u8] {
        let start = self.0.as_ptr().align_offset(ALIGNMENT);
        &mut self.0[start..][..BATCH_BYTES]
    }
}

impl Chunks {
    /// Past the page cache, which does not show what a mounted filesystem writes, nor what a disk has kept.
    pub fn of_volume(path: &Path, size: u64, may_write: bool) -> Result<Self> {
        let open = |flags: OFlags| {
            File::options().read(true).write(may_write).custom_flags(flags.bits().cast_signed()).open(path)
        };
        let file = match open(OFlags::DIRECT) {
            // Then the image's loop device goes through the cache too.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput && path.is_file() => open(OFlags::empty()),
            opened => opened,
        };
        Ok(Self { file: file.with_context(|| format!("cannot open {}", path.display()))?, size, is_sparse: false })
    }

    pub(super) fn of_file(file: File, size: u64) -> Self {
        Self { file, size, is_sparse: true }
    }

    /// All of a device, and what is not a hole in a file.
    pub fn allocated(&self) -> Result<Regions> {
        Ok(if self.file.metadata()?.is_file() {
            Regions::of_file(&self.file, self.size)?
        } else {
            Regions::all(self.size)
        })
    }

    /// Also writes out what a user of a raw device left in the cache.
    pub fn sync(&self) -> Result<()> {
        self.file.sync_all().context("cannot sync the volume")
    }

    pub fn is_readable(&self) -> bool {
        self.read_at(&mut Buffer::default().bytes()[..ALIGNMENT], 0).is_ok()
    }

    fn span(&self, offset: u64) -> Range<u64> {
        offset..(offset + CHUNK).min(self.size)
    }

    /// What lies past the end of a file that has shrunk reads as zeros.
    pub(super) fn read_at(&self, mut into: &mut [u8], mut offset: u64) -> Result<()> {
        while !into.is_empty() {
            match self.file.read_at(into, offset).context("cannot read the volume")? {
                0 if self.is_sparse => std::mem::take(&mut into).fill(0),
                0 => bail!("the volume is smaller than it should be"),
                read => (into, offset) = (&mut into[read..], offset + read as u64),
            }
        }
        Ok(())
    }

    /// The chunk of each offset gets the place in the buffer that the offset has in the list.
    fn read(&self, offsets: &[u64], buffer: &mut [u8], is_data: impl Fn(u64) -> bool) -> Result<()> {
        let mut place = 0;
        for run in offsets.chunk_by(|one, next| one + CHUNK == *next && is_data(*one) == is_data(*next)) {
            let into = &mut buffer[place..][..(self.span(run[run.len() - 1]).end - run[0]) as usize];
            if is_data(run[0]) {
                self.read_at(into, run[0])?
            } else {
                into.fill(0)
            }
            place += run.len() * CHUNK as usize;
        }
        Ok(())
    }

    fn pieces<'a>(&self, offsets: &[u64], buffer: &'a [u8]) -> Vec<&'a [u8]> {
        let piece = |(offset, chunk): (&u64, &'a [u8])| &chunk[..(self.span(*offset).end - offset) as usize];
        offsets.iter().zip(buffer.chunks(CHUNK as usize)).map(piece).collect()
    }

    /// Sends those chunks of one batch that differ. What is outside `data` is taken for zeros without being read.
    /// `will_send` is told of each before it goes.
    pub(super) fn mend(
        &self,
        link: &mut Link<'_>,
        (offsets, data): (&[u64], &Regions),
        buffer: &mut Buffer,
        mut will_send: impl FnMut(Range<u64>),
    ) -> Result<u64> {
        link.send(&Request::Compare(offsets.to_vec()))?;
        // The receiver reads its own meanwhile.
        link.flush()?;
        let buffer = buffer.bytes();
        self.read(offsets, buffer, |offset| data.has(offset))?;
        let pieces = self.pieces(offsets, buffer);
        let Reply::Digests(theirs) = link.reply()? else { bail!("the target's agent gave no digests") };
        ensure!(theirs.len() == offsets.len(), "the target's agent gave too few digests");
        let differs = |(piece, theirs): (&[u8], &Option<Digest>)| {
            theirs.map_or(!is_zero(piece), |it| Some(it) != digest_of(piece))
        };
        let differing = Vec::from_iter((0..offsets.len()).filter(|place| differs((pieces[*place], &theirs[*place]))));
        let is_run = |one: &usize, next: &usize| {
            offsets[*one] + CHUNK == offsets[*next] && is_zero(pieces[*one]) == is_zero(pieces[*next])
        };
        let mut sent = 0;
        for run in differing.chunk_by(is_run) {
            let (offset, length) = (offsets[run[0]], run.iter().map(|place| pieces[*place].len()).sum::<usize>());
            will_send(offset..offset + length as u64);
            if is_zero(pieces[run[0]]) {
                link.send(&Request::Zero { offset, length: length as u32 })?;
            } else {
                link.send(&Request::Write { offset, length: length as u32 })?;
                link.send_bytes(&buffer[run[0] * CHUNK as usize..][..length])?;
                sent += length as u64;
            }
        }
        Ok(sent)
    }

    /// Goes over `due` once, or with `until_equal` again over what it sent, until the receiver reads the same.
    pub(super) fn mend_all(
        &self,
        link: &mut Link<'_>,
        (mut due, data, granule): (Regions, &Regions, u64),
        until_equal: bool,
        (buffer, meter): (&mut Buffer, &mut dyn Meter),
    ) -> Result<()> {
        for _ in 0..=MENDINGS {
            let mut touched = Regions::none(self.size);
            for batch in batches(due.offsets()) {
                let sent = self.mend(link, (&batch, data), buffer, |bytes| touched.add(widen(bytes, granule)))?;
                meter.advance(batch.len() as u64 * CHUNK, sent)?;
            }
            if !until_equal || touched.bytes() == 0 {
                return Ok(());
            }
            due = touched;
        }
        bail!("the copy still differs after it was mended {MENDINGS} times; the target's disk may be faulty")
    }

    /// The receiver's part. It gives back a request that is not about chunks.
    pub(super) fn serve(&self, link: &mut Link<'_>, request: Request, buffer: &mut Buffer) -> Result<Option<Request>> {
        let buffer = buffer.bytes();
        let check = |offset: u64, length: u32| {
            let is_inside = offset.checked_add(length.into()).is_some_and(|end| end <= self.size);
            (is_inside && length as usize <= BATCH_BYTES).then_some(length as usize).context("a write is out of bounds")
        };
        match request {
            Request::Compare(offsets) => {
                ensure!(offsets.len() <= BATCH && offsets.iter().all(|it| *it < self.size), "a read is out of bounds");
                self.read(&offsets, buffer, |_| true)?;
                link.send(&Reply::Digests(self.pieces(&offsets, buffer).into_iter().map(digest_of).collect()))?;
            }
            Request::Write { offset, length } => {
                let bytes = &mut buffer[..check(offset, length)?];
                link.receive_bytes(bytes)?;
                self.file.write_all_at(bytes, offset).context("cannot write the copy")?;
            }
            Request::Zero { offset, length } => {
                let (zeros, hole) =
                    (&mut buffer[..check(offset, length)?], FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE);
                if !self.is_sparse || fallocate(&self.file, hole, offset, length.into()).is_err() {
                    zeros.fill(0);
                    self.file.write_all_at(zeros, offset).context("cannot write the copy")?;
                }
            }
            other => return Ok(Some(other)),
        }
        Ok(None)
    }
}

pub fn batches(mut offsets: impl Iterator<Item = u64>) -> impl Iterator<Item = Vec<u64>> {
    std::iter::from_fn(move || Some(Vec::from_iter(offsets.by_ref().take(BATCH))).filter(|batch| !batch.is_empty()))
}

/// A thin pool that does not zero fills the rest of a new block with whatever was there.
pub fn widen(bytes: Range<u64>, granule: u64) -> Range<u64> {
    let granule = granule.max(1);
    bytes.start / granule * granule..bytes.end.div_ceil(granule).saturating_mul(granule)
}

fn is_zero(bytes: &[u8]) -> bool {
    ZEROS.starts_with(bytes)
}

/// Of at most one chunk. `None` for zeros.
pub fn digest_of(bytes: &[u8]) -> Option<Digest> {
    (!is_zero(bytes)).then(|| digest(&SHA256, bytes).as_ref().try_into().ok())?
}
