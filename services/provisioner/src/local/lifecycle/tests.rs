use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::json;

use super::*;
use crate::{
    class::OwnClass,
    fixtures::{claim, class, parse},
    pv::{PUBLISHING, local_manifest},
};

fn volume(claim: &str, phase: Phase) -> LocalVolume {
    parse(json!({
        "apiVersion": "berth.storage/v1", "kind": "LocalVolume", "metadata": {"name": format!("pvc-{claim}")},
        "spec": {
            "node": "a", "poolId": "p", "bytes": 1 << 30, "intent": "Create",
            "claim": {"namespace": "ns", "name": claim, "uid": claim},
        },
        "status": {"phase": phase},
    }))
}

/// A claim that waits on node `a`, with its LocalVolume.
fn begun(phase: Phase, policy: &str) -> Facts {
    let terms = Terms {
        reclaim_policy: policy.into(),
        ..OwnClass::read(&parse(class()), berth_model::Driver::Local).unwrap().terms
    };
    let claim = Some(Claim::read(&parse(claim("x", 1))));
    Facts { volume: Some(volume("x", phase)), claim, terms: Some(terms), ..Facts::default() }
}

/// Makes one write of the provisioner's, then lets Kubernetes and the agent answer. False if there was none to make.
fn write_once(facts: &mut Facts) -> bool {
    let before = facts.clone();
    let Some(step) = before.next_step() else { return false };
    match (step, &mut facts.volume, &mut facts.pv) {
        (Step::Publish(..), Some(volume), _) if volume.spec.intent == Intent::Create => {
            volume.spec.intent = Intent::Keep;
            volume.annotations_mut().insert(PUBLISHING.into(), "true".into());
        }
        (Step::Publish(volume, claim, terms), _, pv) => {
            *pv = Pv::read(&local_manifest(volume, claim, terms).unwrap(), berth_model::Driver::Local);
        }
        (Step::ConfirmPublished(_), Some(volume), _) => volume.annotations_mut().clear(),
        (Step::Retire(_), _, Some(pv)) => pv.deleting = true,
        (Step::Erase(_) | Step::Undo(_) | Step::Restore(.., Intent::Erase), erased, _) => {
            erased.insert(volume("x", Phase::Erased)).spec.intent = Intent::Erase;
        }
        (Step::SetFinalizer(_, false), _, Some(pv)) => pv.finalizers.clear(),
        (Step::SetFinalizer(_, true), _, Some(pv)) => pv.finalizers.push(PROVISIONER_FINALIZER.into()),
        (Step::RemoveVolume(_), volume, _) => *volume = None,
        (step, ..) => panic!("{step:?}"),
    }
    facts.pv.take_if(|pv| pv.deleting && !pv.has_finalizer());
    true
}

fn settle(facts: &mut Facts) {
    assert!((0..20).any(|_| !write_once(facts)), "never settles: {facts:?}");
}

fn delete_claim(facts: &mut Facts) {
    facts.claim = None;
    facts.pv.iter_mut().for_each(|pv| pv.released = true);
}

fn delete_published(facts: &mut Facts) {
    facts.pv.iter_mut().for_each(|pv| pv.deleting = true);
    facts.pv.take_if(|pv| !pv.has_finalizer());
}

fn bound(policy: &str) -> Facts {
    let mut facts = begun(Phase::Ready, policy);
    settle(&mut facts);
    facts.claim.as_mut().unwrap().bound_to = Some("pvc-x".into());
    assert!(facts.pv.is_some() && is_kept(&facts));
    facts
}

fn is_kept(facts: &Facts) -> bool {
    facts.volume.as_ref().is_some_and(|volume| volume.spec.intent == Intent::Keep)
}

#[test]
fn a_claim_deleted_after_any_write_leaves_nothing() {
    for phase in [Phase::Pending, Phase::Ready] {
        for writes in 0..5 {
            let mut facts = begun(phase, "Delete");
            (0..writes).for_each(|_| _ = write_once(&mut facts));
            delete_claim(&mut facts);
            settle(&mut facts);
            assert!(facts.volume.is_none() && facts.pv.is_none(), "after {writes}: {facts:?}");
        }
    }
}

