use anyhow::{Result, ensure};
use berth_crds::NodeStorage;
use berth_e2e::{Service, eventually, fixtures, seed_growth};
use berth_model::Bytes;
use serde_json::{Value, json};

use super::{Stack, columns, has_row};

const FIGURES: [&str; 6] = ["name", "sizeBytes", "usedBytes", "heldBytes", "freeBytes", "largestBytes"];

/// As [`FIGURES`], in Mi.
fn row(name: &str, sizes: [u64; 5]) -> Value {
    [json!(name)].into_iter().chain(sizes.map(|size| json!(Bytes::mib(size)))).collect()
}

pub async fn without_a_ranker(stack: &Stack) -> Result<()> {
    let expected = json!([row("bulk", [512, 0, 0, 512, 512]), row("fast", [384, 0, 0, 384, 256])]);
    eventually("every pool to be shown", async || {
        let shown = stack.plugin.json(["capacity"]).await?;
        ensure!(columns(&shown["classes"], &FIGURES) == expected, "{shown}");
        Ok(())
    })
    .await
}

/// `node-a` has a volume of 64Mi, and no provisioner runs.
pub async fn with_a_volume_a_hold_and_a_forecast(stack: &Stack) -> Result<()> {
    let Stack { cluster, plugin, .. } = stack;
    cluster.create(fixtures::claim_on("node-b", "waiting", "fast", "32Mi")).await?;
    eventually("the volume to be in the pool's history", async || {
        let query = "SELECT count(*) FROM current_pools WHERE node = 'node-a' AND free_bytes = 192 << 20";
        ensure!(cluster.postgres.count(query).await? == 1);
        Ok(())
    })
    .await?;
    seed_growth(&cluster.postgres, "node-a", "ssd", Bytes::mib(2), 28).await?;
    let pools =
        [row("hdd", [512, 0, 0, 512, 512]), row("ssd", [256, 64, 0, 192, 192]), row("ssd", [128, 0, 32, 96, 96])];
    let shown = eventually("the volume, the hold and the forecast to be shown", async || {
        let shown = plugin.json(["capacity"]).await?;
        let days = shown["pools"][1]["forecast"]["daysUntilFull"].as_f64().unwrap_or_default();
        ensure!(columns(&shown["pools"], &FIGURES) == json!(pools) && (days - 192.0 / 2.0).abs() < 3.0, "{shown}");
        Ok(shown)
    })
    .await?;
    let reported = cluster.get::<NodeStorage>("node-a").await?.pools()?;
    assert!(
        reported.iter().any(|pool| json!([pool.id, pool.free]) == columns(&shown["pools"], &["id", "freeBytes"])[1])
    );
    assert_eq!(columns(&shown["classes"], &FIGURES)[1], row("fast", [384, 64, 32, 288, 192]));
    assert_eq!(shown["pools"][2]["holders"][0]["claim"], "default/waiting");
    assert_eq!(shown["pools"][2]["forecast"]["outlook"], "unknown");

    let text = stack.text(&["capacity"], 0).await?;
    assert!(has_row(&text, &["node-a", "████············  25%", "256Mi", "64Mi", "192Mi", "healthy"]), "{text}");
    assert!(has_row(&text, &["node-b", "▒▒▒▒············  25%", "unknown"]), "{text}");
    assert!(has_row(&stack.text(&["capacity", "-owide"], 0).await?, &["node-b", "directory", "default/waiting"]));
    let narrow = plugin.json(["capacity", "--node", "node/node-a", "--class", "sc/fast"]).await?;
    assert_eq!(columns(&narrow["pools"], &FIGURES), json!([pools[1]]));
    assert_eq!(columns(&narrow["classes"], &FIGURES), json!([row("fast", [256, 64, 0, 192, 192])]));
    stack.refused(&["capacity", "--node", "node-z"], "there is no node node-z").await?;
    stack.refused(&["capacity", "--class", "fats"], "bulk, fast").await
}

pub async fn without_postgres_or_a_leading_ranker(stack: &Stack, ranker: &Service) -> Result<()> {
    let args = ["capacity", "--node=node-a", "--class=fast", "-o", "json"];
    let expected = json!([row("ssd", [256, 64, 0, 192, 192])]);
    eventually("the figures to be shown without Postgres", async || {
        let shown = stack.plugin.run(args).await?.json()?;
        ensure!(columns(&shown["pools"], &FIGURES) == expected, "{shown}");
        Ok(())
    })
    .await?;
    ranker.terminate().await?;
    let ran = stack.plugin.run(args).await?;
    assert!(ran.status == 0 && has_row(&ran.stderr, &["collector's figures", "placement-ranker"]), "{ran:?}");
    assert_eq!(columns(&ran.json()?["pools"], &FIGURES), expected);
    Ok(())
}
