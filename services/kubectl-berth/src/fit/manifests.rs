//! Picks the objects that matter out of the documents, and refuses those that the API server would.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_filters::{Wants, label_selector};
use berth_model::{Bytes, ObjectRef};
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    autoscaling::v1::HorizontalPodAutoscaler,
    batch::v1::{CronJob, Job},
    core::v1::{LimitRange, PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec, Pod, ResourceQuota},
    scheduling::v1::PriorityClass,
    storage::v1::StorageClass,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{documents, files::Input, kinds, workloads::Workload};

const MAX_PODS: usize = 5000;
pub const MAX_CLAIMS: usize = 5000;
const CLAIM: &str = "PersistentVolumeClaim";
const AUTOSCALER: &str = "HorizontalPodAutoscaler";
const KINDS: [(&str, &str); 14] = [
    ("", "Pod"),
    ("", CLAIM),
    ("", "PersistentVolume"),
    ("", "ResourceQuota"),
    ("", "LimitRange"),
    ("apps", "StatefulSet"),
    ("apps", "Deployment"),
    ("apps", "ReplicaSet"),
    ("apps", "DaemonSet"),
    ("autoscaling", AUTOSCALER),
    ("batch", "Job"),
    ("batch", "CronJob"),
    ("scheduling.k8s.io", "PriorityClass"),
    ("storage.k8s.io", "StorageClass"),
];
const ACCESS_MODES: [&str; 4] = ["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"];

#[derive(Debug, PartialEq)]
pub enum Object {
    Workload(Box<Workload>),
    Claim(Box<PersistentVolumeClaim>),
    Volume(Box<PersistentVolume>),
    Class(Box<StorageClass>),
    Quota(Box<ResourceQuota>),
    Range(Box<LimitRange>),
    Priority(Box<PriorityClass>),
    Autoscaler(Box<HorizontalPodAutoscaler>),
}

#[derive(Debug, Default, PartialEq)]
pub struct Manifests {
    /// In the input's order. Of two of one name the later counts, as it would if both were applied.
    pub objects: Vec<Object>,
    /// The kind and address of each object that may make pods or claims, and is not weighed.
    pub unknown: Vec<(String, ObjectRef)>,
    /// How many of each other kind.
    pub ignored: BTreeMap<String, usize>,
    pub notes: Vec<String>,
}

struct Reader<'a> {
    namespace: &'a str,
    /// Kinds that the user vouches for.
    harmless: &'a [String],
    found: Manifests,
    positions: HashMap<(String, String), usize>,
    pods: usize,
    claims: usize,
}

/// `namespace` is for objects that name none.
pub fn parse(inputs: &[Input], namespace: &str, harmless: &[String]) -> Result<Manifests> {
    let mut reader =
        Reader { namespace, harmless, found: Manifests::default(), positions: HashMap::new(), pods: 0, claims: 0 };
    for input in inputs {
        for (place, document) in documents::split(input)? {
            reader.take(&place, document)?;
        }
    }
    if reader.found.unknown.is_empty()
        && !reader.found.objects.iter().any(|object| matches!(object, Object::Workload(_) | Object::Claim(_)))
    {
        let names = crate::output::some_of(inputs.iter().map(|input| &input.name), 3);
        bail!("nothing to check: no workload or {CLAIM} in {names}");
    }
    Ok(reader.found)
}

