//! The span of an attempt to make a volume.

use berth_crds::{LocalVolume, Phase};
use berth_trace::{Parent, Span, attribute};

use super::Outcome;

pub fn begin(volume: &LocalVolume) -> Span {
    let span = Span::child("make volume", volume.traceparent().and_then(Parent::parse))
        .with(attribute::NODE, &volume.spec.node)
        .with(attribute::POOL, &volume.spec.pool_id)
        .with(attribute::VOLUME, volume.volume_name());
    match &volume.spec.claim {
        Some(claim) => span.with(attribute::NAMESPACE, &claim.namespace).with(attribute::CLAIM, &claim.name),
        None => span,
    }
}

pub fn end(mut span: Span, outcome: &Outcome) {
    if outcome.phase != Phase::Ready {
        span.fail(&outcome.message);
    }
}
