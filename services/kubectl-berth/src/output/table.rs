//! Columns as kubectl prints them.

use super::Line;

const GAP: usize = 3;

/// A row of a [`Table`], from anything that can be displayed.
#[macro_export]
macro_rules! cells {
    ($($cell:expr),* $(,)?) => { vec![$($crate::output::Line::from($cell)),*] };
}

pub struct Table {
    rows: Vec<Vec<Line>>,
    indent: usize,
}

impl Table {
    /// A row's cells beyond the last heading are left out.
    pub fn new(headings: impl IntoIterator<Item = impl Into<Line>>) -> Self {
        Self { rows: vec![headings.into_iter().map(Into::into).collect()], indent: 0 }
    }

    pub fn indent(self, indent: usize) -> Self {
        Self { indent, ..self }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Into<Line>>) {
        self.rows.push(cells.into_iter().take(self.rows[0].len()).map(Into::into).collect());
    }

    pub(super) fn into_lines(self) -> impl Iterator<Item = Line> {
        let widest = |column| self.rows.iter().filter_map(|row| row.get(column)).map(|cell: &Line| cell.width).max();
        let widths = Vec::from_iter((0..self.rows[0].len()).filter_map(widest));
        self.rows.into_iter().map(move |row| {
            row.into_iter().zip(&widths).fold(Line::from(" ".repeat(self.indent)), |line, (cell, width)| {
                let padding = " ".repeat(width - cell.width + GAP);
                line + cell + padding
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::{Text, Tone};

    #[test]
    fn colour_takes_no_room() {
        let (mut table, mut text) = (Table::new(["A", "B"]).indent(1), Text::new(false));
        table.row(cells![Tone::Bad.paint("██"), 1, "left out"]);
        text.table(table);
        assert_eq!(text.finish(), " A    B\n \u{1b}[31m██\u{1b}[0m   1\n");
    }
}
