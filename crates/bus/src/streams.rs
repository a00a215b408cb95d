//! Makes streams, and gives them their number of replicas. A bucket is a stream too.

use std::{
    collections::HashSet,
    sync::{Arc, Once},
    time::Duration,
};

use async_nats::{
    Client,
    jetstream::{
        Context, ErrorCode,
        context::{CreateStreamError, CreateStreamErrorKind},
        response::Response,
        stream::{Config, Stream},
    },
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::watchdog;

const RAISE_AGAIN: Duration = Duration::from_secs(5);
const TOO_FEW_SERVERS: [ErrorCode; 3] =
    [ErrorCode::CLUSTER_NO_PEERS, ErrorCode::INSUFFICIENT_RESOURCES, ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED];

pub(crate) struct Streams {
    client: Client,
    jetstream: Context,
    replicas: usize,
    raising: Mutex<HashSet<String>>,
    watchdog: Once,
}

impl Streams {
    pub fn new(client: Client, jetstream: Context, replicas: usize) -> Self {
        Self { client, jetstream, replicas, raising: Mutex::default(), watchdog: Once::new() }
    }

    /// One that exists is left as it is. While servers are missing, a new one starts with a single replica.
    pub async fn open(&self, config: Config) -> Result<Stream, CreateStreamError> {
        // With one replica, a stream that is away says nothing about the server that we are connected to.
        if self.replicas > 1 && self.client.server_info().cluster.is_some() {
            let watch = || watchdog::run(self.client.clone(), self.jetstream.clone(), config.name.clone());
            self.watchdog.call_once(|| drop(tokio::spawn(watch())));
        }
        let with = |num_replicas| self.jetstream.get_or_create_stream(Config { num_replicas, ..config.clone() });
        match with(self.replicas).await {
            Err(error) if self.replicas > 1 && lacks_servers(&error) => with(1).await,
            outcome => outcome,
        }
    }

    /// Adds the replicas that a stream lacks, in the background. Only the service that owns it has the permission.
    pub fn raise(self: &Arc<Self>, stream: &Stream) {
        let config = &stream.cached_info().config;
        if config.num_replicas < self.replicas && self.raising.lock().insert(config.name.clone()) {
            tokio::spawn(self.clone().keep_raising(config.name.clone()));
        }
    }

    async fn keep_raising(self: Arc<Self>, stream: String) {
        let mut last_failure = None;
        while let Err(error) = self.try_raising(&stream).await {
            if last_failure.replace(error.to_string()) != last_failure {
                warn!(stream, wanted = self.replicas, %error, "cannot add replicas to a stream; retrying");
            }
            sleep(RAISE_AGAIN).await;
        }
        self.raising.lock().remove(&stream);
    }

    /// An update replaces every setting, so they stay JSON: the client's type would drop those that it does not know.
    async fn try_raising(&self, stream: &str) -> Result<(), async_nats::Error> {
        let info = self.request(format!("STREAM.INFO.{stream}"), &Value::Null).await?;
        if let Some(config) = raised(&info["config"], self.replicas) {
            self.request(format!("STREAM.UPDATE.{stream}"), &config).await?;
            info!(stream, replicas = self.replicas, "added replicas to a stream");
        }
        Ok(())
    }

    async fn request(&self, subject: String, body: &Value) -> Result<Value, async_nats::Error> {
        match self.jetstream.request(subject, body).await? {
            Response::Ok(answer) => Ok(answer),
            Response::Err { error } => Err(error.into()),
        }
    }
}

fn lacks_servers(error: &CreateStreamError) -> bool {
    matches!(error.kind(), CreateStreamErrorKind::JetStream(error) if TOO_FEW_SERVERS.contains(&error.error_code()))
}

/// The same settings with more replicas, or `None` if they have enough.
fn raised(config: &Value, replicas: usize) -> Option<Value> {
    let mut config = config.clone();
    let present = config.get_mut("num_replicas").filter(|present| present.as_u64() < Some(replicas as u64))?;
    *present = replicas.into();
    Some(config)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::raised;

    #[test]
    fn replicas_only_rise_and_nothing_else_changes() {
        let config = |replicas: u8| json!({"num_replicas": replicas, "max_bytes": 7, "of_a_later_server": {"a": 1}});
        assert_eq!([1, 3, 5].map(|present| raised(&config(present), 3)), [Some(config(3)), None, None]);
    }
}
