use berth_model::SetOrRemove;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1,
    storage::v1::StorageClass,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;

const LIFE: u64 = 60;
const HOSTNAME: &str = "kubernetes.io/hostname";

/// Nodes a and b in one zone and c in another, each with 4 processors, 4Gi and 4 pod slots.
struct World {
    seating: Seating,
    storage: Storage,
    now: Instant,
}

fn read<K: DeserializeOwned>(object: &Value) -> K {
    serde_json::from_value(object.clone()).unwrap()
}

fn at(name: &str) -> ObjectRef {
    ObjectRef::new("shop", name)
}

/// `name` may end in a quote, for a later pod of that name.
fn pod(name: &str, cpu: u32, claims: &[&str]) -> Value {
    let volumes = claims.iter().map(|claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}}));
    json!({
        "metadata": {"name": name.trim_end_matches('\''), "namespace": "shop", "uid": name},
        "spec": {
            "schedulerName": if claims.is_empty() { "default-scheduler" } else { "berth" },
            "containers": [{"name": "main", "resources": {"requests": {"cpu": cpu.to_string()}}}],
            "volumes": Value::from_iter(volumes),
        },
    })
}

fn with(mut object: Value, path: &str, value: Value) -> Value {
    *path.split('.').fold(&mut object, |object, step| &mut object[step]) = value;
    object
}

fn on(node: &str, pod: Value) -> Value {
    with(pod, "spec.nodeName", json!(node))
}

fn owned(pod: Value, version: &str, kind: &str, name: &str) -> Value {
    let owner = json!([{"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": true}]);
    with(pod, "metadata.ownerReferences", owner)
}

fn terminating(pod: Value) -> Value {
    with(pod, "metadata.deletionTimestamp", json!("2020-01-01T00:00:00Z"))
}

fn shunning(pod: Value, app: &str, topology: &str) -> Value {
    let terms = json!([{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology}]);
    with(pod, "spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution", terms)
}

impl World {
    fn new() -> Self {
        let mut world = Self { seating: Seating::default(), storage: Storage::default(), now: Instant::now() };
        let class: StorageClass = read(&json!({"metadata": {"name": "local"}, "provisioner": "local.berth.storage"}));
        world.storage.classes.insert("local".into(), (&class).into());
        world.restart();
        world
    }

    /// With the bare pod `db`, of 3 processors, running on node a beside its volume.
    fn with_db() -> Self {
        let mut world = Self::new();
        world.claim("data", Some("local.berth.storage"), Some("a"));
        world.put(on("a", pod("db", 3, &["data"])));
        world
    }

    fn restart(&mut self) {
        self.seating = Seating::new(Duration::from_secs(LIFE), "berth".into());
        for (node, zone) in [("a", "east"), ("b", "east"), ("c", "west")] {
            let labels = [(HOSTNAME.into(), node.into()), ("zone".into(), zone.into())].into();
            let allocatable = Share { cpu: 4000, memory: 4 << 30, pods: 4 };
            self.seating.hosts.insert(node.into(), Host { labels, allocatable });
        }
    }

    /// It is bound if a driver is given.
    fn claim(&mut self, name: &str, driver: Option<&str>, node: Option<&str>) {
        let class = if driver.is_none_or(|driver| driver == "local.berth.storage") { "local" } else { "" };
        let annotations = node.map(|node| json!({"volume.kubernetes.io/selected-node": node}));
        let spec = json!({"storageClassName": class, "volumeName": driver.map(|_| name)});
        let claim: v1::PersistentVolumeClaim =
            read(&json!({"metadata": {"uid": name, "annotations": annotations}, "spec": spec}));
        self.storage.claims.insert(at(name), (&claim).into());
        let pv = driver.map(|driver| json!({"spec": {"csi": {"driver": driver, "volumeHandle": name}}}));
        self.storage.volumes.set(name.into(), pv.map(|pv| (&read::<v1::PersistentVolume>(&pv)).into()));
    }

