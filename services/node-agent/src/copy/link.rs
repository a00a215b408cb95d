//! What two agents say to each other. Each message is its length and its postcard encoding.
//!
//! Only the sender asks. It never serves a read, so a connection can take no volume from the agent that accepts it.

use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Regions,
    chunks::Digest,
    tree::{Entry, Meta, Need},
};

/// Two agents of different protocols refuse each other, as may happen during an upgrade.
const PROTOCOL: u32 = 1;
/// Enough for a directory of some millions of names.
const LONGEST_MESSAGE: usize = 512 << 20;
const BUFFERED: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    protocol: u32,
    /// The receiver's.
    pub volume: String,
    pub volume_move: String,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Form {
    Tree,
    Blocks {
        size: u64,
        sector_size: u32,
        is_blank: bool,
    },
    /// No pass: the last one left the data of one instant.
    Whole,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Where the receiver's device may be other than zeros.
    Allocated,
    /// The digests of the chunks at these offsets.
    Compare(Vec<u64>),
    /// The bytes follow.
    Write {
        offset: u64,
        length: u32,
    },
    Zero {
        offset: u64,
        length: u32,
    },
    /// Ends a pass, with all of it on the disk.
    Sync,
    /// The present directory has these entries and, if it `is_whole`, no others.
    List {
        entries: Vec<Entry>,
        is_whole: bool,
        is_final: bool,
    },
    /// Makes the hard links of the last whole listing.
    Link,
    /// What follows is about this file, until it is closed.
    Open {
        name: Vec<u8>,
        size: u64,
        is_fresh: bool,
    },
    Close(Meta),
    Enter(Vec<u8>),
    Leave(Meta),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Failed(String),
    /// A write to one chunk can change all of its `granule`.
    Allocated {
        regions: Regions,
        granule: u64,
    },
    /// `None` for zeros.
    Digests(Vec<Option<Digest>>),
    /// By place in the listing.
    Needs(Vec<(usize, Need)>),
}

/// Is told how a pass goes, and may slow it or end it.
pub trait Meter {
    /// A pass has this much left to go through.
    fn expect(&mut self, bytes: u64);
    fn advance(&mut self, done: u64, sent: u64) -> Result<()>;
}

pub trait Stream: Read + Write {}

impl<S: Read + Write> Stream for S {}

pub struct Link<'a> {
    stream: &'a mut dyn Stream,
    unsent: Vec<u8>,
}

impl Hello {
    pub fn new(volume: String, volume_move: String, form: Form) -> Self {
        Self { protocol: PROTOCOL, volume, volume_move, form }
    }

    pub fn check(&self) -> Result<()> {
        ensure!(self.protocol == PROTOCOL, "the two agents are of releases that cannot copy to each other");
        Ok(())
    }
}

impl<'a> Link<'a> {
    pub fn new(stream: &'a mut dyn Stream) -> Self {
        Self { stream, unsent: Vec::new() }
    }

    /// It may wait in a buffer until an answer is awaited.
    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let encoded = postcard::to_stdvec(message)?;
        ensure!(encoded.len() <= LONGEST_MESSAGE, "a directory has too many names to be listed");
        self.send_bytes(&(encoded.len() as u32).to_be_bytes())?;
        self.send_bytes(&encoded)
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        if self.unsent.len() + bytes.len() > BUFFERED {
            self.flush()?;
        }
        match bytes.len() < BUFFERED {
            true => self.unsent.extend_from_slice(bytes),
            false => self.stream.write_all(bytes).context("the connection broke")?,
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        if !self.unsent.is_empty() {
            self.stream.write_all(&self.unsent).and_then(|()| self.stream.flush()).context("the connection broke")?;
            self.unsent.clear();
        }
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.flush()?;
        let mut length = [0; 4];
        self.receive_bytes(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        ensure!(length <= LONGEST_MESSAGE, "the other agent's message is too long");
        let mut encoded = vec![0; length];
        self.receive_bytes(&mut encoded)?;
        postcard::from_bytes(&encoded).context("cannot understand the other agent")
    }

    pub fn receive_bytes(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.stream.read_exact(bytes).context("the connection broke")
    }

    pub fn reply(&mut self) -> Result<Reply> {
        match self.receive()? {
            Reply::Failed(cause) => bail!("the target's agent says: {cause}"),
            reply => Ok(reply),
        }
    }

    pub fn ask(&mut self, message: &impl Serialize) -> Result<Reply> {
        self.send(message)?;
        self.reply()
    }
}
