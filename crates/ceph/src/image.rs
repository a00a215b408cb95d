//! RBD images. One that Berth made bears a mark, and no other is changed or mapped.

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use berth_model::Bytes;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use crate::{Ceph, Error, Result, connection::is_made_of, program::TIMEOUT};

/// The key of the mark. Its value is the image's name, which a copy of the image does not have.
pub(crate) const MARK: &str = "berth.storage/volume";
/// A removal or a copy that runs out of time goes on at the next call.
pub(crate) const LONG_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub(crate) pool: String,
    pub(crate) name: String,
}

impl Image {
    pub fn new(pool: &str, name: &str) -> Result<Self> {
        // `rbd` would read another pool or a snapshot into a name with `/` or `@`.
        if !is_made_of(name, ".-_") {
            return Err(Error::BadImageName(name.into()));
        }
        if pool.is_empty() {
            return Err(Error::NoSuchPool(pool.into()));
        }
        Ok(Self { pool: pool.into(), name: name.into() })
    }

    pub fn pool(&self) -> &str {
        &self.pool
    }

    /// Its name until it is marked, so that no crash leaves an unmarked image under the real one.
    pub(crate) fn draft(&self) -> Self {
        Self { pool: self.pool.clone(), name: format!("{}.berth-draft", self.name) }
    }

    pub(crate) fn as_destination(&self) -> [String; 2] {
        [format!("--dest-pool={}", self.pool), format!("--dest={}", self.name)]
    }

    fn arguments(&self) -> [String; 2] {
        [format!("--pool={}", self.pool), format!("--image={}", self.name)]
    }
}

/// One that has an image open, or holds its lock.
#[derive(Deserialize, PartialEq)]
struct Client {
    address: String,
}

impl fmt::Display for Image {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.pool, self.name)
    }
}

impl Ceph {
    /// Makes the image unless it exists. Returns its size.
    pub fn create(&self, image: &Image, size: Bytes) -> Result<Bytes> {
        if !self.exists(image)? {
            self.check_size(image, size)?;
            let draft = image.draft();
            match self.rbd(&["create", &size_argument(size)], &draft, TIMEOUT) {
                Err(Error::Failed(text)) if text.contains("exists") => {}
                made => drop(made?),
            }
            self.rbd(&["image-meta", "set", MARK, &image.name], &draft, TIMEOUT)?;
            self.adopt_draft(image)?;
        }
        self.grow(image, size)
    }

    /// Gives a finished draft the image's own name.
    pub fn adopt_draft(&self, image: &Image) -> Result<()> {
        if !self.exists(image)? {
            let [pool, name] = image.as_destination();
            self.rbd(&["rename", &pool, &name], &image.draft(), TIMEOUT)?;
        }
        Ok(())
    }

    /// Fails if the image is missing, or is not Berth's.
    pub fn size(&self, image: &Image) -> Result<Bytes> {
        self.require(image)?;
        self.measure(image)
    }