    fn put(&mut self, pod: Value) {
        let pod = Pod::from(read::<v1::Pod>(&pod));
        self.seating.set_pod(&pod.at.clone(), Some(pod), self.now);
    }

    fn remove(&mut self, name: &str) {
        self.seating.set_pod(&at(name), None, self.now);
    }

    fn wait(&mut self, seconds: u64) {
        self.seating.review(&self.storage, self.now);
        self.now += Duration::from_secs(seconds);
    }

    /// The refusal, or nothing.
    fn ask(&mut self, step: Step, uid: Option<&str>, node: &str, is_dry_run: bool) -> String {
        match self.seating.decide(
            &Request { step, node: node.into(), uid: uid.map(Into::into), is_dry_run },
            &self.storage,
            self.now,
        ) {
            Verdict::Admitted => String::new(),
            Verdict::Unknown => "unknown".into(),
            Verdict::Refused(refusal) => refusal.to_string(),
        }
    }

    fn bind(&mut self, name: &str, node: &str) -> String {
        let uid = self.seating.pods.get(&at(name)).map(|pod| pod.uid.to_string());
        self.ask(Step::Bind(at(name)), uid.as_deref(), node, false)
    }

    fn choose(&mut self, claim: &str, node: &str) -> String {
        self.ask(Step::Choose(at(claim)), Some(claim), node, false)
    }

    /// What a pod would be told, with nothing changed by it.
    fn probe(&mut self, pod: Value, node: &str) -> String {
        self.put(with(pod, "metadata.name", json!("probe")));
        let answer = self.ask(Step::Bind(at("probe")), None, node, true);
        self.remove("probe");
        answer
    }

    /// How many processors a pod of no priority could have on node a.
    fn room(&mut self) -> u32 {
        (1..=4).filter(|cpu| self.probe(pod("probe", *cpu, &[]), "a").is_empty()).count() as u32
    }

    fn write_records(&mut self) -> Vec<Write> {
        self.wait(0);
        let writes = self.seating.writes();
        writes.iter().for_each(|write| self.seating.wrote(write));
        writes
    }
}

#[test]
fn of_a_choice_and_a_binding_that_race_for_one_room_the_first_has_it() {
    let mut world = World::new();
    world.claim("new", None, None);
    world.put(pod("db", 3, &["new"]));
    world.put(pod("web", 3, &[]));
    assert_eq!(world.bind("web", "a"), "");
    assert_eq!(world.choose("new", "a"), "the CPU that it needs on node a has just been taken");
    assert_eq!(world.choose("new", "b"), "");
    assert_eq!(world.bind("web", "b"), "the CPU that it needs on node b is kept for pod shop/db");
    assert_eq!(world.bind("nobody", "b"), "unknown");
    assert_eq!(world.ask(Step::Bind(at("web")), Some("later"), "c", false), "unknown");
}

#[test]
fn a_choice_is_kept_until_its_pod_is_bound_or_its_claim_is_handed_back_or_time_is_up() {
    let chosen = || {
        let mut world = World::new();
        world.claim("new", None, Some("a"));
        world.put(pod("db", 3, &["new"]));
        assert_eq!(world.room(), 1);
        world
    };
    let mut world = chosen();
    world.claim("new", Some("local.berth.storage"), Some("a"));
    world.wait(LIFE - 1);
    assert_eq!((world.room(), world.bind("db", "a"), world.room()), (1, String::new(), 1));

    let mut world = chosen();
    world.claim("new", None, None);
    assert_eq!(world.room(), 4);

    let mut world = chosen();
    world.wait(LIFE);
    assert_eq!((world.room(), world.room()), (4, 4));

    let mut world = chosen();
    world.put(pod("db'", 5, &["new"]));
    assert_eq!(world.room(), 4, "a pod that cannot run there closes the node");
}

