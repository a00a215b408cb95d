//! How long the provisioner waits for others.

use std::time::Duration;

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Timeouts {
    /// How long a claim with a node waits for the gateway's plan before the provisioner packs it
    #[arg(long, env = "BERTH_PLAN_WAIT", default_value = "5s", value_parser = humantime::parse_duration)]
    pub plan_wait: Duration,
    /// How long a claim with a node waits for its pod's other claims to be given the same node
    #[arg(long, env = "BERTH_SIBLING_WAIT", default_value = "15s", value_parser = humantime::parse_duration)]
    pub sibling_wait: Duration,
    /// How long the claims that are pending at the start wait for every agent to report, in case etcd was restored
    #[arg(long, env = "BERTH_REPORT_WAIT", default_value = "40s", value_parser = humantime::parse_duration)]
    pub report_wait: Duration,
    /// How long an agent may be silent before the claims that wait for it are placed again
    #[arg(long, env = "BERTH_AGENT_WAIT", default_value = "5m", value_parser = humantime::parse_duration)]
    pub agent_wait: Duration,
    /// How long a Node and its agent must both be absent before the objects that they left are removed
    #[arg(long, env = "BERTH_NODE_GONE_AFTER", default_value = "1h", value_parser = humantime::parse_duration)]
    pub node_gone_after: Duration,
}