    /// Whether anything has been written to the image. False if it, or its pool, is gone.
    pub fn holds_data(&self, image: &Image) -> Result<bool> {
        match self.exists(image) {
            Ok(true) => self.is_written(image),
            Ok(false) | Err(Error::NoSuchPool(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn is_written(&self, image: &Image) -> Result<bool> {
        #[derive(Deserialize)]
        struct Usage {
            images: Vec<Used>,
        }
        #[derive(Deserialize)]
        struct Used {
            used_size: u64,
        }
        Ok(self.ask::<Usage>(&["disk-usage"], image)?.images.iter().any(|it| it.used_size > 0))
    }

    /// Never shrinks the image. Returns its size.
    pub fn resize(&self, image: &Image, size: Bytes) -> Result<Bytes> {
        self.require(image)?;
        self.grow(image, size)
    }

    /// Succeeds if the image, or its pool, is gone already. One that has snapshots of Berth's is only emptied.
    pub fn remove(&self, image: &Image) -> Result<()> {
        match self.exists(image) {
            Err(Error::NoSuchPool(_)) => Ok(()),
            Err(error) => Err(error),
            Ok(true) if !self.watchers(image)?.is_empty() => Err(Error::InUse(image.clone())),
            Ok(true) if self.leave_to_snapshots(image)? => Ok(()),
            Ok(true) => self.destroy(image),
            // An image that is half removed cannot be opened, and still has to be finished.
            Ok(false) => self.destroy(&image.draft()).and_then(|()| self.destroy(image)),
        }
    }

    pub(crate) fn destroy(&self, image: &Image) -> Result<()> {
        match self.rbd(&["remove", "--no-progress"], image, LONG_TIMEOUT) {
            Ok(_) | Err(Error::NotFound(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Maps the image with a kernel client of its own, which can be fenced alone. Each call makes a new device.
    pub fn map(&self, image: &Image, read_only: bool) -> Result<PathBuf> {
        self.require(image)?;
        if !read_only {
            self.refuse_other_writer(image)?;
        }
        let protocol = self.protocol_option(image)?.map(|option| format!(",{option}")).unwrap_or_default();
        let options = format!("--options=noshare,noudev,{}{protocol}", if read_only { "ro" } else { "rw" });
        Ok(self.rbd(&["device", "map", &options], image, TIMEOUT)?.trim().into())
    }

    /// Grants know nothing of a mapping made by hand, or of one whose record was lost with etcd. Two kernels would pass
    /// the lock back and forth, and ruin the filesystem. A client that is fenced or dead watches no longer.
    fn refuse_other_writer(&self, image: &Image) -> Result<()> {
        #[derive(Deserialize)]
        struct Info {
            mirroring: Option<IgnoredAny>,
        }
        let mut watchers = self.watchers(image)?;
        // rbd-mirror watches too. Only then does the lock decide, since a writer that is idle may not hold it.
        if !watchers.is_empty() && self.ask::<Info>(&["info"], image)?.mirroring.is_some() {
            let holders: Vec<Client> = self.ask(&["lock", "list"], image)?;
            watchers.retain(|watcher| holders.contains(watcher));
        }
        watchers.pop().map_or(Ok(()), |writer| Err(Error::OtherWriter(image.clone(), writer.address)))
    }

    fn watchers(&self, image: &Image) -> Result<Vec<Client>> {
        #[derive(Deserialize)]
        struct Status {
            watchers: Vec<Client>,
        }
        Ok(self.ask::<Status>(&["status"], image)?.watchers)
    }

    pub(crate) fn exists(&self, image: &Image) -> Result<bool> {
        match self.ask::<BTreeMap<String, String>>(&["image-meta", "list"], image) {
            Ok(marks) if marks.get(MARK) == Some(&image.name) => Ok(true),
            Ok(_) => Err(Error::Foreign(image.clone())),
            Err(Error::NotFound(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn require(&self, image: &Image) -> Result<()> {
        self.exists(image)?.then_some(()).ok_or_else(|| Error::NotFound(format!("Ceph has no image {image}")))
    }

    pub(crate) fn measure(&self, image: &Image) -> Result<Bytes> {
        #[derive(Deserialize)]
        struct Info {
            size: u64,
        }
        Ok(Bytes::new(self.ask::<Info>(&["info"], image)?.size))
    }

    pub(crate) fn grow(&self, image: &Image, size: Bytes) -> Result<Bytes> {
        let present = self.measure(image)?;
        if present < size {
            self.rbd(&["resize", "--no-progress", &size_argument(size)], image, TIMEOUT)?;
        }
        Ok(present.max(size))
    }

    pub(crate) fn rbd(&self, words: &[&str], image: &Image, timeout: Duration) -> Result<String> {
        let [pool, name] = image.arguments();
        self.run("rbd", &[words, &[&pool, &name]].concat(), timeout).map_err(|error| blame_pool(&image.pool, error))
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, words: &[&str], image: &Image) -> Result<T> {
        let [pool, name] = image.arguments();
        self.query("rbd", &[words, &[&pool, &name]].concat()).map_err(|error| blame_pool(&image.pool, error))
    }
}

pub(crate) fn blame_pool(pool: &str, error: Error) -> Error {
    match error {
        Error::NotFound(text) if text.contains("error opening pool") => Error::NoSuchPool(pool.into()),
        error => error,
    }
}

fn size_argument(size: Bytes) -> String {
    format!("--size={}B", size.get())
}
