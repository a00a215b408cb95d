use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use axum::{Router, http::Uri, routing::get};
use kube::Client;
use serde_json::json;
use tokio::net::TcpListener;

use super::*;

/// Follows a server that never fails, as behind a proxy, and that ends each watch at once with no event.
async fn follow(revision: Arc<AtomicU64>) -> Follower<false> {
    let answer = async move |uri: Uri| {
        let metadata = json!({"resourceVersion": revision.load(Ordering::SeqCst).to_string()});
        if uri.to_string().contains("watch=true") {
            String::new()
        } else {
            json!({"metadata": metadata, "items": []}).to_string()
        }
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/things", get(answer))).into_future());
    let client = Client::try_from(kube::Config::new(url.parse().unwrap())).unwrap();
    Follower::new(Api::all_with(client, &"/things".to_owned()), Config::default())
}

#[tokio::test]
async fn a_watch_is_resumed_unless_the_server_has_gone_back() {
    let revision = Arc::new(AtomicU64::new(999));
    let mut follower = follow(revision.clone()).await;
    while !matches!(follower.step().await.last(), Some(Event::InitDone)) {}
    let end_one_watch = async |follower: &mut Follower<false>| {
        while !matches!(follower.state, State::Ended) {
            assert!(follower.step().await.is_empty());
        }
        follower.step().await;
    };

    revision.store(2500, Ordering::SeqCst);
    end_one_watch(&mut follower).await;
    assert!(matches!(follower.state, State::Listed) && crate::watches_stale_since().is_none());

    revision.store(998, Ordering::SeqCst);
    end_one_watch(&mut follower).await;
    assert!(matches!(follower.step().await[..], [Event::Init]));
    assert!(matches!(follower.step().await[..], [Event::InitDone]));
    assert!(crate::watches_stale_since().is_some(), "the new list has not been taken in yet");
    follower.step().await;
    assert_eq!((follower.version.as_str(), crate::watches_stale_since()), ("998", None));
}
