use std::{
    collections::{HashMap, hash_map},
    fs::Metadata,
    io,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};

use super::{DEEPEST, Entry, Kind, Meta, Need, directory::Directory};
use crate::copy::{
    Chunks, Link, MENDINGS, Meter, Reply, Request,
    chunks::{Buffer, digest_of},
    regions::{CHUNK, extents},
};

/// The agent holds one directory's entries at a time, and a tenant chooses what they are.
const LONGEST_LISTING: usize = 384 << 20;

/// It also holds the path of every file that has several names.
const MOST_LINKED: usize = 128 << 20;

struct Pass<'a, 'b> {
    link: &'a mut Link<'b>,
    meter: &'a mut dyn Meter,
    is_final: bool,
    device: u64,
    /// From the root to the present directory.
    path: Vec<Vec<u8>>,
    /// By inode: where a file with several names was first met.
    linked: HashMap<u64, Vec<Vec<u8>>>,
    /// About the memory that those take.
    linked_weight: usize,
    buffer: Buffer,
}

/// A live pass goes by sizes and times. The final pass compares every byte, since a write can leave both as they were.
pub fn send(link: &mut Link<'_>, root: &Path, is_final: bool, meter: &mut dyn Meter) -> Result<()> {
    let root = Directory::open(root).context("cannot open the volume")?;
    let (device, path, linked) = (root.file.metadata()?.dev(), Vec::new(), HashMap::new());
    let mut pass = Pass { link, meter, is_final, device, path, linked, linked_weight: 0, buffer: Buffer::default() };
    // The names are a tenant's, so they are quoted.
    let outcome = pass.directory(&root);
    outcome.with_context(|| format!("in {:.200?}", format!("/{}", String::from_utf8_lossy(&pass.path.join(&b'/')))))?;
    link.ask(&Request::Sync).map(drop)
}

impl Pass<'_, '_> {
    fn directory(&mut self, directory: &Directory) -> Result<()> {
        ensure!(self.path.len() <= DEEPEST, "directories are nested more than {DEEPEST} deep");
        let status = directory.file.metadata()?;
        ensure!(status.dev() == self.device, "another filesystem or subvolume is inside the volume");
        let meta = Meta::read(&directory.itself(), &status)?;
        let (mut entries, mut weight) = (Vec::new(), 0);
        for name in self.unless_gone(directory.names())?.unwrap_or_default() {
            let entry = self.entry(directory, name);
            let Some(entry) = self.unless_gone(entry)? else { continue };
            weight += entry.weight();
            ensure!(weight <= LONGEST_LISTING, "the directory has too many names or attributes to be listed");
            ensure!(self.linked_weight <= MOST_LINKED, "the volume has too many files with several names");
            entries.push(entry);
            self.meter.advance(0, 0)?;
        }
        let inner = entries.iter().filter(|entry| entry.kind == Kind::Directory);
        let inner = Vec::from_iter(inner.map(|entry| entry.name.clone()));
        self.files(directory, entries)?;
        self.link.send(&Request::Link)?;
        for name in inner {
            let Some(child) = self.unless_gone(directory.enter(&name))? else { continue };
            self.link.send(&Request::Enter(name.clone()))?;
            self.path.push(name);
            self.directory(&child)?;
            self.path.pop();
        }
        self.link.send(&Request::Leave(meta))
    }

    /// What a running pod has removed, replaced or leased meanwhile is left for the next pass.
    fn unless_gone<T>(&self, outcome: io::Result<T>) -> Result<Option<T>> {
        use io::ErrorKind::{InvalidInput, NotADirectory, NotFound, WouldBlock};
        match outcome {
            Err(error)
                if !self.is_final && matches!(error.kind(), NotFound | NotADirectory | InvalidInput | WouldBlock) =>
            {
                Ok(None)
            }
            outcome => Ok(Some(outcome?)),
        }
    }

