use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use tokio::net::{TcpSocket, TcpStream};

/// A loopback port that the kernel gives to nobody else while this value lives, even across a server's restarts.
///
/// The socket is bound but never listens, so a server that sets `SO_REUSEADDR` can bind the same port.
pub struct Port {
    address: SocketAddr,
    _reservation: TcpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        Ok(Self { address: socket.local_addr()?, _reservation: socket })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://{}", self.address)
    }

    pub(crate) async fn accepts(&self) -> Result<()> {
        TcpStream::connect(self.address).await?;
        Ok(())
    }
}
