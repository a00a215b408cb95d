//! Reads StorageClasses, and tells their owners what is wrong with them.

use std::collections::HashMap;

use berth_model::{Class, ClassError, ClassName};
use berth_runtime::{Change, Events, Service};
use futures::{Stream, StreamExt};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Api, ResourceExt, runtime::watcher};
use tracing::warn;

pub enum ClassChange {
    Usable(Class),
    /// Deleted, malformed, or no concern of Berth's.
    Unusable(ClassName),
    Synced,
}

pub fn watch(service: &Service) -> impl Stream<Item = ClassChange> + Unpin + use<> {
    let meter = service.meter();
    let gauge = meter.u64_gauge("berth.ranker.faulty_classes");
    let faulty = gauge.with_description("Classes that are set aside or have an unreadable annotation").build();
    let mut reader = Reader { events: service.events(), faults: HashMap::new() };
    berth_runtime::watch(Api::all(service.kube()), watcher::Config::default()).map(move |change| {
        let change = reader.read(change);
        faulty.record(reader.faults.len() as u64, &[]);
        change
    })
}

struct Reader {
    events: Events,
    /// What has been reported, so that listing a class again does not repeat it.
    faults: HashMap<ClassName, Vec<ClassError>>,
}

impl Reader {
    fn read(&mut self, change: Change<StorageClass>) -> ClassChange {
        match change {
            Change::Applied(object) => match self.parse(&object) {
                Some(class) => ClassChange::Usable(class),
                None => ClassChange::Unusable(object.name_any().into()),
            },
            Change::Deleted(address) => {
                self.faults.remove(&*address.name);
                ClassChange::Unusable((*address.name).into())
            }
            Change::Synced => ClassChange::Synced,
        }
    }

    fn parse(&mut self, object: &StorageClass) -> Option<Class> {
        let parsed = berth_k8s::class::parse(object);
        let (reason, effect, faults) = match &parsed {
            Err(error) => ("InvalidClass", "the class is set aside", vec![error.clone()]),
            Ok(class) => {
                ("InvalidAnnotation", "the default is used", class.iter().flat_map(|c| c.warnings.clone()).collect())
            }
        };
        let name = ClassName::from(object.name_any());
        let reported = self.faults.remove(&name).unwrap_or_default();
        for fault in faults.iter().filter(|fault| !reported.contains(fault)) {
            warn!(class = %name, error = %fault, "{effect}");
            self.events.warning(object, reason, format!("{fault}; {effect}"));
        }
        if !faults.is_empty() {
            self.faults.insert(name, faults);
        }
        parsed.ok().flatten()
    }
}
