//! A table of labels or splits as text cells, with the place that each row came from.

mod grid;
mod header;

use std::{cmp::Reverse, collections::HashSet, path::Path};

use grid::{CELL_LIMIT, Content, Grid};
pub use header::Clues;
use milbench_core::{
    problem::{Problem, Result, list, read_bytes, suggest},
    spec::{Derive, Filter},
};

use crate::names::{base_name, slide_id};
use crate::values::{header_key, value_key};

const LIMIT_MB: u64 = 256;

pub struct Table {
    /// Its file, for messages.
    pub name: String,
    /// `1`, `2`, … if the file has none.
    pub header: Vec<String>,
    pub has_header: bool,
    pub rows: Vec<Row>,
    /// BLAKE3 of the file.
    pub checksum: String,
}

#[derive(Clone)]
pub struct Row {
    /// As in `labels.csv, line 4`.
    pub place: String,
    pub cells: Vec<String>,
}

impl Row {
    pub fn problem(&self, message: impl std::fmt::Display) -> Problem {
        Problem::new(format!("{}: {message}", self.place))
    }
}

impl Table {
    /// Tries each separator, or each sheet, for a row that `clues` recognise. The inner error says that none was found.
    pub fn read(path: &Path, clues: Clues) -> Result<std::result::Result<Self, Problem>> {
        let bytes = read_bytes(path, LIMIT_MB)?;
        let content = Content::new(path, &bytes)?;
        let grids = content.grids();
        let Some(start) = clues.start(&grids) else {
            let first = grids.first().and_then(|grid| grid.lines().next());
            let first = first.map_or("is empty".into(), |(_, cells)| format!("starts with {}", list(&cells)));
            return Ok(Err(Problem::in_file(path, format!("no known header and no known slide; the table {first}"))));
        };
        let (name, unit) = match grids[start.grid] {
            Grid::Text { .. } => (path.display().to_string(), "line"),
            Grid::Sheet { name, .. } => (format!("{} (sheet {name})", path.display()), "row"),
        };
        let row = |(number, cells)| Row { place: format!("{name}, {unit} {number}"), cells };
        let mut rows: Vec<Row> = grids[start.grid].lines().skip(start.above).map(row).collect();
        let header = if start.has_header {
            let header = rows.remove(0).cells;
            // Tables that were joined with `cat` repeat their header.
            rows.retain(|row| row.cells != header);
            header
        } else {
            (1..=rows[0].cells.len()).map(|number| number.to_string()).collect()
        };
        let has_it_too = |grid: &&Grid| {
            matches!(grid, Grid::Sheet { .. }) && grid.lines().take(20).any(|(_, cells)| cells == header)
        };
        if let Some(Grid::Sheet { name: other, .. }) = grids[start.grid + 1..].iter().find(has_it_too) {
            let problem = Problem::new(format!("{name}: the sheet {other} has the same header"));
            return Err(problem.hint("put all the rows on one sheet, or hide the sheet that is not meant").into());
        }
        let checksum = blake3::hash(&bytes).to_string();
        let mut table = Self { name, header, has_header: start.has_header, rows, checksum };
        table.square_up(matches!(content, Content::Text(_)))?;
        Ok(Ok(table))
    }

    /// In text, a cell too many means that the cells have shifted. In a sheet it is a remark beside the table.
    fn square_up(&mut self, is_text: bool) -> Result<()> {
        let width = self.header.len();
        if width.saturating_mul(self.rows.len()) > CELL_LIMIT {
            return Err(self.problem(format!("has more cells than the limit of {CELL_LIMIT}")).into());
        }
        let suspects = || self.rows.iter().filter(|_| is_text);
        if let Some(row) = suspects().find(|row| row.cells.iter().skip(width).any(|cell| !cell.is_empty())) {
            let message = format!("{} cells under {width} headers", row.cells.len());
            return Err(row.problem(message).hint("put quotes around a cell that holds the separator").into());
        }
        if let Some(row) = suspects().find(|row| row.cells.iter().any(|cell| looks_like_rows(cell, width))) {
            return Err(row.problem("a quote that is not closed swallows the rows below it").into());
        }
        self.rows.iter_mut().for_each(|row| row.cells.resize(width, String::new()));
        Ok(())
    }

    pub fn problem(&self, message: impl std::fmt::Display) -> Problem {
        Problem::new(format!("{}: {message}", self.name))
    }

