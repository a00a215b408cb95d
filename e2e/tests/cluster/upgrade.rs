//! Today's Berth opens what the first release stored. The fixtures are in `e2e/fixtures/v1`.

mod history;
mod objects;
mod values;
