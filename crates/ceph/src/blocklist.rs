//! Fences. Ceph refuses every request of a client on its blocklist.

use std::collections::HashMap;

use berth_model::ClientAddress;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::{Ceph, Error, Result, program::TIMEOUT};

/// Ten years. An entry would otherwise lapse after an hour.
const FENCE_SECONDS: &str = "315360000";
/// So far from both an hour and ten years that clocks need not agree.
const LASTING: SignedDuration = SignedDuration::from_hours(365 * 24);

/// For how long Ceph refuses a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlocklistEntry {
    Lasting,
    /// Ends at this second. A client that breaks another's lock makes such an entry, and Ceph cannot extend it.
    Lapsing(Timestamp),
}

impl Ceph {
    /// Returns the entry that Ceph then has. If it had one already it keeps that, though it reports the new expiry.
    pub fn blocklist_add(&self, client: &ClientAddress) -> Result<BlocklistEntry> {
        self.run("ceph", &["osd", "blocklist", "add", &client.to_string(), FENCE_SECONDS], TIMEOUT)?;
        self.blocklist()?.remove(client).ok_or_else(|| Error::Failed(format!("the entry for {client} has gone again")))
    }

    pub fn blocklist_remove(&self, client: &ClientAddress) -> Result<()> {
        self.run("ceph", &["osd", "blocklist", "rm", &client.to_string()], TIMEOUT).map(drop)
    }

    /// Entries for whole hosts are left out.
    pub fn blocklist(&self) -> Result<HashMap<ClientAddress, BlocklistEntry>> {
        #[derive(Deserialize)]
        struct Listed {
            addr: String,
            until: String,
        }
        let listed: Vec<Listed> = self.query("ceph", &["osd", "blocklist", "ls"])?;
        let of_clients = listed.iter().filter_map(|entry| Some((entry.addr.parse().ok()?, &entry.until)));
        let read = |(client, until): (_, &String)| {
            let entry = entry(until, Timestamp::now());
            Ok((client, entry.map_err(|error| Error::Failed(format!("cannot read the expiry {until:?}: {error}")))?))
        };
        of_clients.map(read).collect()
    }
}

fn entry(until: &str, now: Timestamp) -> Result<BlocklistEntry, jiff::Error> {
    let until = Timestamp::from_second(until.parse::<Timestamp>()?.as_second())?;
    Ok(if until.duration_since(now) > LASTING { BlocklistEntry::Lasting } else { BlocklistEntry::Lapsing(until) })
}
