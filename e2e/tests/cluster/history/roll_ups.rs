//! Roll-ups and expiry, checked against a copy of every row that was ever written.

use std::time::SystemTime;

use berth_proto::{
    unix_micros,
    v1::{AttachmentEvent, AttachmentKind, Decision},
};

use super::*;

const DAY: i64 = 24 * 60;

pub struct Fixture {
    pub postgres: Postgres,
    pub writers: [History; 2],
    now: i64,
}

impl Fixture {
    pub async fn start() -> Result<Self> {
        let postgres = Postgres::new(Arc::new(Sandbox::new(Logs::Tails)?))?;
        postgres.start().await?;
        let args = HistoryArgs::new(&postgres.url())?;
        let writers = [History::new(&args)?, History::new(&args)?];
        Ok(Self { postgres, writers, now: unix_micros(SystemTime::now()) })
    }

    pub fn minutes_ago(&self, minutes: i64) -> i64 {
        self.now - minutes * 60_000_000
    }

    pub async fn texts(&self, query: &'static str) -> Result<Vec<String>> {
        Ok(sqlx::query_scalar(query).fetch_all(&mut self.postgres.connect().await?).await?)
    }

    async fn execute(&self, script: &'static str) -> Result<()> {
        sqlx::raw_sql(script).execute(&mut self.postgres.connect().await?).await?;
        Ok(())
    }

    /// Compares every capacity function, over ranges at each resolution, with the rows in `written`.
    async fn assert_capacity_is_exact(&self, when: &str) -> Result<()> {
        assert_eq!(self.texts(include_str!("capacity_mismatches.sql")).await?, [""; 0], "{when}");
        Ok(())
    }
}

/// Bursts of changes over 450 days. Pools vanish and return, and some samples share a time or lie on a boundary.
fn changing_pools(fixture: &Fixture) -> Vec<CapacitySample> {
    let mut random = fastrand::Rng::with_seed(7);
    let change = |number: i64| {
        let day = [0, 1, 13, 14, 15, 30, 59, 60, 61, 200, 399, 400, 401, 450][random.usize(..14)];
        let time = fixture.minutes_ago(day * DAY + random.i64(1..DAY));
        let pool = random.usize(..3);
        CapacitySample {
            time_unix_micros: time - time % [1, 3_600_000_000][usize::from(number % 5 == 0)],
            pool_id: format!("pool-{pool}"),
            driver: ["lvm", "local"][pool % 2].into(),
            kind: ["thick", "thin"][random.usize(..2)].into(),
            health: ["healthy", "stale"][random.usize(..2)].into(),
            size_bytes: random.u64(..1 << 40),
            free_bytes: random.u64(..1 << 39),
            reserve_bytes: random.u64(..100),
            volume_bytes: random.bool().then(|| random.u64(..1 << 41)),
            removed: random.u8(..10) == 0,
            ..sample(["a", "b"][random.usize(..2)])
        }
    };
    (0..3000).map(change).collect()
}

#[tokio::test]
async fn capacity_is_exact_through_late_rows_redelivery_and_expiry() -> Result<()> {
    let fixture = Fixture::start().await?;
    let [one, other] = &fixture.writers;
    let old = |node, days, removed| CapacitySample {
        time_unix_micros: fixture.minutes_ago(days * DAY),
        free_bytes: days as u64,
        largest_volume_bytes: Some(7),
        overcommit_thousandths: Some(2500),
        removed,
        ..sample(node)
    };
    one.store(&[old("quiet", 900, false), old("quiet", 800, false), old("gone", 700, false), old("gone", 600, true)])
        .await;
    fixture
        .execute("CREATE TABLE written AS TABLE capacity_samples; CREATE INDEX ON written (node, pool_id, time)")
        .await?;
    let remember = "INSERT INTO written SELECT * FROM capacity_samples WHERE id NOT IN (SELECT id FROM written)";

    let samples = changing_pools(&fixture);
    let (early, late) = samples.split_at(2700);
    // Two writers at once, each with batches in no order of time, half of which overlap.
    let write = async |writer: &History, samples: &[CapacitySample]| {
        for batch in samples.chunks(100) {
            writer.store(batch).await;
        }
    };
    tokio::join!(write(one, &early[..2000]), write(other, &early[750..]));
    fixture.execute(remember).await?;
    assert_eq!(fixture.postgres.count("SELECT count(*) FROM written").await?, 2704);
    fixture.assert_capacity_is_exact("before expiry").await?;

    fixture.execute("SELECT expire_history('capacity_samples', '336h', '1440h', '9600h', 20)").await?;
    let left = fixture.postgres.count("SELECT count(*) FROM capacity_samples").await?;
    assert!((2704 - 4 * 20..2704).contains(&left), "one batch left {left}");
    fixture.assert_capacity_is_exact("part of the way").await?;
    tokio::try_join!(one.expire::<CapacitySample>(), other.expire::<CapacitySample>())?;
    fixture.assert_capacity_is_exact("after expiry").await?;

    // A pool whose removal has expired cannot be told from a new one, so redelivery stays within the retention.
    let is_kept = |sample: &&CapacitySample| sample.time_unix_micros > fixture.minutes_ago(399 * DAY);
    write(one, &late.iter().chain(&early[..300]).filter(is_kept).cloned().collect::<Vec<_>>()).await;
    fixture.execute(remember).await?;
    one.expire::<CapacitySample>().await?;
    fixture.assert_capacity_is_exact("after late rows").await?;

    let crowded = "
        SELECT tier FROM history_tiers JOIN capacity_samples ON target = 'capacity_samples' AND time <= cutoff
        GROUP BY tier, node, pool_id, bucket_end(width, time) HAVING count(*) > 1
        UNION ALL
        SELECT tier FROM history_tiers JOIN capacity_changes ON target = 'capacity_samples' AND time <= cutoff
        GROUP BY tier, driver, kind, bucket_end(width, time) HAVING count(*) > 1";
    assert_eq!(fixture.texts(crowded).await?, [""; 0]);
    let quiet =
        "SELECT concat_ws(' ', free_bytes, largest_volume_bytes, overcommit) FROM current_pools WHERE node = 'quiet'";
    assert_eq!(fixture.texts(quiet).await?, ["800 7 2.500"]);
    assert_eq!(fixture.texts("SELECT DISTINCT node FROM known_pools ORDER BY 1").await?, ["a", "b", "quiet"]);
    let backwards = fixture.texts("SELECT driver FROM fleet_capacity(now(), now() - interval '1h', '1m')").await;
    assert!(backwards.unwrap_err().to_string().contains("the earlier first"));
    Ok(())
}

