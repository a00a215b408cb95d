//! What a process listens on, as the kernel tells it.

use std::{
    collections::HashSet,
    fs,
    net::{IpAddr, SocketAddr},
};

use anyhow::{Context, Result, ensure};
use berth_e2e::{Program, Service, eventually};

const TCP_LISTEN: &str = "0A";
const UDP_UNCONNECTED: &str = "07";

/// For a service that was started without `--health-address`. Waits until `probe` succeeds on the port that it chose.
pub async fn only_loopback(service: &Service, probe: &str, expected: usize) -> Result<()> {
    let found = eventually(&format!("{} to answer {probe}", service.name()), async || {
        let found = listeners(service.id())?;
        ensure!(found.len() >= expected, "it listens on {found:?}");
        for address in found.iter().filter(|address| address.ip().is_loopback()) {
            let answer = service.http().get(format!("http://{address}{probe}")).send().await;
            if answer.is_ok_and(|answer| answer.status().is_success()) {
                return listeners(service.id());
            }
        }
        anyhow::bail!("it listens on {found:?}")
    })
    .await?;
    ensure!(found.iter().all(|address| address.ip().is_loopback()), "{} listens on {found:?}", service.name());
    Ok(())
}

/// The default of `--listen` is a fixed port, which a test cannot take.
pub fn default_is_loopback(program: Program) -> Result<()> {
    let help = std::process::Command::new(program.path()?).arg("--help").env_clear().output()?.stdout;
    let help = String::from_utf8(help)?;
    let default =
        help.split_once("env: BERTH_LISTEN").and_then(|(_, rest)| rest.split_once("[default: ")?.1.split_once(']'));
    ensure!(default.context("no default")?.0.parse::<SocketAddr>()?.ip().is_loopback(), "{help}");
    Ok(())
}

fn listeners(process: u32) -> Result<HashSet<SocketAddr>> {
    let files = fs::read_dir(format!("/proc/{process}/fd"))?.flatten();
    let open: HashSet<_> =
        files.filter_map(|file| Some(fs::read_link(file.path()).ok()?.display().to_string())).collect();
    let mut found = HashSet::new();
    for (table, state) in
        [("tcp", TCP_LISTEN), ("tcp6", TCP_LISTEN), ("udp", UDP_UNCONNECTED), ("udp6", UDP_UNCONNECTED)]
    {
        // A kernel without IPv6 has no tables for it.
        for row in fs::read_to_string(format!("/proc/{process}/net/{table}")).unwrap_or_default().lines().skip(1) {
            let columns: Vec<_> = row.split_whitespace().collect();
            if columns[3] == state && open.contains(&format!("socket:[{}]", columns[9])) {
                found.insert(address(columns[1])?);
            }
        }
    }
    Ok(found)
}

/// The kernel prints an address as 32-bit words in the machine's byte order.
fn address(text: &str) -> Result<SocketAddr> {
    let (ip, port) = text.split_once(':').context("no port")?;
    let mut bytes = Vec::new();
    for start in (0..ip.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(&ip[start..start + 8], 16)?.to_ne_bytes());
    }
    let ip =
        <[u8; 4]>::try_from(&*bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(&*bytes).map(IpAddr::from))?;
    Ok(SocketAddr::new(ip, u16::from_str_radix(port, 16)?))
}
