//! Changes to files that are whole, and on the disk, once they return.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use anyhow::{Context, Result, bail};

pub fn is_real_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

pub fn ensure_directory(path: &Path) -> Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(_) if is_real_directory(path) => Ok(()),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!("{} is a file or a link", path.display()),
        created => created.with_context(|| format!("cannot create {}", path.display())),
    }
}

pub fn write_durably(path: &Path, content: &[u8]) -> Result<()> {
    // One writer holds the pool, so one name serves every draft and a crash leaves no litter to grow.
    let draft = path.with_file_name(".draft");
    let write = || {
        let mut file = File::create(&draft)?;
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        sync_parent(path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn remove_durably(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => {
            removed.and_then(|()| sync_parent(path)).with_context(|| format!("cannot remove {}", path.display()))
        }
    }
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}
