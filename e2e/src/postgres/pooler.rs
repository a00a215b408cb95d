use std::{env, fs};

use anyhow::Result;

use super::{Postgres, unprivileged};
use crate::{Port, Process, Tools};

/// PgBouncer in front of a [`Postgres`]. All but its addresses and its one user is as by default.
pub struct PgBouncer {
    pub process: Process,
    port: Port,
    password: String,
}

impl PgBouncer {
    pub async fn start(postgres: &Postgres) -> Result<Self> {
        let (sandbox, port, password) = (&postgres.sandbox, Port::reserve()?, postgres.password.clone());
        let users = sandbox.write("pgbouncer-users", format!("\"berth\" \"{password}\"\n"))?;
        let settings = [
            "[databases]",
            &format!("postgres = host=127.0.0.1 port={}", postgres.port.number()),
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            &format!("listen_port = {}", port.number()),
            "unix_socket_dir =",
            &format!("auth_file = {}\n", users.display()),
        ]
        .join("\n");
        let programs = Tools::PgBouncer.install()?;
        // There is none if the system has every library.
        let libraries = fs::read_dir(programs.with_file_name("lib")).into_iter().flatten().flatten();
        let mut command = unprivileged(programs.join("pgbouncer"));
        command.env("LD_LIBRARY_PATH", env::join_paths(libraries.map(|directory| directory.path()))?);
        command.arg(sandbox.write("pgbouncer.ini", settings)?);
        let process = sandbox.spawn("pgbouncer", command)?;
        process.ready_when(async || port.accepts().await).await?;
        Ok(Self { process, port, password })
    }

    pub fn url(&self) -> String {
        format!("postgres://berth:{}@{}/postgres", self.password, self.port.address())
    }
}
