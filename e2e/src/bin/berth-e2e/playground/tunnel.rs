//! Carries connections from the containers' network to an API server on the host's loopback.
//!
//! The two ends meet at a Unix socket in a volume, so nothing listens on the host.

use std::{fs, net::Ipv4Addr, path::PathBuf};

use anyhow::Result;
use tokio::{
    io::{self, AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
};

use super::layout::{API_PORT, TUNNEL_DIRECTORY};

pub const ENTRY_HOST: &str = "tunnel-entry";

/// Without an address, the tunnel leads nowhere.
pub fn aim(address: Option<&str>) -> Result<()> {
    Ok(fs::write(path("destination"), address.unwrap_or_default())?)
}

pub async fn entry() -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, API_PORT)).await?;
    loop {
        let (caller, _) = listener.accept().await?;
        caller.set_nodelay(true).ok();
        tokio::spawn(join(caller, UnixStream::connect(path("socket"))));
    }
}

pub async fn exit() -> Result<()> {
    fs::remove_file(path("socket")).ok();
    let listener = UnixListener::bind(path("socket"))?;
    loop {
        let (caller, _) = listener.accept().await?;
        tokio::spawn(join(caller, async {
            let server = TcpStream::connect(fs::read_to_string(path("destination"))?).await?;
            server.set_nodelay(true)?;
            Ok(server)
        }));
    }
}

async fn join(
    mut caller: impl AsyncRead + AsyncWrite + Unpin,
    onward: impl Future<Output = io::Result<impl AsyncRead + AsyncWrite + Unpin>>,
) {
    match onward.await {
        // Either side may hang up at any time, and the other learns of it.
        Ok(mut onward) => drop(io::copy_bidirectional(&mut caller, &mut onward).await),
        Err(failure) => eprintln!("cannot pass a connection on to the API server: {failure}"),
    }
}

fn path(name: &str) -> PathBuf {
    [TUNNEL_DIRECTORY, name].iter().collect()
}
