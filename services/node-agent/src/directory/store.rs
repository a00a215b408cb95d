//! A pool's layout on disk: `pool-id`, the data in `volumes/NAME/`, and a record in `records/NAME.STAGE`.
//!
//! A volume changes stage by one rename of its record, so a crash leaves it in one stage or the next.

mod limits;

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use berth_model::{Bytes, PoolId, VolumeName};
use uuid::Uuid;

use super::quota::Quota;
use crate::{
    backend::{Record, Stage, Stored},
    config::is_plain_name,
    mount_table::MountTable,
};

const ID: &str = "pool-id";
const VOLUMES: &str = "volumes";
const RECORDS: &str = "records";
/// A file name has 255 bytes, and a record's needs room for its stage.
const MAX_NAME: usize = 240;

pub struct Store {
    root: PathBuf,
    id: PoolId,
    /// The pool's directory, locked against a second agent.
    lock: File,
    quota: Option<Quota>,
    volumes: BTreeMap<VolumeName, Stored>,
}

impl Store {
    /// Gives the directory an identity if it has none. The directory itself is never created.
    pub fn open(directory: &Path) -> Result<Self> {
        let root = match directory.canonicalize() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("{} does not exist; create it or mount its disk", directory.display())
            }
            resolved => resolved.with_context(|| format!("cannot reach {}", directory.display()))?,
        };
        ensure!(root.is_dir(), "{} is not a directory", directory.display());
        let lock = File::open(&root).with_context(|| format!("cannot open {}", root.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("{} is in use by another pool or agent", root.display()),
            locked => locked.with_context(|| format!("cannot lock {}", root.display()))?,
        }
        let id = identify(&root)?;
        for part in [VOLUMES, RECORDS] {
            ensure_directory(&root.join(part))?;
        }
        lock.sync_all()?;
        let mut store = Self { root, id, lock, quota: None, volumes: BTreeMap::new() };
        store.reload()?;
        Ok(store)
    }

    /// False once the path leads somewhere else: the disk was unmounted, swapped or wiped.
    pub fn is_in_place(&self) -> bool {
        let inode = |found: io::Result<fs::Metadata>| found.ok().map(|found| (found.dev(), found.ino()));
        inode(self.root.metadata()) == inode(self.lock.metadata())
            && read_id(&self.root).is_ok_and(|id| id.as_ref() == Some(&self.id))
            && [VOLUMES, RECORDS].iter().all(|part| is_real_directory(&self.root.join(part)))
    }

    pub fn reload(&mut self) -> Result<()> {
        let mut volumes = BTreeMap::<VolumeName, Stored>::new();
        for (file, path) in self.list(RECORDS)? {
            let Some((name, stage)) = parse_record_name(&file) else { continue };
            let text = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            match serde_json::from_slice::<Record>(&text) {
                Ok(Record { bytes, .. }) if volumes.get(name).is_none_or(|other| other.stage < Some(stage)) => {
                    volumes.insert(name.into(), Stored::new(Some(stage), bytes));
                }
                Ok(_) => {}
                Err(error) => tracing::warn!(path = %path.display(), %error, "ignoring a damaged record"),
            }
        }
        for (name, path) in self.list(VOLUMES)? {
            if is_plain_name(&name, MAX_NAME) && is_real_directory(&path) {
                let unrecorded = Stored::new(None, Bytes::ZERO);
                volumes.entry(name.into()).or_insert(unrecorded).has_data = true;
            }
        }
        self.volumes = volumes;
        self.quota = Quota::of(&self.root, &MountTable::read()?);
        Ok(())
    }

    pub fn id(&self) -> &PoolId {
        &self.id
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn volumes(&self) -> &BTreeMap<VolumeName, Stored> {
        &self.volumes
    }

    pub fn promised(&self) -> Bytes {
        self.volumes.values().map(|stored| stored.bytes).sum()
    }

    /// The directory and the promise of each volume that a user may be writing to.
    pub fn made_volumes(&self) -> impl Iterator<Item = (PathBuf, Bytes)> {
        let made = self.volumes.iter().filter(|(_, stored)| stored.stage == Some(Stage::Made) && stored.has_data);
        made.map(|(name, stored)| (self.data_path(name), stored.bytes))
    }

    /// For a name among [`Self::volumes`], all of which have been checked.
    pub fn data_path(&self, name: &VolumeName) -> PathBuf {
        self.root.join(VOLUMES).join(name.as_str())
    }

    pub fn reserve(&mut self, name: &VolumeName, record: &Record) -> Result<()> {
        ensure!(
            is_plain_name(name.as_str(), MAX_NAME),
            "a volume's name is at most {MAX_NAME} letters, digits, '-', '_' and '.'"
        );
        if self.stage(name).is_some() {
            return Ok(());
        }
        write_durably(&self.record_path(name, Stage::Reserved), &serde_json::to_vec(record)?)?;
        let has_data = is_real_directory(&self.data_path(name));
        self.volumes.insert(name.clone(), Stored { has_data, ..Stored::new(Some(Stage::Reserved), record.bytes) });
        Ok(())
    }

    pub fn release(&mut self, name: &VolumeName) -> Result<()> {
        if self.stage(name) != Some(Stage::Reserved) {
            return Ok(());
        }
        // A crash can leave an empty directory. Anything more is someone's data, and stays counted.
        match fs::remove_dir(self.data_path(name)) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => self.move_to(name, Stage::Made),
            _ => self.forget(name),
        }
    }

    pub fn make(&mut self, name: &VolumeName) -> Result<()> {
        match self.stage(name) {
            Some(Stage::Reserved) => {}
            Some(Stage::Made) => return Ok(()),
            Some(Stage::Erasing) | None => bail!("the volume is not reserved"),
        }
        let path = self.data_path(name);
        ensure_directory(&path)?;
        // A pod may run as any user. On the node, the closed parent keeps others out.
        if fs::read_dir(&path)?.next().is_none() {
            fs::set_permissions(&path, Permissions::from_mode(0o777))?;
        }
        self.enforce(name, self.volumes[name].bytes)?;
        sync_parent(&path)?;
        self.volumes.entry(name.clone()).and_modify(|stored| stored.has_data = true);
        self.move_to(name, Stage::Made)
    }

    pub fn is_blank(&self, name: &VolumeName) -> Result<bool> {
        if !self.volumes.get(name).is_some_and(|stored| stored.has_data) {
            return Ok(self.stage(name) != Some(Stage::Made));
        }
        Ok(fs::read_dir(self.data_path(name))?.next().is_none())
    }

    /// Marks a volume for erasure, after which it is never offered to anyone again.
    pub fn condemn(&mut self, name: &VolumeName) -> Result<()> {
        if !self.volumes.contains_key(name) {
            return Ok(());
        }
        self.reserve(name, &Record { bytes: Bytes::ZERO, claim: None })?;
        self.move_to(name, Stage::Erasing)
    }

    /// Drops the record of a volume whose data has gone.
    pub fn forget(&mut self, name: &VolumeName) -> Result<()> {
        sync_parent(&self.data_path(name))?;
        self.lift_limit(name)?;
        for (stage, _) in STAGES {
            let path = self.record_path(name, stage);
            match fs::remove_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed.and_then(|()| sync_parent(&path)).context("cannot remove the record")?,
            }
        }
        self.volumes.remove(name);
        Ok(())
    }

    fn stage(&self, name: &VolumeName) -> Option<Stage> {
        self.volumes.get(name)?.stage
    }

    fn move_to(&mut self, name: &VolumeName, stage: Stage) -> Result<()> {
        let Some(earlier) = self.stage(name).filter(|earlier| *earlier != stage) else { return Ok(()) };
        let path = self.record_path(name, stage);
        fs::rename(self.record_path(name, earlier), &path).context("cannot update the record")?;
        self.volumes.entry(name.clone()).and_modify(|stored| stored.stage = Some(stage));
        sync_parent(&path).context("cannot update the record")
    }

    fn record_path(&self, name: &VolumeName, stage: Stage) -> PathBuf {
        let suffix = STAGES.iter().find(|(known, _)| *known == stage).map_or("", |(_, suffix)| suffix);
        self.root.join(RECORDS).join(format!("{name}{suffix}"))
    }

    fn list(&self, part: &str) -> Result<Vec<(String, PathBuf)>> {
        let directory = self.root.join(part);
        let named = |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into_owned(), entry.path());
        fs::read_dir(&directory)
            .and_then(|entries| entries.map(|entry| entry.map(named)).collect())
            .with_context(|| format!("cannot list {}", directory.display()))
    }
}

