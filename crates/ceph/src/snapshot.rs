//! RBD snapshots, and images that are copied from them.
//!
//! A snapshot lives in its image. So an image whose volume is erased before its snapshots is cut to a size of zero,
//! which frees all that they do not hold, and goes with the last of them. A copy is cloned and then flattened, so that
//! no image depends on another.

use std::{collections::BTreeMap, fmt, str::FromStr};

use berth_model::{Bytes, VolumeName};
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    Ceph, Error, Image, Result,
    connection::is_made_of,
    image::{LONG_TIMEOUT, MARK},
    program::TIMEOUT,
};

/// Written `POOL/IMAGE@NAME`, which is its handle. The name is always one that Berth gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    image: Image,
    name: String,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    size: u64,
}

fn is_own(name: &str) -> bool {
    VolumeName::from(name).is_snapshot() && is_made_of(name, ".-_")
}

impl Snapshot {
    pub fn new(image: Image, name: &str) -> Result<Self> {
        is_own(name).then(|| Self { image, name: name.into() }).ok_or_else(|| Error::BadImageName(name.into()))
    }

    /// The one that is taken for the moment that it takes to clone a volume.
    fn for_clone(of: &Image, copy: &Image) -> Self {
        Self { image: of.clone(), name: VolumeName::for_snapshot(&format!("for-{}", copy.name)).to_string() }
    }

    pub fn parts(&self) -> [&str; 3] {
        [&self.image.pool, &self.image.name, &self.name]
    }

    fn argument(&self) -> String {
        format!("--snap={}", self.name)
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}@{}", self.image, self.name)
    }
}

impl FromStr for Snapshot {
    type Err = Error;

    fn from_str(handle: &str) -> Result<Self> {
        let parts = handle.rsplit_once('/').and_then(|(pool, rest)| Some((pool, rest.split_once('@')?)));
        let (pool, (image, name)) = parts.ok_or_else(|| Error::BadImageName(handle.into()))?;
        Self::new(Image::new(pool, image)?, name)
    }
}

/// What a new image is filled from.
pub enum Origin {
    Snapshot(Snapshot),
    Image(Image),
}

impl Ceph {
    /// Takes it unless it exists. Returns its size.
    pub fn take_snapshot(&self, snapshot: &Snapshot) -> Result<Bytes> {
        if self.find(snapshot)?.is_none() {
            if self.size(&snapshot.image)? == Bytes::ZERO {
                return Err(Error::NotFound(format!("the volume in {} has been erased", snapshot.image)));
            }
            self.rbd(&["snap", "create", "--no-progress", &snapshot.argument()], &snapshot.image, TIMEOUT)?;
        }
        self.snapshot_size(snapshot)
    }

    pub fn snapshot_size(&self, snapshot: &Snapshot) -> Result<Bytes> {
        self.find(snapshot)?.ok_or_else(|| Error::NotFound(format!("Ceph has no snapshot {snapshot}")))
    }

    /// Succeeds if it is gone already. Ceph keeps its data for as long as a clone is being flattened.
    pub fn remove_snapshot(&self, snapshot: &Snapshot) -> Result<()> {
        let image = &snapshot.image;
        match self.exists(image) {
            Err(Error::NoSuchPool(_)) => return Ok(()),
            Ok(false) => return self.destroy(image),
            exists => exists?,
        };
        if self.find(snapshot)?.is_some() {
            self.rbd(&["snap", "remove", "--no-progress", &snapshot.argument()], image, LONG_TIMEOUT)?;
        }
        if self.measure(image)? == Bytes::ZERO && self.snapshots(image)?.is_empty() {
            self.destroy(image)
        } else {
            Ok(())
        }
    }

    /// Leaves a whole copy as the image's draft, which is removed with the image whatever it holds.
    /// Returns its size, and whether anything was ever written to it.
    pub fn copy_to_draft(&self, origin: &Origin, image: &Image, size: Bytes) -> Result<(Bytes, bool)> {
        #[derive(Deserialize)]
        struct Info {
            parent: Option<IgnoredAny>,
        }
        let copy = &if self.exists(image)? { image.clone() } else { image.draft() };
        let marks = self.ask::<BTreeMap<String, String>>(&["image-meta", "list"], copy);
        // A clone that was cut short may have no parent, and would pass for a flat one.
        if !marks.is_ok_and(|marks| marks.get(MARK) == Some(&image.name)) && copy != image {
            self.destroy(copy)?;
            self.check_size(image, size)?;
            let snapshot = &match origin {
                Origin::Snapshot(snapshot) => self.snapshot_size(snapshot).map(|_| snapshot.clone())?,
                Origin::Image(of) => Snapshot::for_clone(of, image),
            };
            if matches!(origin, Origin::Image(_)) {
                self.take_snapshot(snapshot)?;
            }
            let ([pool, name], source) = (copy.as_destination(), snapshot.argument());
            // The second format needs no snapshot protected, and lets one be removed under its clones.
            self.rbd(&["clone", "--rbd-default-clone-format=2", &source, &pool, &name], &snapshot.image, TIMEOUT)?;
            self.rbd(&["image-meta", "set", MARK, &image.name], copy, TIMEOUT)?;
        }
        if self.ask::<Info>(&["info"], copy)?.parent.is_some() {
            self.rbd(&["flatten", "--no-progress"], copy, LONG_TIMEOUT)?;
        }
        self.forget_origin(origin, image)?;
        Ok((self.grow(copy, size)?, self.is_written(copy)?))
    }

    /// Removes what the making of this image has left on its source.
    pub fn forget_origin(&self, origin: &Origin, image: &Image) -> Result<()> {
        match origin {
            Origin::Image(of) => self.remove_snapshot(&Snapshot::for_clone(of, image)),
            Origin::Snapshot(_) => Ok(()),
        }
    }

    /// Empties an image that has snapshots, all of them Berth's. Returns whether it must stay for them.
    pub(crate) fn leave_to_snapshots(&self, image: &Image) -> Result<bool> {
        let snapshots = self.snapshots(image)?;
        if snapshots.is_empty() || !snapshots.iter().all(|snapshot| is_own(&snapshot.name)) {
            return Ok(false);
        }
        self.rbd(&["resize", "--no-progress", "--allow-shrink", "--size=0"], image, LONG_TIMEOUT)?;
        // The last may have been removed meanwhile, by one who found the image not yet empty.
        Ok(!self.snapshots(image)?.is_empty())
    }

    fn find(&self, snapshot: &Snapshot) -> Result<Option<Bytes>> {
        self.require(&snapshot.image)?;
        Ok(self.snapshots(&snapshot.image)?.iter().find(|it| it.name == snapshot.name).map(|it| Bytes::new(it.size)))
    }

    fn snapshots(&self, image: &Image) -> Result<Vec<Listed>> {
        self.ask(&["snap", "list"], image)
    }
}

#[cfg(test)]
mod tests {
    use super::Snapshot;

    #[test]
    fn a_handle_names_only_a_snapshot_of_berths() {
        let read = |handle: &str| handle.parse::<Snapshot>().map(|it| it.parts().join(" ")).ok();
        assert_eq!(read("a/b@c/pvc-1@snap-2").as_deref(), Some("a/b@c pvc-1 snap-2"));
        for bad in
            ["", "snap-2", "rbd/pvc-1", "/pvc-1@snap-2", "rbd/pvc-1@nightly", "rbd/pvc-1@snap-2@x", "rbd/@snap-2"]
        {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
