//! The scheduler's requests. The input is tried as a whole body, or put into one place of a valid one.

#![no_main]

#[expect(dead_code, reason = "the gateway uses more of it")]
#[path = "../../services/extender-gateway/src"]
mod gateway {
    pub mod wire;
}

use gateway::wire::{Failure, Name, Preemption, Request, retry};
use serde::de::IgnoredAny;
use serde_json::{Value, from_slice};

const FRAMES: [&str; 12] = [
    "@",
    r#"{"NodeNames":["a","b"],"Pod":@}"#,
    r#"{"NodeNames":["a","b"],"Pod":{"metadata":{@}}}"#,
    r#"{"NodeNames":["a","b"],"Pod":{"metadata":{"creationTimestamp":"20@"}}}"#,
    r#"{"NodeNames":["a","b"],"Pod":{"spec":{"volumes":[{"persistentVolumeClaim":{"claimName":"c"}},@]}}}"#,
    r#"{"NodeNames":["a","b"],"Pod":{"spec":{"affinity":{"podAffinity":@}}}}"#,
    r#"{"NodeNames":["a","b"],"Pod":{"status":{"conditions":[{"type":"PodScheduled","status":"False"@}]}}}"#,
    r#"{"Pod":{},"NodeNames":["a","@"]}"#,
    r#"{"Pod":{},"Nodes":{"items":[{"metadata":{"name":"a"},"spec":@},{"metadata":{"name":"b"}}]}}"#,
    r#"{"Pod":{},"Nodes":{"items":[{"metadata":{"name":"@"}},{"metadata":{"name":"b"}}]}}"#,
    r#"{"Pod":{},"NodeNameToMetaVictims":{"a":{"Pods":[{"UID":"u"}]},"@":null}}"#,
    r#"{"Pod":{},"NodeNameToVictims":{"a":{"Pods":[{"metadata":@}],"NumPDBViolations":1}}}"#,
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((frame, filling)) = input.split_first() else { return };
    let (before, after) = FRAMES[usize::from(*frame) % FRAMES.len()].split_once('@').unwrap();
    let text = String::from_utf8_lossy(filling);
    assert_eq!(from_slice::<Value>(&retry(&text)).unwrap()["Error"], *text);
    let body = [before.as_bytes(), filling, after.as_bytes()].concat();
    if let Ok(request) = Request::parse(&body) {
        check_request(&request);
    }
    if let Ok(preemption) = Preemption::parse(&body) {
        let reply: Value = from_slice(&preemption.keeping(|_| true)).unwrap();
        let kept = reply["NodeNameToMetaVictims"].as_object().unwrap();
        assert!(preemption.names.iter().all(|name| kept.contains_key(name.as_ref())));
        assert!(kept.len() <= preemption.names.len());
    }
});

fn check_request(request: &Request<'_>) {
    let full = Failure::new("full");
    let reply = request.filtered(|node| (node % 2 == 1).then_some(&full));
    from_slice::<IgnoredAny>(&reply).expect("the reply is JSON");
    // With a Pod added, a reply has the form of a request.
    let echo = [br#"{"Pod":{},"#, &reply[1..]].concat();
    let passed = Request::parse(&echo).expect("the reply can be read");
    assert_eq!(passed.names(), request.names().iter().step_by(2).cloned().collect::<Vec<_>>());

    let scores: Vec<Value> = from_slice(&request.scored(&[10])).unwrap();
    assert!(scores.iter().map(|score| score["Host"].as_str().unwrap()).eq(request.names().iter().map(Name::as_ref)));
}
