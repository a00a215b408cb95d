//! A stand-in for the kubelet's port-forward endpoint, over a WebSocket. Its pods' loopback is this machine's.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use berth_e2e::{Cluster, Tls, fixtures};
use futures::{SinkExt, StreamExt};
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::{
    Message,
    handshake::server::{Request, Response},
};

const DATA: u8 = 0;
const ERROR: u8 = 1;

/// The path and query of each request so far.
pub type Requests = Arc<Mutex<Vec<String>>>;

/// Adds a node whose pods listen on this one port.
pub async fn start(cluster: &Cluster, name: &str, open_port: u16) -> Result<Requests> {
    let tls = Tls::issue(&cluster.sandbox, name)?;
    let (certificate, key) = (CertificateDer::from_pem_file(tls.cert)?, PrivateKeyDer::from_pem_file(tls.key)?);
    let provider = CryptoProvider::get_default().context("no TLS provider")?.clone();
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config = config.with_no_client_auth().with_single_cert(vec![certificate], key)?;
    let (acceptor, listener) = (TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await?);
    let mut node = fixtures::node(name);
    node["status"]["addresses"] = json!([{"type": "InternalIP", "address": "127.0.0.1"}]);
    node["status"]["daemonEndpoints"] = json!({"kubeletEndpoint": {"Port": listener.local_addr()?.port()}});
    cluster.create(node).await?;
    let requests = Requests::default();
    let log = requests.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(forward(acceptor.clone(), stream, open_port, log.clone()));
        }
    });
    Ok(requests)
}

#[allow(clippy::result_large_err, reason = "the library chooses the callback's type")]
async fn forward(acceptor: TlsAcceptor, stream: TcpStream, open_port: u16, log: Requests) -> Result<()> {
    let mut target = String::new();
    let agree = |request: &Request, mut response: Response| {
        target = request.uri().to_string();
        response
            .headers_mut()
            .extend("v4.channel.k8s.io".parse().map(|it| (axum::http::header::SEC_WEBSOCKET_PROTOCOL, it)));
        Ok(response)
    };
    let mut socket = tokio_tungstenite::accept_hdr_async(acceptor.accept(stream).await?, agree).await?;
    let port: u16 = target.rsplit_once("port=").context("no port")?.1.parse()?;
    log.lock().expect("no holder panics").push(target);
    let frame = |channel, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    for channel in [DATA, ERROR] {
        socket.send(frame(channel, &port.to_le_bytes())).await?;
    }
    if port != open_port {
        socket.send(frame(ERROR, format!("error forwarding port {port}: connection refused").as_bytes())).await?;
        // Closing first would race with the client's writes, and could cost it the message.
        while let Some(Ok(_)) = socket.next().await {}
        return Ok(());
    }
    let (mut pod, mut buffer) = (TcpStream::connect(("127.0.0.1", port)).await?, vec![0; 1 << 15]);
    loop {
        tokio::select! {
            read = pod.read(&mut buffer) => match read? {
                0 => return Ok(socket.close(None).await?),
                length => socket.send(frame(DATA, &buffer[..length])).await?,
            },
            message = socket.next() => if let [DATA, bytes @ ..] = &*message.context("closed")??.into_data() {
                pod.write_all(bytes).await?;
            },
        }
    }
}
