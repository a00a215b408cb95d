//! A directory that is held open, and the names directly in it.

use std::{
    ffi::OsStr,
    fs::{self, File, Metadata},
    io,
    os::{
        fd::AsRawFd,
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags, open, openat};

const AS_DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub struct Directory {
    pub file: File,
    /// It leads to this directory wherever that is moved, and whatever takes its name.
    own_path: PathBuf,
}

impl Directory {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self::of(open(path, AS_DIRECTORY, Mode::empty())?.into()))
    }

    fn of(file: File) -> Self {
        Self { own_path: path_of(&file), file }
    }

    pub fn enter(&self, name: &[u8]) -> io::Result<Self> {
        Ok(Self::of(openat(&self.file, checked(name)?, AS_DIRECTORY, Mode::empty())?.into()))
    }

    pub fn names(&self) -> io::Result<Vec<Vec<u8>>> {
        fs::read_dir(&self.own_path)?.map(|entry| Ok(entry?.file_name().into_vec())).collect()
    }

    /// For calls that do not follow a link at the end of their path.
    pub fn path(&self, name: &[u8]) -> io::Result<PathBuf> {
        Ok(self.own_path.join(checked(name)?))
    }

    /// Likewise, for the directory itself.
    pub fn itself(&self) -> PathBuf {
        self.own_path.join(".")
    }

    pub fn status(&self, name: &[u8]) -> io::Result<Option<Metadata>> {
        match self.path(name)?.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// It looks before it opens, since the name may have become that of a device, or of a pipe that would block.
    pub fn read_file(&self, name: &[u8]) -> io::Result<(File, Metadata)> {
        let held = File::from(openat(
            &self.file,
            checked(name)?,
            OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )?);
        let status = held.metadata()?;
        if !status.is_file() {
            return Err(io::ErrorKind::NotFound.into());
        }
        // Not to block on a lease that the tenant holds.
        Ok((open(path_of(&held), OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into(), status))
    }

    /// Only in a tree that nobody else can change.
    pub fn write_file(&self, name: &[u8], is_fresh: bool) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let flags = if is_fresh { flags | OFlags::TRUNC } else { flags };
        Ok(openat(&self.file, checked(name)?, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    pub fn remove(&self, name: &[u8]) -> io::Result<()> {
        match self.status(name)? {
            Some(found) if found.is_dir() => fs::remove_dir_all(self.path(name)?),
            Some(_) => fs::remove_file(self.path(name)?),
            None => Ok(()),
        }
    }
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn checked(name: &[u8]) -> io::Result<&OsStr> {
    let is_one_step = !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/');
    is_one_step.then(|| OsStr::from_bytes(name)).ok_or_else(|| io::Error::other("a name leads out of its directory"))
}
