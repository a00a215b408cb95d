use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::{self, Metadata},
    io::{self, Read},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, symlink},
    },
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{CWD, FileType, Mode, mknodat, syncfs};

use super::{DEEPEST, Entry, Kind, Need, directory::Directory, meta::modified};
use crate::copy::{
    Chunks, Link, Reply, Request,
    chunks::{Buffer, digest_of},
    regions::CHUNK,
};

struct Pass {
    root: Directory,
    /// Below the root, down to the present directory.
    entered: Vec<Directory>,
    is_final: bool,
    /// The inodes with several names that an entry has had. No other entry may be written to one.
    taken: HashSet<u64>,
    links: Vec<Entry>,
    buffer: Buffer,
}

/// Serves one pass.
pub fn receive(link: &mut Link<'_>, root: &Path) -> Result<()> {
    let (root, buffer) = (Directory::open(root).context("cannot open the copy")?, Buffer::default());
    let mut pass =
        Pass { root, entered: Vec::new(), is_final: false, taken: HashSet::new(), links: Vec::new(), buffer };
    let outcome = serve(link, &mut pass);
    // A file that was renamed is here twice until the pass reaches its old name, which it would then never do.
    if !pass.is_final && outcome.as_ref().is_err_and(is_out_of_room) {
        pass.root.names()?.iter().try_for_each(|name| pass.root.remove(name))?;
    }
    outcome
}