#[test]
fn an_admitted_write_that_does_not_land_is_forgotten_at_the_next_failure_or_soon() {
    let failed =
        |pod| with(pod, "status.conditions", json!([{"type": "PodScheduled", "status": "False", "message": "no"}]));
    for claims in [&["new"][..], &["old"]] {
        for fails in [true, false] {
            let mut world = World::new();
            world.claim("new", None, None);
            world.put(pod("db", 3, claims));
            assert_eq!(if claims == ["new"] { world.choose("new", "a") } else { world.bind("db", "a") }, "");
            world.put(pod("db", 3, claims));
            assert_eq!(world.room(), 1);
            if fails {
                world.put(failed(pod("db", 3, claims)))
            } else {
                world.wait(SETTLING.as_secs())
            }
            assert_eq!(world.room(), 4);
        }
    }
}

#[test]
fn a_vacancy_counts_once_from_termination_until_the_successor_is_bound() {
    let mut world = World::with_db();
    world.put(terminating(on("a", pod("db", 3, &["data"]))));
    world.wait(10 * LIFE);
    assert_eq!(world.room(), 1);
    world.put(with(terminating(on("a", pod("db", 3, &["data"]))), "status.phase", json!("Succeeded")));
    assert_eq!(world.room(), 1);
    world.remove("db");
    assert_eq!(world.probe(pod("web", 2, &[]), "a"), "the CPU that it needs on node a is kept for pod shop/db");
    assert_eq!(world.probe(pod("web", 2, &[]), "b"), "");
    world.put(pod("db'", 2, &["data"]));
    assert_eq!((world.room(), world.bind("db", "a"), world.room()), (2, String::new(), 2));
    world.put(on("a", pod("db'", 2, &["data"])));
    world.remove("db");
    assert_eq!((world.room(), world.seating.seat_count(world.now)), (2, 1));
    world.wait(LIFE);
    assert_eq!(world.room(), 4);
    world.wait(LIFE);
    world.wait(0);
    let Seating { pods, bound, vacancies, choices, admitted, doubts, users, .. } = &world.seating;
    assert_eq!(pods.len() + bound.len() + vacancies.len() + choices.len() + admitted.len() + doubts.len(), 0);
    assert_eq!(users.keys().count(), 0);
}

#[test]
fn memory_pod_slots_and_anti_affinity_are_kept_too_and_all_give_way_to_priority() {
    let mut world = World::with_db();
    let hungry = |pod| with(pod, "spec.overhead.memory", json!("3Gi"));
    let labelled = |pod, app| with(pod, "metadata.labels.app", json!(app));
    world.put(shunning(labelled(hungry(on("a", pod("db", 1, &["data"]))), "db"), "noisy", "zone"));
    world.remove("db");
    let (noisy, shy) = (labelled(pod("x", 0, &[]), "noisy"), shunning(pod("x", 0, &[]), "db", HOSTNAME));
    for (pod, node, word) in [
        (hungry(pod("x", 0, &[])), "a", Some("memory")),
        (noisy.clone(), "b", Some("anti-affinity")),
        (noisy, "c", None),
        (shy.clone(), "a", Some("anti-affinity")),
        (shy, "b", None),
    ] {
        let answer = world.probe(pod.clone(), node);
        assert!(
            word.map_or(answer.is_empty(), |word| answer.contains(word) && answer.ends_with("shop/db")),
            "{answer}"
        );
        assert_eq!(world.probe(with(pod, "spec.priority", json!(1)), node), "");
    }
    ["x", "y", "z"].into_iter().for_each(|name| world.put(on("a", pod(name, 0, &[]))));
    assert!(world.probe(pod("x", 0, &[]), "a").contains("pod slot"));
}

#[test]
fn a_successor_that_asks_for_more_has_what_it_had_and_competes_for_the_rest() {
    let mut world = World::new();
    for name in ["one", "two"] {
        world.claim(name, Some("local.berth.storage"), None);
        world.put(on("a", pod(name, 1, &[name])));
        world.put(pod(&format!("{name}'"), 3, &[name]));
    }
    assert_eq!(world.room(), 2);
    world.put(pod("one'", 4, &["one"]));
    assert!(world.bind("one", "a").ends_with("kept for pod shop/two"));
    assert_eq!(world.bind("two", "a"), "");
}

