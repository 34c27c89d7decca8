//! A file as rows of text cells, before it is known which row is the header.

use std::{collections::BTreeSet, io::Cursor, path::Path};

use calamine::{Data, Reader, SheetType, SheetVisible, Xlsx, XlsxError};
use milbench_core::problem::{Problem, Result, decode};
use unicode_normalization::UnicodeNormalization;

/// Empty cells count, so a file can hold far more than its size suggests.
pub const CELL_LIMIT: usize = 1 << 24;

/// A line's or a sheet row's number, and its cells.
pub type Line = (u64, Vec<String>);

/// One way to read a file.
pub enum Grid<'a> {
    Text { text: &'a str, separator: u8 },
    Sheet { name: &'a str, lines: &'a [Line] },
}

impl Grid<'_> {
    /// Those that are not blank.
    pub fn lines(&self) -> Box<dyn Iterator<Item = Line> + '_> {
        let lines: Box<dyn Iterator<Item = Line>> = match *self {
            Self::Text { text, separator } => Box::new(text_lines(text, separator)),
            Self::Sheet { lines, .. } => Box::new(lines.iter().cloned()),
        };
        Box::new(lines.filter(|(_, cells)| cells.iter().any(|cell| !cell.is_empty())))
    }
}

pub enum Content {
    Text(String),
    Sheets(Vec<(String, Vec<Line>)>),
}

impl Content {
    pub fn new(path: &Path, bytes: &[u8]) -> Result<Self> {
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "xlsx" | "xlsm" => sheets(bytes).map(Self::Sheets).map_err(|error| {
                Problem::in_file(path, format!("cannot be read as a workbook: {error}")).hint("save it as CSV").into()
            }),
            "xls" | "ods" | "numbers" => Err(Problem::in_file(path, "is a kind of spreadsheet that cannot be read")
                .hint("save it as .xlsx or CSV")
                .into()),
            _ => decode(path, bytes).map(Self::Text),
        }
    }

    /// Each separator, or each sheet.
    pub fn grids(&self) -> Vec<Grid<'_>> {
        match self {
            Self::Text(text) => [b',', b';', b'\t'].map(|separator| Grid::Text { text, separator }).into(),
            Self::Sheets(sheets) => sheets.iter().map(|(name, lines)| Grid::Sheet { name, lines }).collect(),
        }
    }
}

/// Trimmed, and with composed accents.
fn clean(cell: &str) -> String {
    cell.trim().nfc().collect()
}

fn text_lines(text: &str, separator: u8) -> impl Iterator<Item = Line> {
    let reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let (mut counted, mut line) = (0, 1);
    // Flexible records of valid text in memory cannot fail to parse.
    reader.into_records().flatten().map(move |record| {
        // The reader's own position lies before any blank lines, and before the second half of a CRLF.
        let position = record.position().map_or(counted, |position| position.byte() as usize);
        let start = text.len() - text[position..].trim_start_matches(['\r', '\n']).len();
        line += text[counted..start].matches('\n').count() as u64;
        counted = start;
        (line, record.iter().map(clean).collect())
    })
}

/// The visible sheets, cell by cell: calamine's whole-sheet reader allocates the rectangle around all the cells.
fn sheets(bytes: &[u8]) -> std::result::Result<Vec<(String, Vec<Line>)>, XlsxError> {
    let (mut workbook, mut sheets, mut held) = (Xlsx::new(Cursor::new(bytes))?, Vec::new(), 0);
    let all = workbook.sheets_metadata().to_vec().into_iter();
    for sheet in all.filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible) {
        let (mut reader, mut cells) = (workbook.worksheet_cells_reader(&sheet.name)?, Vec::new());
        let too_many = || XlsxError::Unexpected("it has more cells than the limit of 16 million");
        while let Some(cell) = reader.next_cell()? {
            let text = clean(&Data::from(cell.get_value().clone()).to_string());
            held += 1 + text.len() / 32;
            cells.extend((!text.is_empty()).then(|| (cell.get_position(), text)));
            (held <= CELL_LIMIT).then_some(()).ok_or_else(too_many)?;
        }
        // Columns without any text are left out, so that a stray cell far to the right widens nothing.
        let columns = Vec::from_iter(cells.iter().map(|&((_, column), _)| column).collect::<BTreeSet<u32>>());
        let mut lines = Vec::new();
        for row in cells.chunk_by_mut(|a, b| a.0.0 == b.0.0) {
            let place = |column: u32| columns.partition_point(|&other| other < column);
            let mut line =
                vec![String::new(); row.iter().map(|&((_, column), _)| place(column) + 1).max().unwrap_or(0)];
            held += line.len() - row.len().min(line.len());
            (held <= CELL_LIMIT).then_some(()).ok_or_else(too_many)?;
            row.iter_mut().for_each(|((_, column), text)| line[place(*column)] = std::mem::take(text));
            lines.push((u64::from(row[0].0.0) + 1, line));
        }
        sheets.push((sheet.name, lines));
    }
    Ok(sheets)
}
