//! A rendered container as a command on this host.

use std::{collections::HashMap, env, fs, iter, path::Path, process::Command};

use anyhow::{Context, Result, bail};
use berth_e2e::{Cluster, Tools};
use serde_json::Value;

use super::{
    credentials::{self, setup_program},
    manifests::{items, name, of_kind, text},
    rewrite::Rewrite,
};

pub struct Container<'a> {
    pub cluster: &'a Cluster,
    pub objects: &'a [Value],
    pub pod: &'a Value,
    pub spec: &'a Value,
}

impl Container<'_> {
    /// `addresses` moves the pod's ports and the Services' names. `host` stands for the node's root directory.
    pub async fn command(&self, addresses: &Rewrite, host: &Path, kubeconfig: &Path) -> Result<Command> {
        let rewrite = self.mount(addresses.clone(), host, kubeconfig).await?;
        let environment = self.environment(&rewrite).await?;
        let (program, arguments) = items(&self.spec["command"]).split_first().context("there is no command")?;
        let mut command = Command::new(match text(program) {
            "kube-scheduler" => self.cluster.sandbox.control_plane.program("kube-scheduler")?,
            "nats-server" => Tools::Nats.program("nats-server")?,
            own => setup_program()?.with_file_name(own),
        });
        for argument in arguments.iter().chain(items(&self.spec["args"])) {
            command.arg(expand(rewrite.apply(text(argument))?, &environment));
        }
        // In place of the pod's own network, and of the token that would be mounted in it.
        match text(program) {
            "kube-scheduler" => {
                command.args(["--bind-address=127.0.0.1", &rewrite.apply("--secure-port=10259")?]);
                command.arg("--authentication-kubeconfig").arg(kubeconfig);
                command.arg("--authorization-kubeconfig").arg(kubeconfig)
            }
            "nats-server" => command.arg("--addr=127.0.0.1"),
            _ => command.env("KUBECONFIG", kubeconfig),
        };
        if items(&self.spec["volumeMounts"]).iter().any(|mount| mount["name"] == "ceph") {
            let inherited = env::var_os("PATH").unwrap_or_default();
            command
                .env("PATH", env::join_paths(iter::once(Tools::Ceph.install()?).chain(env::split_paths(&inherited)))?);
        }
        command.envs(environment);
        Ok(command)
    }

    async fn environment(&self, rewrite: &Rewrite) -> Result<HashMap<String, String>> {
        let mut environment = HashMap::new();
        for variable in items(&self.spec["env"]) {
            let (secret, field) = (&variable["valueFrom"]["secretKeyRef"], &variable["valueFrom"]["fieldRef"]);
            let value = if secret.is_object() {
                let value = credentials::read(self.cluster, text(&secret["name"])).await?.remove(text(&secret["key"]));
                String::from_utf8(value.with_context(|| format!("there is no {secret}"))?.0)?
            } else if field["fieldPath"] == "status.podIP" {
                "127.0.0.1".into()
            } else if field.is_object() {
                text(text(&field["fieldPath"]).split('.').fold(self.pod, |object, step| &object[step])).to_owned()
            } else {
                expand(rewrite.apply(text(&variable["value"]))?, &environment)
            };
            environment.insert(text(&variable["name"]).to_owned(), value);
        }
        Ok(environment)
    }

    /// Makes a directory for each mount, and adds it to the rewrite.
    async fn mount(&self, mut rewrite: Rewrite, host: &Path, kubeconfig: &Path) -> Result<Rewrite> {
        let mut files = Vec::new();
        for mount in items(&self.spec["volumeMounts"]) {
            let volume = items(&self.pod["spec"]["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
            let volume = volume.with_context(|| format!("{mount} has no volume"))?;
            let directory = match volume["hostPath"]["path"].as_str() {
                Some(path) => host.join(path.trim_start_matches('/')),
                None => self.cluster.sandbox.path().join(name(self.pod)).join(text(&volume["name"])),
            };
            fs::create_dir_all(&directory)?;
            rewrite.add(text(&mount["mountPath"]), directory.display());
            if let Some(wanted) = volume["configMap"]["name"].as_str() {
                let map = of_kind(self.objects, "ConfigMap").find(|map| name(map) == wanted);
                let data = map.and_then(|map| map["data"].as_object()).with_context(|| format!("no {wanted}"))?;
                files.extend(data.iter().map(|(file, content)| (directory.join(file), text(content))));
            } else if let Some(secret) = volume["secret"]["secretName"].as_str() {
                for (file, content) in credentials::read(self.cluster, secret).await? {
                    fs::write(directory.join(file), content.0)?;
                }
            } else if volume["hostPath"].is_null() && volume["emptyDir"].is_null() {
                bail!("{volume} cannot be provided here");
            }
        }
        for (path, content) in files {
            let mut content = rewrite.apply(content)?;
            if self.spec["name"] == "kube-scheduler" {
                let mut config: Value = serde_saphyr::from_str(&content)?;
                config["clientConnection"]["kubeconfig"] = kubeconfig.to_str().into();
                content = config.to_string();
            }
            fs::write(path, content)?;
        }
        Ok(rewrite)
    }
}

fn expand(text: String, environment: &HashMap<String, String>) -> String {
    environment.iter().fold(text, |text, (name, value)| text.replace(&format!("$({name})"), value))
}
