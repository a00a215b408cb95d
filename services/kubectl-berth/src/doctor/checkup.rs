//! Checks, their findings, and how they are shown.

use std::fmt::Display;

use serde::Serialize;
use serde_json::Value;

use crate::{
    advice::Problem,
    output::{Line, Report, Text, Tone, count, some_of},
};

const OBJECTS_SHOWN: usize = 5;
const MARGIN: usize = 22;

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// It does not apply to this installation.
    Skipped,
    Ok,
    Warning,
    /// What it needs cannot be read through the cluster.
    Unknown,
    /// Reading what it needs failed.
    Failed,
    Fault,
}

#[derive(Serialize)]
pub struct Checkup {
    pub checks: Vec<Check>,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    /// What was looked at.
    pub summary: String,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub status: Status,
    pub message: String,
    pub objects: Vec<String>,
    pub advice: String,
    /// For a shell: what the advice says to run, for each object in turn.
    pub commands: Vec<String>,
}

impl Check {
    pub fn new(summary: impl Into<String>) -> Self {
        Self { name: "", status: Status::Ok, summary: summary.into(), findings: Vec::new() }
    }

    pub fn skipped(reason: &str) -> Self {
        Self { status: Status::Skipped, ..Self::new(reason) }
    }

    pub fn not_checked(reason: impl Into<String>, advice: &str) -> Self {
        Self::new("not checked").with(Status::Unknown, reason, advice)
    }

    pub fn failed(problem: Problem) -> Self {
        Self::new("could not be checked").with(Status::Failed, problem.cause, problem.advice)
    }

    pub fn with(mut self, status: Status, message: impl Into<String>, advice: impl Into<String>) -> Self {
        self.note(status, message, advice);
        self
    }

    /// Findings that say the same are joined, so that a thousand nodes make one.
    pub fn note(&mut self, status: Status, message: impl Into<String>, advice: impl Into<String>) -> &mut Finding {
        let message = message.into();
        self.status = self.status.max(status);
        let position = self.findings.iter().position(|finding| finding.message == message).unwrap_or_else(|| {
            self.findings.push(Finding {
                status,
                message,
                objects: Vec::new(),
                advice: advice.into(),
                commands: Vec::new(),
            });
            self.findings.len() - 1
        });
        &mut self.findings[position]
    }
}

impl Finding {
    pub fn about(&mut self, object: impl Display) -> &mut Self {
        self.objects.push(object.to_string());
        self
    }

    /// Names come from the cluster, so each word is quoted.
    pub fn run(&mut self, words: &[&str]) {
        let command = kubectl(words);
        if !self.commands.contains(&command) {
            self.commands.push(command);
        }
    }

    pub fn create(&mut self, object: &Value) {
        self.commands.push(format!("printf %s {} | {}", quoted(&object.to_string()), kubectl(&["create", "-f", "-"])));
    }
}

fn kubectl(words: &[&str]) -> String {
    words.iter().fold("kubectl".into(), |command, word| format!("{command} {}", quoted(word)))
}

/// In single quotes, which keep JSON readable.
fn quoted(word: &str) -> String {
    let is_plain =
        !word.is_empty() && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-./=:".contains(letter));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

impl Status {
    fn paint(self, words: impl Display) -> Line {
        match self {
            Self::Skipped => Tone::Dim.paint(words),
            Self::Ok => Tone::Good.paint(words),
            Self::Warning | Self::Unknown => Tone::Warning.paint(words),
            Self::Failed | Self::Fault => Tone::Bad.paint(words),
        }
    }

    fn word(self) -> &'static str {
        match self {
            Self::Skipped => "skipped",
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Unknown => "unknown",
            Self::Failed => "failed",
            Self::Fault => "FAULT",
        }
    }
}

impl Checkup {
    /// The number of findings.
    pub fn count(&self, status: Status) -> usize {
        self.checks.iter().flat_map(|check| &check.findings).filter(|finding| finding.status == status).count()
    }
}

impl Report for Checkup {
    fn render(&self, text: &mut Text) {
        let margin = || Line::from(" ".repeat(MARGIN));
        let most = if text.is_wide() { usize::MAX } else { OBJECTS_SHOWN };
        for Check { name, status, summary, findings } in &self.checks {
            text.line(status.paint(format!("{:10}", status.word())) + format!("{name:12}{summary}"));
            for Finding { status, message, objects, advice, commands } in findings {
                let objects = if objects.is_empty() { String::new() } else { format!(": {}", some_of(objects, most)) };
                text.line(margin() + status.paint(format!("- {message}")) + objects);
                if !advice.is_empty() {
                    text.line(margin() + "  " + advice);
                }
                commands.iter().take(most).for_each(|command| text.line(margin() + "    " + command));
            }
        }
        let is_unmade =
            |check: &&Check| check.findings.iter().any(|it| matches!(it.status, Status::Unknown | Status::Failed));
        let unmade = match self.checks.iter().filter(is_unmade).count() {
            0 => String::new(),
            unmade => format!("; {} could not be made", count(unmade, "check")),
        };
        let (faults, warnings) = (self.count(Status::Fault), self.count(Status::Warning));
        text.blank();
        text.line(format!("{}, {}{unmade}.", count(faults, "fault"), count(warnings, "warning")));
    }
}
