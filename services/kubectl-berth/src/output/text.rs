//! Text for a terminal. Whatever enters it has its control characters escaped.

use std::{fmt::Display, ops::Add};

use anstyle::{AnsiColor, Style};

use super::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Good,
    Warning,
    Bad,
    Dim,
    Strong,
}

impl Tone {
    pub fn paint(self, value: impl Display) -> Line {
        let style = match self {
            Self::Good => AnsiColor::Green.on_default(),
            Self::Warning => AnsiColor::Yellow.on_default(),
            Self::Bad => AnsiColor::Red.on_default(),
            Self::Dim => Style::new().dimmed(),
            Self::Strong => Style::new().bold(),
        };
        let Line { styled, width } = value.into();
        Line { styled: if width == 0 { styled } else { format!("{style}{styled}{style:#}") }, width }
    }
}

/// A line, or part of one.
#[derive(Clone, Debug, Default)]
pub struct Line {
    styled: String,
    pub(super) width: usize,
}

impl<T: Display> From<T> for Line {
    fn from(value: T) -> Self {
        let mut styled = String::new();
        for letter in value.to_string().chars() {
            let reorders_text = matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            match letter.is_control() || reorders_text {
                true => styled.extend(letter.escape_default()),
                false => styled.push(letter),
            }
        }
        Self { width: styled.chars().count(), styled }
    }
}

impl<T: Into<Line>> Add<T> for Line {
    type Output = Self;

    fn add(self, more: T) -> Self {
        let more = more.into();
        Self { styled: self.styled + &more.styled, width: self.width + more.width }
    }
}

pub struct Text {
    styled: String,
    is_wide: bool,
}

impl Text {
    pub fn new(is_wide: bool) -> Self {
        Self { styled: String::new(), is_wide }
    }

    /// Whether `-o wide` asks for every row and column.
    pub fn is_wide(&self) -> bool {
        self.is_wide
    }

    pub fn line(&mut self, line: impl Into<Line>) {
        self.styled.push_str(line.into().styled.trim_end());
        self.styled.push('\n');
    }

    /// Ends a paragraph, if one is open.
    pub fn blank(&mut self) {
        if !self.styled.is_empty() && !self.styled.ends_with("\n\n") {
            self.styled.push('\n');
        }
    }

    /// Begins a paragraph.
    pub fn heading(&mut self, heading: impl Display) {
        self.blank();
        self.line(Tone::Strong.paint(heading));
    }

    pub fn table(&mut self, table: Table) {
        table.into_lines().for_each(|line| self.line(line));
    }

    /// With its colours' escape sequences.
    pub fn finish(self) -> String {
        self.styled
    }
}