#[test]
fn under_retain_data_is_kept_exactly_if_its_pv_ever_existed() {
    for writes in 0..6 {
        let mut facts = begun(Phase::Ready, "Retain");
        (0..writes).for_each(|_| _ = write_once(&mut facts));
        let was_published = facts.pv.is_some();
        assert_eq!(was_published, writes >= 2);
        delete_claim(&mut facts);
        delete_published(&mut facts);
        settle(&mut facts);
        assert_eq!((is_kept(&facts), facts.pv), (was_published, None), "after {writes}");
    }
}

#[test]
fn the_pv_outlasts_its_data_and_cannot_be_bound_meanwhile() {
    let mut facts = bound("Delete");
    delete_claim(&mut facts);
    assert!(matches!(facts.next_step(), Some(Step::Retire(_))));
    write_once(&mut facts);
    assert!(matches!(facts.next_step(), Some(Step::Erase(_))));
    facts.volume.as_mut().unwrap().spec.intent = Intent::Erase;
    assert!(facts.next_step().is_none());
}

#[test]
fn nothing_is_erased_while_anyone_may_want_it() {
    let doubts: [fn(&mut Facts, Claim); 6] = [
        |facts, claim| facts.claim = Some(claim),
        |facts, _| facts.aliased = true,
        |facts, _| facts.pv.as_mut().unwrap().released = false,
        |facts, _| facts.pv.as_mut().unwrap().erase_on_release = false,
        |facts, _| facts.pv.as_mut().unwrap().place = None,
        |facts, _| facts.pv.as_mut().unwrap().claim = None,
    ];
    for (number, doubt) in doubts.into_iter().enumerate() {
        let mut facts = bound("Delete");
        let claim = facts.claim.clone().unwrap();
        delete_claim(&mut facts);
        doubt(&mut facts, claim);
        settle(&mut facts);
        assert!(is_kept(&facts) && facts.pv.as_ref().is_some_and(|pv| !pv.deleting), "doubt {number}");
        delete_published(&mut facts);
        settle(&mut facts);
        assert!(is_kept(&facts), "doubt {number}, with the PV deleted");
    }
}

#[test]
fn reclaim_survives_a_changed_policy_and_a_deleted_local_volume() {
    let mut facts = bound("Retain");
    delete_claim(&mut facts);
    facts.volume = None;
    facts.pv.as_mut().unwrap().erase_on_release = true;
    assert!(write_once(&mut facts) && write_once(&mut facts));
    let Some(Step::Restore(_, place, Intent::Erase)) = facts.next_step() else { panic!("{facts:?}") };
    assert_eq!((place.node.as_str(), place.pool.as_str()), ("a", "p"));
    settle(&mut facts);
    assert!(facts.volume.is_none() && facts.pv.is_none());
}

#[test]
fn a_volume_for_a_claim_that_went_elsewhere_is_undone() {
    let moves: [fn(&mut Claim); 3] = [
        |claim| claim.node = Some("b".into()),
        |claim| claim.bound_to = Some("existing".into()),
        |claim| claim.deleting = true,
    ];
    for change in moves {
        let mut facts = begun(Phase::Ready, "Retain");
        change(facts.claim.as_mut().unwrap());
        assert!(matches!(facts.next_step(), Some(Step::Undo(_))));
    }
}

#[test]
fn a_batch_is_handed_back_whole_and_undone_if_incomplete() {
    let with_other = |own, other: Option<Phase>| {
        let mut facts = Facts { batch: other.map(|phase| volume("y", phase)).into_iter().collect(), ..begun(own, "") };
        for volume in facts.volume.iter_mut().chain(&mut facts.batch) {
            volume.spec.together = vec!["pvc-x".into(), "pvc-y".into()];
        }
        facts
    };
    assert!(with_other(Phase::Pending, Some(Phase::Pending)).next_step().is_none());
    assert!(matches!(with_other(Phase::Pending, None).next_step(), Some(Step::Undo(_))));
    assert!(with_other(Phase::Refused, Some(Phase::Pending)).next_step().is_none());
    assert!(matches!(with_other(Phase::Refused, Some(Phase::Refused)).next_step(), Some(Step::HandBack(..))));

    let mut removed = with_other(Phase::Refused, None);
    assert!(matches!(removed.next_step(), Some(Step::HandBack(..))));
    removed.volume.as_mut().unwrap().metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
    assert!(removed.next_step().is_none(), "an old refusal must not undo the scheduler's next choice");
}

