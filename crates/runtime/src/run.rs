//! A service's life, from start to exit.

use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::Context;
use tokio::{
    net::TcpListener,
    runtime::Runtime,
    signal::unix::{SignalKind, signal},
};
use tracing::{error, info};

use crate::{CommonArgs, Service, election::Election, health, telemetry::Telemetry};

/// How long exit waits for blocking calls, such as one on a dead disk.
const BLOCKING_CALLS_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs a service until SIGTERM, SIGINT or the failure of one of its tasks.
///
/// `start` makes the gates, spawns the tasks and returns. The service is not ready before it has,
/// unless it [stands by](Service::elect).
pub fn run(name: &'static str, args: CommonArgs, start: impl AsyncFnOnce(Service) -> anyhow::Result<()>) -> ExitCode {
    // An error means that a provider is installed already.
    #[expect(deprecated, reason = "ring is the one TLS stack of every dependency")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let election = Arc::new(Election::default());
    let (runtime, telemetry) = match prepare(name, &args) {
        Ok(prepared) => prepared,
        Err(error) => {
            eprintln!("{name}: {error:#}");
            return ExitCode::FAILURE;
        }
    };
    let serving = serve(name, args, telemetry.clone(), election.clone(), start);
    let exit = runtime.block_on(serving).unwrap_or_else(|error| {
        error!(error = format!("{error:#}"), "cannot start");
        ExitCode::FAILURE
    });
    telemetry.flush();
    runtime.shutdown_timeout(BLOCKING_CALLS_TIMEOUT);
    election.release();
    exit
}

fn prepare(name: &'static str, args: &CommonArgs) -> anyhow::Result<(Runtime, Telemetry)> {
    let runtime = Runtime::new().context("cannot start threads")?;
    let telemetry = runtime.block_on(async { Telemetry::install(name, &args.log_level) })?;
    Ok((runtime, telemetry))
}

async fn serve(
    name: &'static str,
    args: CommonArgs,
    telemetry: Telemetry,
    election: Arc<Election>,
    start: impl AsyncFnOnce(Service) -> anyhow::Result<()>,
) -> anyhow::Result<ExitCode> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listener = TcpListener::bind(args.health_address)
        .await
        .with_context(|| format!("cannot listen on --health-address {}", args.health_address))?;
    let kube = kube::Config::infer().await.context("no cluster: set KUBECONFIG, or run in a pod")?;
    let service = Service::new(name, kube, &args.namespace, election, telemetry.clone())?;
    info!(service = name, version = env!("CARGO_PKG_VERSION"), health_address = %listener.local_addr()?, "starting");
    // Not one of the service's tasks: probes are answered throughout the drain.
    tokio::spawn(axum::serve(listener, health::router(service.readiness.clone(), telemetry)).into_future());

    let work = async {
        match start(service.clone()).await {
            Ok(()) => service.started.open(),
            Err(error) => service.tasks.fail("start", &format!("{error:#}")),
        }
        service.shutdown().cancelled().await;
    };
    tokio::select! {
        () = work => {}
        _ = terminate.recv() => info!(signal = "SIGTERM", "draining"),
        _ = interrupt.recv() => info!(signal = "SIGINT", "draining"),
    }
    let is_clean = service.tasks.drain(args.drain_timeout).await;
    info!("stopped");
    Ok(if is_clean { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
