//! `explain`: why a pod is pending, or why it is where it is.

mod advice;
mod attempt;
mod explanation;
mod failure;
mod pending;
mod placed;
mod render;
mod seats;
mod unasked;

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};

use self::{
    attempt::Attempt,
    explanation::{Explanation, State},
};
use crate::{
    Outcome,
    advice::Problem,
    capture::{Capture, ledger_pod},
    context::Context,
    names,
    trial::Trial,
};

#[derive(clap::Args)]
pub struct Args {
    /// The pod, which may have been deleted
    #[arg(value_parser = names::pod)]
    pod: String,

    /// The name, if it is given apart from its kind
    #[arg(value_parser = names::object, hide = true)]
    name: Option<String>,
}

/// The cluster as it is now, and the pod in it.
struct Live {
    capture: Capture,
    pods: Vec<Pod>,
    wanted: berth_model::Pod,
    /// For each of the capture's nodes, the filter of kube-scheduler's own that refuses the pod.
    obstacles: Vec<Option<String>>,
    /// The UIDs of the pods in the latest decisions.
    recent_pods: BTreeSet<String>,
}

impl Live {
    async fn read(context: &Context, pod: &Pod, recent_pods: BTreeSet<String>) -> Result<Self> {
        let (trial, pods) = Trial::read(context).await?;
        let obstacles = trial.obstacles(pod)?;
        Ok(Self { capture: trial.capture, pods, wanted: ledger_pod(pod)?, obstacles, recent_pods })
    }
}

pub async fn run(context: &Context, args: Args) -> Result<Outcome> {
    let name = names::after_kind(names::POD, args.pod, args.name)?;
    let namespace = context.namespace();
    let pods = Api::<Pod>::namespaced(context.kube(), namespace);
    let pod = pods.get_opt(&name).await.with_context(|| format!("cannot read pod {namespace}/{name}"))?;
    let explanation = Explanation { namespace: namespace.into(), pod: name, ..Explanation::default() };
    let refusal = pod.as_ref().and_then(seats::refusal);
    let mut explanation = match &pod {
        // Its scheduler found it a node, so there is nothing to say of its volumes.
        Some(pod) if refusal.is_some() => Explanation { uid: pod.uid().unwrap_or_default(), ..explanation },
        Some(pod) => existing(context, pod, explanation).await?,
        None => deleted(context, explanation).await?,
    };
    if pod.as_ref().is_none_or(|pod| pod.metadata.deletion_timestamp.is_some()) || explanation.state == State::Pending {
        seats::explain(context, &mut explanation, refusal).await;
    }
    context.print(&explanation)?;
    Ok(Outcome::Yes)
}

async fn deleted(context: &Context, mut explanation: Explanation) -> Result<Explanation> {
    let missing = format!("there is no pod {} in namespace {}", explanation.pod, explanation.namespace);
    let attempt = Attempt::read(context, &explanation.pod, None).await;
    let attempt = attempt.with_context(|| format!("{missing}, and the history of deleted pods cannot be read"))?;
    let Some(decision) = attempt.any() else {
        bail!(Problem::new(format!("{missing}, and no decision about one"), "Check the name, and give -n NAMESPACE."));
    };
    (explanation.state, explanation.uid) = (State::Deleted, decision.pod_uid.clone());
    placed::explain(&mut explanation, &attempt);
    Ok(explanation)
}

/// Either history or the present state is enough for an answer.
async fn existing(context: &Context, pod: &Pod, mut explanation: Explanation) -> Result<Explanation> {
    explanation.uid = pod.uid().unwrap_or_default();
    explanation.node = berth_k8s::pod::node(pod).map(Into::into);
    explanation.state = if explanation.node.is_some() { State::Placed } else { State::Pending };
    let attempt = Attempt::read(context, &explanation.pod, Some(&explanation.uid)).await;
    let note = |error| format!("The history of decisions cannot be read: {}", Problem::of(&error));
    let attempt = attempt.map_err(|error| explanation.notes.push(note(error))).ok();
    let recent_pods = match &attempt {
        Some(attempt) if attempt.any().is_none() => attempt::recent_pods(context).await.unwrap_or_default(),
        Some(attempt) if explanation.state == State::Placed => {
            placed::explain(&mut explanation, attempt);
            return Ok(explanation);
        }
        Some(_) | None => BTreeSet::new(),
    };
    let mut live = Live::read(context, pod, recent_pods).await;
    match explanation.state {
        State::Placed => unasked::placed(&mut explanation, pod, live.as_ref().ok(), attempt.is_some()),
        State::Pending | State::Deleted => {
            pending::explain(&mut explanation, pod, attempt.as_ref(), live.as_mut().ok())
        }
    }
    match live {
        Ok(_) => {}
        Err(error) if attempt.is_none() || explanation.findings.is_empty() => return Err(error),
        Err(error) => {
            explanation.notes.push(format!("Without the present state there is no advice: {}", Problem::of(&error)));
        }
    }
    Ok(explanation)
}
