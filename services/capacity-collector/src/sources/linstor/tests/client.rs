use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, mpsc},
    thread,
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::{
    RootCertStore, ServerConfig, ServerConnection, StreamOwned, crypto::CryptoProvider, server::WebPkiClientVerifier,
};

use crate::sources::linstor::{LinstorArgs, client::Client};

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        #[expect(deprecated, reason = "ring is the one TLS stack of every dependency")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        (CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &self.0).unwrap(), key)
    }

    /// Starts a controller that demands a client certificate. Returns its address and each call's authorization.
    fn serve(&self, status: &'static str) -> (String, mpsc::Receiver<String>) {
        let (mut roots, (certificate, key)) = (RootCertStore::empty(), self.issue());
        roots.add(self.0.der().clone()).unwrap();
        let provider = CryptoProvider::get_default().unwrap();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
        let config =
            ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions().unwrap();
        let config = config.with_client_cert_verifier(verifier);
        let key = key.serialize_der().try_into().unwrap();
        let config = Arc::new(config.with_single_cert(vec![certificate.der().clone()], key).unwrap());
        let (listener, (calls, received)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
        let address = listener.local_addr().unwrap().to_string();
        let answer = move |socket| -> io::Result<()> {
            let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
            let lines = BufReader::new(&mut stream).lines();
            let head: Vec<_> = lines.take_while(|line| !matches!(line.as_deref(), Ok(""))).collect::<Result<_, _>>()?;
            let authorization = head.iter().find_map(|line| line.strip_prefix("authorization: "));
            calls.send(authorization.unwrap_or_default().to_owned()).ok();
            assert!(!head[0].contains("view/storage-pools") || head[0].contains("?cached=true"));
            let body = if head[0].contains("properties") { "{}" } else { "[]" };
            write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 2\r\n\r\n{body}")?;
            stream.flush()
        };
        thread::spawn(move || listener.incoming().flatten().for_each(|socket| drop(answer(socket))));
        (address, received)
    }

    fn settings(&self, controllers: String) -> LinstorArgs {
        let (certificate, key) = self.issue();
        LinstorArgs {
            linstor_controllers: Some(controllers),
            linstor_ca: Some(self.0.pem().replace("\r\n", "\n").replace('\n', "\r\n")),
            linstor_certificate: Some(certificate.pem()),
            linstor_key: Some(key.serialize_pem()),
            linstor_username: Some("user".into()),
            linstor_password: Some("secret".into()),
            ..LinstorArgs::default()
        }
    }
}

async fn failure(args: LinstorArgs) -> String {
    format!("{:#}", Client::new(args).unwrap().read().await.err().unwrap())
}

#[tokio::test]
async fn six_calls_reach_the_one_controller_that_works_over_mutual_tls() {
    let authority = Authority::new();
    let hung = TcpListener::bind("127.0.0.1:0").unwrap();
    let ((failing, _), (working, calls)) = (authority.serve("503 Unavailable"), authority.serve("200 OK"));
    let controllers = format!("{},https://{failing},linstor+ssl://{working}", hung.local_addr().unwrap());
    Client::new(authority.settings(controllers)).unwrap().read().await.unwrap();
    assert_eq!(Vec::from_iter(calls.try_iter()), ["Basic dXNlcjpzZWNyZXQ="; 6]);

    assert!(failure(authority.settings(failing)).await.contains("503"));
    let settings = authority.settings(working);
    let distrustful = LinstorArgs { linstor_ca: Some(Authority::new().0.pem()), ..settings.clone() };
    assert!(failure(distrustful).await.contains("certificate"));
    failure(LinstorArgs { linstor_certificate: None, linstor_key: None, ..settings.clone() }).await;
    assert_eq!(calls.try_iter().count(), 0);
    let garbled = Client::new(LinstorArgs { linstor_ca: Some("ca.crt".into()), ..settings });
    assert_eq!(garbled.err().unwrap().to_string(), "LS_ROOT_CA holds no PEM certificate");
}

#[tokio::test]
async fn files_override_contents_and_are_read_again() {
    let (authority, directory) = (Authority::new(), tempfile::tempdir().unwrap());
    let (controller, calls) = authority.serve("200 OK");
    let file = |name: &str, text: &str| {
        fs::write(directory.path().join(name), text).unwrap();
        Some(directory.path().join(name).display().to_string())
    };
    let (certificate, key) = Authority::new().issue();
    let mut client = Client::new(LinstorArgs {
        linstor_ca_file: file("ca", &authority.0.pem()),
        linstor_certificate_file: file("certificate", &certificate.pem()),
        linstor_key_file: file("key", &key.serialize_pem()),
        linstor_token_file: file("token", "first\r\n"),
        ..authority.settings(controller)
    })
    .unwrap();
    assert!(client.read().await.is_err());

    let (certificate, key) = authority.issue();
    file("certificate", &certificate.pem());
    file("key", &key.serialize_pem());
    client.read().await.unwrap();
    file("token", r#"{"token": "second"}"#);
    client.read().await.unwrap();
    assert_eq!(Vec::from_iter(calls.try_iter()), [["Bearer first"; 6], ["Bearer second"; 6]].concat());
}
