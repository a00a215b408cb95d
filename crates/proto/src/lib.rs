//! The messages in `proto/`, and their conversions to and from the model.

mod history;
mod locality;
mod pool;
mod report;

pub use history::unix_micros;
pub use prost::Message;
pub use report::ConversionError;

pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/berth.v1.rs"));
}
