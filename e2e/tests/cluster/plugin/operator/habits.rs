use std::{env, fs, io, os::unix::fs::symlink};

use anyhow::{Result, ensure};
use berth_e2e::{Plugin, Tools};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{Stack, refused};

pub async fn of_kubectl(stack: &Stack) -> Result<()> {
    let (cluster, sandbox) = (&stack.cluster, &stack.cluster.sandbox);
    let context = json!({"name": "shop", "context": {"cluster": "e2e", "user": "e2e", "namespace": "shop"}});
    let first =
        sandbox.write("shop.kubeconfig", json!({"current-context": "shop", "contexts": [context]}).to_string())?;
    let missing = sandbox.path().join("missing");
    let merged = Plugin::new(env::join_paths([&missing, &first, cluster.kubeconfig()])?);
    let admin = cluster.kubeconfig().display().to_string();
    for (args, namespace) in [
        (&["history", "pvc/data"][..], "shop"),
        (&["--context", "e2e", "history", "pvc/data"], "default"),
        (&["history", "pvc/data", "--kubeconfig", &admin], "default"),
        (&["-n", "other", "history", "pvc/data"], "other"),
    ] {
        assert_eq!(merged.json(args).await?["subject"]["namespace"], namespace, "{args:?}");
    }
    refused(&merged, &["capacity", "--context=prod"], "shop, e2e").await?;
    refused(&Plugin::new(missing), &["capacity"], "no cluster is configured").await?;

    let yaml: Value = serde_saphyr::from_str(&stack.plugin.run(["history", "pvc/data", "-o", "yaml"]).await?.stdout)?;
    assert_eq!(yaml["attachments"], stack.plugin.json(["history", "pvc/data"]).await?["attachments"]);

    let (reader, closed_pipe) = io::pipe()?;
    drop(reader);
    let mut command = Command::new(Plugin::path()?);
    command.arg("capacity").env_clear().env("KUBECONFIG", &admin).stdout(closed_pipe);
    assert!(command.status().await?.success());
    Ok(())
}

pub async fn as_another_user(stack: &Stack) -> Result<()> {
    stack.refused(&["explain", "db", "--as", "stranger"], r#"User "stranger" cannot get"#).await?;
    stack.text(&["capacity", "--as=stranger", "--as-group=system:masters"], 0).await?;

    let broken = json!({
        "current-context": "broken",
        "contexts": [{"name": "broken", "context": {"cluster": "gone", "user": "expired"}}],
        "users": [{"name": "expired", "user": {"token": "expired"}}],
    });
    let broken = stack.cluster.sandbox.write("broken.kubeconfig", broken.to_string())?;
    let merged = Plugin::new(env::join_paths([&broken, stack.cluster.kubeconfig()])?);
    refused(&merged, &["capacity"], "Choose one with --cluster: e2e").await?;
    refused(&merged, &["capacity", "--cluster=e2e"], "Log in again").await?;
    refused(&merged, &["capacity", "--cluster=e2e", "--user=nobody"], "expired, e2e").await?;
    assert_eq!(merged.run(["capacity", "--cluster=e2e", "--user=e2e"]).await?.status, 0);
    Ok(())
}

/// Through the real kubectl.
pub async fn completion(stack: &Stack) -> Result<()> {
    let path = stack.cluster.sandbox.directory("plugins")?;
    for name in ["kubectl-berth", "kubectl_complete-berth"] {
        symlink(Plugin::path()?, path.join(name))?;
    }
    let kubectl = async |line: &str| {
        let mut command = Command::new(Tools::Kubernetes.program("kubectl")?);
        command.env_clear().env("PATH", &path).env("HOME", &path).env("KUBECONFIG", stack.cluster.kubeconfig());
        let output = command.args(line.split(' ')).output().await?;
        ensure!(output.status.success(), "{line}: {output:?}");
        Ok(String::from_utf8(output.stdout)?)
    };
    for (line, expected) in [
        ("cap", "capacity\n:4\n"),
        ("capacity --cla", "--class\n:4\n"),
        ("capacity -o y", "yaml\n:4\n"),
        ("capacity --node=node-", "node-a\nnode-b\n:4\n"),
        ("explain -n default ", "db\n:4\n"),
        ("explain -n kube-system ", ":4\n"),
        ("history po", "pool/\n:6\n"),
        ("history pvc/d", "pvc/data\n:4\n"),
        ("fit -f ", ":0\n"),
    ] {
        assert_eq!(kubectl(&format!("__complete berth {line}")).await?, expected, "{line}");
    }
    let script = path.join("completion.bash");
    fs::write(&script, kubectl("berth completion bash").await?)?;
    let complete = r#"source "$0"; COMP_WORDS=(kubectl-berth doc); COMP_CWORD=1
        $(complete -p kubectl-berth | grep -o '_kubectl[^ ]*') kubectl-berth doc kubectl-berth; echo "${COMPREPLY[@]}""#;
    let output = Command::new("bash").args(["-c", complete]).arg(script).output().await?;
    assert_eq!(String::from_utf8(output.stdout)?, "doctor\n");
    Ok(())
}