#[test]
fn two_seats_that_no_longer_fit_together_do_not_keep_each_other_out() {
    let mut world = World::new();
    for name in ["one", "two"] {
        world.claim(name, Some("local.berth.storage"), None);
        world.put(on("a", pod(name, 2, &[name])));
        world.put(pod(&format!("{name}'"), 2, &[name]));
    }
    world.put(on("a", pod("urgent", 2, &[])));
    assert_eq!(world.bind("two", "a"), "");
    assert!(world.bind("one", "a").ends_with("has just been taken"));
}

#[test]
fn only_a_pod_with_local_data_that_may_return_leaves_a_seat() {
    let db = |name| on("a", pod(name, 3, &["data"]));
    let member = |name| owned(db(name), "apps/v1", "StatefulSet", "db");
    let replica = with(
        owned(db("web-7f-x"), "apps/v1", "ReplicaSet", "web-7f"),
        "metadata.labels.pod-template-hash",
        json!("7f"),
    );
    let phase = |pod, phase| with(pod, "status.phase", json!(phase));
    let stays = |before: Value, after: Option<Value>, driver, replicas: i32| {
        let mut world = World::new();
        world.claim("data", Some(driver), None);
        let set = json!({"spec": {"replicas": replicas, "ordinals": {"start": 5}}});
        world.seating.stateful_sets.insert(at("db"), read::<StatefulSet>(&set).into());
        world.seating.deployments.insert(at("web"), read::<Deployment>(&set).into());
        world.put(before.clone());
        after.into_iter().for_each(|after| world.put(after));
        world.remove(before["metadata"]["name"].as_str().unwrap());
        world.room() == 1
    };
    let local = "local.berth.storage";
    assert!(stays(member("db-6"), None, local, 2) && !stays(member("db-6"), None, local, 1));
    assert!(!stays(member("db-4"), None, local, 2));
    assert!(!stays(owned(db("gone-0"), "apps/v1", "StatefulSet", "gone"), None, local, 2));
    assert!(stays(replica.clone(), None, local, 1) && !stays(replica, None, local, 0));
    assert!(stays(owned(db("kafka-0"), "core.strimzi.io/v1beta2", "StrimziPodSet", "kafka"), None, local, 0));
    assert!(!stays(owned(db("dump"), "batch/v1", "Job", "dump"), None, local, 0));
    assert!(["Failed", "Succeeded"].iter().all(|end| stays(
        member("db-5"),
        Some(phase(member("db-5"), *end)),
        local,
        1
    )));
    assert!(!stays(db("once"), Some(phase(db("once"), "Succeeded")), local, 1));
    assert!(!stays(with(db("db"), "metadata.labels", json!({"berth.storage/scheduling": "off"})), None, local, 1));
    assert!(stays(db("db"), None, "linstor.csi.linbit.com", 1));
    assert!(!stays(db("db"), None, berth_model::Driver::Rbd.name(), 1) && !stays(db("db"), None, "nfs.example.com", 1));

    let mut world = World::with_db();
    world.remove("db");
    assert_eq!(world.room(), 1);
    world.storage.claims.clear();
    assert_eq!(world.room(), 4);
}

#[test]
fn a_successor_may_have_another_name_but_a_pod_that_was_there_before_is_none() {
    let mut world = World::with_db();
    world.put(on("a", pod("backup", 0, &["data"])));
    world.remove("db");
    assert_eq!(world.room(), 1);
    world.put(pod("db-2", 3, &["data"]));
    assert_eq!(world.bind("db-2", "a"), "");
    world.put(on("a", pod("db-2", 3, &["data"])));
    assert_eq!((world.room(), world.seating.seat_count(world.now)), (1, 0));
}

