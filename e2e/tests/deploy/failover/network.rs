//! Containers on two networks of their own: one for their clients, and one for each other.

use std::{
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use anyhow::Result;
use berth_e2e::{Port, image::docker};
use uuid::Uuid;

const JANITOR: &str = r#"read -r _
docker ps --all --quiet --filter "label=$0" | xargs -r docker rm --force --volumes
docker network rm "$0-clients" "$0-peers""#;

pub struct Network {
    name: String,
    /// Removes the containers and networks when its input closes, which it does however the test ends.
    janitor: Child,
}

impl Network {
    pub fn new() -> Result<Self> {
        let name = format!("berth-test-{}", Uuid::new_v4().simple());
        let mut janitor = Command::new("sh");
        janitor.args(["-c", JANITOR, &name]).process_group(0).stdin(Stdio::piped()).stdout(Stdio::null());
        let network = Self { janitor: janitor.spawn()?, name };
        docker(["network", "create", &network.full("clients")])?;
        docker(["network", "create", "--internal", &network.full("peers")])?;
        Ok(network)
    }

    /// Its peers know it as `host`, and this machine reaches its port `served` at `port`.
    /// `arguments` are those of `docker create`, with the image among them.
    pub fn run(&self, host: &str, (port, served): (&Port, u16), arguments: &[String]) -> Result<()> {
        let (name, publish) = (self.full(host), format!("{}:{served}", port.address()));
        let create = ["create", "--name", &name, "--label", &self.name, "--publish", &publish, "--network"];
        docker(create.into_iter().chain([self.full("clients").as_str()]).chain(arguments.iter().map(String::as_str)))?;
        docker(["network", "connect", "--alias", host, &self.full("peers"), &name])?;
        docker(["start", &name]).map(drop)
    }

    pub fn exec(&self, host: &str, command: &[&str]) -> Result<String> {
        docker([&["exec", &self.full(host)], command].concat())
    }

    /// Kills it, and deletes its files.
    pub fn remove(&self, host: &str) -> Result<()> {
        docker(["rm", "--force", "--volumes", &self.full(host)]).map(drop)
    }

    /// Its clients still reach it, and no connection is closed.
    pub fn cut_off(&self, host: &str) -> Result<()> {
        docker(["network", "disconnect", &self.full("peers"), &self.full(host)]).map(drop)
    }

    fn full(&self, name: &str) -> String {
        format!("{}-{name}", self.name)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.janitor.wait().ok();
    }
}
