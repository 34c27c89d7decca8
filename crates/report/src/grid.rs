//! A table of plain text, before it is set as Markdown, LaTeX or HTML.

use unicode_width::UnicodeWidthStr;

pub struct Section {
    pub title: String,
    pub grid: Grid,
    pub notes: Vec<String>,
}

/// The first column is set to the left, and the others to the right.
pub struct Grid {
    /// Headings over the columns after the first, each with how many it spans. There may be none.
    pub groups: Vec<(String, usize)>,
    pub header: Vec<String>,
    pub lines: Vec<Line>,
}

pub struct Line {
    /// Whether there is a rule above it.
    pub is_ruled: bool,
    pub cells: Vec<Cell>,
}

#[derive(Default)]
pub struct Cell {
    pub text: String,
    pub is_best: bool,
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self { text, is_best: false }
    }
}

pub type Escape = fn(&str) -> String;

impl Grid {
    pub fn new(header: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { groups: Vec::new(), header: header.into_iter().map(Into::into).collect(), lines: Vec::new() }
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.lines.push(Line { is_ruled: false, cells: cells.into_iter().map(Cell::from).collect() });
    }

    /// As Markdown whose columns line up.
    pub fn aligned(&self, escape: Escape) -> String {
        let blank = |count: usize| vec![String::new(); count];
        let above = self.groups.iter().flat_map(|(name, span)| [escape(name)].into_iter().chain(blank(span - 1)));
        let mut lines = Vec::from_iter((!self.groups.is_empty()).then(|| blank(1).into_iter().chain(above).collect()));
        lines.push(self.header.iter().map(|text| escape(text)).collect::<Vec<_>>());
        for Line { is_ruled, cells } in &self.lines {
            lines.extend(is_ruled.then(|| blank(cells.len())));
            lines.push(cells.iter().map(|cell| escape(&cell.text)).collect());
        }
        let widths =
            (0..self.header.len()).map(|column| lines.iter().map(|cells| cells[column].width()).max().unwrap_or(0));
        let widths = Vec::from_iter(widths.enumerate());
        let pad = |(cell, &(column, width)): (&String, &(usize, usize))| {
            let gap = " ".repeat(width - cell.width());
            if column == 0 { format!(" {cell}{gap} |") } else { format!(" {gap}{cell} |") }
        };
        let mut lines =
            Vec::from_iter(lines.iter().map(|cells| cells.iter().zip(&widths).map(pad).collect::<String>()));
        let rule = |&(column, width): &(usize, usize)| {
            format!("{}{}|", "-".repeat(width + 1), if column == 0 { '-' } else { ':' })
        };
        lines.insert(1, widths.iter().map(rule).collect());
        lines.iter().map(|line| format!("|{line}\n")).collect()
    }
}

/// The first section is the document's own: it has the title, and the `warnings` go under that.
pub fn markdown(sections: &[Section], warnings: &[String], escape: Escape) -> String {
    let mut text = String::new();
    for (place, Section { title, grid, notes }) in sections.iter().enumerate() {
        text += &format!("{} {}\n\n", if place == 0 { "#" } else { "\n##" }, escape(title));
        text.extend(warnings.iter().filter(|_| place == 0).map(|line| escape(line) + "\n\n"));
        text += &(grid.aligned(escape) + "\n");
        text.extend(notes.iter().map(|note| format!("- {}\n", escape(note))));
    }
    text
}