fn report(facts: &mut Facts, phase: Phase, reason: &str) {
    let status = facts.volume.as_mut().unwrap().status.as_mut().unwrap();
    status.phase = phase;
    berth_crds::set_condition(&mut status.conditions, LocalVolume::READY, false, reason, "the cause");
}

#[test]
fn a_failure_to_make_is_explained_on_the_claim() {
    let mut facts = begun(Phase::Pending, "Delete");
    report(&mut facts, Phase::Pending, LocalVolume::MAKE_FAILED);
    assert!(matches!(facts.next_step(), Some(Step::Explain(_, note)) if note.ends_with("the cause")));
}

#[test]
fn an_erasure_with_no_pool_frees_a_waiting_claim_and_explains_a_released_pv() {
    let mut waiting = begun(Phase::Ready, "Delete");
    let mut released = bound("Delete");
    delete_claim(&mut released);
    write_once(&mut released);
    for facts in [&mut waiting, &mut released] {
        facts.volume.as_mut().unwrap().spec.intent = Intent::Erase;
        assert!(facts.next_step().is_none() && facts.stalled_reclaim().is_none());
        report(facts, Phase::Lost, LocalVolume::POOL_NOT_FOUND);
    }
    assert!(matches!(waiting.next_step(), Some(Step::Abandon(_, Some(_)))));
    assert!(released.next_step().is_none());
    assert!(released.stalled_reclaim().unwrap().1.ends_with("kubectl delete localvolume pvc-x"));
}

#[test]
fn a_silent_agent_costs_only_a_volume_with_no_pv() {
    let silent = |facts| Facts { presence: Presence::Silent, ..facts };
    assert!(matches!(silent(begun(Phase::Ready, "Delete")).next_step(), Some(Step::Abandon(..))));
    let mut unbound = silent(bound("Delete"));
    unbound.claim.as_mut().unwrap().bound_to = None;
    assert!(unbound.next_step().is_none());
}

#[test]
fn only_a_released_pv_whose_claim_is_gone_has_data_erased() {
    for writes in 0..2 {
        let mut facts = begun(Phase::Ready, "Delete");
        (0..writes).for_each(|_| _ = write_once(&mut facts));
        delete_claim(&mut facts);
        assert!(matches!(facts.next_step(), Some(Step::Undo(_))), "after {writes}");
    }
    let mut facts = bound("Delete");
    facts.claim.as_mut().unwrap().bound_to = Some("another".into());
    facts.pv.as_mut().unwrap().released = true;
    write_once(&mut facts);
    assert!(matches!(facts.next_step(), Some(Step::Undo(_))));
}

fn copy_on(node: &str) -> Vec<Place> {
    vec![Place { node: node.into(), pool: "p".into(), bytes: berth_model::Bytes::gib(1) }]
}

#[test]
fn a_new_volume_gives_way_to_one_that_is_or_may_be_on_another_disk() {
    let ready = || begun(Phase::Ready, "Retain");
    assert!(Facts { awaits_reports: true, ..ready() }.next_step().is_none());
    assert!(matches!(Facts { places: copy_on("b"), ..ready() }.next_step(), Some(Step::Undo(_))));
    assert!(matches!(Facts { places: copy_on("a"), ..ready() }.next_step(), Some(Step::Publish(..))));

    let mut taken = ready();
    report(&mut taken, Phase::Refused, LocalVolume::NAME_TAKEN);
    assert!(matches!(taken.next_step(), Some(Step::RemoveVolume(_))), "the claim must keep its node");

    let too_late = Facts { places: [copy_on("a"), copy_on("b")].concat(), ..bound("Retain") };
    assert!(too_late.next_step().is_none() && too_late.duplicate().unwrap().1.contains("on node b"));
}