    /// A row's place, less the file if that is this table's.
    pub fn short<'a>(&self, place: &'a str) -> &'a str {
        place.strip_prefix(&self.name).and_then(|rest| rest.strip_prefix(", ")).unwrap_or(place)
    }

    pub fn column(&self, column: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().map(move |row| row.cells[column].as_str())
    }

    /// pandas writes its row numbers under no header, and reads that back as `Unnamed: 0`.
    pub fn is_unnamed(&self, column: usize) -> bool {
        self.header[column].is_empty() || self.header[column].starts_with("Unnamed:")
    }

    pub fn distinct(&self, column: usize) -> HashSet<&str> {
        self.column(column).collect()
    }

    /// The column, other than the `label`'s, with the most different cells that name slides.
    /// It gives way to a near rival if it has no header or is the `patient`'s; any other near rival is a fault.
    pub fn column_of_slides(
        &self,
        is_slide: &dyn Fn(&str) -> bool,
        patient: Option<usize>,
        label: Option<usize>,
    ) -> Result<Option<usize>> {
        let columns = (0..self.header.len())
            .filter(|&column| Some(column) != label)
            .map(|column| (column, self.distinct(column)));
        let mostly_unique = columns.filter(|(_, cells)| 2 * cells.len() >= self.rows.len());
        let mut ranked: Vec<_> =
            mostly_unique.map(|(column, cells)| (column, cells.iter().filter(|cell| is_slide(cell)).count())).collect();
        let most = ranked.iter().map(|&(_, slides)| slides).max().unwrap_or(0);
        ranked.retain(|&(_, slides)| slides > 0 && 5 * slides >= 4 * most);
        let is_second_best = |column: usize| self.is_unnamed(column) || Some(column) == patient;
        ranked.sort_by_key(|&(column, slides)| (is_second_best(column), self.is_unnamed(column), Reverse(slides)));
        match ranked[..] {
            [(first, _), (rival, _), ..]
                if !is_second_best(rival)
                    && !self.column(first).map(slide_name).eq(self.column(rival).map(slide_name)) =>
            {
                let problem = self
                    .problem(format!("both `{}` and `{}` could be the slides", self.header[first], self.header[rival]));
                Err(problem.hint("head the right one `slide_id`, or name it in `columns.slide`").into())
            }
            _ => Ok(ranked.first().map(|&(column, _)| column)),
        }
    }

    /// The column under the first of `names` that the table has.
    pub fn find(&self, names: &[&str]) -> Result<Option<usize>> {
        let Some(column) = find_header(&self.header, names) else { return Ok(None) };
        let name = &self.header[column];
        let twins =
            (column + 1..self.header.len()).filter(|&other| header_key(&self.header[other]) == header_key(name));
        for twin in twins {
            if let Some(row) = self
                .rows
                .iter()
                .find(|row| !row.cells[twin].is_empty() && value_key(&row.cells[twin]) != value_key(&row.cells[column]))
            {
                return Err(row.problem(format!("two columns are called `{name}`, and they differ here")).into());
            }
        }
        Ok(Some(column))
    }

    /// Like [`Self::find`], for a column that the spec's `key` needs.
    pub fn require(&self, names: &[&str], key: &str) -> Result<usize> {
        self.find(names)?.ok_or_else(|| {
            let problem = self.problem(format!("no column `{}`", names.join("` or `")));
            problem.hint(format!("name it in `{key}`; {}", suggest(names[0], &self.header))).into()
        })
    }

    pub fn derive(&mut self, name: &str, rule: &Derive) -> Result<()> {
        let key = format!("derive.{name}");
        let source = self.require(&[&rule.from.0], &key)?;
        let pattern =
            regex_lite::Regex::new(&rule.pattern).map_err(|error| Problem::new(format!("{key}.match: {error}")))?;
        self.add_column(name, |row| {
            let captures = pattern.captures(&row.cells[source]);
            let found = captures.and_then(|groups| groups.get(1).or(groups.get(0))).map_or("", |part| part.as_str());
            let mapped = rule.map.iter().find(|(from, _)| value_key(&from.0) == value_key(found));
            mapped.map_or(found, |(_, to)| &to.0).to_owned()
        });
        Ok(())
    }

    /// The table's own column of that name, if it has one, gives way.
    pub fn add_column(&mut self, name: &str, cell: impl Fn(&Row) -> String) -> usize {
        self.header.iter_mut().filter(|own| header_key(own) == header_key(name)).for_each(String::clear);
        self.header.push(name.to_owned());
        for row in &mut self.rows {
            row.cells.push(cell(row));
        }
        self.header.len() - 1
    }

    /// For each row, whether it has one of the listed values in every column of `filter`.
    pub fn matching(&self, filter: &Filter, key: &str) -> Result<Vec<bool>> {
        let mut matches = vec![true; self.rows.len()];
        for (name, values) in filter {
            let column = self.require(&[&name.0], key)?;
            let cells: Vec<String> = self.rows.iter().map(|row| value_key(&row.cells[column])).collect();
            let wanted: Vec<String> = values.0.iter().map(|value| value_key(&value.0)).collect();
            // A mistyped value would otherwise shrink the cohort or the test set without a word.
            if let Some(absent) = wanted.iter().position(|value| !cells.contains(value)) {
                let present = std::collections::BTreeSet::from_iter(self.rows.iter().map(|row| &row.cells[column]));
                let value = &values.0[absent].0;
                let message = format!("`{key}` asks for `{value}` in column `{}`, but no row has it", name.0);
                return Err(self.problem(message).hint(suggest(value, &Vec::from_iter(present))).into());
            }
            matches.iter_mut().zip(&cells).for_each(|(matched, cell)| *matched &= wanted.contains(cell));
        }
        Ok(matches)
    }
}

fn slide_name(cell: &str) -> &str {
    base_name(slide_id(cell))
}

/// Whether a quoted cell runs over lines that would be whole rows of the table.
fn looks_like_rows(cell: &str, width: usize) -> bool {
    let is_row = |line: &str| [',', ';', '\t'].iter().any(|&separator| line.split(separator).count() == width);
    let below = || cell.lines().skip(1).filter(|line| !line.trim().is_empty());
    2 * below().filter(|line| is_row(line)).count() > below().count()
}

fn find_header(header: &[String], names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| header.iter().position(|cell| header_key(cell) == header_key(name)))
}
