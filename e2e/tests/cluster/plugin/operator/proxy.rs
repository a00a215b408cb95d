//! The API server under a name that only a proxy on loopback can resolve.

use std::fs;

use anyhow::{Result, ensure};
use berth_e2e::Plugin;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    process::Command,
    task::JoinSet,
};

use super::Stack;

pub async fn is_used_as_kubectl_uses_it(stack: &Stack) -> Result<()> {
    let (cluster, listener) = (&stack.cluster, TcpListener::bind("127.0.0.1:0").await?);
    let (proxy, api_port) = (listener.local_addr()?.to_string(), cluster.api_port());
    let mut serving = JoinSet::new();
    serving.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(tunnel(client, api_port));
        }
    });
    let mut config: Value = serde_saphyr::from_str(&fs::read_to_string(cluster.kubeconfig())?)?;
    let server = &mut config["clusters"][0]["cluster"];
    (server["server"], server["tls-server-name"]) =
        (json!(format!("https://api.invalid:{api_port}")), json!("127.0.0.1"));
    let hidden = cluster.sandbox.write("hidden.kubeconfig", config.to_string())?;

    let nobody = format!("http://{}", berth_e2e::Port::reserve()?.address());
    for (kubeconfig, proxy, exempt) in [
        (&*hidden, format!("http://{proxy}"), "other.invalid"),
        (&*hidden, proxy, ""),
        (cluster.kubeconfig(), nobody.clone(), "127.0.0.0/8"),
        (cluster.kubeconfig(), nobody, ""),
    ] {
        let mut command = Command::new(Plugin::path()?);
        command.env_clear().env("KUBECONFIG", kubeconfig).env("HTTPS_PROXY", &proxy).env("NO_PROXY", exempt);
        let output = command.arg("capacity").output().await?;
        ensure!(output.status.success(), "through {proxy}, but for {exempt:?}: {output:?}");
    }
    Ok(())
}

/// Whatever host is asked for, it leads to the API server.
async fn tunnel(client: TcpStream, api_port: u16) -> Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
    ensure!(head.starts_with("CONNECT api.invalid:"), "{head}");
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", api_port)).await?).await?;
    Ok(())
}
