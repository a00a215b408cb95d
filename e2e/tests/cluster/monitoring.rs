//! The chart's dashboards and alerts. Grafana does not run: `grafana` stands in for what it does to a query.

mod alerts;
mod expectation;
mod forecast;
mod grafana;
mod reader;
mod scene;
mod schema;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use berth_e2e::{dashboard::Dashboard, eventually, helm, scenario, scenarios};
use serde::de::DeserializeOwned;

use self::{expectation::View, grafana::Grafana, scene::Scene};

fn beside_tests(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cluster/monitoring").join(name)
}

fn in_chart(name: &str) -> PathBuf {
    helm::chart_dir().join(name)
}

fn read_yaml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || anyhow::Ok(serde_saphyr::from_str(&fs::read_to_string(path)?)?);
    read().with_context(|| format!("reading {}", path.display()))
}

#[tokio::test]
async fn after_a_burst_every_panel_and_alert_shows_what_happened() -> Result<()> {
    scenarios(async |run| {
        let mut dashboards = Vec::new();
        for file in Dashboard::files()? {
            let name = file.file_stem().context("a file has no name")?.display().to_string();
            let views: Vec<View> = read_yaml(&beside_tests(&format!("expected/{name}.yaml")))?;
            let dashboard = Dashboard::read(&file)?;
            views.first().context("there is no view")?.covers(&dashboard).context(name.clone())?;
            dashboards.push((name, dashboard, views));
        }

        let scene = Scene::play().await?;
        scenario!(run, panels_show_the_scene(&scene, &dashboards));
        scenario!(run, alerts::notice_the_scene(&scene.prometheus));
        scenario!(run, forecast::check(&scene.cluster, scene.collectors()));
        Ok(())
    })
    .await
}

async fn panels_show_the_scene(scene: &Scene, dashboards: &[(String, Dashboard, Vec<View>)]) -> Result<()> {
    let database = reader::log_in(&scene.cluster.postgres, "postgres").await?;
    let mut grafana = Grafana { database, prometheus: &scene.prometheus };
    for (name, dashboard, views) in dashboards {
        for view in views {
            eventually(&format!("the dashboard {name}"), async || view.check(dashboard, &mut grafana).await).await?;
        }
    }
    Ok(())
}
