//! The control plane's keys and tokens, and the kubeconfigs that hold them.

use std::{fs, path::Path};

use anyhow::Result;
use k8s_openapi::ByteString;
use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256};
use serde_json::{Value, json};
use uuid::Uuid;

use super::layout::{API_HOST, API_PORT, CONFIG, SCHEDULER_KUBECONFIG, SERVICES_KUBECONFIG};

/// Leaves those of an earlier start, so that a copy of the kubeconfig keeps working.
pub fn issue_once() -> Result<()> {
    let directory = Path::new(CONFIG);
    let tokens = directory.join("tokens.csv");
    if tokens.exists() {
        return Ok(());
    }
    // The one curve that busybox, the health check, can read.
    let (serving, signing) = (KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?, KeyPair::generate()?);
    let certificate = CertificateParams::new([API_HOST, "127.0.0.1"].map(String::from))?.self_signed(&serving)?.pem();
    fs::write(directory.join("serving.crt"), &certificate)?;
    fs::write(directory.join("serving.key"), serving.serialize_pem())?;
    fs::write(directory.join("accounts.key"), signing.serialize_pem())?;
    fs::write(directory.join("accounts.pub"), signing.public_key_pem())?;

    let (admin, scheduler) = (Uuid::new_v4(), Uuid::new_v4());
    fs::write(SERVICES_KUBECONFIG, kubeconfig(&certificate, admin).to_string())?;
    fs::write(SCHEDULER_KUBECONFIG, kubeconfig(&certificate, scheduler).to_string())?;
    // Last, since it marks the set as complete.
    Ok(fs::write(tokens, format!("{admin},admin,admin,system:masters\n{scheduler},system:kube-scheduler,scheduler\n"))?)
}

/// The administrator's kubeconfig, for use on the host.
pub fn for_host(api_port: u16) -> Result<String> {
    let mut config: Value = serde_json::from_slice(&fs::read(SERVICES_KUBECONFIG)?)?;
    config["clusters"][0]["cluster"]["server"] = json!(format!("https://127.0.0.1:{api_port}"));
    Ok(format!("{config:#}\n"))
}

fn kubeconfig(certificate: &str, token: Uuid) -> Value {
    let name = "berth-playground";
    let server = format!("https://{API_HOST}:{API_PORT}");
    let cluster = json!({"server": server, "certificate-authority-data": ByteString(certificate.into())});
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": token.to_string()}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    })
}
