//! The lists that come from Postgres. What they return is compared with what was stored.

use anyhow::{Context, Result, ensure};
use berth_e2e::{Cluster, eventually};
use berth_history::{History, HistoryArgs};
use berth_proto::{
    unix_micros,
    v1::{
        Attachment, AttachmentEvent, AttachmentFilter, AttachmentKind, CapacitySample, Decision, DecisionClaim,
        ListAttachmentEventsRequest, ListAttachmentsRequest, ListDecisionsRequest, ListForecastsRequest,
        ListPoolSamplesRequest, NodeGroup, Outcome, Outlook, StoredDecision, TimeRange, Verb,
    },
};
use tonic::Code;
use uuid::Uuid;

use super::{Clients, all_pages, fails};

/// Text that must stay text.
const ODD: &str = "n'); --%\"";

fn id(number: i64) -> String {
    Uuid::from_u128(number.unsigned_abs().into()).to_string()
}

fn range(since: i64, until: i64) -> Option<TimeRange> {
    Some(TimeRange { since_unix_micros: Some(since), until_unix_micros: Some(until) })
}

fn newest_first<T: Clone>(rows: &[T]) -> Vec<T> {
    rows.iter().rev().cloned().collect()
}

pub async fn is_unavailable(Clients { mut capacity, mut placement, mut attachments }: Clients) -> Result<()> {
    fails(capacity.list_pool_samples(ListPoolSamplesRequest::default()).await, Code::Unavailable, "Postgres")?;
    fails(placement.list_decisions(ListDecisionsRequest::default()).await, Code::Unavailable, "Postgres")?;
    fails(attachments.list_attachments(ListAttachmentsRequest::default()).await, Code::Unavailable, "Postgres")
}

pub async fn is_paged_and_filtered(cluster: &Cluster, mut clients: Clients) -> Result<()> {
    let history = History::new(&HistoryArgs::new(&cluster.postgres.url())?)?;
    let start = unix_micros(std::time::SystemTime::now()) - 60_000_000;
    samples(&history, start, &mut clients).await?;
    decisions(&history, start, &mut clients).await?;
    large_decisions(&history, start, &mut clients).await?;
    attachments(&history, start, &mut clients).await?;
    let in_threes = ListForecastsRequest { page_size: 3, ..Default::default() };
    eventually("a forecast for the class and each pool", async || {
        let forecasts = all_pages!(clients.capacity, list_forecasts(in_threes).forecasts).concat();
        let found = Vec::from_iter(forecasts.iter().map(|it| format!("{}{}", it.class, it.node)));
        ensure!(found == ["fast", "a", "b.example", "c"], "they are of {found:?}");
        ensure!(forecasts.iter().all(|forecast| forecast.outlook() == Outlook::Unknown), "{forecasts:?}");
        Ok(())
    })
    .await
}

async fn samples(history: &History, start: i64, Clients { capacity, .. }: &mut Clients) -> Result<()> {
    // Three to a microsecond, so that pages end among rows of one time.
    let stored = Vec::from_iter((0..12).map(|at| CapacitySample {
        id: id(at),
        time_unix_micros: start + at / 3,
        node: ODD.into(),
        pool_id: format!("id-{}", at % 3),
        pool_name: format!("name-{}", at % 3),
        size_bytes: 1 << 50,
        free_bytes: at.unsigned_abs(),
        volume_bytes: (at % 2 == 0).then_some(7),
        ..Default::default()
    }));
    history.store(&stored).await;
    let of_node = || ListPoolSamplesRequest { page_size: 2, node: ODD.into(), ..Default::default() };
    let of_one_pool = Vec::from_iter(stored.iter().skip(1).step_by(3).cloned());
    let middle = range(start + 2, start + 3);
    for (request, expected) in [
        (of_node(), &stored[..]),
        (ListPoolSamplesRequest { range: range(i64::MIN, i64::MAX), ..of_node() }, &stored[..]),
        (ListPoolSamplesRequest { pool: "id-1".into(), ..of_node() }, &of_one_pool),
        (ListPoolSamplesRequest { pool: "name-1".into(), node: String::new(), ..of_node() }, &of_one_pool),
        (ListPoolSamplesRequest { range: middle, ..of_node() }, &stored[6..9]),
        (ListPoolSamplesRequest { range: middle, include_opening: true, ..of_node() }, &stored[3..9]),
    ] {
        let found = all_pages!(capacity, list_pool_samples(request).samples).concat();
        assert_eq!(found, newest_first(expected), "{request:?}");
    }
    Ok(())
}

