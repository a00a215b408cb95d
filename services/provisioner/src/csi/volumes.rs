//! Writes a call's intent to the LocalVolume, and waits for the node's agent. A repeated call takes up where one stopped.

use std::time::{Duration, Instant};

use berth_crds::{Intent, LocalVolume, Phase};
use berth_model::{Bytes, Driver, Pool, VolumeName};
use berth_runtime::{Service, is_overtaken};
use kube::{Api, ResourceExt, api::ListParams};
use tonic::{Code, Result, Status};

use super::{
    ClusterHandle, placement,
    request::{self, Range, Wanted},
};
use crate::{actions::Actions, controller::EXPECT_WRITE_FOR, local::growth, pv::Pv};

const AGENT_WAIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);
/// The reason that an agent gives while a mount, or a fault, keeps it from erasing.
const ERASE_FAILED: &str = "EraseFailed";

pub struct Volumes {
    pub(super) api: Api<LocalVolume>,
    pub(super) actions: Actions,
    pub(super) cluster: ClusterHandle,
}

/// Paces the passes of a call that waits for an agent.
pub(super) struct Wait(Instant);

impl Wait {
    pub fn begin() -> Self {
        Self(Instant::now() + AGENT_WAIT)
    }

    pub async fn pause(&self, name: &VolumeName, last_word: &str) -> Result<()> {
        if Instant::now() > self.0 {
            return Err(Status::deadline_exceeded(format!("{name} still waits for its node's agent. {last_word}")));
        }
        tokio::time::sleep(POLL).await;
        Ok(())
    }
}

impl Volumes {
    pub fn new(service: &Service, cluster: ClusterHandle) -> Self {
        let actions = Actions { client: service.kube(), events: service.events() };
        Self { api: Api::all(service.kube()), actions, cluster }
    }

    pub async fn find(&self, id: &str) -> Result<LocalVolume> {
        let found = match request::volume_id(id)? {
            Some(name) => self.get(&name).await?,
            None => None,
        };
        found.filter(exists).ok_or_else(|| Status::not_found(format!("there is no volume {id:?}")))
    }

    /// Sorted by name.
    pub async fn list(&self) -> Result<Vec<LocalVolume>> {
        let mut volumes = self.api.list(&ListParams::default()).await.map_err(unavailable)?.items;
        volumes.retain(exists);
        volumes.sort_by_cached_key(ResourceExt::name_any);
        Ok(volumes)
    }

    pub async fn pool_of(&self, volume: &LocalVolume) -> Result<Pool> {
        let (node, id) = (volume.spec.node.clone(), volume.spec.pool_id.clone());
        let missing = Status::unavailable(format!("node {node} does not report the volume's pool {id}"));
        self.cluster
            .read(move |cluster| cluster.pools(&node).iter().find(|it| it.id == id).cloned())
            .await?
            .ok_or(missing)
    }

    pub async fn create(&self, wanted: Wanted) -> Result<LocalVolume> {
        let (name, wait) = (&wanted.name, Wait::begin());
        loop {
            let Some(volume) = self.get(name).await? else {
                let delay = match self.begin(wanted.clone()).await {
                    // The watch may not have shown yet that the source is kept.
                    Err(status) if status.code() == Code::FailedPrecondition => status.message().to_owned(),
                    begun => begun.map(|()| String::new())?,
                };
                wait.pause(name, &delay).await?;
                continue;
            };
            if volume.spec.intent == Intent::Erase || volume.is_deleting() {
                return Err(Status::aborted(format!("an earlier {name} is being removed")));
            }
            if volume.phase() == Phase::Refused {
                self.actions.remove(&volume).await.map_err(unavailable)?;
                let refusal = format!("node {} refused: {}", volume.spec.node, volume.message());
                return Err(Status::resource_exhausted(refusal));
            }
            let pool = self.pool_of(&volume).await?;
            if let Some(difference) =
                wanted.other_source(&volume).or_else(|| wanted.difference_from(&volume.spec.node, &pool, volume.size()))
            {
                return Err(Status::already_exists(format!("{name} has this name, but {difference}")));
            }
            match volume.phase() {
                Phase::Lost => return Err(Status::internal(format!("{name} is lost: {}", volume.message()))),
                Phase::Ready
                    if wanted.source.is_some() && volume.spec.intent == Intent::Create && !volume.is_copied() =>
                {
                    wait.pause(name, "It is of a release that makes no copies").await?
                }
                Phase::Ready if self.reach(&volume, Intent::Keep).await? => return Ok(volume),
                _ => wait.pause(name, volume.message()).await?,
            }
        }
    }