impl Reader<'_> {
    fn take(&mut self, place: &str, mut document: Value) -> Result<()> {
        let text = |field: &str| document[field].as_str().unwrap_or_default().to_owned();
        let (kind, version) = (text("kind"), text("apiVersion"));
        match &mut document {
            Value::Array(items) => return self.take_items(place, std::mem::take(items), "", ""),
            // Helm prints this before a chart that it has pulled from a registry.
            Value::Object(fields) if fields.keys().all(|key| key == "Pulled" || key == "Digest") => return Ok(()),
            Value::Object(fields)
                if fields.get("items").is_some_and(|items| items.is_array() || kind.ends_with("List")) =>
            {
                let items = serde_json::from_value::<Option<_>>(fields["items"].take());
                let items = items.map_err(|_| anyhow!("{place}: the items of a {kind} must be a list"))?;
                return self.take_items(
                    place,
                    items.unwrap_or_default(),
                    kind.strip_suffix("List").unwrap_or_default(),
                    &version,
                );
            }
            Value::Object(_) => ensure!(!kind.is_empty(), "{place}: it has no kind, so it is not a Kubernetes object"),
            _ => bail!("{place}: it is plain text or a number, not a Kubernetes object"),
        }
        let group = version.rsplit_once('/').map_or("", |(group, _)| group);
        let known = KINDS.iter().find(|(_, name)| name.eq_ignore_ascii_case(kind.trim()));
        let hooks = document["metadata"]["annotations"]["helm.sh/hook"].as_str().unwrap_or_default();
        let qualified = if group.contains('.') { format!("{kind}.{group}") } else { kind.clone() };
        let is_vouched =
            self.harmless.iter().any(|it| [&kind, &qualified].iter().any(|own| own.eq_ignore_ascii_case(it.trim())));
        let is_controlled = document["metadata"]["ownerReferences"].as_array().is_some_and(|all| !all.is_empty());
        // A group that is not Kubernetes' own has a dot.
        let ignored = match known.filter(|(own, _)| group == *own || !group.contains('.')) {
            _ if hooks.split(',').all(|hook| hook.trim().starts_with("test")) => "Helm test".into(),
            _ if is_vouched => qualified,
            // `kubectl get all` lists it beside its Deployment.
            Some((_, "ReplicaSet")) if is_controlled => qualified,
            Some((_, spelling)) => {
                ensure!(kind == *spelling, "{place}: the kind {kind:?} is spelt {spelling}");
                ensure!(!version.is_empty(), "{place}: the {kind} has no apiVersion");
                let name = document["metadata"]["name"].as_str().map(|name| format!(" {name}")).unwrap_or_default();
                let place = format!("{place} ({kind}{name})");
                return self.keep(&place, kind, document).map_err(|error| anyhow!("{place}: {error:#}"));
            }
            None if kinds::is_harmless(group, &kind) => kind,
            None => {
                let text = |field| document["metadata"][field].as_str();
                let at = ObjectRef::new(text("namespace").unwrap_or(self.namespace), text("name").unwrap_or_default());
                self.found.unknown.push((qualified, at));
                return Ok(());
            }
        };
        *self.found.ignored.entry(ignored).or_default() += 1;
        Ok(())
    }

    /// The items of a typed list, as the API server gives them, leave out their kind.
    fn take_items(&mut self, place: &str, items: Vec<Value>, kind: &str, version: &str) -> Result<()> {
        for (index, mut item) in items.into_iter().enumerate().filter(|(_, item)| !item.is_null()) {
            if let Some(fields) = item.as_object_mut().filter(|_| !kind.is_empty()) {
                fields.entry("kind").or_insert(json!(kind));
                fields.entry("apiVersion").or_insert(json!(version));
            }
            self.take(&format!("{place}, item {}", index + 1), item)?;
        }
        Ok(())
    }

    fn keep(&mut self, place: &str, kind: String, mut document: Value) -> Result<()> {
        as_the_api_server_reads(&mut document, false);
        let address = self.name(&kind, &mut document)?;
        let notes = &mut self.found.notes;
        let workload = |workload: Workload| Object::Workload(workload.into());
        let object = match kind.as_str() {
            "Pod" => workload(typed::<Pod>(document, place, notes)?.into()),
            "StatefulSet" => workload(typed::<StatefulSet>(document, place, notes)?.into()),
            "Deployment" => workload(typed::<Deployment>(document, place, notes)?.into()),
            "ReplicaSet" => workload(typed::<ReplicaSet>(document, place, notes)?.into()),
            "DaemonSet" => workload(typed::<DaemonSet>(document, place, notes)?.into()),
            "Job" => workload(typed::<Job>(document, place, notes)?.into()),
            "CronJob" => workload(typed::<CronJob>(document, place, notes)?.into()),
            "ResourceQuota" => Object::Quota(typed(document, place, notes)?),
            "LimitRange" => Object::Range(typed(document, place, notes)?),
            "PriorityClass" => Object::Priority(typed(document, place, notes)?),
            // The fields that are read are the same in every version.
            AUTOSCALER => {
                document["apiVersion"] = json!("autoscaling/v1");
                Object::Autoscaler(typed(document, place, &mut Vec::new())?)
            }
            "PersistentVolume" => Object::Volume(typed(document, place, notes)?),
            "StorageClass" => Object::Class(typed(document, place, notes)?),
            _ => Object::Claim(typed(document, place, notes)?),
        };
        check(&object)?;
        let warn = |size| format!("{place}: in the size {size}, m is a thousandth of a byte; megabytes are M or Mi");
        notes.extend(written_sizes(&object).into_iter().filter(|size| size.ends_with('m')).map(warn));
        let (mut pods, mut claims) = size(&object);
        (pods, claims) = (self.pods + pods, self.claims + claims);
        let objects = &mut self.found.objects;
        let position = *self.positions.entry((kind, address)).or_insert(objects.len());
        if let Some(earlier) = objects.get_mut(position) {
            (pods, claims) = (pods - size(earlier).0, claims - size(earlier).1);
            *earlier = object;
            self.found.notes.push(format!("{place} replaces an earlier one of the same name"));
        } else {
            objects.push(object);
        }
        ensure!(pods <= MAX_PODS, "that makes {pods} pods, and the limit is {MAX_PODS}");
        ensure!(claims <= MAX_CLAIMS, "that makes {claims} claims, and the limit is {MAX_CLAIMS}");
        (self.pods, self.claims) = (pods, claims);
        Ok(())
    }

    /// Gives the object a name and a namespace, and drops what only the API server writes.
    fn name(&self, kind: &str, document: &mut Value) -> Result<String> {
        document.as_object_mut().and_then(|fields| fields.remove("status"));
        let metadata = document["metadata"].as_object_mut().context("it has no metadata.name")?;
        let is_written = |key: &str| ["uid", "managedFields", "creationTimestamp", "deletionTimestamp"].contains(&key);
        metadata.retain(|key, value| !is_written(key) && !value.is_null() && value != "");
        for (field, name) in
            ["name", "namespace"].into_iter().filter_map(|key| Some((key, metadata.get(key)?.as_str()?)))
        {
            let valid = crate::names::object(name).map_err(|rule| anyhow!("metadata.{field} {name:?}: {rule}"))?;
            ensure!(valid == name, "metadata.{field} {name:?} has spaces around it");
        }
        if !metadata.contains_key("name") {
            let prefix = metadata.get("generateName").and_then(Value::as_str).context("it has no metadata.name")?;
            metadata.insert("name".into(), json!(format!("{prefix}({})", self.found.objects.len() + 1)));
        }
        match kind {
            "PersistentVolume" | "StorageClass" | "PriorityClass" => _ = metadata.remove("namespace"),
            _ => _ = metadata.entry("namespace").or_insert(json!(self.namespace)),
        }
        Ok(format!("{:?}/{}", metadata.get("namespace"), metadata["name"]))
    }
}

