//! The scene's past, and the days until full that follow from it.

use anyhow::{Context, Result, ensure};
use berth_crds::NodeStorage;
use berth_e2e::{Cluster, Postgres, Program, Service, eventually, seed_growth, seed_past};
use berth_model::Bytes;
use berth_proto::v1::{Forecast, ListForecastsRequest, capacity_client::CapacityClient};
use futures::future::select_ok;

/// Node, pool or class, outlook, and whole days.
const EXPECTED: [&str; 13] = [
    " local filling 390",
    " lvm filling 12",
    "n0 vg filling 4",
    "n1 vg unknown",
    "n2 vg unknown",
    "own a filling 41",
    "own b filling 8",
    "own broken unknown",
    "own data/thin not-growing",
    "own locked unknown",
    "silent it's unknown",
    "thin fast full 0",
    "thin fast/fast_thinpool filling 2",
];

const IN_VIEWS: &str = "
    SELECT concat_ws(' ', node, pool_name, outlook, round(days_until_full)) FROM pool_forecasts
    UNION ALL SELECT concat_ws(' ', '', class, outlook, round(days_until_full)) FROM class_forecasts";

/// Four weeks: three pools grew steadily, one by a volume a week, and one only by a migration.
pub async fn add_past(postgres: &Postgres) -> Result<()> {
    counts(postgres, "SELECT count(*) FROM current_pools WHERE pool_name = 'vg' AND free_bytes = 4 * 2 ^ 30", 3)
        .await?;
    seed_growth(postgres, "n0", "vg", Bytes::gib(1), 28).await?;
    seed_growth(postgres, "own", "b", Bytes::mib(256), 28).await?;
    seed_growth(postgres, "thin", "fast/fast_thinpool", Bytes::gib(2), 28).await?;
    let weekly = [0, 1, 2, 3, 4].map(|week: u8| (84 + 168 * i32::from(week), Bytes::gib(week.into())));
    seed_past(postgres, "own", "a", &weekly).await?;
    seed_past(postgres, "own", "data/thin", &[(336, Bytes::ZERO), (900, Bytes::gib(40))]).await
}

async fn counts(postgres: &Postgres, query: &'static str, wanted: i64) -> Result<()> {
    eventually(query, async || (postgres.count(query).await? == wanted).then_some(()).context("the count differs"))
        .await
}

/// Then a collector that only observes takes over, and a node goes.
pub async fn check(cluster: &Cluster, collectors: &[Service]) -> Result<()> {
    expect(cluster, collectors, &EXPECTED).await?;
    collectors.iter().for_each(|collector| collector.kill());
    let flags = ["--observe-only", "--leader-elect=false", "--forecast-period=1s"];
    let observer = cluster.service(Program::Collector)?.args(flags).start().await?;
    cluster.delete::<NodeStorage>("own").await?;
    counts(&cluster.postgres, "SELECT count(*) FROM forecasts WHERE node = 'own'", 0).await?;
    // The class has only the silent node's pool left.
    let others = EXPECTED[1..].iter().copied().filter(|line| !line.starts_with("own"));
    expect(cluster, &[observer], &Vec::from_iter([" local full 0"].into_iter().chain(others))).await
}

async fn expect(cluster: &Cluster, collectors: &[Service], expected: &[&str]) -> Result<()> {
    eventually("the views and the API to have the forecasts", async || {
        let in_views = sqlx::query_scalar(IN_VIEWS).fetch_all(&mut cluster.postgres.connect().await?).await?;
        // Only the leader answers.
        let (served, _) = select_ok(collectors.iter().map(|collector| Box::pin(served_by(collector)))).await?;
        for (source, mut lines) in [("the views", in_views), ("the API", served)] {
            lines.sort();
            ensure!(lines == expected, "in {source}: {lines:#?}");
        }
        Ok(())
    })
    .await
}

async fn served_by(collector: &Service) -> Result<Vec<String>> {
    let mut client = CapacityClient::connect(collector.api_url()).await?;
    let page = client.list_forecasts(ListForecastsRequest { page_size: 100, ..Default::default() }).await?;
    let line = |forecast: &Forecast| {
        let outlook = forecast.outlook().as_str_name().trim_start_matches("OUTLOOK_").to_lowercase().replace('_', "-");
        let days = forecast.days_until_full.map(|days| format!(" {days:.0}")).unwrap_or_default();
        format!("{} {}{} {outlook}{days}", forecast.node, forecast.pool_name, forecast.class)
    };
    Ok(page.into_inner().forecasts.iter().map(line).collect())
}
