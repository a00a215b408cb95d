//! Hands the pods that use managed volumes to Berth's scheduler.

mod leader;
mod review;
mod rules;
mod storage;
mod tls;
mod watches;

use std::{net::SocketAddr, process::ExitCode, sync::Arc};

use anyhow::Context;
use axum::{Json, Router, body::Bytes, extract::DefaultBodyLimit, routing::post};
use berth_model::ObjectRef;
use berth_runtime::{CommonArgs, Service, counter};
use clap::Parser;
use opentelemetry::KeyValue;
use tokio::net::TcpListener;
use tracing::{debug, info};

use crate::{review::Review, rules::Outcome, tls::TlsArgs, watches::Shared};

/// The API server takes objects of up to 3 MiB, and one sent as protobuf is larger as JSON.
const MAX_BODY: usize = 8 << 20;
const MAX_NAME_LENGTH: usize = 253;

#[derive(Parser)]
#[command(version, about)]
struct Args {
    /// Where the API server calls the webhook.
    #[arg(long, env = "BERTH_LISTEN", default_value = "127.0.0.1:8443")]
    listen: SocketAddr,
    /// The schedulerName that pods are given.
    #[arg(long, env = "BERTH_SCHEDULER_NAME", default_value = "berth", value_parser = object_name)]
    scheduler_name: String,
    /// The scheduler's election Lease, as NAMESPACE/NAME, or `none` [default: the scheduler's name, in --namespace].
    #[arg(long, env = "BERTH_SCHEDULER_LEASE", value_parser = election)]
    scheduler_lease: Option<Election>,
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Clone)]
enum Election {
    NotHeld,
    Lease(ObjectRef),
}

fn election(text: &str) -> Result<Election, &'static str> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(Election::NotHeld);
    }
    let (namespace, name) = text.split_once('/').ok_or("write it as NAMESPACE/NAME, or none")?;
    Ok(Election::Lease(ObjectRef::new(&object_name(namespace)?, &object_name(name)?)))
}

/// A pod that was given an invalid scheduler name might be refused, or wait for ever.
fn object_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '-'))
    };
    (name.len() <= MAX_NAME_LENGTH && name.split('.').all(is_label))
        .then(|| name.to_owned())
        .ok_or("expected a name of lower-case letters, digits, and inner dashes and dots")
}

fn main() -> ExitCode {
    let args = Args::parse();
    berth_runtime::run("admission-webhook", args.common, async |service| {
        let socket =
            TcpListener::bind(args.listen).await.with_context(|| format!("cannot listen on {}", args.listen))?;
        info!(address = %socket.local_addr()?, "listening");
        let listener = tls::start(&service, socket, args.tls).await?;
        let lease = match args.scheduler_lease {
            None => Some(ObjectRef::new(service.namespace(), &args.scheduler_name)),
            Some(Election::Lease(lease)) => Some(lease),
            Some(Election::NotHeld) => None,
        };
        let router = router(&service, watches::start(&service, lease), args.scheduler_name.into());
        let server = axum::serve(listener, router).with_graceful_shutdown(service.shutdown().cancelled_owned());
        service.spawn_draining("webhook", async move { Ok(server.await?) });
        Ok(())
    })
}

fn router(service: &Service, cluster: Shared, scheduler: Arc<str>) -> Router {
    let reviews = counter("berth.webhook.reviews", "Reviews answered");
    let own_namespace: Arc<str> = service.namespace().into();
    let mutate = move |body: Bytes| async move {
        let review = Review::read(&body);
        let outcome = match &review.pod {
            Ok(pod) => rules::decide(pod, &own_namespace, &cluster.lock(), std::time::Instant::now()),
            Err(outcome) => *outcome,
        };
        debug!(uid = review.uid, outcome = outcome.into_str(), "reviewed");
        reviews.add(1, &[KeyValue::new("outcome", outcome.into_str())]);
        Json(review.answer((outcome == Outcome::Assigned).then_some(&*scheduler)))
    };
    Router::new().route("/mutate", post(mutate)).layer(DefaultBodyLimit::max(MAX_BODY))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_trimmed_or_refused() {
        assert_eq!(object_name(" berth.v2\r\n").unwrap(), "berth.v2");
        for bad in ["", "Berth", "a,b=c", "a..b", "-a", &"a".repeat(254)] {
            assert!(object_name(bad).is_err(), "{bad}");
        }
        assert!(matches!(election("None\n"), Ok(Election::NotHeld)));
        assert!(election("berth").is_err() && election("a/").is_err());
    }
}
