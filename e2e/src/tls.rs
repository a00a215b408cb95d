use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::Sandbox;

/// The PEM files of a new authority, and of its certificate for 127.0.0.1, which servers and clients both present.
#[derive(Clone)]
pub struct Tls {
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Tls {
    pub fn issue(sandbox: &Sandbox, name: &str) -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, name);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let cert = CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &authority)?;
        let write = |ending, pem: String| sandbox.write(&format!("{name}.{ending}"), pem);
        let key = write("key", key.serialize_pem())?;
        // Postgres refuses a key that others can read.
        fs::set_permissions(&key, fs::Permissions::from_mode(0o600))?;
        Ok(Self { ca: write("ca", authority.pem())?, cert: write("crt", cert.pem())?, key })
    }
}
