//! How a process signs the Lease, so that its successor in the same pod can prove that it has ended.
//!
//! Each process holds an abstract socket name, which the kernel keeps through a pause and frees on any exit. Such
//! names belong to one network namespace of one running kernel, so the signature says which.

use std::{
    fs, io,
    os::{
        linux::net::SocketAddrExt,
        unix::{
            fs::MetadataExt,
            net::{SocketAddr, UnixDatagram},
        },
    },
};

use uuid::Uuid;

/// `IDENTITY_PLACE_PROCESS`
pub struct Signature {
    text: String,
    _sign_of_life: UnixDatagram,
}

impl Signature {
    pub fn new(identity: &str) -> io::Result<Self> {
        let process = Uuid::new_v4().simple().to_string();
        // A process that cannot tell where it is succeeds nobody.
        let place = place().unwrap_or_else(|_| process.clone());
        Ok(Self { text: format!("{identity}_{place}_{process}"), _sign_of_life: occupy(&process)? })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether `holder` had the same identity in the same place, and has ended.
    pub fn succeeds(&self, holder: &str) -> bool {
        let both = self.text.rsplit_once('_').zip(holder.rsplit_once('_'));
        both.is_some_and(|((ours, _), (theirs, process))| ours == theirs && occupy(process).is_ok())
    }
}

fn place() -> io::Result<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    Ok(format!("{}.{}", boot.trim(), fs::metadata("/proc/self/ns/net")?.ino()))
}

fn occupy(process: &str) -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("berth/{process}"))?)
}

#[cfg(test)]
mod tests {
    use berth_k8s::holder_identity;

    use super::*;

    #[test]
    fn the_identity_can_be_read_back() {
        assert_eq!(holder_identity(Signature::new("my_pod-0").unwrap().as_str()), Some("my_pod-0"));
        assert_eq!(holder_identity("stranger"), None);
    }

    #[test]
    fn only_an_ended_namesake_in_the_same_place_is_succeeded() {
        let [first, second, stranger] = ["pod", "pod", "other"].map(|identity| Signature::new(identity).unwrap());
        let holder = first.as_str().to_owned();
        assert!(!second.succeeds(&holder));
        drop(first);
        assert!(second.succeeds(&holder));
        assert!(!stranger.succeeds(&holder));
        assert!(!second.succeeds(&holder.replace(&place().unwrap(), "elsewhere")));
    }
}
