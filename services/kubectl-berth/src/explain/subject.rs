//! What is to be explained.

use anyhow::{Result, anyhow};

use crate::names;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Pod(String),
    Claim(String),
    Set(String),
}

pub fn parse(text: &str) -> Result<Subject, String> {
    let (kind, name) = text.trim().split_once('/').unwrap_or(("pod", text));
    Ok(of_kind(kind).ok_or("expected NAME, pod/NAME, pvc/NAME or sts/NAME; a namespace goes after -n")?(names::object(
        name,
    )?))
}

fn of_kind(word: &str) -> Option<fn(String) -> Subject> {
    let kinds = [(names::POD, Subject::Pod as fn(_) -> _), (names::CLAIM, Subject::Claim), (names::SET, Subject::Set)];
    kinds.into_iter().find(|(kind, _)| names::is_spelling(kind, word)).map(|(_, subject)| subject)
}

impl Subject {
    /// With a second word, the first was a kind.
    pub fn named(self, name: Option<String>) -> Result<Self> {
        let Some(name) = name else { return Ok(self) };
        let (Self::Pod(word) | Self::Claim(word) | Self::Set(word)) = self;
        Ok(of_kind(&word).ok_or_else(|| anyhow!("expected one pod, but got {word} and {name}"))?(name))
    }
}