async fn decisions(history: &History, start: i64, Clients { placement, .. }: &mut Clients) -> Result<()> {
    let decision = |at: i64, pod: &str, verb: Verb, outcome: Outcome| Decision {
        id: id(at),
        time_unix_micros: start + at,
        pod_namespace: "shop".into(),
        pod_name: pod.into(),
        pod_uid: format!("uid-{pod}"),
        verb: verb.into(),
        outcome: outcome.into(),
        waited_micros: 1500,
        claims: vec![DecisionClaim { name: format!("data-{pod}"), bytes: 20, ..Default::default() }],
        groups: vec![NodeGroup { free_bytes: 12, node_count: 4, score: Some(0), ..Default::default() }],
        ..Default::default()
    };
    let refusals = [0, 1, 2].map(|at| decision(at, "db", Verb::Filter, Outcome::Refused));
    let others = [(3, "db", Verb::Filter), (4, "db", Verb::Prioritize), (5, ODD, Verb::Filter)];
    let others = others.map(|(at, pod, verb)| decision(at, pod, verb, Outcome::Offered));
    history.store(&[refusals.as_slice(), &others].concat()).await;
    let kept = |decision: &Decision, repeats: i64| StoredDecision {
        decision: Some(decision.clone()),
        repeats: repeats.unsigned_abs(),
        last_time_unix_micros: decision.time_unix_micros + repeats,
    };
    let stored = [kept(&refusals[0], 2), kept(&others[0], 0), kept(&others[1], 0), kept(&others[2], 0)];
    let of_shop = || ListDecisionsRequest { page_size: 1, namespace: "shop".into(), ..Default::default() };
    for (request, expected) in [
        (of_shop(), &stored[..]),
        (ListDecisionsRequest { pod: "db".into(), ..of_shop() }, &stored[..3]),
        (ListDecisionsRequest { pod_uid: "uid-db".into(), ..of_shop() }, &stored[..3]),
        (ListDecisionsRequest { claim: format!("data-{ODD}"), ..of_shop() }, &stored[3..]),
        (ListDecisionsRequest { verb: Verb::Prioritize.into(), ..of_shop() }, &stored[2..3]),
        (ListDecisionsRequest { range: range(start + 2, start + 4), ..of_shop() }, &stored[..2]),
    ] {
        let found = all_pages!(placement, list_decisions(request).decisions).concat();
        assert_eq!(found, newest_first(expected), "{request:?}");
    }
    Ok(())
}

/// The client has gRPC's usual limit, and would refuse them in one page.
async fn large_decisions(history: &History, start: i64, Clients { placement, .. }: &mut Clients) -> Result<()> {
    let stored = Vec::from_iter((100..105).map(|at| Decision {
        id: id(at),
        time_unix_micros: start,
        pod_namespace: "large".into(),
        message: "x".repeat(1 << 20),
        ..Default::default()
    }));
    history.store(&stored).await;
    let request = ListDecisionsRequest { namespace: "large".into(), ..Default::default() };
    let pages = all_pages!(placement, list_decisions(request).decisions);
    assert_eq!(Vec::from_iter(pages.iter().map(Vec::len)), [3, 2]);
    Ok(())
}

