//! Fences. Ceph refuses every request of a client on its blocklist.

use berth_model::ClientAddress;
use serde::Deserialize;

use crate::{Ceph, Result, program::TIMEOUT};

/// Ten years. An entry would otherwise lapse after an hour.
const FENCE_SECONDS: &str = "315360000";

impl Ceph {
    pub fn blocklist_add(&self, client: &ClientAddress) -> Result<()> {
        self.run("ceph", &["osd", "blocklist", "add", &client.to_string(), FENCE_SECONDS], TIMEOUT).map(drop)
    }

    pub fn blocklist_remove(&self, client: &ClientAddress) -> Result<()> {
        self.run("ceph", &["osd", "blocklist", "rm", &client.to_string()], TIMEOUT).map(drop)
    }

    /// Entries for whole hosts are left out.
    pub fn blocklist(&self) -> Result<Vec<ClientAddress>> {
        #[derive(Deserialize)]
        struct Entry {
            addr: String,
        }
        let entries: Vec<Entry> = self.query("ceph", &["osd", "blocklist", "ls"])?;
        Ok(entries.iter().filter_map(|entry| entry.addr.parse().ok()).collect())
    }
}
