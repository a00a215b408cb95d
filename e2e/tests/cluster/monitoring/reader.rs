//! The role that dashboards read history as.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use berth_e2e::{Logs, Postgres, Sandbox, eventually};
use berth_history::{History, HistoryArgs};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

const READ: &str = "SELECT FROM fences, refusals, pool_forecasts, class_forecasts,
    thin_pools(now()), fleet_capacity(now(), now(), '1 day')";

fn url(postgres: &Postgres, user: &str, database: &str) -> String {
    postgres.url().replace("//berth:", &format!("//{user}:")).replace("/postgres?", &format!("/{database}?"))
}

async fn run(connection: &mut PgConnection, statements: &str) -> Result<(), sqlx::Error> {
    sqlx::raw_sql(AssertSqlSafe(statements)).execute(connection).await.map(drop)
}

async fn add_login(postgres: &Postgres, name: &str, options: &str) -> Result<()> {
    let statement = format!("CREATE ROLE {name} LOGIN PASSWORD '{}' {options}", postgres.password());
    Ok(run(&mut postgres.connect().await?, &statement).await?)
}

/// Makes the login that Grafana would have, once a migration has made its role.
pub async fn log_in(postgres: &Postgres, database: &str) -> Result<PgConnection> {
    eventually("the reader's role", async || add_login(postgres, "grafana", "IN ROLE berth_reader").await).await?;
    Ok(PgConnection::connect(&url(postgres, "grafana", database)).await?)
}

async fn migrate(postgres: &Postgres, owner: &str, database: &str) -> Result<()> {
    run(&mut postgres.connect().await?, &format!("CREATE DATABASE {database} OWNER {owner}")).await?;
    History::new(&HistoryArgs::new(&url(postgres, owner, database))?)?.open_attachments().await?;
    Ok(())
}

async fn assert_denied(reader: &mut PgConnection, statement: &str) -> Result<()> {
    let error = run(reader, statement).await.err().with_context(|| format!("the reader may {statement}"))?;
    ensure!(error.as_database_error().and_then(|error| error.code()).is_some_and(|code| code == "42501"), error);
    Ok(())
}

#[tokio::test]
async fn the_reader_reads_and_changes_nothing_however_its_role_came_to_be() -> Result<()> {
    let postgres = Postgres::new(Arc::new(Sandbox::new(Logs::Tails)?))?;
    postgres.start().await?;
    add_login(&postgres, "plain", "NOCREATEROLE").await?;
    migrate(&postgres, "plain", "managed").await?;
    assert_eq!(postgres.count("SELECT count(*) FROM pg_roles WHERE rolname = 'berth_reader'").await?, 0);

    // Another database's migration has made the role, and commits only once this one waits for it.
    let mut rival = postgres.connect().await?;
    run(&mut rival, "BEGIN; CREATE ROLE berth_reader").await?;
    let commit = async {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = 'raced' AND wait_event = 'transactionid'";
        eventually("the race", async || (postgres.count(waiting).await? == 1).then_some(()).context("none waits"))
            .await?;
        anyhow::Ok(run(&mut rival, "COMMIT").await?)
    };
    tokio::try_join!(migrate(&postgres, "berth", "raced"), commit)?;
    tokio::try_join!(migrate(&postgres, "berth", "later"), migrate(&postgres, "plain", "prepared"))?;

    let mut reader = log_in(&postgres, "managed").await?;
    assert_denied(&mut reader, READ).await?;
    let mut owner = PgConnection::connect(&url(&postgres, "plain", "managed")).await?;
    run(&mut owner, "SELECT grant_history_to('berth_reader')").await?;
    for database in ["managed", "raced", "later", "prepared"] {
        run(&mut PgConnection::connect(&url(&postgres, "grafana", database)).await?, READ).await.context(database)?;
    }

    for write in [
        "DELETE FROM decisions",
        "UPDATE history_tiers SET cutoff = now()",
        "INSERT INTO known_pools VALUES ('a', 'b')",
        "TRUNCATE attachments",
        "DROP VIEW fences",
        "CREATE TABLE mine ()",
        "SELECT expire_history('decisions', '0', '0', '0', 1)",
        "SELECT take_turn('decisions')",
    ] {
        assert_denied(&mut reader, write).await?;
    }
    // This also catches what a later migration adds.
    let open: Vec<String> = sqlx::query_scalar(
        "SELECT relname::text FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'v', 'm')
             AND has_table_privilege(oid, 'INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER')
         UNION ALL SELECT proname::text FROM pg_proc WHERE pronamespace = 'public'::regnamespace
             AND (provolatile = 'v' OR prosecdef) AND has_function_privilege(oid, 'EXECUTE')",
    )
    .fetch_all(&mut reader)
    .await?;
    assert!(open.is_empty(), "the reader may write through {open:?}");
    Ok(())
}
