use anyhow::{Context, Result, ensure};
use berth_e2e::{Cluster, NAMESPACE, Process, Program, Scheduler, Service, eventually, fixtures};
use rustix::process::Signal;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const IN_CHARGE: &str = "berth_gateway_in_charge";

/// A scheduler and its gateway, as in one pod.
pub struct Seat {
    scheduler: Process,
    gateway: Service,
}

impl Seat {
    /// The first leads.
    pub async fn start_two(cluster: &Cluster) -> Result<[Self; 2]> {
        let gateway = async |host| {
            let flags = ["--scheduler-lease", &format!("{NAMESPACE}/berth"), "--scheduler-host", host];
            let gateway = cluster.service(Program::Gateway)?.args(flags).start().await?;
            gateway.gauge_reaches("berth_gateway_ranked_nodes", 1).await?;
            anyhow::Ok(gateway)
        };
        let (left, right) = tokio::try_join!(gateway("left"), gateway("right"))?;
        let leading = Self::beside(cluster, left, "left").await?;
        leading.gateway.gauge_reaches(IN_CHARGE, 1).await?;
        let jetstream = async_nats::jetstream::new(cluster.nats.client().await?);
        eventually("the estimate made on standby to be saved", async || {
            ensure!(jetstream.get_stream("KV_berth-outside").await?.cached_info().state.messages > 0);
            Ok(())
        })
        .await?;
        let waiting = Self::beside(cluster, right, "right").await?;
        Ok([leading, waiting])
    }

    async fn beside(cluster: &Cluster, gateway: Service, host: &str) -> Result<Self> {
        let mut scheduler = Scheduler::berth(&gateway.extender_url());
        scheduler.host = Some(host.into());
        scheduler.config["leaderElection"] = json!({
            "leaderElect": true,
            "resourceNamespace": NAMESPACE,
            "resourceName": "berth",
            "leaseDuration": "6s",
            "renewDeadline": "5s",
            "retryPeriod": "500ms",
        });
        Ok(Self { scheduler: cluster.start_scheduler(scheduler).await?, gateway })
    }

    /// The gateway lives on, and must give up its charge.
    pub async fn die_for(&self, standby: &Self) -> Result<()> {
        assert_eq!(standby.gateway.metric(IN_CHARGE, &[]).await?, 0.0);
        self.scheduler.kill();
        standby.gateway.gauge_reaches(IN_CHARGE, 1).await?;
        self.gateway.gauge_reaches(IN_CHARGE, 0).await
    }

    pub async fn finish_a_request_after_sigterm(&self) -> Result<()> {
        let body = json!({"Pod": fixtures::pod("late", &[]), "NodeNames": ["other"]}).to_string();
        let url = self.gateway.extender_url();
        let mut stream = TcpStream::connect(url.strip_prefix("http://").context("not HTTP")?).await?;
        let length = body.len();
        let head =
            format!("POST /filter HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: {length}\r\n\r\n");
        stream.write_all(head.as_bytes()).await?;
        // "100 Continue" shows that the request is in flight.
        let mut reply = vec![eventually("the go-ahead", async || Ok(stream.read_u8().await?)).await?];
        self.gateway.signal(Signal::TERM)?;
        eventually("the drain to begin", async || {
            (!self.gateway.is_ready().await).then_some(()).context("it is ready")
        })
        .await?;
        stream.write_all(body.as_bytes()).await?;
        eventually("the reply", async || Ok(stream.read_to_end(&mut reply).await?)).await?;
        let reply = String::from_utf8(reply)?;
        assert!(reply.contains("200 OK") && reply.contains(r#"["other"]"#), "{reply}");
        assert!(self.gateway.exited().await?.success());
        Ok(())
    }
}
