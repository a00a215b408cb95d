use berth_bus::Event;

use crate::database::Query;

/// An event that history keeps.
pub trait Record: Event {
    const TABLE: &'static str;

    /// One statement that inserts those of the events that are not there yet.
    fn insert(events: &[Self]) -> Query<'_>;
}

/// One field of every event, to bind as an array for `UNNEST`.
pub(crate) fn column<'a, R, T>(events: &'a [R], field: impl Fn(&'a R) -> T) -> Vec<T> {
    events.iter().map(field).collect()
}

pub(crate) fn bigint(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