#[test]
fn a_volume_that_was_found_is_its_claims_whatever_the_node_and_is_never_given_up() {
    let mut facts = Facts { places: copy_on("a"), ..begun(Phase::Pending, "Delete") };
    facts.volume.as_mut().unwrap().spec.intent = Intent::Keep;
    facts.claim.as_mut().unwrap().node = Some("b".into());
    assert!(facts.next_step().is_none());
    for presence in [Presence::Silent, Presence::Gone] {
        assert!(matches!(Facts { presence, ..facts.clone() }.next_step(), Some(Step::Explain(..))));
    }
    report(&mut facts, Phase::Ready, "Made");
    assert!(matches!(facts.next_step(), Some(Step::Publish(..))));

    report(&mut facts, Phase::Lost, LocalVolume::DATA_MISSING);
    assert!(matches!(facts.next_step(), Some(Step::Explain(..))));
    facts.places.clear();
    assert!(matches!(facts.next_step(), Some(Step::RemoveVolume(_))), "the report was out of date");
}

#[test]
fn an_erasure_outlasts_its_node_or_pool_as_a_tombstone() {
    for (presence, is_overdue) in [(Presence::Gone, false), (Presence::Present, true)] {
        let mut facts = Facts { presence, ..bound("Delete") };
        delete_claim(&mut facts);
        write_once(&mut facts);
        let unrecorded = Facts { volume: None, ..facts.clone() };
        assert!(matches!(unrecorded.next_step(), Some(Step::Restore(.., Intent::Erase))));
        (facts.volume.as_mut().unwrap().spec.intent, facts.is_overdue) = (Intent::Erase, is_overdue);
        assert!(write_once(&mut facts) && facts.pv.is_none());
        let Some(Step::Abandon(volume, None)) = facts.next_step() else { panic!("{facts:?}") };

        let mut tombstone = Facts { volume: Some(volume.tombstone()), presence, ..Facts::default() };
        assert!(tombstone.next_step().is_none() && volume.tombstone().may_erase_data());
        tombstone.is_overdue = true;
        assert!(matches!(tombstone.next_step(), Some(Step::Abandon(..))));
    }
}

#[test]
fn of_two_copies_the_pv_goes_with_the_one_that_it_names_and_the_other_is_left_alone() {
    let mut world = crate::fixtures::World::new(&[]);
    let mut bound = claim("x", 1);
    bound["spec"]["volumeName"] = json!("pvc-x");
    world.set_claim(bound.clone());
    let [first, second] = ["pvc-x", "pvc-x.copy2"].map(|name| {
        let mut copy = volume("x", Phase::Ready);
        copy.metadata.name = Some(name.into());
        copy
    });
    let (claim, terms) = (Claim::read(&parse(bound)), begun(Phase::Ready, "Delete").terms.unwrap());
    for (in_use, other) in [(&first, &second), (&second, &first)] {
        let mut kept = in_use.clone();
        kept.spec.intent = Intent::Keep;
        world.cluster.set_volume(&kept.volume_name(), Some(kept));
        world.cluster.set_volume(&other.volume_name(), Some(other.clone()));
        let pv = Pv::read(&local_manifest(in_use, &claim, &terms).unwrap(), berth_model::Driver::Local).unwrap();
        assert_eq!(pv.name.as_str(), "pvc-x");
        assert!(world.cluster.set_pv(&pv.name.clone(), Some(pv)).contains(&in_use.volume_name()));

        let [in_use, other] = [in_use, other].map(|copy| world.cluster.facts(&copy.volume_name()));
        assert!(in_use.bound_claim().is_some() && in_use.pv.as_ref().unwrap().place.is_some());
        assert!(other.pv.is_none() && in_use.next_step().is_none() && other.next_step().is_none());
    }
}