#[test]
fn a_record_carries_a_seat_over_a_restart_and_a_late_one_revives_nothing() {
    let mut world = World::with_db();
    world.remove("db");
    let [Write::Create(uid, record)] = &world.write_records()[..] else { panic!("it was not recorded") };
    let restore = |world: &mut World| world.seating.set_record(uid.clone(), Some(*record.clone()), world.now);
    world.restart();
    restore(&mut world);
    assert_eq!((world.room(), world.write_records()), (1, vec![]));
    world.seating.set_record(uid.clone(), None, world.now);
    assert_eq!((world.room(), world.write_records()), (4, vec![]));
    restore(&mut world);
    assert_eq!((world.room(), world.write_records()), (4, vec![Write::Delete(uid.clone())]));

    world.restart();
    restore(&mut world);
    world.put(on("a", pod("db'", 1, &["data"])));
    assert_eq!((world.room(), world.write_records()), (3, vec![Write::Delete(uid.clone())]));
}

#[test]
fn a_caller_that_does_not_know_the_uid_changes_nothing() {
    let mut world = World::with_db();
    world.claim("new", None, None);
    world.put(pod("db'", 3, &["data", "new"]));
    for uid in [None, Some("guess")] {
        world.ask(Step::Bind(at("db")), uid, "b", false);
        world.ask(Step::Choose(at("new")), uid, "b", false);
    }
    world.bind("db", "nowhere");
    assert_eq!((world.room(), world.probe(pod("x", 4, &[]), "b")), (1, String::new()));
}

#[test]
fn a_tenant_gets_no_more_seats_than_it_had_pods_and_only_beside_its_data() {
    let mut world = World::with_db();
    world.remove("db");
    for name in ["one", "two", "three"] {
        world.wait(0);
        world.put(on("a", pod(name, 1, &["data"])));
        world.remove(name);
    }
    assert_eq!(world.room(), 3);
    let csi = json!({"driver": "local.berth.storage", "volumeHandle": "data", "volumeAttributes": {"berth.storage/node": "b"}});
    world.storage.volumes.insert("data".into(), (&read::<v1::PersistentVolume>(&json!({"spec": {"csi": csi}}))).into());
    assert_eq!(world.room(), 4);

    world.claim("new", None, Some("a"));
    world.put(with(pod("gated", 3, &["new"]), "spec.schedulingGates", json!([{"name": "later"}])));
    assert_eq!(world.room(), 4);
}

#[test]
fn a_resize_that_the_node_cannot_give_does_not_count() {
    let mut world = World::with_db();
    let running = json!([{"name": "main", "resources": {"requests": {"cpu": "3"}}}]);
    let status =
        json!({"containerStatuses": running, "conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]});
    world.put(with(on("a", pod("db", 100, &["data"])), "status", status));
    assert_eq!(world.room(), 1);
}

#[test]
fn a_seat_on_the_target_of_a_move_lasts_until_its_pod_is_there() {
    let mut world = World::new();
    world.claim("data", Some("local.berth.storage"), None);
    let db = on("a", pod("db", 3, &["data"]));
    let record = berth_crds::SeatSpec { volume_move: Some("7".into()), ..Pod::from(read::<v1::Pod>(&db)).to_record() };
    world.put(on("b", db));
    world.seating.set_record("move-7".into(), Some(record), world.now);
    world.wait(10 * LIFE);
    assert_eq!(world.room(), 1);
    world.put(pod("db'", 3, &["data"]));
    assert_eq!(world.bind("db", "a"), "");
    world.put(on("a", pod("db'", 3, &["data"])));
    assert_eq!(world.room(), 1);
}

#[test]
fn a_scheduler_that_overbooks_on_purpose_is_held_up_briefly_and_only_beside_berths_pods() {
    let mut world = World::with_db();
    world.put(on("b", pod("other", 3, &[])));
    world.put(pod("batch", 2, &[]));
    assert_eq!(world.bind("batch", "b"), "");
    assert!(world.bind("batch", "a").ends_with("has just been taken"));
    world.wait(SETTLING.as_secs());
    world.put(with(on("a", pod("fresh", 0, &[])), "spec.schedulerName", json!("third")));
    assert!(world.bind("batch", "a").ends_with("has just been taken"));
    world.wait(SETTLING.as_secs());
    assert_eq!(world.bind("batch", "a"), "");
}
