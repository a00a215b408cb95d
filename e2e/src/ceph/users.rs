use std::fs;

use anyhow::Result;
use k8s_openapi::ByteString;
use uuid::Uuid;

use super::Ceph;
use crate::Program;

/// Each with its capabilities at the monitor, the OSD and the manager.
const BUILT_IN: [(&str, [&str; 3]); 4] = [
    ("mon.", ["allow *", "", ""]),
    ("client.admin", ["allow *", "allow *", "allow *"]),
    ("osd.0", ["allow profile osd", "allow *", "allow profile osd"]),
    ("mgr.a", ["allow profile mgr", "allow *", ""]),
];

/// `profile rbd` may add to the blocklist, which breaking a lock takes, but not remove from it.
const SERVICES: [(Program, [&str; 3]); 4] = [
    (Program::Provisioner, ["profile rbd", "profile rbd", ""]),
    (Program::Agent, ["profile rbd", "profile rbd", ""]),
    (Program::Broker, [r#"profile rbd, allow command \"osd blocklist\""#, "profile rbd", ""]),
    (Program::Collector, ["allow r", "", "allow r"]),
];

impl Ceph {
    /// Writes the keyring that the monitor starts from, and each service's directory.
    pub(super) fn write_users(&self) -> Result<()> {
        let mut keyring = String::new();
        for (name, capabilities) in BUILT_IN {
            keyring += &entry(name, &new_key()?, capabilities);
        }
        for (program, capabilities) in SERVICES {
            let (user, key, directory) = (format!("berth-{}", program.name()), new_key()?, self.config(program));
            keyring += &entry(&format!("client.{user}"), &key, capabilities);
            fs::create_dir(&directory)?;
            for (file, content) in
                [("monitors", format!("v2:{}", self.monitor_port.address())), ("user", user), ("key", key)]
            {
                fs::write(directory.join(file), content + "\n")?;
            }
        }
        Ok(fs::write(self.home.join("keyring"), keyring)?)
    }
}

fn entry(name: &str, key: &str, capabilities: [&str; 3]) -> String {
    let granted = ["mon", "osd", "mgr"].into_iter().zip(capabilities).filter(|(_, grant)| !grant.is_empty());
    let lines: String = granted.map(|(daemon, grant)| format!("caps {daemon} = \"{grant}\"\n")).collect();
    format!("[{name}]\nkey = {key}\n{lines}")
}

/// In base64: the type (AES), a time of creation, the secret's length and the secret.
fn new_key() -> Result<String> {
    let key = ByteString([&[1, 0], [0; 8].as_slice(), &[16, 0], Uuid::new_v4().as_bytes()].concat());
    Ok(serde_json::from_value(serde_json::to_value(key)?)?)
}
