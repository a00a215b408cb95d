//! The chart, the images, docker-compose.yml and the installed programs. `make test-deploy` runs it.

mod agent;
mod chart;
mod compose;
mod failover;
mod images;
mod installs;

/// How a program's help names it. A plugin goes by the words that are typed.
fn usage(program: &str) -> String {
    format!("Usage: {}", program.replace("kubectl-", "kubectl "))
}
