mod container;
mod pooler;

use std::{
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, ensure};
use sqlx::{Connection, PgConnection};
use uuid::Uuid;

pub use self::{container::PostgresContainer, pooler::PgBouncer};
use crate::{Port, Process, Sandbox, Tls, Tools, eventually};

const SETTINGS: [&str; 5] = [
    "--listen_addresses=127.0.0.1",
    "--unix_socket_directories=",
    "--fsync=off",
    "--shared_buffers=32MB",
    // The default keeps files in /dev/shm, which a killed server leaves behind.
    "--dynamic_shared_memory_type=mmap",
];

/// Postgres refuses to run as root, and another user cannot reach a cache in root's home.
/// So it runs as nobody, with the one capability that lets it past file permissions.
const AS_NOBODY: [&str; 6] = [
    "--reuid=65534",
    "--regid=65534",
    "--clear-groups",
    "--securebits=+no_setuid_fixup",
    "--inh-caps=+dac_override",
    "--ambient-caps=+dac_override",
];

/// A Postgres server. Its address is known before it starts, and never changes.
pub struct Postgres {
    sandbox: Arc<Sandbox>,
    port: Port,
    password: String,
    tls: Option<Tls>,
    process: Mutex<Option<Process>>,
}

impl Postgres {
    pub fn new(sandbox: Arc<Sandbox>) -> Result<Self> {
        let password = Uuid::new_v4().simple().to_string();
        Ok(Self { sandbox, port: Port::reserve()?, password, tls: None, process: Mutex::default() })
    }

    /// Makes the server demand TLS and a client certificate. Call it before the first start.
    pub fn require_tls(&mut self, tls: &Tls) {
        self.tls = Some(tls.clone());
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    pub fn url(&self) -> String {
        let mode = self.tls.as_ref().map_or("disable".into(), |Tls { ca, cert, key }| {
            format!("verify-full&sslrootcert={}&sslcert={}&sslkey={}", ca.display(), cert.display(), key.display())
        });
        format!("postgres://berth:{}@{}/postgres?sslmode={mode}", self.password, self.port.address())
    }

    /// Starts the server unless it runs, and waits until it answers.
    pub async fn start(&self) -> Result<()> {
        let process = match self.process() {
            Ok(process) => process,
            Err(_) => self.spawn(self.initialize().await?)?,
        };
        eventually("Postgres to answer", async || {
            // After a kill it refuses to start until the last of its old workers has gone.
            if process.exit_status().is_some() {
                process.respawn()?;
            }
            Ok(self.connect().await?.close().await?)
        })
        .await
    }

    pub fn process(&self) -> Result<Process> {
        self.current().clone().context("Postgres has not been started")
    }

    /// Kills the main process. The workers notice, and end by themselves.
    pub fn kill(&self) {
        self.current().iter().for_each(Process::kill);
    }

    /// Kills the server and sets its data aside, so that the next start is empty.
    pub fn wipe(&self) {
        self.current().take().iter().for_each(Process::kill);
    }

    pub async fn connect(&self) -> Result<PgConnection> {
        Ok(PgConnection::connect(&self.url()).await?)
    }

    /// Runs a query that returns one `bigint`.
    pub async fn count(&self, query: &'static str) -> Result<i64> {
        Ok(sqlx::query_scalar(query).fetch_one(&mut self.connect().await?).await?)
    }

    async fn initialize(&self) -> Result<PathBuf> {
        let data = self.sandbox.path().join(format!("postgres-{}", Uuid::new_v4()));
        let mut command = unprivileged(Tools::Postgres.program("initdb")?);
        command.args(["--username=berth", "--auth=password", "--encoding=UTF8", "--no-locale", "--no-sync"]);
        command.args(["--no-instructions", "--set=dynamic_shared_memory_type=mmap"]);
        command.arg("--pwfile").arg(self.sandbox.write("database-password", &self.password)?).arg(&data);
        let initdb = self.sandbox.spawn("initdb", command)?;
        let status = initdb.exited().await?;
        ensure!(status.success(), "initdb ended with {status}:\n{}", initdb.log());
        Ok(data)
    }

    fn spawn(&self, data: PathBuf) -> Result<Process> {
        let mut command = unprivileged(Tools::Postgres.program("postgres")?);
        command.arg("-D").arg(data).arg(format!("--port={}", self.port.number())).args(SETTINGS);
        if let Some(Tls { ca, cert, key }) = &self.tls {
            let rules =
                self.sandbox.write("hba.conf", "hostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-ca\n")?;
            let files = [("ssl_ca", ca), ("ssl_cert", cert), ("ssl_key", key), ("hba", &rules)];
            command.arg("--ssl=on").args(files.map(|(name, path)| format!("--{name}_file={}", path.display())));
        }
        Ok(self.current().insert(self.sandbox.spawn("postgres", command)?).clone())
    }

    fn current(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn unprivileged(program: PathBuf) -> Command {
    if !rustix::process::geteuid().is_root() {
        return Command::new(program);
    }
    let mut command = Command::new("setpriv");
    command.args(AS_NOBODY).arg(program);
    command
}
