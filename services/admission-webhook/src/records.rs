//! Writes a Seat object for each vacancy, and deletes it after. Replicas hold no election: either may write first.

use std::time::{Duration, Instant};

use berth_crds::Seat;
use berth_runtime::{Service, gauge, is_overtaken};
use futures::{StreamExt, stream};
use kube::Api;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::{seats::Write, watches::Shared};

const PERIOD: Duration = Duration::from_secs(1);
/// On a busy cluster something always changes.
const SHORTEST_PERIOD: Duration = Duration::from_millis(50);
const WRITES_IN_FLIGHT: usize = 8;

pub fn start(service: &Service, shared: Shared) {
    let (api, seats) = (Api::<Seat>::all(service.kube()), gauge("berth.webhook.seats", "Seats that are kept now"));
    service.spawn("seat records", async move {
        loop {
            let changed = shared.changed.notified();
            let writes = {
                let (cluster, now) = (&mut *shared.cluster.lock(), Instant::now());
                if cluster.is_synced {
                    cluster.seating.review(&cluster.storage, now);
                    seats.record(cluster.seating.seat_count(now) as u64, &[]);
                    cluster.seating.writes()
                } else {
                    Vec::new()
                }
            };
            let outcomes = stream::iter(writes).map(|write| carry_out(&api, &shared, write));
            let outcomes: Vec<_> = outcomes.buffer_unordered(WRITES_IN_FLIGHT).collect().await;
            if let Some(error) = outcomes.into_iter().find_map(Result::err) {
                warn!(%error, "cannot write a Seat, so a restart may lose it; retrying");
                sleep(PERIOD).await;
            }
            sleep(SHORTEST_PERIOD).await;
            _ = timeout(PERIOD, changed).await;
        }
    });
}

async fn carry_out(api: &Api<Seat>, shared: &Shared, write: Write) -> kube::Result<()> {
    let (outcome, is_create) = match &write {
        Write::Create(uid, spec) => {
            (api.create(&Default::default(), &Seat::new(uid.as_str(), *spec.clone())).await.map(drop), true)
        }
        Write::Delete(uid) => (api.delete(uid.as_str(), &Default::default()).await.map(drop), false),
    };
    match outcome {
        // To a create, "not found" means that the definition is missing.
        Err(kube::Error::Api(status)) if is_create && status.code == 404 => return Err(kube::Error::Api(status)),
        Err(error) if !is_overtaken(&error) => return Err(error),
        _ => shared.cluster.lock().seating.wrote(&write),
    }
    Ok(())
}