    pub async fn delete(&self, name: &VolumeName) -> Result<()> {
        let wait = Wait::begin();
        loop {
            // Read before the PVs: the write below is conditional on it, and so fails if a PV was begun meanwhile.
            let volume = self.get(name).await?;
            if volume.as_ref().is_none_or(|volume| volume.spec.intent != Intent::Erase) {
                self.ensure_unclaimed(name).await?;
            }
            let Some(volume) = volume else { return Ok(()) };
            let own = name.clone();
            if let Some(copy) = self.cluster.read(move |it| it.copies.awaiting(&own).next().cloned()).await? {
                return Err(Status::failed_precondition(format!("{name} is being copied to {copy}")));
            }
            if volume.reason() == ERASE_FAILED {
                let message = format!("{name} cannot be erased yet: {}", volume.message());
                return Err(Status::failed_precondition(message));
            }
            // The reconciler removes the object once it is erased.
            self.reach(&volume, Intent::Erase).await?;
            wait.pause(name, volume.message()).await?;
        }
    }

    pub async fn expand(&self, mut volume: LocalVolume, pool: &Pool, range: Range) -> Result<Bytes> {
        let (name, wait) = (volume.volume_name(), Wait::begin());
        let bytes = pool.cost(range.required);
        if volume.size() >= range.required {
            return Ok(volume.size());
        }
        if bytes > range.limit {
            return Err(Status::out_of_range(format!("pool {} would round the size up to {bytes}", pool.name)));
        }
        if volume.spec.claim.is_some() {
            return Err(Status::failed_precondition(format!("{name} was made for a claim; resize the claim")));
        }
        if bytes > volume.spec.bytes {
            let (node, id, extra) = (volume.spec.node.clone(), pool.id.clone(), bytes - volume.spec.bytes);
            let verdict =
                self.cluster.read(move |cluster| placement::room(cluster, &node).can_grow(&id, extra)).await?;
            verdict.map_err(|refusal| Status::resource_exhausted(format!("{name} cannot grow: {refusal}")))?;
        }
        while volume.size() < range.required {
            if volume.phase() != Phase::Ready {
                return Err(Status::failed_precondition(format!("{name} cannot grow: {}", volume.message())));
            }
            if let Some(refusal) = growth::refusal(&volume) {
                // Withdrawn, or the agent would grow it whenever room appears.
                if self.set_bytes(&volume, volume.size()).await? && volume.spec.bytes <= bytes {
                    return Err(Status::resource_exhausted(format!("node {} refused: {refusal}", volume.spec.node)));
                }
            } else if volume.spec.bytes < bytes {
                self.set_bytes(&volume, bytes).await?;
            }
            wait.pause(&name, "").await?;
            volume = self.find(name.as_str()).await?;
        }
        Ok(volume.size())
    }

    async fn get(&self, name: &VolumeName) -> Result<Option<LocalVolume>> {
        self.api.get_opt(name.as_str()).await.map_err(unavailable)
    }

    /// Takes room and writes the LocalVolume, unless another call is doing so.
    async fn begin(&self, wanted: Wanted) -> Result<()> {
        let name = wanted.name.clone();
        let admitted = self.cluster.change(Some(name.clone()), move |cluster| {
            let spec = (!cluster.is_begun(&wanted.name)).then(|| placement::place(cluster, &wanted));
            if let Some(Ok(spec)) = &spec {
                cluster.admit(&wanted.name, spec.clone(), Instant::now() + EXPECT_WRITE_FOR);
            }
            spec.transpose()
        });
        let Some(spec) = admitted.await?? else { return Ok(()) };
        self.actions.write_intent(name, spec).await.map_err(unavailable)
    }

    /// Returns false if the volume has changed since it was read.
    async fn reach(&self, volume: &LocalVolume, intent: Intent) -> Result<bool> {
        if volume.spec.intent == intent {
            return Ok(true);
        }
        written(self.actions.set_intent(volume, intent, None).await.map(drop))
    }

    /// Returns false if the volume has changed since it was read.
    async fn set_bytes(&self, volume: &LocalVolume, bytes: Bytes) -> Result<bool> {
        written(self.actions.set_bytes(volume, bytes).await)
    }

    /// Reads every PV afresh, since one of any name may have been written for the volume a moment ago.
    async fn ensure_unclaimed(&self, name: &VolumeName) -> Result<()> {
        let user = |object| Pv::read(&object, Driver::Local).filter(|pv| pv.handle == *name);
        if let Some(pv) = self.actions.list(user).await.map_err(unavailable)?.first() {
            return Err(Status::failed_precondition(format!("PersistentVolume {} uses {name}", pv.name)));
        }
        let own = name.clone();
        match self.cluster.read(move |cluster| cluster.claim(&own).map(|claim| claim.at.clone())).await? {
            Some(claim) => Err(Status::failed_precondition(format!("{name} belongs to the claim {claim}"))),
            None => Ok(()),
        }
    }
}

/// Whether the volume has been made, and not given up.
fn exists(volume: &LocalVolume) -> bool {
    matches!(volume.phase(), Phase::Ready | Phase::Lost)
        && volume.spec.intent != Intent::Erase
        && !volume.volume_name().is_snapshot()
}

fn written(outcome: kube::Result<()>) -> Result<bool> {
    match outcome {
        Ok(()) => Ok(true),
        Err(error) if is_overtaken(&error) => Ok(false),
        Err(error) => Err(unavailable(error)),
    }
}

pub(super) fn unavailable(error: kube::Error) -> Status {
    Status::unavailable(format!("the Kubernetes API: {error}"))
}
