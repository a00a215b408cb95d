//! The least that a client can do, so that its own cost hides none of the server's.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use axum::{Router, body::Bytes, serve::ListenerExt};
use tokio::{net::TcpListener, task::JoinSet};

/// One connection, kept alive as kube-scheduler's is.
pub struct Caller {
    stream: BufReader<TcpStream>,
    pub reply: Vec<u8>,
}

impl Caller {
    pub fn connect(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        Ok(Self { stream: BufReader::new(stream), reply: Vec::new() })
    }

    /// The time from the first byte sent to the last byte received.
    pub fn post(&mut self, verb: &str, body: &[u8]) -> Result<Duration> {
        let head = format!("POST /{verb} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n", body.len());
        let request = [head.as_bytes(), body].concat();
        let started = Instant::now();
        self.stream.get_mut().write_all(&request)?;
        let lines = self.stream.by_ref().lines();
        let head =
            lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect::<Result<Vec<_>, _>>()?;
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        self.reply.resize(length.context("the reply has no length")?, 0);
        self.stream.read_exact(&mut self.reply)?;
        let took = started.elapsed();
        ensure!(head[0].ends_with("200 OK"), "{}: {}", head[0], String::from_utf8_lossy(&self.reply));
        Ok(took)
    }
}

/// Sends each body back unread, on the gateway's HTTP stack. It stops when the set is dropped.
pub async fn serve_echo(tasks: &mut JoinSet<std::io::Result<()>>) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    tasks.spawn(axum::serve(listener, Router::new().fallback(async |body: Bytes| body)).into_future());
    Ok(address)
}
