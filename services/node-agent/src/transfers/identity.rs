//! How two agents prove who they are, with nothing set up.
//!
//! Each makes a key as it starts, and never stores it. It shows its certificate in the status of its own LocalVolume,
//! which no other agent may write. The provisioner hands that to the other agent of the move, which trusts it alone.

use std::{
    io::{self, BufReader, IoSlice, Read, Write},
    net::TcpStream,
    sync::Arc,
};

use anyhow::{Context, Result};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
    version::TLS13,
};

const NAME: &str = "berth-node-agent";
const READ_AT_ONCE: usize = 256 << 10;

pub struct Identity {
    pem: String,
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
}

/// TLS reads a few KiB at a time.
pub struct Socket(BufReader<TcpStream>);

impl Identity {
    pub fn new() -> Result<Self> {
        let made = rcgen::generate_simple_self_signed([NAME.to_owned()]).context("cannot make a certificate")?;
        Ok(Self { pem: made.cert.pem(), certificate: made.cert.der().clone(), key: made.signing_key.into() })
    }

    pub fn pem(&self) -> &str {
        &self.pem
    }

    pub fn connect(&self, socket: TcpStream, peer: &str) -> Result<StreamOwned<ClientConnection, Socket>> {
        let config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(trust([peer]))
            .with_client_auth_cert(vec![self.certificate.clone()], self.key.clone_key())?;
        Ok(StreamOwned::new(ClientConnection::new(config.into(), NAME.try_into()?)?, Socket::new(socket)?))
    }

    /// Takes only these peers, and returns the certificate of the one that it is.
    pub fn accept(
        &self,
        socket: TcpStream,
        peers: &[String],
    ) -> Result<(StreamOwned<ServerConnection, Socket>, CertificateDer<'static>)> {
        let roots = trust(peers.iter().map(String::as_str));
        let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider()).build();
        let config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier.context("no volume is being sent to this node")?)
            .with_single_cert(vec![self.certificate.clone()], self.key.clone_key())?;
        let mut stream = StreamOwned::new(ServerConnection::new(config.into())?, Socket::new(socket)?);
        while stream.conn.is_handshaking() {
            stream.conn.complete_io(&mut stream.sock)?;
        }
        let proven =
            stream.conn.peer_certificates().and_then(<[_]>::first).context("it showed no certificate")?.clone();
        Ok((stream, proven))
    }
}

#[expect(deprecated, reason = "ring is the one TLS stack of every dependency")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub fn certificate(pem: &str) -> Result<CertificateDer<'static>> {
    CertificateDer::from_pem_slice(pem.as_bytes()).context("the other agent's certificate is not PEM")
}

/// One that cannot be read is left out, so that it spoils only its own move.
fn trust<'a>(peers: impl IntoIterator<Item = &'a str>) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(peers.into_iter().filter_map(|pem| certificate(pem).ok()));
    roots.into()
}

impl Socket {
    fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true).map(|()| Self(BufReader::with_capacity(READ_AT_ONCE, socket)))
    }
}

impl Read for Socket {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.get_mut().write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
