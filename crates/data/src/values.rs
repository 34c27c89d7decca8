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

/// Makes two rows of one slide or patient into one, whichever comes first.
pub fn merge_cells(cells: &mut [String], others: &[String]) {
    for (cell, other) in cells.iter_mut().zip(others).filter(|(cell, other)| value_key(cell) != value_key(other)) {
        *cell = if is_blank(cell) {
            other
        } else if is_blank(other) {
            &*cell
        } else {
            "(mixed)"
        }
        .to_owned();
    }
}
