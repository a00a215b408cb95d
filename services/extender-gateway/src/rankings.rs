//! Feeds the ledger from the ranker, and tells it how old that view is.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use berth_bus::{Bus, Heard, Update};
use berth_model::{NodeRanking, VolumeRanking};
use berth_runtime::MAX_BATCH;
use berth_trace::{Span, attribute};
use futures::StreamExt;
use tokio::time::timeout_at;

use crate::state::State;

/// Beats come every 2 s.
const MAX_SILENCE: Duration = Duration::from_secs(8);

pub async fn follow_nodes(state: Arc<State>, bus: Bus) -> anyhow::Result<()> {
    state.lock().ledger.rankings_cut_off(Instant::now());
    let saved = bus.load_outside().await;
    state.update(|inner| {
        saved.into_iter().for_each(|((node, pool), bytes)| inner.ledger.restore_outside(&node, pool, bytes))
    });
    let mut batches = bus.listen::<NodeRanking>().ready_chunks(MAX_BATCH);
    let mut last_beat: Option<Instant> = None;
    loop {
        let next = match last_beat {
            Some(beat) => timeout_at((beat + MAX_SILENCE).into(), batches.next()).await.map_err(|_| beat),
            None => Ok(batches.next().await),
        };
        match next {
            Ok(Some(batch)) => state.update(|inner| {
                let (ledger, now) = (&mut inner.ledger, Instant::now());
                for heard in batch {
                    let _span = span_of(&heard);
                    match heard {
                        Heard::Update(Update::Put(ranking), _) => ledger.put_ranking(ranking, now),
                        Heard::Update(Update::Removed(node), _) => ledger.remove_ranking(&node),
                        // A whole bucket can be used, but may be of any age.
                        Heard::Update(Update::Complete, _) => {
                            let stale_since = ledger.stale_since();
                            ledger.rankings_complete();
                            stale_since.into_iter().for_each(|since| ledger.rankings_cut_off(since));
                        }
                        Heard::Beat => {
                            last_beat = Some(now);
                            if ledger.stale_since().is_some() {
                                ledger.rankings_complete();
                            }
                        }
                    }
                }
            }),
            Ok(None) => return Ok(()),
            Err(beat) => {
                state.lock().ledger.rankings_cut_off(beat);
                last_beat = None;
            }
        }
    }
}

fn span_of(heard: &Heard<NodeRanking>) -> Option<Span> {
    let Heard::Update(update, trace) = heard else { return None };
    update.key().map(|node| Span::child("apply ranking", *trace).with(attribute::NODE, node))
}

pub async fn follow_volumes(state: Arc<State>, bus: Bus) -> anyhow::Result<()> {
    let mut batches = bus.watch::<VolumeRanking>().ready_chunks(MAX_BATCH);
    while let Some(batch) = batches.next().await {
        state.update(|inner| {
            for update in batch {
                match update {
                    Update::Put(ranking) => inner.ledger.set_locality(ranking.volume.clone(), Some(ranking)),
                    Update::Removed(volume) => inner.ledger.set_locality(volume, None),
                    Update::Complete => inner.ledger.locality_complete(),
                }
            }
        });
    }
    Ok(())
}
