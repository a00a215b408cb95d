//! Printing a result, for people or for programs.

mod table;
mod text;
mod words;

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::{Context, Result};
use serde::Serialize;

pub use self::{
    table::Table,
    text::{Line, Text, Tone},
    words::{age, count, some_of, time},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Every row and column
    Wide,
    Json,
    Yaml,
}

/// What a command found. Its serialized form is an interface.
pub trait Report: Serialize {
    fn render(&self, text: &mut Text);
}

pub fn print(report: &impl Report, format: Option<Format>) -> Result<()> {
    write(&formatted(report, format)?)
}

/// As JSON, whatever the format.
pub fn print_data(data: &impl Serialize) -> Result<()> {
    write(&as_json(data)?)
}

pub fn warn(warning: impl Display) {
    let mut text = Text::new(false);
    text.line(Tone::Warning.paint("warning: ") + warning);
    write_to_stderr(text);
}

fn as_json(data: &impl Serialize) -> Result<String> {
    Ok(escape_within_quotes(&serde_json::to_string_pretty(data)?) + "\n")
}

/// Writes to standard output, without colour unless that is a terminal that wants it.
pub fn write(text: &str) -> Result<()> {
    let mut out = anstream::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn write_to_stderr(text: Text) {
    // There is nowhere left to complain.
    anstream::stderr().write_all(text.finish().as_bytes()).ok();
}

fn formatted(report: &impl Report, format: Option<Format>) -> Result<String> {
    Ok(match format {
        Some(Format::Json) => as_json(report)?,
        Some(Format::Yaml) => escape_within_quotes(&serde_saphyr::to_string(report)?),
        Some(Format::Wide) | None => {
            let mut text = Text::new(format.is_some());
            report.render(&mut text);
            text.finish()
        }
    })
}

/// JSON lets some control characters through. They can only stand within quotes, where this escape means the same.
fn escape_within_quotes(document: &str) -> String {
    document.chars().fold(String::with_capacity(document.len()), |mut escaped, letter| {
        match letter != '\n' && letter.is_control() {
            true => escaped.push_str(&format!("\\u{:04x}", u32::from(letter))),
            false => escaped.push(letter),
        }
        escaped
    })
}

#[cfg(test)]
mod tests {
    use berth_model::Bytes;
    use serde_json::{Value, json};

    use super::*;

    #[derive(Serialize)]
    struct Sample {
        name: &'static str,
        size: Bytes,
    }

    impl Report for Sample {
        fn render(&self, text: &mut Text) {
            let mut table = Table::new(["NAME", "SIZE"]);
            table.row(crate::cells![self.name, self.size]);
            text.table(table);
        }
    }

    #[test]
    fn no_format_lets_a_control_character_through_and_data_survives() {
        let sample = Sample { name: "a\u{1b}[2J\u{9b}\u{7f}\r\tb", size: Bytes::mib(1536) };
        let [text, json, yaml] =
            [None, Some(Format::Json), Some(Format::Yaml)].map(|format| formatted(&sample, format).unwrap());
        for shown in [&text, &json, &yaml] {
            assert!(!shown.replace('\n', "").contains(char::is_control), "{shown:?}");
        }
        assert!(text.ends_with("   1.5Gi\n"), "{text}");
        let expected = json!({"name": sample.name, "size": 1536 << 20});
        assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), expected);
        assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), expected);
    }
}