/// A null is an empty label or annotation, and otherwise as if left out. kubectl sends 2.0 as 2.
fn as_the_api_server_reads(value: &mut Value, is_text: bool) {
    match value {
        Value::Null if is_text => *value = json!(""),
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < i64::MAX as f64);
            whole.into_iter().for_each(|whole| *value = json!(whole as i64));
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(|item| as_the_api_server_reads(item, false));
        }
        Value::Object(fields) => {
            for (key, field) in fields.iter_mut() {
                let has_texts =
                    ["labels", "annotations", "matchLabels", "nodeSelector", "parameters"].contains(&key.as_str());
                as_the_api_server_reads(field, is_text || (has_texts && field.is_object()));
            }
            fields.retain(|_, field| !field.is_null());
        }
        _ => {}
    }
}

/// A misspelt field would change the answer unseen, but it may be one of a newer Kubernetes, so it is only noted.
fn typed<K: DeserializeOwned + Serialize>(document: Value, place: &str, notes: &mut Vec<String>) -> Result<K> {
    let object: K = serde_path_to_error::deserialize(&document)?;
    let mut unknown = Vec::new();
    find_dropped(&document, &serde_json::to_value(&object)?, "", &mut unknown);
    notes.extend(unknown.into_iter().map(|field| format!("{place}: the field {field} is not known, and is ignored")));
    Ok(object)
}

