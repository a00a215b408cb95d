//! Runs Ceph's programs.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsRawFd,
    process::{self, Command},
    time::Duration,
};

use berth_tool::{Failure, Runner};
use rustix::{
    fs::{MemfdFlags, memfd_create},
    io::Errno,
};
use serde::de::DeserializeOwned;

use crate::{Ceph, Error, Result, connection::Connection};

pub const TIMEOUT: Duration = Duration::from_secs(45);
const CONNECT_SECONDS: u32 = 20;

impl Ceph {
    pub(crate) fn run(&self, program: &str, arguments: &[&str], timeout: Duration) -> Result<String> {
        let connection = Connection::read(&self.config)?;
        let Connection { monitors, user, key } = &connection;
        let key_file = in_memory(key).map_err(|error| Error::Failed(format!("cannot pass on the key: {error}")))?;
        let mut command = Command::new(program);
        command.env_remove("CEPH_ARGS").args([
            "--conf=/dev/null".into(),
            format!("--mon-host={monitors}"),
            format!("--id={user}"),
            format!("--keyfile=/proc/{}/fd/{}", process::id(), key_file.as_raw_fd()),
            format!("--client-mount-timeout={CONNECT_SECONDS}"),
        ]);
        Runner::default().run(command.args(arguments), &[0], timeout).map_err(|error| explain(&error, &connection))
    }

    /// Some commands print a second document after their answer.
    pub(crate) fn query<T: DeserializeOwned>(&self, program: &str, arguments: &[&str]) -> Result<T> {
        let printed = self.run(program, &[arguments, &["--format=json"]].concat(), TIMEOUT)?;
        // `rbd` prints nothing for an empty map.
        let printed = if printed.trim().is_empty() { "{}" } else { &printed };
        T::deserialize(&mut serde_json::Deserializer::from_str(printed))
            .map_err(|error| Error::Failed(format!("cannot read the answer of {program}: {error}")))
    }
}

/// A file that is on no disk, and does not outlast this process.
fn in_memory(key: &str) -> io::Result<File> {
    let mut file = File::from(memfd_create("ceph-key", MemfdFlags::CLOEXEC)?);
    file.write_all(key.as_bytes())?;
    Ok(file)
}

fn explain(error: &anyhow::Error, connection: &Connection) -> Error {
    let text = format!("{error:#}").replace(&connection.key, "(the key)");
    let refuses_key = |words| connection.has_aes256k_key() && text.contains(words);
    let key_type = |reader, needs| Error::KeyType { user: connection.user.clone(), reader, needs };
    let failure = error.downcast_ref::<Failure>();
    let exits_with = |errno: Errno| failure.is_some_and(|it| it.status.code() == Some(errno.raw_os_error()));
    if refuses_key("failed to decode key") {
        key_type("the Ceph programs installed with Berth", "Ceph 19.2.6, 20.2.4 or later")
    } else if refuses_key("failed to add secret") {
        key_type("this node's kernel", "Linux 7.0 or later")
    } else if text.contains("timed out") || text.contains("did not end within") || exits_with(Errno::TIMEDOUT) {
        Error::Unreachable(text)
    } else if exits_with(Errno::NOENT) && !text.contains("couldn't connect") {
        Error::NotFound(text)
    } else {
        Error::Failed(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AES: &str = "AQAAAAAAAAAAABAAAAAAAAAAAAAAAAAAAAAAAA==";
    const AES256K: &str = "AgAAAAAAAAAAACAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";

    fn explained(key: &str, complaint: &str) -> String {
        let connection = Connection { monitors: "a".into(), user: "agent".into(), key: key.into() };
        explain(&anyhow::anyhow!("{complaint}"), &connection).to_string()
    }

    #[test]
    fn a_key_of_a_newer_type_is_named_with_what_cannot_read_it_and_the_cure() {
        let by_kernel = "rbd: failed to add secret 'client.agent' to kernel";
        for (complaint, needs) in [("auth: failed to decode key", "Ceph 19.2.6"), (by_kernel, "Linux 7.0")] {
            let said = explained(AES256K, complaint);
            assert!(said.contains(needs) && said.contains("--key-type=aes client.agent"), "{said}");
            assert_eq!(explained(AES, complaint), complaint);
        }
        assert_eq!(explained(AES256K, "Permission denied"), "Permission denied");
    }
}
