//! What the guest can reach.

use std::net::TcpListener;

use anyhow::{Result, ensure};
use berth_e2e::vm::eventually;

use crate::stage::Stage;

/// The host, as the guest's router.
const ROUTER: &str = "10.0.2.2";

pub async fn is_confined(stage: &Stage) -> Result<()> {
    let Stage { cluster, node } = stage;
    let reaches = async |address: &str, port: u16| {
        let script = format!("timeout 3 bash -c ': </dev/tcp/{address}/{port}' && echo reached || true");
        anyhow::Ok(node.run(&script).await? == "reached")
    };
    let private = TcpListener::bind("127.0.0.1:0")?;
    for address in ["127.0.0.1", ROUTER] {
        ensure!(!reaches(address, private.local_addr()?.port()).await?, "{address} leads to a port that was not given");
    }
    let api = cluster.api_port();
    node.cut_off(api).await?;
    ensure!(!reaches("127.0.0.1", api).await?, "the API server was not cut off");
    node.reconnect(api).await?;
    // A busy guest may take all of one attempt's time to start a shell.
    eventually("the API server to be reached again", async || {
        ensure!(reaches("127.0.0.1", api).await?, "it is still cut off");
        Ok(())
    })
    .await
}