#[tokio::test]
async fn a_first_schema_opens_whole_and_open_attachments_outlive_the_retention() -> Result<()> {
    let fixture = Fixture::start().await?;
    let mut first = sqlx::migrate!("../migrations");
    first.migrations.to_mut().truncate(1);
    first.run_direct(None, &mut fixture.postgres.connect().await?, false).await?;
    fixture.execute(include_str!("first_schema_rows.sql")).await?;

    let writer = &fixture.writers[0];
    assert_eq!(writer.open_attachments().await?.len(), 1);
    fixture.execute("CREATE TABLE written AS TABLE capacity_samples").await?;
    assert_eq!(fixture.postgres.count(SAMPLES).await?, 200);
    assert_eq!(fixture.postgres.count("SELECT count(*) FROM decisions").await?, 50);
    fixture.assert_capacity_is_exact("after the upgrade").await?;
    const ATTACHMENTS: &str = "SELECT concat_ws(' ', attachment_uid, attach_duration, until - since, failures)
                               FROM attachments_between(now() - interval '999 days', now(), of_node => 'a')";
    assert_eq!(
        fixture.texts(ATTACHMENTS).await?,
        ["old 00:00:02 1 day 0", "ancient 00:00:02 1 day 0", "open 00:00:02 0"]
    );

    let event = |uid: &str, id: &str, days: i64, kind: AttachmentKind| AttachmentEvent {
        id: id.into(),
        time_unix_micros: fixture.minutes_ago(days * DAY),
        kind: kind.into(),
        attachment_uid: uid.into(),
        node: "a".into(),
        ..AttachmentEvent::default()
    };
    let expire = async || tokio::try_join!(writer.expire::<AttachmentEvent>(), writer.expire::<Decision>());
    expire().await?;
    // One event is new, and the other is seen again after its row has expired.
    let failure = event("open", "open-failure", 1, AttachmentKind::DetachFailed);
    writer.store(&[failure, event("old", "old-detached", 29, AttachmentKind::Detached)]).await;
    expire().await?;
    assert_eq!(fixture.texts(ATTACHMENTS).await?, ["old 00:00:02 1 day 0", "open 00:00:02 1"]);
    let events = fixture.texts("SELECT id FROM attachment_events ORDER BY id").await?;
    assert_eq!(events, ["old-fence", "open-attached", "open-failure"]);
    assert_eq!(writer.open_attachments().await?[0].event_ids.len(), 2);
    let yesterday = "SELECT attachment_uid FROM attachments_between(now() - interval '1 day', now())";
    assert_eq!(fixture.texts(yesterday).await?, ["open"]);
    let activity = "SELECT concat_ws(' ', kind, events, mean_duration)
                    FROM attachment_activity(now() - interval '999 days', now(), '1h')";
    assert_eq!(fixture.texts(activity).await?, ["fenced 1", "attached 1 00:00:02", "detached 1", "detach-failed 1"]);

    assert_eq!(fixture.postgres.count("SELECT count(*) FROM decisions").await?, 2);
    let refusals = "SELECT sum(refusals)::bigint FROM refusal_reasons(now() - interval '999 days', now(), '1h')";
    assert_eq!(fixture.postgres.count(refusals).await?, 40);
    Ok(())
}
