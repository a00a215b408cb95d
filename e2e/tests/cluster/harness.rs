//! The harness itself: what other tests conclude rests on it.

use std::{env, fs, path::Path, process::Command, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use berth_e2e::{
    Cluster, Logs, Nats, Objects, OpenEbs, Postgres, Sandbox, Scheduler, VolumeGroup, eventually, fixtures,
};
use berth_model::{Bytes, Driver};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod, Secret};
use serde_json::json;

#[tokio::test]
async fn the_openebs_stand_in_makes_refuses_and_frees_volumes() -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster.start_controller_manager()?;
    let openebs = OpenEbs::start(&cluster).await?;
    let groups = [
        VolumeGroup::new("roomy", Bytes::gib(20)),
        VolumeGroup::new("tight", Bytes::gib(30)).used_outside(Bytes::gib(20)),
    ];
    openebs.add_node("a", &groups).await?;
    openebs.delay_reports(Duration::from_millis(100)).await;
    cluster.create(fixtures::class("lvm", Driver::OpenEbsLvm, json!({}))).await?;
    cluster.start_scheduler(Scheduler::stock()).await?;

    cluster.create(fixtures::stateful_set("db", 1, "lvm", &["7.5Gi"])).await?;
    assert_eq!(cluster.scheduled("db-0").await?, "a");
    let volume: PersistentVolume = cluster.get(&cluster.bound("v0-db-0").await?).await?;
    assert_eq!(json!(volume)["spec"]["csi"]["volumeAttributes"]["openebs.io/volgroup"], "tight");
    assert_eq!(openebs.free("a").await, Bytes::gib(22));
    assert_eq!(openebs.refusals().await, 0);

    cluster.create(fixtures::claim_on("a", "large", "lvm", "21Gi")).await?;
    eventually("the claim to be handed back", async || {
        let claim = json!(cluster.get::<PersistentVolumeClaim>("large").await?);
        ensure!(claim["metadata"]["annotations"][berth_model::keys::SELECTED_NODE].is_null());
        Ok(())
    })
    .await?;
    assert!(openebs.refusals().await > 0);

    cluster.create(fixtures::claim_on("a", "brief", "lvm", "20Gi")).await?;
    let volume = cluster.bound("brief").await?;
    assert_eq!(openebs.free("a").await, Bytes::gib(2));
    cluster.delete::<PersistentVolumeClaim>("brief").await?;
    cluster.gone::<PersistentVolume>(&volume).await?;
    assert_eq!(openebs.free("a").await, Bytes::gib(22));
    Ok(())
}

#[tokio::test]
async fn a_service_account_has_only_the_roles_it_was_given() -> Result<()> {
    let cluster = Cluster::start().await?;
    let account = Objects::connect(&cluster.service_account("limited", &["system:kube-scheduler"]).await?).await?;
    eventually("the role to take effect", async || account.list::<Pod>().await).await?;
    let refusal = account.list::<Secret>().await.unwrap_err();
    assert!(refusal.to_string().contains("forbidden"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn postgres_keeps_its_data_when_killed_and_loses_it_when_wiped() -> Result<()> {
    let postgres = Postgres::new(Arc::new(Sandbox::new(Logs::Tails)?))?;
    let tables = async || postgres.count("select count(*) from pg_tables where tablename = 'kept'").await;
    postgres.start().await?;
    sqlx::query("create table kept ()").execute(&mut postgres.connect().await?).await?;
    postgres.kill();
    postgres.start().await?;
    assert_eq!(tables().await?, 1);
    postgres.wipe();
    postgres.start().await?;
    assert_eq!(tables().await?, 0);
    Ok(())
}

/// Set in the copy of the next test that plays the victim. It names the victim's fate.
const FATE: &str = "E2E_VICTIM_FATE";

#[tokio::test]
async fn a_test_that_panics_or_is_killed_leaves_nothing_behind() -> Result<()> {
    if let Ok(fate) = env::var(FATE) {
        return be_the_victim(&fate).await;
    }
    for fate in ["panic", "kill"] {
        let sandbox = Sandbox::new(Logs::Tails)?;
        let temporary = sandbox.directory("tmp")?;
        let mut command = Command::new(env::current_exe()?);
        command.args(["--exact", "harness::a_test_that_panics_or_is_killed_leaves_nothing_behind", "--nocapture"]);
        command.env(FATE, fate).env("TMPDIR", &temporary);
        let victim = sandbox.spawn("victim", command)?;
        eventually("the victim to start its servers", async || {
            ensure!(victim.log().contains("the servers run"));
            Ok(())
        })
        .await?;

        let running = started_with(&temporary)?;
        assert!(running.iter().any(|name| name == "nats-server"), "{running:?}");
        let segment = shared_memory_of_postgres(&temporary)?;
        assert!(has_shared_memory(&segment)?);
        if fate == "kill" {
            victim.kill();
        } else {
            fs::write(temporary.join("go"), "")?;
        }
        assert!(!victim.exited().await?.success());

        eventually("everything to be gone", async || {
            let (running, files) = (started_with(&temporary)?, Vec::from_iter(fs::read_dir(&temporary)?));
            ensure!(running.is_empty() && files.is_empty(), "{running:?} and {files:?} are left");
            ensure!(!has_shared_memory(&segment)?, "shared memory is left");
            Ok(())
        })
        .await?;
        assert_eq!(victim.log().contains("==== nats-server (running) ===="), fate == "panic", "log tails");
    }
    Ok(())
}

async fn be_the_victim(fate: &str) -> Result<()> {
    let sandbox = Arc::new(Sandbox::new(Logs::Tails)?);
    let (nats, postgres) = (Nats::new(sandbox.clone())?, Postgres::new(sandbox.clone())?);
    tokio::try_join!(nats.start(), postgres.start())?;
    println!("the servers run");
    eventually("the word to go", async || Ok(fs::remove_file(env::temp_dir().join("go"))?)).await?;
    panic!("the victim's fate is to {fate}");
}

/// The names of the live processes that inherited this temporary directory, or work inside it.
fn started_with(temporary: &Path) -> Result<Vec<String>> {
    let setting = format!("TMPDIR={}\0", temporary.display());
    let name_if_ours = |process: &Path| {
        let environment = fs::read(process.join("environ")).unwrap_or_default();
        // Postgres writes its process titles over its environment.
        let works_there = fs::read_link(process.join("cwd")).is_ok_and(|path| path.starts_with(temporary));
        let is_ours = works_there || String::from_utf8_lossy(&environment).contains(&setting);
        Some(fs::read_to_string(process.join("comm")).ok().filter(|_| is_ours)?.trim().to_owned())
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(|entry| name_if_ours(&entry.path())).collect())
}

fn shared_memory_of_postgres(temporary: &Path) -> Result<String> {
    let sandbox = fs::read_dir(temporary)?.next().context("no sandbox")??.path();
    let lock =
        fs::read_dir(sandbox)?.flatten().find_map(|entry| fs::read_to_string(entry.path().join("postmaster.pid")).ok());
    Ok(lock.as_deref().and_then(|lock| lock.lines().nth(6)?.split_whitespace().nth(1)).context("no segment")?.into())
}

fn has_shared_memory(id: &str) -> Result<bool> {
    Ok(fs::read_to_string("/proc/sysvipc/shm")?.lines().any(|line| line.split_whitespace().nth(1) == Some(id)))
}
