//! History in Postgres: batches of events become rows, once each, whenever Postgres is there. A **sample** is one
//! pool's figures at a change, a **decision** is one answer to the scheduler, and a **closing** is an hour's last sample.

mod attachments;
mod database;
mod decisions;
mod forecasts;
mod last_samples;
mod read;
mod record;
mod retention;
mod samples;
mod store;

pub use attachments::OpenAttachment;
pub use database::{Error, HistoryArgs};
pub use forecasts::Closing;
pub use read::{Cursor, Reader, Window};
pub use record::Record;
pub use retention::Retention;
pub use store::History;
