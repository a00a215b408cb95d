//! Turns a user's kubeconfig into one that works in the containers.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use serde_json::{Value, json};

use super::{layout::API_PORT, tunnel};

const FILE_KEYS: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];
const PLUGIN_KEYS: [&str; 2] = ["exec", "auth-provider"];

#[derive(Debug)]
pub struct Access {
    /// The current context alone, so that no other cluster's credentials are copied.
    pub kubeconfig: Value,
    /// The API server's `HOST:PORT`, if only the host's own network reaches it.
    pub loopback_address: Option<String>,
}

impl Access {
    pub fn of(given: &Value) -> Result<Self> {
        let current = &given["current-context"];
        ensure!(current.as_str().is_some_and(|name| !name.is_empty()), "it has no current-context");
        let context = entry(given, "context", current)?;
        let mut cluster = entry(given, "cluster", &context["cluster"])?;
        let user = entry(given, "user", &context["user"])?;
        if let Some(key) = PLUGIN_KEYS.iter().find(|key| !user[key].is_null()) {
            bail!("its user logs in with `{key}`; give one that has a token or a client certificate");
        }
        if let Some(key) = FILE_KEYS.iter().find(|key| !cluster[key].is_null() || !user[key].is_null()) {
            bail!("its `{key}` names a file; embed it, as `kubectl config view --minify --flatten` does");
        }
        let loopback_address = redirect_loopback(&mut cluster)?;
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "own", "cluster": cluster}],
            "users": [{"name": "own", "user": user}],
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
            "current-context": "own",
        });
        Ok(Self { kubeconfig, loopback_address })
    }
}

fn entry(config: &Value, kind: &str, name: &Value) -> Result<Value> {
    let mut entries = config[format!("{kind}s")].as_array().into_iter().flatten();
    let found = entries.find(|entry| entry["name"] == *name).map(|entry| entry[kind].clone());
    found.filter(Value::is_object).with_context(|| format!("it has no {kind} {name}"))
}

/// Sends a server on loopback through the tunnel, and returns its real address. TLS still ends at the server.
fn redirect_loopback(cluster: &mut Value) -> Result<Option<String>> {
    let server = cluster["server"].as_str().context("its cluster has no server")?;
    let url = Url::parse(server).with_context(|| format!("its server {server} is not a URL"))?;
    let (Some(host), Some(port)) = (url.host_str(), url.port_or_known_default()) else {
        bail!("its server {server} does not begin with https://");
    };
    let name = host.trim_matches(['[', ']']);
    if name != "localhost" && !name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified()) {
        return Ok(None);
    }
    let path = url.path().trim_end_matches('/');
    cluster["server"] = json!(format!("{}://{}:{API_PORT}{path}", url.scheme(), tunnel::ENTRY_HOST));
    if cluster["tls-server-name"].is_null() {
        cluster["tls-server-name"] = json!(name);
    }
    Ok(Some(format!("{host}:{port}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn given(server: &str, user: Value) -> Value {
        json!({
            "current-context": "dev",
            "contexts": [{"name": "dev", "context": {"cluster": "dev", "user": "dev"}}],
            "clusters": [{"name": "dev", "cluster": {"server": server}}],
            "users": [{"name": "production", "user": {"token": "precious"}}, {"name": "dev", "user": user}],
        })
    }

    #[test]
    fn only_a_server_on_loopback_goes_through_the_tunnel() {
        for (server, address, name) in [
            ("https://127.0.0.1:40001", "127.0.0.1:40001", "127.0.0.1"),
            ("https://LocalHost/", "localhost:443", "localhost"),
            ("https://0.0.0.0:6550", "0.0.0.0:6550", "0.0.0.0"),
            ("https://[::1]:6443", "[::1]:6443", "::1"),
        ] {
            let access = Access::of(&given(server, json!({"token": "t"}))).unwrap();
            assert_eq!(access.loopback_address.as_deref(), Some(address));
            let expected = json!({"server": "https://tunnel-entry:6443", "tls-server-name": name});
            assert_eq!(access.kubeconfig["clusters"][0]["cluster"], expected);
        }
        let access = Access::of(&given("https://192.0.2.1/k8s/a", json!({"token": "t"}))).unwrap();
        assert_eq!(access.loopback_address, None);
        assert_eq!(access.kubeconfig["clusters"][0]["cluster"], json!({"server": "https://192.0.2.1/k8s/a"}));
    }

    #[test]
    fn other_credentials_stay_behind() {
        let access = Access::of(&given("https://192.0.2.1", json!({"token": "t"}))).unwrap();
        assert_eq!(access.kubeconfig["users"], json!([{"name": "own", "user": {"token": "t"}}]));
    }

    #[test]
    fn what_cannot_work_in_a_container_is_named() {
        for (config, cause) in [
            (given("https://192.0.2.1", json!({"exec": {"command": "login"}})), "`exec`"),
            (given("https://192.0.2.1", json!({"client-key": "/home/me/key"})), "--flatten"),
            (given("localhost:6443", json!({})), "https://"),
            (json!({"current-context": "gone"}), "no context \"gone\""),
            (json!({}), "no current-context"),
        ] {
            let failure = Access::of(&config).unwrap_err().to_string();
            assert!(failure.contains(cause), "{failure}");
        }
    }
}