const STAGES: [(Stage, &str); 3] =
    [(Stage::Reserved, ".reserved"), (Stage::Made, ".json"), (Stage::Erasing, ".erasing")];

fn parse_record_name(file: &str) -> Option<(&str, Stage)> {
    let parsed = STAGES.iter().find_map(|(stage, suffix)| Some((file.strip_suffix(suffix)?, *stage)));
    parsed.filter(|(name, _)| is_plain_name(name, MAX_NAME))
}

fn identify(root: &Path) -> Result<PoolId> {
    if let Some(id) = read_id(root)? {
        return Ok(id);
    }
    let holds_any = |part: &&str| fs::read_dir(root.join(part)).is_ok_and(|mut entries| entries.next().is_some());
    if let Some(part) = [VOLUMES, RECORDS].into_iter().find(holds_any) {
        bail!("{} is not empty, but there is no {ID} beside it; restore that file", root.join(part).display());
    }
    let id = Uuid::new_v4();
    write_durably(&root.join(ID), format!("{id}\n").as_bytes())?;
    Ok(id.to_string().into())
}

fn read_id(root: &Path) -> Result<Option<PoolId>> {
    let path = root.join(ID);
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let id = Uuid::parse_str(text.trim()).with_context(|| format!("{} does not hold a UUID", path.display()))?;
    Ok(Some(id.to_string().into()))
}

fn is_real_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

fn ensure_directory(path: &Path) -> Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(_) if is_real_directory(path) => Ok(()),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!("{} is a file or a link", path.display()),
        created => created.with_context(|| format!("cannot create {}", path.display())),
    }
}

fn write_durably(path: &Path, content: &[u8]) -> Result<()> {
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

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}
