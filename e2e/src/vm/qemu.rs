use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use berth_model::Bytes;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};

use crate::Tools;

/// The unpacked QEMU, and the guest's kernel and disk beside it.
pub(super) struct Qemu {
    pub directory: PathBuf,
}

impl Qemu {
    pub fn install() -> Result<Self> {
        Ok(Self { directory: Tools::Guest.install()? })
    }

    /// A machine with the guest's kernel and no devices.
    pub fn machine(&self, memory: Bytes) -> Command {
        let mut command = self.bare_machine();
        command.arg("-m").arg(format!("{}B", memory.get()));
        if self.kvm_works() {
            command.args(["-accel", "kvm", "-cpu", "host", "-smp", "2"]);
        } else {
            // Two emulated processors can lock each other up for good.
            command.args(["-accel", "tcg,tb-size=2000", "-smp", "1"]);
            // Without these, a debug build's TLS falls back on unoptimised C.
            command.args(["-cpu", "qemu64,+ssse3,+sse4.1,+aes,+pclmulqdq"]);
        }
        command
    }

    /// `/dev/kvm` can exist and not work, so this boots the kernel until it finds that it has no disk.
    fn kvm_works(&self) -> bool {
        let machine = self.bare_machine();
        let mut probe = Command::new("timeout");
        probe.args(["--signal=KILL", "5"]).arg(machine.get_program()).args(machine.get_args());
        probe.current_dir(&self.directory);
        probe.args(["-m", "2048", "-accel", "kvm", "-cpu", "host", "-append", "console=ttyS0 quiet panic=-1"]);
        probe.output().is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains("Unable to mount root"))
    }

    /// Runs on the libraries that were unpacked with it.
    fn bare_machine(&self) -> Command {
        let libraries = self.directory.join("qemu/usr/lib/x86_64-linux-gnu");
        let mut command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
        command.current_dir(&self.directory).env("QEMU_MODULE_DIR", libraries.join("qemu"));
        command.arg("--library-path").arg(libraries).arg("qemu/usr/bin/qemu-system-x86_64");
        command.args(["-L", "qemu/usr/share/qemu", "-L", "qemu/usr/share/seabios", "-machine", "pc"]);
        command.args(["-nodefaults", "-no-reboot", "-display", "none", "-serial", "file:/dev/stdout"]);
        command.args(["-kernel", "vmlinuz"]);
        command
    }
}

/// Sends one QMP command to a running machine.
pub(super) async fn control(socket: &Path, command: &str, arguments: Value) -> Result<()> {
    let mut stream = BufReader::new(UnixStream::connect(socket).await?);
    for request in [json!({"execute": "qmp_capabilities"}), json!({"execute": command, "arguments": arguments})] {
        stream.write_all(format!("{request}\n").as_bytes()).await?;
        // The greeting and events come on the same stream as replies.
        loop {
            let mut line = String::new();
            stream.read_line(&mut line).await?;
            let message: Value = serde_json::from_str(&line)?;
            ensure!(message.get("error").is_none(), "QEMU refused {request}: {message}");
            if message.get("return").is_some() {
                break;
            }
        }
    }
    Ok(())
}
