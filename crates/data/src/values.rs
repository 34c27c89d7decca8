//! When two cells of a table mean the same.

/// `Slide ID`, `slide-id` and `slide_id` are one header.
pub fn header_key(name: &str) -> String {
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
