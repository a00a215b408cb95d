//! Helpers for the messages that end as rows.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::v1::{AttachmentKind, Outcome, Verb};

/// A time as the messages carry it.
pub fn unix_micros(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| i64::try_from(since.as_micros()).unwrap_or(i64::MAX))
}

impl AttachmentKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unspecified => "unknown",
            Self::AttachRequested => "attach-requested",
            Self::Attached => "attached",
            Self::AttachFailed => "attach-failed",
            Self::DetachRequested => "detach-requested",
            Self::Detached => "detached",
            Self::Fenced => "fenced",
            Self::Unfenced => "unfenced",
            Self::Reassigned => "reassigned",
            Self::MoveStarted => "move-started",
            Self::Moved => "moved",
            Self::MoveFailed => "move-failed",
            Self::DetachFailed => "detach-failed",
        }
    }
}

impl Verb {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unspecified => "unknown",
            Self::Filter => "filter",
            Self::Prioritize => "prioritize",
            Self::Preempt => "preempt",
        }
    }
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unspecified => "unknown",
            Self::Offered => "offered",
            Self::Refused => "refused",
            Self::Retry => "retry",
        }
    }
}
