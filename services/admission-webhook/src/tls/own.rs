//! Keeps the webhook's own certificates in a Secret, and their CAs in its MutatingWebhookConfiguration.
//!
//! Replicas hold no election. Each write names the version that it was based on, and the loser reads again.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::Uri;
use berth_runtime::{Gate, Service, is_conflict, watch_named};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::{
        admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration},
        core::v1::Secret,
    },
};
use kube::{Api, api::Patch};
use serde_json::json;
use tracing::{info, warn};

use super::{
    Serving, acceptor,
    generations::{Generation, Generations, Hosts},
};
use crate::object_name;

const SECRET_KEY: &str = "certificates.json";
const RETRY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const CHECKS_PER_LIFETIME: u32 = 20;
const LIFETIMES: std::ops::RangeInclusive<Duration> = Duration::from_secs(10)..=Duration::from_hours(24 * 366 * 10);

#[derive(clap::Args)]
pub struct OwnArgs {
    /// The MutatingWebhookConfiguration whose caBundle is kept current. It also says which hosts to certify.
    #[arg(long, env = "BERTH_WEBHOOK_CONFIGURATION", default_value = "berth", value_parser = object_name)]
    webhook_configuration: String,
    /// The Secret, in --namespace, in which replicas share their certificates.
    #[arg(long, env = "BERTH_TLS_SECRET", default_value = "berth-webhook-tls", value_parser = object_name)]
    tls_secret: String,
    /// How long each of the webhook's own certificates is valid.
    #[arg(long, env = "BERTH_TLS_LIFETIME", default_value = "365d", value_parser = lifetime)]
    tls_lifetime: Duration,
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = humantime::parse_duration(text.trim()).map_err(|error| error.to_string())?;
    LIFETIMES.contains(&lifetime).then_some(lifetime).ok_or_else(|| "expected from 10 seconds to 10 years".into())
}

struct Keeper {
    args: OwnArgs,
    configurations: Api<MutatingWebhookConfiguration>,
    secrets: Api<Secret>,
    serving: Serving,
    served: Option<Generation>,
    gate: Gate,
}

pub fn start(service: &Service, serving: Serving, args: OwnArgs) {
    let (configurations, secrets) = (Api::all(service.kube()), Api::namespaced(service.kube(), service.namespace()));
    let mut changes = stream::select(
        watch_named(configurations.clone(), &args.webhook_configuration).map(drop),
        watch_named(secrets.clone(), &args.tls_secret).map(drop),
    );
    let interval = LONGEST_PAUSE.min(args.tls_lifetime / CHECKS_PER_LIFETIME);
    let mut keeper = Keeper { args, configurations, secrets, serving, served: None, gate: service.gate("certificate") };
    service.spawn("certificate", async move {
        let mut last_failure = None;
        loop {
            // After a lost race, the winner's write arrives through a watch.
            let failure = keeper.reconcile().await.err().filter(|error| !is_conflict(error));
            let failure = failure.map(|error| format!("{error:#}"));
            if failure.is_some() && failure != last_failure {
                warn!(error = failure, "cannot keep the certificate current; retrying");
            }
            let pause = if failure.is_some() { RETRY.min(interval) } else { interval };
            last_failure = failure;
            _ = tokio::time::timeout(pause, changes.next()).await;
        }
    });
}

impl Keeper {
    async fn reconcile(&mut self) -> Result<()> {
        // Read before the Secret, so that a bundle can never replace one that came from a newer Secret.
        let name = self.args.webhook_configuration.clone();
        let configuration = self.configurations.get(&name).await.context("reading the webhook's configuration")?;
        let webhooks = configuration.webhooks.filter(|all| !all.is_empty()).context("no webhook is configured")?;
        let hosts = webhooks.iter().map(host).collect::<Result<Hosts>>()?;
        let now = Timestamp::now();
        let generations = self.renew(&hosts, now).await.context("keeping the Secret")?;

        let trusted: Vec<_> = webhooks
            .iter()
            .map(|webhook| webhook.client_config.ca_bundle.as_ref().map(|bundle| String::from_utf8_lossy(&bundle.0)))
            .map(Option::unwrap_or_default)
            .collect();
        let is_trusted = |authority: &str| trusted.iter().all(|bundle| bundle.contains(authority));
        self.serve(generations.to_serve(now, is_trusted).context("no certificate was issued")?)?;

        let bundle = generations.bundle();
        if trusted.iter().any(|trusted| *trusted != bundle) {
            let client = json!({"caBundle": ByteString(bundle.into_bytes())});
            let webhooks: Vec<_> =
                webhooks.iter().map(|one| json!({"name": one.name, "clientConfig": client})).collect();
            let metadata = json!({"resourceVersion": configuration.metadata.resource_version});
            let patch = Patch::Strategic(json!({"metadata": metadata, "webhooks": webhooks}));
            self.configurations.patch(&name, &Default::default(), &patch).await.context("writing the caBundle")?;
            info!(configuration = name, "wrote the caBundle");
        }
        self.gate.open();
        Ok(())
    }

    async fn renew(&self, hosts: &Hosts, now: Timestamp) -> Result<Generations> {
        let name = &self.args.tls_secret;
        let mut secret = self.secrets.get_opt(name).await?.unwrap_or_default();
        let data = secret.data.get_or_insert_default();
        let stored = data.get(SECRET_KEY).and_then(|stored| {
            serde_json::from_slice(&stored.0).inspect_err(|_| warn!(secret = name, "unreadable certificates")).ok()
        });
        let stored: Generations = stored.unwrap_or_default();
        let renewed = stored.renewed(hosts, self.args.tls_lifetime, now)?;
        if renewed != stored {
            data.insert(SECRET_KEY.into(), ByteString(serde_json::to_vec(&renewed)?));
            match secret.metadata.name.replace(name.clone()) {
                Some(_) => self.secrets.replace(name, &Default::default(), &secret).await?,
                None => self.secrets.create(&Default::default(), &secret).await?,
            };
            info!(secret = name, "stored certificates");
        }
        Ok(renewed)
    }

    fn serve(&mut self, generation: &Generation) -> Result<()> {
        if self.served.as_ref() != Some(generation) {
            self.serving.send_replace(Some(acceptor(generation.certificate.as_bytes(), generation.key.as_bytes())?));
            self.served = Some(generation.clone());
            info!(expires = %generation.expires, "serving a new certificate");
        }
        Ok(())
    }
}

/// The name that the API server looks for in the certificate.
fn host(webhook: &MutatingWebhook) -> Result<String> {
    if let Some(service) = &webhook.client_config.service {
        return Ok(format!("{}.{}.svc", service.name, service.namespace));
    }
    let url: Uri = webhook.client_config.url.as_deref().unwrap_or_default().parse().context("the webhook's URL")?;
    Ok(url.host().context("the webhook's URL has no host")?.trim_matches(['[', ']']).to_owned())
}
