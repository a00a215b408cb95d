//! A dashboard's queries over a year of 1,000 nodes, and the gain from batching writes.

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
use sqlx::PgConnection;
use uuid::Uuid;

use crate::table::{Figure, Row, Target, percentile};

const LIMIT: Duration = Duration::from_secs(1);
const RUNS: usize = 3;
/// As many as a service takes from NATS at once.
const BATCH: usize = 256;
const WRITES: usize = 8 * BATCH;

/// Each with the hours since its start, and its length in hours.
const RANGES: [(&str, i32, i32); 7] = [
    ("the last hour", 1, 1),
    ("the last day", 24, 24),
    ("the last week", 7 * 24, 7 * 24),
    ("the last 13 days", 13 * 24, 13 * 24),
    ("the last month", 30 * 24, 30 * 24),
    ("the last year", 365 * 24, 365 * 24),
    ("an hour 300 days ago", 300 * 24, 1),
];

/// `$1` and `$2` are the range. Each series asks for the finest step that there is.
const QUERIES: [&str; 11] = [
    "SELECT * FROM fleet_capacity($1::timestamptz, $2::timestamptz, '1s')",
    "SELECT * FROM fleet_capacity($1::timestamptz, $2::timestamptz, '1s', 'topolvm.io')",
    "SELECT * FROM node_capacity($1::timestamptz, $2::timestamptz, '1s', 'node-500')",
    "SELECT * FROM pool_capacity($1::timestamptz, $2::timestamptz, '1s', 'node-501')",
    "SELECT * FROM pools_at(greatest($1::timestamptz, $2::timestamptz))",
    "SELECT * FROM decision_outcomes($1::timestamptz, $2::timestamptz, '1s')",
    "SELECT * FROM refusal_reasons($1::timestamptz, $2::timestamptz, '1s')",
    "SELECT * FROM attachment_activity($1::timestamptz, $2::timestamptz, '1s')",
    "SELECT * FROM attachments_between($1::timestamptz, $2::timestamptz)",
    "SELECT * FROM attachments_between($1::timestamptz, $2::timestamptz, of_node => 'node-0')",
    "SELECT * FROM attachments_between($1::timestamptz, $2::timestamptz, of_namespace => 'shop', of_claim => 'data-200')",
];

/// The fleet's sums against the pools' own samples, and the decisions against the rate that they were made at.
const IS_RIGHT: &str = "
    WITH fleet AS (
        SELECT time, sum(pools) AS pools, sum(used_bytes) AS used, row_number() OVER (ORDER BY time DESC) AS number
        FROM fleet_capacity($1::timestamptz, $2::timestamptz, '1s') GROUP BY time
    )
    SELECT bool_and(pools = 2000 AND used = (SELECT sum(used_bytes) FROM pools_at(time))) AND (
        SELECT abs(sum(decisions) / extract(epoch FROM least(last_point, now()) - first_point) * 86400 / 9000 - 1) < 0.2
        FROM history_grid('decisions', $1::timestamptz, $2::timestamptz, '1s'),
             decision_outcomes($1::timestamptz, $2::timestamptz, '1s')
        GROUP BY first_point, last_point)
    FROM fleet WHERE number % 100 = 1";

pub async fn run() -> Result<Vec<Row>> {
    let postgres = Postgres::new(Arc::new(Sandbox::new(Logs::Quiet)?))?;
    postgres.start().await?;
    let history = History::new(&HistoryArgs::new(&postgres.url())?)?;
    // The first use makes the schema.
    history.open_attachments().await?;
    let mut database = postgres.connect().await?;

    eprintln!("Generating a year of history");
    let now: String = sqlx::query_scalar("SELECT now()::text").fetch_one(&mut database).await?;
    sqlx::raw_sql(include_str!("history/year.sql")).execute(&mut postgres.connect().await?).await?;
    let started = Instant::now();
    history.expire::<CapacitySample>().await?;
    history.expire::<Decision>().await?;
    history.expire::<AttachmentEvent>().await?;
    eprintln!("Expiring what was overdue took {:.1?}", started.elapsed());
    sqlx::raw_sql("VACUUM ANALYZE").execute(&mut database).await?;
    let samples = postgres.count("SELECT count(*) FROM capacity_samples").await?;
    let size = postgres.count("SELECT pg_database_size(current_database()) >> 20").await?;
    eprintln!("The database has {samples} samples, and takes {size} MiB");

    let mut rows = Vec::new();
    for (name, age, length) in RANGES {
        let range = "SELECT start::text, (start + make_interval(hours => $3))::text
                     FROM (SELECT $1::timestamptz - make_interval(hours => $2)) AS range (start)";
        let range = sqlx::query_as(range).bind(&now).bind(age).bind(length).fetch_one(&mut database).await?;
        let slowest = slowest_query(&mut database, &range).await?;
        rows.push(Row::absolute(format!("history: slowest query, {name}"), Figure::Time(slowest), Figure::Time(LIMIT)));
    }

    let (batched, singly) = (write(&history, BATCH).await, write(&history, 1).await);
    let added = postgres.count("SELECT count(*) FROM capacity_samples").await? - samples;
    ensure!(added == 2 * WRITES as i64, "{added} samples were stored");
    let what = format!("history: {WRITES} samples in batches, against one by one");
    rows.push(Row::ratio(what, Figure::Time(batched), Figure::Time(singly), Target::FasterBy(1.0)));
    Ok(rows)
}

/// The greatest of the queries' medians, each until the client has every row.
async fn slowest_query(database: &mut PgConnection, (from, to): &(String, String)) -> Result<Duration> {
    let mut slowest = (Duration::ZERO, "");
    for query in QUERIES {
        let mut times = Vec::new();
        for _ in 0..RUNS {
            let started = Instant::now();
            let rows = sqlx::query(query).bind(from).bind(to).fetch_all(&mut *database).await?;
            times.push(started.elapsed());
            ensure!(!rows.is_empty(), "no rows from {from} to {to}: {query}");
        }
        slowest = slowest.max((percentile(&times, 50), query));
    }
    let is_right: Option<bool> = sqlx::query_scalar(IS_RIGHT).bind(from).bind(to).fetch_one(database).await?;
    ensure!(is_right == Some(true), "the answers from {from} to {to} are wrong");
    eprintln!("From {from}, {:.0?}: {}", slowest.0, slowest.1);
    Ok(slowest.0)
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
