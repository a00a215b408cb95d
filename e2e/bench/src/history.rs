//! The dashboards over a year of 1,000 nodes, and the gain from batching writes.

mod dashboards;

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use berth_e2e::{Logs, Postgres, Sandbox};
use berth_history::{History, HistoryArgs};
use berth_proto::{
    unix_micros,
    v1::{AttachmentEvent, CapacitySample, Decision},
};
use k8s_openapi::jiff::Timestamp;
use uuid::Uuid;

use crate::{
    size::sized,
    table::{Figure, Row, Target},
};

/// As many as a service takes from NATS at once.
const BATCH: usize = 256;
const WRITES: usize = 8 * BATCH;

pub async fn run() -> Result<Vec<Row>> {
    let postgres = Postgres::new(Arc::new(Sandbox::new(Logs::Quiet)?))?;
    postgres.start().await?;
    let history = History::new(&HistoryArgs::new(&postgres.url())?)?;
    // The first use makes the schema.
    history.open_attachments().await?;
    let mut database = postgres.connect().await?;

    eprintln!("Generating a year of history");
    let now = Timestamp::now();
    let mut writer = postgres.connect().await?;
    for connection in [&mut writer, &mut database] {
        let pools = sqlx::query("SELECT set_config('bench.pools', $1, false)").bind(sized("2000", "12"));
        pools.execute(connection).await?;
    }
    sqlx::raw_sql(include_str!("history/year.sql")).execute(&mut writer).await?;
    drop(writer);
    let started = Instant::now();
    history.expire::<CapacitySample>().await?;
    history.expire::<Decision>().await?;
    history.expire::<AttachmentEvent>().await?;
    eprintln!("Expiring what was overdue took {:.1?}", started.elapsed());
    sqlx::raw_sql("VACUUM ANALYZE").execute(&mut database).await?;
    let samples = postgres.count("SELECT count(*) FROM capacity_samples").await?;
    let size = postgres.count("SELECT pg_database_size(current_database()) >> 20").await?;
    eprintln!("The database has {samples} samples, and takes {size} MiB");

    let mut rows = dashboards::measure(&mut database, now).await?;
    let (batched, singly) = (write(&history, BATCH).await, write(&history, 1).await);
    let added = postgres.count("SELECT count(*) FROM capacity_samples").await? - samples;
    ensure!(added == 2 * WRITES as i64, "{added} samples were stored");
    let what = format!("history: {WRITES} samples in batches, against one by one");
    rows.push(Row::ratio(what, Figure::Time(batched), Figure::Time(singly), Target::FasterBy(1.0)));
    Ok(rows)
}

async fn write(history: &History, batch: usize) -> Duration {
    let sample = |number: usize| CapacitySample {
        id: Uuid::new_v4().to_string(),
        time_unix_micros: unix_micros(SystemTime::now()),
        node: format!("node-{}", number % 2000 / 2),
        pool_id: format!("pool-{}", number % 2000),
        free_bytes: number as u64,
        ..CapacitySample::default()
    };
    let samples: Vec<_> = (0..WRITES).map(sample).collect();
    let started = Instant::now();
    for samples in samples.chunks(batch) {
        history.store(samples).await;
    }
    started.elapsed()
}
