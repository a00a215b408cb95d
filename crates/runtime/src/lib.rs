//! What every service shares: flags, logs, telemetry, health, election, watches and draining.
//!
//! A service is ready while all of its **gates** are open. To **drain** is to finish accepted work and exit. A watch is
//! **synced** once it has listed, and **stale** from when it breaks until it has listed again. Retries use `backon`.

mod api;
mod args;
mod client;
mod clock;
mod contact;
mod election;
mod events;
mod health;
mod run;
mod service;
mod telemetry;
mod watch;
mod writes;

pub use api::{ApiArgs, ApiSlot, Pager};
pub use args::{CommonArgs, socket_address};
pub use clock::api_server_time;
pub use election::ElectionArgs;
pub use events::{Events, REPEAT_WARNINGS, Reminders};
pub use health::Gate;
pub use run::run;
pub use service::Service;
pub use telemetry::{counter, gauge, meter};
pub use tokio_util::sync::CancellationToken;
pub use watch::{
    Apply, Change, MAX_BATCH, Update, Watches, reopen_watches, watch, watch_named, watch_optional, watches_stale_since,
};
pub use writes::{Object, if_unchanged, is_conflict, is_overtaken, patch_unchanged, save_finalizers, set_finalizer};