async fn attachments(history: &History, start: i64, Clients { attachments, .. }: &mut Clients) -> Result<()> {
    let happened = [
        (0, AttachmentKind::AttachRequested, "first"),
        (10, AttachmentKind::AttachFailed, "first"),
        (20, AttachmentKind::Attached, "first"),
        (30, AttachmentKind::Detached, "first"),
        (40, AttachmentKind::Attached, "second"),
        (50, AttachmentKind::Detached, "second"),
    ];
    let stored = happened.map(|(at, kind, node)| AttachmentEvent {
        id: format!("event-{at}"),
        time_unix_micros: start + at,
        kind: kind.into(),
        volume: "pv".into(),
        claim_namespace: "shop".into(),
        claim_name: ODD.into(),
        node: node.into(),
        attachment_uid: format!("on-{node}"),
        duration_micros: (at == 20).then_some(20),
        error: if kind == AttachmentKind::AttachFailed { "busy".into() } else { String::new() },
        ..Default::default()
    });
    history.store(&stored).await;
    let of_claim = || AttachmentFilter { namespace: "shop".into(), claim: ODD.into(), ..Default::default() };
    for (filter, events, nodes) in [
        (of_claim(), &stored[..], &["second", "first"][..]),
        (AttachmentFilter { volume: "other".into(), ..of_claim() }, &[], &[]),
        (AttachmentFilter { node: "second".into(), ..Default::default() }, &stored[4..], &["second"]),
        (AttachmentFilter { range: range(start + 21, start + 29), ..of_claim() }, &[], &["first"]),
        (AttachmentFilter { range: range(start + 31, start + 50), ..of_claim() }, &stored[4..5], &["second"]),
    ] {
        let request = ListAttachmentEventsRequest { page_size: 4, filter: Some(filter.clone()), ..Default::default() };
        assert_eq!(all_pages!(attachments, list_attachment_events(request).events).concat(), newest_first(events));
        let request = ListAttachmentsRequest { page_size: 1, filter: Some(filter), ..Default::default() };
        let spans = all_pages!(attachments, list_attachments(request).attachments).concat();
        assert_eq!(Vec::from_iter(spans.iter().map(|span| span.node.as_str())), nodes, "{request:?}");
    }
    let request = ListAttachmentsRequest { filter: Some(of_claim()), ..Default::default() };
    let first = attachments.list_attachments(request).await?.into_inner().attachments.pop().context("no span")?;
    let expected = Attachment {
        attachment_uid: "on-first".into(),
        node: "first".into(),
        volume: "pv".into(),
        claim_namespace: "shop".into(),
        claim_name: ODD.into(),
        since_unix_micros: start,
        attached_unix_micros: Some(start + 20),
        until_unix_micros: Some(start + 30),
        attach_duration_micros: Some(20),
        failures: 1,
        last_error: "busy".into(),
        ..Default::default()
    };
    assert_eq!(first, expected);
    Ok(())
}

pub async fn bad_requests_are_explained(Clients { mut capacity, mut placement, .. }: Clients) -> Result<()> {
    let of_shop = || ListDecisionsRequest { page_size: 1, namespace: "shop".into(), ..Default::default() };
    let page_token = placement.list_decisions(of_shop()).await?.into_inner().next_page_token;
    for (request, cause) in [
        (ListDecisionsRequest { page_token: "2".into(), ..of_shop() }, "page_token"),
        (ListDecisionsRequest { page_token: page_token.clone(), pod: "db".into(), ..of_shop() }, "other filters"),
        (ListDecisionsRequest { page_size: -1, ..of_shop() }, "page_size"),
        (ListDecisionsRequest { pod: "db".into(), ..Default::default() }, "namespace"),
        (ListDecisionsRequest { pod: "nul\0".into(), ..of_shop() }, "filter"),
        (ListDecisionsRequest { verb: 99, ..of_shop() }, "verb"),
        (ListDecisionsRequest { range: range(2, 1), ..of_shop() }, "time range"),
    ] {
        fails(placement.list_decisions(request).await, Code::InvalidArgument, cause)?;
    }
    let foreign = ListPoolSamplesRequest { page_token, ..Default::default() };
    fails(capacity.list_pool_samples(foreign).await, Code::InvalidArgument, "another list")
}

pub async fn outlasts_restarts_of_postgres(cluster: &Cluster, mut clients: Clients) -> Result<()> {
    cluster.postgres.kill();
    cluster.postgres.start().await?;
    let request = ListDecisionsRequest { namespace: "shop".into(), ..Default::default() };
    let at_first_try = clients.placement.list_decisions(request).await?.into_inner();
    assert_eq!(at_first_try.decisions.len(), 4);
    Ok(())
}
