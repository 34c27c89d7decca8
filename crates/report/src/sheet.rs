//! Writing CSV.

use std::fmt::Display;

use anyhow::Result;

/// Builds a table cell by cell.
pub struct Sheet(csv::Writer<Vec<u8>>);

impl Sheet {
    pub fn new(header: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(header)?;
        Ok(Self(writer))
    }

    /// Users' text. A leading apostrophe keeps a spreadsheet from running it as a formula.
    pub fn text(&mut self, text: &str) -> Result<&mut Self> {
        let formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err();
        self.number(format_args!("{}{text}", if formula { "'" } else { "" }))
    }

    pub fn number(&mut self, number: impl Display) -> Result<&mut Self> {
        self.0.write_field(number.to_string())?;
        Ok(self)
    }

    pub fn optional(&mut self, number: Option<impl Display>) -> Result<&mut Self> {
        self.number(number.map(|number| number.to_string()).unwrap_or_default())
    }

    pub fn end_row(&mut self) -> Result<()> {
        Ok(self.0.write_record(None::<&[u8]>)?)
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        Ok(self.0.into_inner()?)
    }
}

/// Headers, from words between spaces.
pub fn names(names: &str) -> impl Iterator<Item = String> {
    names.split(' ').map(String::from)
}
