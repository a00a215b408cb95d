//! Times as people write them.

use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};

pub const DAY: SignedDuration = SignedDuration::from_hours(24);

pub fn parse(text: &str) -> Result<Timestamp, &'static str> {
    read(text, Timestamp::now()).ok_or("expected how long ago, such as 12h or 3d, or a time, such as 2026-03-01T22:00")
}

fn read(text: &str, now: Timestamp) -> Option<Timestamp> {
    let text = text.trim();
    let words = text.to_ascii_lowercase();
    let ago = match words.trim_end_matches("ago").trim() {
        "now" => Some(std::time::Duration::ZERO),
        span => humantime::parse_duration(span).ok(),
    };
    let civil = || TimeZone::UTC.to_timestamp(text.trim_end_matches("UTC").trim().parse::<DateTime>().ok()?).ok();
    let time = match ago {
        Some(ago) => now.checked_sub(ago).unwrap_or(Timestamp::UNIX_EPOCH),
        None => text.parse().ok().or_else(civil)?,
    };
    Some(time.max(Timestamp::UNIX_EPOCH))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_say_last_midnight_agrees() {
        let now = "2026-03-02T09:30:00Z".parse().unwrap();
        let spans = ["9h30m", " 570m\r\n", "9.5h", "9 hours 30 min ago", "9H30M"];
        let times = ["2026-03-02", "2026-03-02 00:00", "2026-03-02T00:00 UTC", "2026-03-02T01:00+01:00"];
        for text in spans.into_iter().chain(times) {
            assert_eq!(read(text, now), "2026-03-02T00:00:00Z".parse().ok(), "{text}");
        }
        for text in ["", "12", "last night", "2026-02-30", "03/02/2026"] {
            assert_eq!(read(text, now), None, "{text}");
        }
    }
}
