//! Blocking reads and conditional writes of NetworkVolumes.

use std::time::Duration;

use anyhow::Context;
use berth_crds::NetworkVolume;
use berth_model::VolumeName;
use kube::{Api, api::PostParams};
use tokio::{runtime::Handle, time::timeout};

use crate::csi::error::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(20);
const ATTEMPTS: usize = 10;

pub struct Records(pub Api<NetworkVolume>);

impl Records {
    pub fn get(&self, name: &VolumeName) -> Result<NetworkVolume> {
        let is_name = name.as_str().chars().all(|letter| letter.is_ascii_alphanumeric() || "-.".contains(letter));
        if !is_name {
            return Err(Error::NoNetworkVolume);
        }
        wait(self.0.get_opt(name.as_str()))?.context("cannot read the NetworkVolume")?.ok_or(Error::NoNetworkVolume)
    }

    /// Reads afresh for each attempt, and writes only a change. Returns the object as it then stands.
    pub fn edit(&self, name: &VolumeName, edit: impl Fn(&mut NetworkVolume) -> Result<()>) -> Result<NetworkVolume> {
        for _ in 0..ATTEMPTS {
            let read = self.get(name)?;
            let mut edited = read.clone();
            edit(&mut edited)?;
            if edited.status == read.status {
                return Ok(read);
            }
            match wait(self.0.replace_status(name.as_str(), &PostParams::default(), &edited))? {
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                written => return Ok(written.context("cannot write the NetworkVolume")?),
            }
        }
        Err(anyhow::anyhow!("the NetworkVolume keeps changing").into())
    }
}

fn wait<T>(request: impl Future<Output = T>) -> anyhow::Result<T> {
    Handle::current().block_on(async { timeout(TIMEOUT, request).await }).context("the API server does not answer")
}
