//! The history library against a real Postgres.

pub mod bundled;
mod decisions;
mod restore;
mod roll_ups;

use std::sync::Arc;

use anyhow::Result;
use berth_e2e::{Logs, Postgres, Sandbox};
use berth_history::{History, HistoryArgs};
use berth_proto::{Message, v1::CapacitySample};
use futures::future::join_all;
use uuid::Uuid;

const SAMPLES: &str = "SELECT count(*) FROM capacity_samples";

fn sample(node: &str) -> CapacitySample {
    let id = Uuid::new_v4().to_string();
    CapacitySample { id, node: node.into(), time_unix_micros: 1_800_000_000_000_001, ..CapacitySample::default() }
}

#[tokio::test]
async fn rows_are_stored_once_through_outages_and_bad_ones_are_set_aside() -> Result<()> {
    let postgres = Postgres::new(Arc::new(Sandbox::new(Logs::Tails)?))?;
    let args = HistoryArgs::new(&postgres.url())?;
    let writers = [History::new(&args)?, History::new(&args)?, History::new(&args)?];
    let good: Vec<_> = (0..100).map(|number| sample(&format!("node-{number}'); --"))).collect();

    // Three writers meet an empty database together, all with the same batch.
    let stores = join_all(writers.iter().map(|writer| writer.store(&good)));
    tokio::join!(stores, postgres.start()).1?;
    let exact = "SELECT count(*) FROM capacity_samples
                 WHERE time = '2027-01-15 08:00:00.000001Z' AND node LIKE 'node-%''); --'";
    assert_eq!((postgres.count(SAMPLES).await?, postgres.count(exact).await?), (100, 100));

    let too_long_to_index: String = (0..500).map(|_| Uuid::new_v4().to_string()).collect();
    let bad = [
        sample("nul\0"),
        sample(&too_long_to_index),
        CapacitySample { id: "no uuid".into(), ..sample("a") },
        CapacitySample { time_unix_micros: i64::MIN, ..sample("a") },
    ];
    let mixed: Vec<_> = bad.iter().flat_map(|bad| [sample("b"), bad.clone(), good[0].clone()]).collect();
    postgres.kill();
    tokio::join!(writers[0].store(&mixed), postgres.start()).1?;
    writers[1].store(&mixed).await;
    assert_eq!(postgres.count(SAMPLES).await?, 104);
    let set_aside = sqlx::query_scalar("SELECT message FROM rejected_events ORDER BY time");
    let set_aside: Vec<Vec<u8>> = set_aside.fetch_all(&mut postgres.connect().await?).await?;
    assert_eq!(set_aside, bad.map(|sample| sample.encode_to_vec()));

    sqlx::raw_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public").execute(&mut postgres.connect().await?).await?;
    writers[0].store(&good).await;
    assert_eq!(postgres.count(SAMPLES).await?, 100, "an emptied database gets its tables again");
    Ok(())
}
