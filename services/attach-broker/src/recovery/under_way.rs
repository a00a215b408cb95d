//! What is under way, kept in one ConfigMap. Every write is conditional, so the caps hold for any number of brokers.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use berth_model::{ClaimUid, NodeName, ObjectRef, PvName};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim};
use kube::{Api, Client, ResourceExt, core::ObjectMeta};
use serde::{Deserialize, Serialize};

const NAME: &str = "attach-broker-recovery";
const KEY: &str = "ledger.json";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UnderWay {
    /// Nodes that have the broker's taint, or may be given it.
    pub failovers: BTreeSet<NodeName>,
    /// Makes each attempt a change, since the API server ignores a write that changes nothing.
    pub failovers_begun: u64,
    pub reassignments: Vec<Reassignment>,
    #[serde(skip)]
    version: Option<String>,
}

/// Once written it is carried through, so that a pod never has some old volumes and some empty ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reassignment {
    pub workload: String,
    pub pod: String,
    pub claims: Vec<Replacement>,
    /// Every new claim has been made, and the pod has yet to be ready.
    pub replaced: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    pub old_uid: ClaimUid,
    pub volume: PvName,
    pub driver: String,
    pub node: NodeName,
    pub new: PersistentVolumeClaim,
}

impl Replacement {
    pub fn at(&self) -> ObjectRef {
        ObjectRef::new(&self.new.namespace().unwrap_or_default(), &self.new.name_any())
    }
}

pub struct Store(Api<ConfigMap>);

impl Store {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self(Api::namespaced(client, namespace))
    }

    pub async fn read(&self) -> Result<UnderWay> {
        let Some(map) = self.0.get_opt(NAME).await? else { return Ok(UnderWay::default()) };
        let text = map.data.as_ref().and_then(|data| data.get(KEY)).map_or("{}", String::as_str);
        let under_way = serde_json::from_str(text).with_context(|| format!("ConfigMap {NAME} is damaged"))?;
        Ok(UnderWay { version: map.resource_version(), ..under_way })
    }

    /// Fails with a conflict if the record has changed since it was read.
    pub async fn write(&self, under_way: &mut UnderWay) -> Result<()> {
        let map = ConfigMap {
            metadata: ObjectMeta {
                name: Some(NAME.into()),
                resource_version: under_way.version.clone(),
                ..Default::default()
            },
            data: Some([(KEY.into(), serde_json::to_string_pretty(under_way)?)].into()),
            ..Default::default()
        };
        let written = match under_way.version {
            Some(_) => self.0.replace(NAME, &Default::default(), &map).await?,
            None => self.0.create(&Default::default(), &map).await?,
        };
        under_way.version = written.resource_version();
        Ok(())
    }
}
