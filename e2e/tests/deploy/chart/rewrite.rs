//! Moves a container's addresses and paths to where they are on this host.

use std::{cmp::Reverse, collections::HashMap};

use anyhow::Result;
use regex::{Captures, Regex};

#[derive(Clone, Default)]
pub struct Rewrite(HashMap<String, String>);

impl Rewrite {
    pub fn add(&mut self, from: impl ToString, to: impl ToString) {
        self.0.insert(from.to_string(), to.to_string());
    }

    /// Replaces whole words and leading parts of paths, the longest first, in one pass.
    pub fn apply(&self, text: &str) -> Result<String> {
        if self.0.is_empty() {
            return Ok(text.to_owned());
        }
        let mut originals: Vec<_> = self.0.keys().collect();
        originals.sort_by_key(|original| Reverse(original.len()));
        let pattern = |original: &String| {
            let start = if original.starts_with(char::is_alphanumeric) { r"(?-u:\b)" } else { r"(?-u:\B)" };
            format!(r"{start}{}(?-u:\b)", regex::escape(original))
        };
        let any = Regex::new(&originals.into_iter().map(pattern).collect::<Vec<_>>().join("|"))?;
        Ok(any.replace_all(text, |found: &Captures| self.0[&found[0]].clone()).into_owned())
    }
}
