//! What every service shares: flags, logs, telemetry, health, election, watches and draining.

mod api;
mod args;
mod contact;
mod election;
mod events;
mod health;
mod run;
mod service;
mod telemetry;
mod watch;

pub use api::{ApiArgs, ApiSlot, Pager};
pub use args::CommonArgs;
pub use election::ElectionArgs;
pub use events::Events;
pub use health::Gate;
pub use run::run;
pub use service::Service;
pub use tokio_util::sync::CancellationToken;
pub use watch::{Change, watch, watches_stale_since};