fn is_out_of_room(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    matches!(kind, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}

fn serve(link: &mut Link<'_>, pass: &mut Pass) -> Result<()> {
    loop {
        match link.receive()? {
            Request::List { entries, is_whole, is_final } => {
                pass.is_final = is_final;
                link.send(&Reply::Needs(pass.list(entries, is_whole).context("cannot write the copy")?))?;
            }
            Request::Open { name, size, is_fresh } => pass.file(link, &name, size, is_fresh)?,
            Request::Link => std::mem::take(&mut pass.links).iter().try_for_each(|entry| pass.link(entry))?,
            Request::Enter(name) => {
                ensure!(pass.entered.len() <= DEEPEST, "directories are nested too deep");
                pass.entered.push(pass.here().enter(&name)?);
            }
            Request::Leave(meta) => {
                meta.apply(&pass.here().itself()).context("cannot set a directory's attributes")?;
                pass.entered.pop();
            }
            Request::Sync => {
                syncfs(&pass.root.file).context("cannot sync the copy")?;
                link.send(&Reply::Done)?;
                return link.flush();
            }
            _ => bail!("the source's agent asked for something that needs an open file"),
        }
    }
}

impl Pass {
    fn here(&self) -> &Directory {
        self.entered.last().unwrap_or(&self.root)
    }

    fn list(&mut self, entries: Vec<Entry>, is_whole: bool) -> io::Result<Vec<(usize, Need)>> {
        let mut present = None;
        if is_whole {
            let wanted = HashSet::<&[u8]>::from_iter(entries.iter().map(|entry| &entry.name[..]));
            let (kept, extra): (HashSet<_>, _) =
                self.here().names()?.into_iter().partition(|name| wanted.contains(&name[..]));
            extra.iter().try_for_each(|name| self.here().remove(name))?;
            present = Some(kept);
        }
        let mut needs = Vec::new();
        for (place, entry) in entries.into_iter().enumerate() {
            if matches!(entry.kind, Kind::Link(_)) {
                self.links.push(entry);
                continue;
            }
            let may_exist = present.as_ref().is_none_or(|names| names.contains(&entry.name));
            let found = if may_exist { self.reusable(&entry, is_whole)? } else { None };
            needs.extend(self.settle(&entry, found)?.map(|need| (place, need)));
        }
        Ok(needs)
    }

    /// What has the entry's name, if it is of the same kind. Anything else is removed.
    fn reusable(&mut self, Entry { name, kind, meta }: &Entry, is_whole: bool) -> io::Result<Option<Metadata>> {
        let Some(found) = self.here().status(name)? else { return Ok(None) };
        let is_alike = FileType::from_raw_mode(found.mode()) == FileType::from_raw_mode(meta.mode)
            && match kind {
                Kind::Symlink(target) => self.here().path(name)?.read_link()?.as_os_str().as_bytes() == target,
                Kind::Special(device) => found.rdev() == *device,
                _ => true,
            };
        if is_alike && (found.is_dir() || found.nlink() < 2 || !is_whole || self.taken.insert(found.ino())) {
            return Ok(Some(found));
        }
        self.here().remove(name).map(|()| None)
    }

    fn settle(&mut self, Entry { name, kind, meta }: &Entry, found: Option<Metadata>) -> io::Result<Option<Need>> {
        let path = self.here().path(name)?;
        match (kind, found) {
            // It gets its attributes when it is left.
            (Kind::Directory, found) => return found.map_or_else(|| fs::create_dir(path), |_| Ok(())).map(|()| None),
            (Kind::Symlink(target), None) => symlink(OsStr::from_bytes(target), &path)?,
            (Kind::Special(device), None) => {
                mknodat(CWD, &path, FileType::from_raw_mode(meta.mode), Mode::empty(), *device)?
            }
            (Kind::File { .. }, None) => return Ok(Some(Need::Whole)),
            (Kind::File { size, digest }, Some(found)) => {
                let is_equal = found.len() == *size
                    && match digest {
                        Some(digest) => *size <= CHUNK && self.digest(name, *size)? == *digest,
                        None => !self.is_final && modified(&found) == meta.modified,
                    };
                if !is_equal {
                    return Ok(Some(if *size > CHUNK { Need::Mend } else { Need::Whole }));
                }
            }
            _ => {}
        }
        meta.apply(&path).map(|()| None)
    }

    fn digest(&mut self, name: &[u8], size: u64) -> io::Result<Option<crate::copy::chunks::Digest>> {
        let mut file = self.here().read_file(name)?.0;
        let content = &mut self.buffer.bytes()[..size as usize];
        file.read_exact(content).map(|()| digest_of(content))
    }

    fn file(&mut self, link: &mut Link<'_>, name: &[u8], size: u64, is_fresh: bool) -> Result<()> {
        let file = self.here().write_file(name, is_fresh).context("cannot write the copy")?;
        file.set_len(size)?;
        let target = Chunks::of_file(file, size);
        loop {
            let request = link.receive()?;
            match target.serve(link, request, &mut self.buffer)? {
                None => {}
                Some(Request::Allocated) => {
                    link.send(&Reply::Allocated { regions: target.allocated()?, granule: CHUNK })?
                }
                Some(Request::Close(meta)) => {
                    return meta.apply(&self.here().path(name)?).context("cannot set a file's attributes");
                }
                Some(_) => bail!("the source's agent left a file open"),
            }
        }
    }

    fn link(&mut self, Entry { name, kind, .. }: &Entry) -> Result<()> {
        let Kind::Link(first) = kind else { return Ok(()) };
        let link = || {
            let (last, parents) = first.split_last().ok_or(io::ErrorKind::NotFound)?;
            let parent = parents.iter().try_fold(None, |at: Option<Directory>, name| {
                at.as_ref().unwrap_or(&self.root).enter(name).map(Some)
            })?;
            let parent = parent.as_ref().unwrap_or(&self.root);
            let inode = parent.status(last)?.ok_or(io::ErrorKind::NotFound)?.ino();
            if self.here().status(name)?.is_none_or(|found| found.ino() != inode) {
                self.here().remove(name)?;
                fs::hard_link(parent.path(last)?, self.here().path(name)?)?;
            }
            io::Result::Ok(inode)
        };
        match link() {
            // The first name went before its content was read.
            Err(_) if !self.is_final => {}
            inode => _ = self.taken.insert(inode.context("cannot make a hard link")?),
        }
        Ok(())
    }
}
