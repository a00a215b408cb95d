//! A Postgres of one's own: a primary, a synchronous standby, and one address that moves between them.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use berth_e2e::{Port, eventually};
use sqlx::{Connection, PgConnection};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};
use uuid::Uuid;

use super::network::Network;
use crate::compose::images::stand_in_for;

const STANDBY: &str = r#"
pg_basebackup --host=primary --pgdata="$PGDATA" --write-recovery-conf --checkpoint=fast --no-sync
chmod 700 "$PGDATA"
exec postgres"#;
const LET_IT_IN: &str = r#"echo 'host replication all all scram-sha-256' >>"$PGDATA/pg_hba.conf"; pg_ctl reload"#;

pub struct Pair<'a> {
    network: &'a Network,
    password: String,
    address: SocketAddr,
    target: watch::Sender<SocketAddr>,
    _primary: Port,
    standby: Port,
}

impl<'a> Pair<'a> {
    pub async fn start(network: &'a Network) -> Result<Self> {
        let (image, password) = (stand_in_for("postgres")?, Uuid::new_v4().simple().to_string());
        let (primary, standby) = (Port::reserve()?, Port::reserve()?);
        let common = [
            "--user=postgres",
            &format!("--env=POSTGRES_PASSWORD={password}"),
            &format!("--env=PGPASSWORD={password}"),
        ]
        .map(String::from);
        let arguments =
            |rest: &[&str]| Vec::from_iter(common.iter().cloned().chain(rest.iter().map(ToString::to_string)));
        network.run("primary", (&primary, 5432), &arguments(&[&image]))?;

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, (target, targets)) = (listener.local_addr()?, watch::channel(primary.address()));
        tokio::spawn(relay(listener, targets));
        let pair = Self { network, password, address, target, _primary: primary, standby };
        eventually("the primary", async || pair.count("SELECT 1::bigint").await).await?;
        network.exec("primary", &["sh", "-ec", LET_IT_IN])?;
        network.run("standby", (&pair.standby, 5432), &arguments(&["--entrypoint=sh", &image, "-ec", STANDBY]))?;
        let has_standby = async |query| {
            eventually("the standby", async || {
                ensure!(pair.count(query).await? == 1);
                Ok(())
            })
            .await
        };
        // Only after the copy, or the standby would itself wait for one.
        has_standby("SELECT count(*) FROM pg_stat_replication WHERE application_name = 'walreceiver'").await?;
        let synchronous = "ALTER SYSTEM SET synchronous_standby_names = '*'";
        network.exec("primary", &["psql", "--command", synchronous, "--command=SELECT pg_reload_conf()"])?;
        has_standby("SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'").await?;
        Ok(pair)
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres:{}@{}/postgres?connect_timeout=5", self.password, self.address)
    }

    pub async fn connect(&self) -> Result<PgConnection> {
        Ok(PgConnection::connect(&self.url()).await?)
    }

    pub async fn count(&self, query: &'static str) -> Result<i64> {
        Ok(sqlx::query_scalar(query).fetch_one(&mut self.connect().await?).await?)
    }

    /// The address then leads to the standby, which takes no writes yet.
    pub fn lose_primary(&self) -> Result<()> {
        self.network.remove("primary")?;
        self.target.send_replace(self.standby.address());
        Ok(())
    }

    pub fn promote(&self) -> Result<()> {
        self.network.exec("standby", &["pg_ctl", "promote", "--wait"]).map(drop)
    }
}

/// Stands for a Service or a virtual address.
async fn relay(listener: TcpListener, targets: watch::Receiver<SocketAddr>) {
    while let Ok((mut client, _)) = listener.accept().await {
        let target = *targets.borrow();
        tokio::spawn(async move { copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await });
    }
}