    fn entry(&mut self, directory: &Directory, name: Vec<u8>) -> io::Result<Entry> {
        let path = directory.path(&name)?;
        let status = path.symlink_metadata()?;
        let kind = match self.earlier_name(&name, &status) {
            Some(first) => Kind::Link(first),
            None if status.is_dir() => Kind::Directory,
            None if status.is_symlink() => Kind::Symlink(path.read_link()?.into_os_string().into_vec()),
            None if !status.is_file() => Kind::Special(status.rdev()),
            None if self.is_final && status.len() <= CHUNK => {
                let content = &mut self.buffer.bytes()[..status.len() as usize];
                io::Read::read_exact(&mut directory.read_file(&name)?.0, content)?;
                Kind::File { size: status.len(), digest: Some(digest_of(content)) }
            }
            None => Kind::File { size: status.len(), digest: None },
        };
        Ok(Entry { meta: Meta::read(&path, &status)?, name, kind })
    }

    fn earlier_name(&mut self, name: &[u8], status: &Metadata) -> Option<Vec<Vec<u8>>> {
        if status.is_dir() || status.nlink() < 2 {
            return None;
        }
        match self.linked.entry(status.ino()) {
            hash_map::Entry::Occupied(first) => Some(first.get().clone()),
            hash_map::Entry::Vacant(place) => {
                self.linked_weight += weight_of(place.insert([&self.path[..], &[name.to_vec()]].concat()));
                None
            }
        }
    }

    /// In the final pass, what was sent whole is listed again, so that the receiver reads it back.
    fn files(&mut self, directory: &Directory, mut entries: Vec<Entry>) -> Result<()> {
        for round in 0..=MENDINGS {
            let listing = Request::List { entries, is_whole: round == 0, is_final: self.is_final };
            let (Reply::Needs(needs), Request::List { entries: listed, .. }) = (self.link.ask(&listing)?, listing)
            else {
                bail!("the target's agent did not say which files it needs");
            };
            self.meter.advance(0, 0)?;
            entries = Vec::new();
            for (place, need) in needs {
                let entry = listed.get(place).context("the target's agent needs a file that was not listed")?;
                self.file(directory, entry, need)?;
                entries.extend((self.is_final && need == Need::Whole).then(|| entry.clone()));
            }
            if entries.is_empty() {
                return Ok(());
            }
        }
        bail!("a file still differs after it was sent {MENDINGS} times; the target's disk may be faulty")
    }

    fn file(&mut self, directory: &Directory, Entry { name, kind, meta }: &Entry, need: Need) -> Result<()> {
        let Kind::File { size, .. } = *kind else { bail!("the target's agent needs the content of what is no file") };
        let Some((file, _)) = self.unless_gone(directory.read_file(name))? else { return Ok(()) };
        let source = Chunks::of_file(file, size);
        self.link.send(&Request::Open { name: name.clone(), size, is_fresh: need == Need::Whole })?;
        match need {
            Need::Whole => self.send_whole(&source)?,
            Need::Mend => {
                let Reply::Allocated { regions: mut due, .. } = self.link.ask(&Request::Allocated)? else {
                    bail!("the target's agent did not say what it has");
                };
                let data = source.allocated()?;
                due.add_all(&data);
                source.mend_all(self.link, (due, &data, CHUNK), self.is_final, (&mut self.buffer, self.meter))?;
            }
        }
        self.link.send(&Request::Close(meta.clone()))
    }

    fn send_whole(&mut self, source: &Chunks) -> Result<()> {
        let buffer = self.buffer.bytes();
        for extent in extents(&source.file, source.size) {
            let extent = extent?;
            for offset in extent.clone().step_by(buffer.len()) {
                let length = (extent.end - offset).min(buffer.len() as u64);
                source.read_at(&mut buffer[..length as usize], offset)?;
                self.link.send(&Request::Write { offset, length: length as u32 })?;
                self.link.send_bytes(&buffer[..length as usize])?;
                self.meter.advance(length, length)?;
            }
        }
        Ok(())
    }
}

impl Entry {
    /// About the memory that it takes.
    fn weight(&self) -> usize {
        let beyond = match &self.kind {
            Kind::Symlink(target) => target.len(),
            Kind::Link(path) => weight_of(path),
            _ => 0,
        };
        size_of::<Self>() + self.name.len() + self.meta.weight() + beyond
    }
}

fn weight_of(path: &[Vec<u8>]) -> usize {
    path.iter().map(|step| 2 * size_of::<Vec<u8>>() + step.len()).sum()
}
