//! Receives spans over OTLP and gRPC, as a tracing backend does.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::Result;
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{AnyValue, KeyValue, any_value::Value},
};
use tokio::{net::TcpListener, sync::oneshot, task::JoinHandle};
use tonic::{
    Request, Response, Status,
    transport::{Identity, Server, ServerTlsConfig, server::TcpIncoming},
};

use crate::{Port, Tls};

/// Ids are in hex, and a root's parent is empty.
#[derive(Clone, Debug)]
pub struct ReceivedSpan {
    pub service: String,
    pub name: String,
    pub trace: String,
    pub id: String,
    pub parent: String,
    /// A list is joined with commas.
    pub attributes: BTreeMap<String, String>,
}

/// It stops when it is dropped.
pub struct OtlpReceiver {
    received: Received,
    running: oneshot::Sender<()>,
    server: JoinHandle<Result<(), tonic::transport::Error>>,
}

impl OtlpReceiver {
    pub async fn start(port: &Port) -> Result<Self> {
        Self::serve(Server::builder(), port).await
    }

    pub async fn start_with_tls(port: &Port, tls: &Tls) -> Result<Self> {
        let identity = Identity::from_pem(std::fs::read(&tls.cert)?, std::fs::read(&tls.key)?);
        Self::serve(Server::builder().tls_config(ServerTlsConfig::new().identity(identity))?, port).await
    }

    async fn serve(server: Server, port: &Port) -> Result<Self> {
        let incoming = TcpIncoming::from(TcpListener::bind(port.address()).await?);
        let (received, (running, stopped)) = (Received::default(), oneshot::channel());
        let service = TraceServiceServer::new(received.clone());
        let server = server.serve_with_incoming_shutdown(service, incoming, async { _ = stopped.await });
        Ok(Self { received, running, server: tokio::spawn(server) })
    }

    pub fn spans(&self) -> Vec<ReceivedSpan> {
        self.received.lock().clone()
    }

    /// Returns once the port and every connection are closed.
    pub async fn stop(self) -> Result<()> {
        drop(self.running);
        Ok(self.server.await??)
    }
}

#[derive(Clone, Default)]
struct Received(Arc<Mutex<Vec<ReceivedSpan>>>);

impl Received {
    fn lock(&self) -> MutexGuard<'_, Vec<ReceivedSpan>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[tonic::async_trait]
impl TraceService for Received {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for batch in request.into_inner().resource_spans {
            let service =
                texts(batch.resource.unwrap_or_default().attributes).remove("service.name").unwrap_or_default();
            self.lock().extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|span| ReceivedSpan {
                service: service.clone(),
                name: span.name,
                trace: hex(&span.trace_id),
                id: hex(&span.span_id),
                parent: hex(&span.parent_span_id),
                attributes: texts(span.attributes),
            }));
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

fn texts(attributes: Vec<KeyValue>) -> BTreeMap<String, String> {
    attributes.into_iter().map(|attribute| (attribute.key, text(attribute.value.unwrap_or_default()))).collect()
}

fn text(value: AnyValue) -> String {
    match value.value {
        Some(Value::StringValue(text)) => text,
        Some(Value::ArrayValue(list)) => list.values.into_iter().map(text).collect::<Vec<_>>().join(","),
        other => format!("{other:?}"),
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