fn find_dropped(given: &Value, kept: &Value, path: &str, dropped: &mut Vec<String>) {
    match (given, kept) {
        (Value::Object(given), Value::Object(kept)) => {
            for (key, value) in given.iter().filter(|(_, value)| !value.is_null()) {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                match kept.get(key) {
                    Some(kept) => find_dropped(value, kept, &path, dropped),
                    None => dropped.push(path),
                }
            }
        }
        (Value::Array(given), Value::Array(kept)) => {
            for (index, (given, kept)) in given.iter().zip(kept).enumerate() {
                find_dropped(given, kept, &format!("{path}[{index}]"), dropped);
            }
        }
        _ => {}
    }
}

/// In pods and claims.
fn size(object: &Object) -> (usize, usize) {
    match object {
        Object::Workload(workload) => (workload.replicas(), workload.replicas() * workload.claim_templates().count()),
        Object::Claim(_) => (0, 1),
        _ => (0, 0),
    }
}

fn check(object: &Object) -> Result<()> {
    match object {
        Object::Workload(workload) => {
            ensure!(workload.replicas >= 0 && workload.first_ordinal >= 0, "replicas and ordinals cannot be negative");
            let pod = workload.template();
            ensure!(pod.spec.as_ref().is_some_and(|spec| !spec.containers.is_empty()), "its pod has no containers");
            Wants::of(&pod)?;
            let selector = workload.selector.as_ref().map(label_selector).transpose()?.unwrap_or_default();
            let labels = pod.metadata.labels.unwrap_or_default();
            ensure!(selector.matches(&labels), "its selector does not match its template's labels");
            workload.claim_templates().try_for_each(|(name, spec)| {
                ensure!(!name.is_empty(), "a claim template has no name");
                check_claim(spec).with_context(|| format!("claim template {name}"))
            })
        }
        Object::Claim(claim) => check_claim(claim.spec.as_ref()),
        Object::Volume(volume) => berth_k8s::pv::affinity(volume).map(drop).context("node affinity"),
        Object::Class(class) => {
            ensure!(!class.provisioner.is_empty(), "it has no provisioner");
            one_of("volumeBindingMode", class.volume_binding_mode.iter(), &["Immediate", "WaitForFirstConsumer"])
        }
        Object::Quota(_) | Object::Range(_) | Object::Priority(_) | Object::Autoscaler(_) => Ok(()),
    }
}

fn check_claim(spec: Option<&PersistentVolumeClaimSpec>) -> Result<()> {
    let spec = spec.context("it has no spec")?;
    ensure!(request(spec)? > Bytes::ZERO, "resources.requests.storage must be more than zero");
    ensure!(spec.access_modes.as_ref().is_some_and(|modes| !modes.is_empty()), "it has no accessModes");
    one_of("access mode", spec.access_modes.iter().flatten(), &ACCESS_MODES)?;
    one_of("volumeMode", spec.volume_mode.iter(), &["Filesystem", "Block"])
}

pub fn request(spec: &PersistentVolumeClaimSpec) -> Result<Bytes> {
    Ok(Bytes::from_quantity(written_size(spec).context("it has no resources.requests.storage")?)?)
}

fn written_size(spec: &PersistentVolumeClaimSpec) -> Option<&str> {
    Some(spec.resources.as_ref()?.requests.as_ref()?.get("storage")?.0.trim())
}

fn written_sizes(object: &Object) -> Vec<&str> {
    match object {
        Object::Workload(workload) => workload.claim_templates().filter_map(|(_, spec)| written_size(spec?)).collect(),
        Object::Claim(claim) => claim.spec.iter().filter_map(written_size).collect(),
        _ => Vec::new(),
    }
}

fn one_of<'a>(what: &str, mut given: impl Iterator<Item = &'a String>, valid: &[&str]) -> Result<()> {
    match given.find(|value| !valid.contains(&value.as_str())) {
        Some(value) => bail!("{what} {value:?} is not one of {}", valid.join(", ")),
        None => Ok(()),
    }
}
