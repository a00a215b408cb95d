//! Passes over a directory.
//!
//! A tenant can change the tree while it is read. So each step goes from a directory that is held open to one name in
//! it, and follows no link: nothing outside the volume can be reached. A program that works by paths cannot promise that.

mod directory;
mod fingerprint;
mod meta;
mod receive;
mod send;

use serde::{Deserialize, Serialize};

pub use self::{fingerprint::fingerprint, meta::Meta, receive::receive, send::send};
use super::chunks::Digest;

/// Each level holds a file open, in a process that other volumes depend on.
const DEEPEST: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    name: Vec<u8>,
    kind: Kind,
    meta: Meta,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Kind {
    Directory,
    /// In the final pass, one of at most a chunk has its digest.
    File {
        size: u64,
        digest: Option<Option<Digest>>,
    },
    Symlink(Vec<u8>),
    /// A pipe, a socket or a device, with its number.
    Special(u64),
    /// A further name of what was met at this path.
    Link(Vec<Vec<u8>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Need {
    Whole,
    /// The chunks that differ.
    Mend,
}
