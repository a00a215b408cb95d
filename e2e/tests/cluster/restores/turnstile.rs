//! Lets the API server's writes through one at a time. It is an audit webhook, which is asked before and after each.

use std::sync::Arc;

use anyhow::Result;
use axum::{Json, Router, routing::post};
use berth_e2e::Sandbox;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, mpsc, oneshot},
};

/// A write that has been stored. No other begins until this is dropped.
pub struct Write {
    pub what: String,
    _done: oneshot::Sender<()>,
}

/// Returns the API server's flags, and the writes that provisioning is made of. Closing the channel lets all pass.
pub async fn start(sandbox: &Sandbox) -> Result<(Vec<String>, mpsc::UnboundedReceiver<Write>)> {
    let (writes, receiver) = mpsc::unbounded_channel();
    let turn = Arc::new(Semaphore::new(1));
    let hear = async move |Json(events): Json<Value>| {
        let event = &events["items"][0];
        if writes.is_closed() {
            return turn.close();
        }
        if event["stage"] == "RequestReceived" {
            return turn.acquire().await.into_iter().for_each(|permit| permit.forget());
        }
        if event["responseStatus"]["code"].as_u64() < Some(300) {
            let (_done, done) = oneshot::channel();
            writes.send(Write { what: format!("{} {}", event["verb"], event["requestURI"]), _done }).ok();
            done.await.ok();
        }
        turn.add_permits(1);
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let webhook = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "turnstile", "cluster": {"server": format!("http://{}/", listener.local_addr()?)}}],
        "contexts": [{"name": "turnstile", "context": {"cluster": "turnstile"}}],
        "current-context": "turnstile",
    });
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(hear))).into_future());

    let core = ["pods", "pods/binding", "persistentvolumeclaims/*", "persistentvolumes/*"];
    let resources = json!([{"group": "", "resources": core}, {"group": "berth.storage"}]);
    let rule = json!({"level": "Metadata", "verbs": ["create", "update", "patch", "delete"], "resources": resources});
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]});
    let flags = vec![
        format!("--audit-policy-file={}", sandbox.write("audit.json", policy.to_string())?.display()),
        format!("--audit-webhook-config-file={}", sandbox.write("turnstile.json", webhook.to_string())?.display()),
        "--audit-webhook-mode=blocking".into(),
    ];
    Ok((flags, receiver))
}
