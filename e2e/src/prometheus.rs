//! A real Prometheus that scrapes services, and its promtool.

use std::{path::Path, process::Command};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{Port, Process, Sandbox, Service, Tools};

/// Far shorter than in production, so that tests need not wait.
const INTERVAL: &str = "500ms";

pub struct Prometheus {
    _process: Process,
    port: Port,
    http: reqwest::Client,
}

impl Prometheus {
    /// Scrapes each service as a target of its own, and evaluates the rules of this file.
    pub async fn start(sandbox: &Sandbox, services: &[&Service], rules: &Path) -> Result<Self> {
        let targets = services.iter().map(|service| service.health_url().replace("http://", ""));
        let config = json!({
            "global": {"scrape_interval": INTERVAL, "evaluation_interval": INTERVAL},
            "rule_files": [rules],
            "scrape_configs": [{"job_name": "test", "static_configs": [{"targets": Vec::from_iter(targets)}]}],
        });
        let port = Port::reserve()?;
        let mut command = Command::new(Tools::Prometheus.program("prometheus")?);
        command.arg("--config.file").arg(sandbox.write("prometheus.yaml", config.to_string())?);
        command.arg("--storage.tsdb.path").arg(sandbox.directory("prometheus-data")?);
        command.arg(format!("--web.listen-address={}", port.address()));
        let process = sandbox.spawn("prometheus", command)?;
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        let prometheus = Self { _process: process.clone(), port, http };
        process.ready_when(async || prometheus.query("1").await.map(drop)).await?;
        Ok(prometheus)
    }

    /// The series of an instant query.
    pub async fn query(&self, expression: &str) -> Result<Vec<Value>> {
        let mut data = self.get("query", &[("query", expression)]).await?;
        Ok(serde_json::from_value(data["result"].take())?)
    }

    /// The `data` of an answer from `/api/v1/`.
    pub async fn get(&self, path: &str, parameters: &[(&str, &str)]) -> Result<Value> {
        let url = reqwest::Url::parse_with_params(&format!("{}/api/v1/{path}", self.port.url("http")), parameters)?;
        let mut answer: Value = self.http.get(url).send().await?.json().await?;
        ensure!(answer["status"] == "success", "Prometheus answered {answer}");
        Ok(answer["data"].take())
    }

    /// Runs promtool, and fails with what it said.
    pub fn tool(arguments: &[&str], file: &Path) -> Result<()> {
        let output = Command::new(Tools::Prometheus.program("promtool")?).args(arguments).arg(file).output()?;
        let said = [output.stdout, output.stderr].concat();
        ensure!(output.status.success(), "promtool ended with {}:\n{}", output.status, String::from_utf8_lossy(&said));
        Ok(())
    }
}
