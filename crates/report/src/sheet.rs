//! Writing CSV.

use std::fmt::{Display, Write};

use anyhow::Result;
use milbench_stats::{Difference, Interval};

/// Builds a table cell by cell.
pub struct Sheet {
    writer: csv::Writer<Vec<u8>>,
    cell: String,
}

impl Sheet {
    pub fn new(header: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut sheet = Self::continuation();
        sheet.writer.write_record(header)?;
        Ok(sheet)
    }

    /// Rows without a header.
    pub fn continuation() -> Self {
        Self { writer: csv::Writer::from_writer(Vec::new()), cell: String::new() }
    }

    /// Users' text. A leading apostrophe keeps a spreadsheet from running it as a formula.
    pub fn text(&mut self, text: &str) -> Result<&mut Self> {
        let formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err();
        self.number(format_args!("{}{text}", if formula { "'" } else { "" }))
    }

    pub fn number(&mut self, number: impl Display) -> Result<&mut Self> {
        self.cell.clear();
        write!(self.cell, "{number}")?;
        self.writer.write_field(&self.cell)?;
        Ok(self)
    }

    pub fn optional(&mut self, number: Option<impl Display>) -> Result<&mut Self> {
        self.number(number.map(|number| number.to_string()).unwrap_or_default())
    }

    /// Unlike `Display`, this writes 1e-40 with an exponent.
    pub fn small(&mut self, number: f64) -> Result<&mut Self> {
        self.number(format_args!("{number:?}"))
    }

    pub fn interval(&mut self, interval: Option<Interval>) -> Result<&mut Self> {
        self.optional(interval.map(|interval| interval.low))?.optional(interval.map(|interval| interval.high))
    }

    /// With its interval and its p.
    pub fn difference(&mut self, Difference { value, interval, p }: Difference) -> Result<&mut Self> {
        self.small(value)?.interval(Some(interval))?.small(p)
    }

    pub fn end_row(&mut self) -> Result<()> {
        Ok(self.writer.write_record(None::<&[u8]>)?)
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        Ok(self.writer.into_inner()?)
    }
}

/// Headers, from words between spaces.
pub fn names(names: &str) -> impl Iterator<Item = String> {
    names.split(' ').map(String::from)
}
