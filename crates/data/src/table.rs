//! A label table as text cells, with the line that each row came from.

use std::path::{Path, PathBuf};

use milbench_core::{
    problem::{Problem, Result, list, suggest},
    spec::{Derive, Filter},
};
use unicode_normalization::UnicodeNormalization;

/// How many rows of titles or comments may stand above the header.
const HEADER_SEARCH_ROWS: usize = 20;

pub struct Table {
    pub path: PathBuf,
    pub header: Vec<String>,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub line: u64,
    pub cells: Vec<String>,
}

impl Table {
    /// The header is the first row that has one of `slide_headers`, under whichever separator gives it one.
    pub fn parse(path: &Path, text: &str, slide_headers: &[&str]) -> Result<Self> {
        let is_header = |row: &Row| row.cells.len() > 1 && find_header(&row.cells, slide_headers).is_some();
        let found = [b',', b';', b'\t'].into_iter().find_map(|separator| {
            Some((separator, rows(text, separator).take(HEADER_SEARCH_ROWS).position(|row| is_header(&row))?))
        });
        let Some((separator, above)) = found else {
            let first =
                rows(text, b',').next().map_or("is empty".into(), |row| format!("starts with {}", list(&row.cells)));
            let message = format!("no header with a slide column ({}); the table {first}", slide_headers.join(", "));
            let hint =
                "start the table with `slide_id,case_id,label`, or name your headers with --set columns.slide=NAME";
            return Err(Problem::in_file(path, message).hint(hint).into());
        };
        let mut rows: Vec<Row> = rows(text, separator).skip(above).collect();
        let mut table = Self { path: path.to_owned(), header: rows.remove(0).cells, rows };
        // Tables that were joined with `cat` repeat their header.
        table.rows.retain(|row| row.cells != table.header);
        table.square_up()?;
        Ok(table)
    }

    fn square_up(&mut self) -> Result<()> {
        let width = self.header.len();
        if let Some(row) = self.rows.iter().find(|row| row.cells.iter().skip(width).any(|cell| !cell.is_empty())) {
            let message = format!("{} cells under {width} headers", row.cells.len());
            return Err(self.problem(row, message).hint("put quotes around a cell that holds the separator").into());
        }
        if let Some(row) = self.rows.iter().find(|row| row.cells.iter().any(|cell| looks_like_rows(cell, width))) {
            return Err(self.problem(row, "a quote that is not closed swallows the rows below it").into());
        }
        self.rows.iter_mut().for_each(|row| row.cells.resize(width, String::new()));
        Ok(())
    }

    pub fn problem(&self, row: &Row, message: impl std::fmt::Display) -> Problem {
        Problem::new(format!("{}, line {}: {message}", self.path.display(), row.line))
    }

    /// The column under the first of `names` that the table has.
    pub fn find(&self, names: &[&str]) -> Result<Option<usize>> {
        let Some(column) = find_header(&self.header, names) else { return Ok(None) };
        let name = &self.header[column];
        let twins =
            (column + 1..self.header.len()).filter(|&other| header_key(&self.header[other]) == header_key(name));
        for twin in twins {
            if let Some(row) = self.rows.iter().find(|row| row.cells.get(twin) != row.cells.get(column)) {
                return Err(self.problem(row, format!("two columns are called `{name}`, and they differ here")).into());
            }
        }
        Ok(Some(column))
    }

    /// Like [`Self::find`], for a column that the spec's `key` needs.
    pub fn require(&self, names: &[&str], key: &str) -> Result<usize> {
        self.find(names)?.ok_or_else(|| {
            let problem = Problem::in_file(&self.path, format!("no column `{}`", names.join("` or `")));
            problem.hint(format!("name it in `{key}`; {}", suggest(names[0], &self.header))).into()
        })
    }

    pub fn derive(&mut self, name: &str, rule: &Derive) -> Result<()> {
        let key = format!("derive.{name}");
        let source = self.require(&[&rule.from.0], &key)?;
        let pattern =
            regex_lite::Regex::new(&rule.pattern).map_err(|error| Problem::new(format!("{key}.match: {error}")))?;
        // The table's own column of that name, if it has one, gives way.
        while let Some(shadowed) = find_header(&self.header, &[name]) {
            self.header[shadowed].clear();
        }
        self.header.push(name.to_owned());
        for row in &mut self.rows {
            let captures = pattern.captures(&row.cells[source]);
            let found = captures.and_then(|groups| groups.get(1).or(groups.get(0))).map_or("", |part| part.as_str());
            let mapped = rule.map.iter().find(|(from, _)| value_key(&from.0) == value_key(found));
            row.cells.push(mapped.map_or(found, |(_, to)| &to.0).to_owned());
        }
        Ok(())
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
                return Err(Problem::in_file(&self.path, message)
                    .hint(suggest(value, &Vec::from_iter(present)))
                    .into());
            }
            matches.iter_mut().zip(&cells).for_each(|(matched, cell)| *matched &= wanted.contains(cell));
        }
        Ok(matches)
    }
}

/// The rows that are not blank, with trimmed cells and composed accents.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let (mut counted, mut line) = (0, 1);
    // Flexible records of valid text in memory cannot fail to parse.
    let rows = reader.into_records().flatten().map(move |record| {
        // The reader's own position lies before any blank lines, and before the second half of a CRLF.
        let position = record.position().map_or(counted, |position| position.byte() as usize);
        let start = text.len() - text[position..].trim_start_matches(['\r', '\n']).len();
        line += text[counted..start].matches('\n').count() as u64;
        counted = start;
        Row { line, cells: record.iter().map(|cell| cell.trim().nfc().collect()).collect() }
    });
    rows.filter(|row| row.cells.iter().any(|cell| !cell.is_empty()))
}

/// Whether a quoted cell runs over lines that would be whole rows of the table.
fn looks_like_rows(cell: &str, width: usize) -> bool {
    let is_row = |line: &str| [',', ';', '\t'].iter().any(|&separator| line.split(separator).count() == width);
    cell.contains('\n') && cell.lines().skip(1).all(is_row)
}

fn find_header(header: &[String], names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| header.iter().position(|cell| header_key(cell) == header_key(name)))
}

/// `Slide ID`, `slide-id` and `slide_id` are one header.
fn header_key(name: &str) -> String {
    name.to_lowercase().replace([' ', '\u{a0}', '_', '-'], "")
}

/// `1.0` and `1.0e+00` as `1`: whole numbers gain such tails in pandas, NumPy and spreadsheets.
pub fn without_zero_decimals(cell: &str) -> String {
    match cell.parse::<f64>() {
        Ok(number) if cell.contains('.') && number.fract() == 0.0 && number.abs() < 1e15 => (number as i64).to_string(),
        _ => cell.to_owned(),
    }
}

/// What two cells share when they mean the same label, patient or site.
pub fn value_key(cell: &str) -> String {
    without_zero_decimals(cell).to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Whether a cell is one of the usual ways to write "unknown".
pub fn is_blank(cell: &str) -> bool {
    ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"].contains(&cell.to_lowercase().as_str())
}
