//! The lines of a CSV file of numbers. A number is parsed where it stands, without splitting its line into cells first.

use std::{
    io::{BufRead, BufReader, Read},
    ops::Range,
};

use anyhow::{Result, anyhow, ensure};

use super::{
    Rows,
    extent::{Extent, Stored},
};

/// Above the longest line of the widest bag.
const LINE_LIMIT: u64 = 4 << 20;

pub fn number(cell: &str) -> Option<f64> {
    fast_float2::parse(cell).ok()
}

pub struct Lines {
    reader: BufReader<Stored>,
    line: Vec<u8>,
    /// That of the first line.
    separator: Option<u8>,
    pub number: u64,
    /// Where the line is in the extent.
    pub bytes: Range<u64>,
}

impl Lines {
    pub fn new(extent: &Extent, lines_before: u64) -> Self {
        let reader = BufReader::with_capacity(extent.size().min(1 << 16) as usize, extent.stored());
        Self { reader, line: Vec::new(), separator: None, number: lines_before, bytes: 0..0 }
    }

    /// Goes to the next line that is not blank. False at the end.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            self.line.clear();
            let length = (&mut self.reader).take(LINE_LIMIT).read_until(b'\n', &mut self.line)? as u64;
            (self.number, self.bytes) = (self.number + 1, self.bytes.end..self.bytes.end + length);
            ensure!(length < LINE_LIMIT, "line {}: is longer than the limit of {LINE_LIMIT} bytes", self.number);
            if self.line.starts_with("\u{feff}".as_bytes()) {
                self.line.drain(..3);
            }
            if length == 0 || self.line.iter().any(|byte| !b",;\t \r\n".contains(byte)) {
                self.separator
                    .get_or_insert_with(|| b";\t".iter().copied().find(|one| self.line.contains(one)).unwrap_or(b','));
                return Ok(length > 0);
            }
        }
    }

    fn separator(&self) -> u8 {
        self.separator.unwrap_or(b',')
    }

    /// The first `count` cells, without quotes.
    pub fn cells(&self, count: usize) -> Vec<String> {
        let text = |cell: &[u8]| String::from_utf8_lossy(cell).trim().trim_matches('"').to_owned();
        self.line.split(|&byte| byte == self.separator()).take(count).map(text).collect()
    }

    /// Fills `values` from the cells that are `wanted`, which has an entry for every cell.
    pub fn parse(&self, wanted: &[bool], values: &mut [f32]) -> Result<()> {
        let (separator, mut values, mut rest) = (self.separator(), values.iter_mut(), Some(self.line.as_slice()));
        for (column, &is_wanted) in wanted.iter().enumerate() {
            let Some(text) = rest else { return Err(self.fault(wanted, column)) };
            let (value, end) = match fast_float2::parse_partial::<f64, _>(text) {
                Ok((value, end)) if text.get(end) == Some(&separator) => (Some(value), end),
                // The line's last cell, or one with spaces or quotes.
                _ => {
                    let end = text.iter().position(|&byte| byte == separator).unwrap_or(text.len());
                    (str::from_utf8(&text[..end]).ok().and_then(|cell| number(cell.trim().trim_matches('"'))), end)
                }
            };
            if is_wanted && let Some(place) = values.next() {
                *place = value.ok_or_else(|| self.fault(wanted, column))? as f32;
            }
            rest = text.get(end + 1..);
        }
        rest.map_or(Ok(()), |_| Err(self.fault(wanted, 0)))
    }

    #[cold]
    fn fault(&self, wanted: &[bool], column: usize) -> anyhow::Error {
        let cells = self.cells(usize::MAX);
        if cells.len() != wanted.len() {
            return anyhow!("line {}: {} cells, where the first has {}", self.number, cells.len(), wanted.len());
        }
        let cell: String = cells[column].chars().take(40).collect();
        anyhow!("line {}, cell {}: `{cell}` is not a number", self.number, column + 1)
    }

    /// Adds this line as a patch.
    pub fn write_line(&self, rows: &mut Rows, wanted: &[bool]) -> Result<()> {
        let dim = rows.announce(&[1, wanted.iter().filter(|&&is_wanted| is_wanted).count() as u64])?.dim;
        self.parse(wanted, rows.next(dim)?)
    }

    pub fn write_rest(&mut self, rows: &mut Rows, wanted: &[bool]) -> Result<()> {
        while self.advance()? {
            self.write_line(rows, wanted)?;
        }
        Ok(())
    }
}
