//! The results table, as aligned Markdown.

use milbench_core::{problem::plain, task::metrics::Metric};
use unicode_width::UnicodeWidthStr;

use crate::{Results, RowResults, notes, results::Spread};

const UNDEFINED: &str = "n/a";

pub fn markdown(text: &str) -> String {
    let mut escaped = String::new();
    for character in plain(text).chars() {
        if r"\`*_[]<>|&~$".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

pub fn render(results: &Results, escape: fn(&str) -> String) -> String {
    let column = |header: &str, cell: &dyn Fn(&RowResults) -> Option<String>| -> Vec<String> {
        let cells = results.rows.iter().map(|row| cell(row).unwrap_or_else(|| UNDEFINED.into()));
        std::iter::once(header.to_owned()).chain(cells).collect()
    };
    let mut columns = vec![column("Method", &|row| Some(escape(&label(row))))];
    columns.extend(Metric::ALL.map(|metric| column(&heading(metric), &|row| mean_and_sd(results.spread(row, metric)))));
    if results.rows.iter().any(|row| row.timing.is_some()) {
        columns.push(column("Train s", &|row| row.seconds().map(|timing| three_digits(timing.train_s))));
        columns.push(column("Infer s", &|row| row.seconds().map(|timing| three_digits(timing.infer_s))));
    }
    columns.push(column("MACs", &|row| row.size().map(|size| with_unit(size.macs))));
    columns.push(column("Executed", &|row| row.size().map(|size| with_unit(size.macs_executed))));
    columns.push(column("Params", &|row| row.size().map(|size| with_commas(size.params))));

    let mut text = format!("# {}\n\n", escape(&notes::title(results)));
    for line in notes::warnings(results) {
        text += &format!("{}\n\n", escape(&line));
    }
    text += &align(&columns);
    text += "\n";
    for note in notes::footnotes(results) {
        text += &format!("- {}\n", escape(&note));
    }
    text
}

/// The row's name, and its failures if it has any.
pub fn label(row: &RowResults) -> String {
    match row.failed() {
        0 => row.name.clone(),
        failed => format!("{} ({failed} of {} runs failed)", row.name, row.trials.len()),
    }
}

pub fn heading(metric: Metric) -> String {
    format!("{} {}", metric.key().to_uppercase(), if metric.higher_is_better() { "↑" } else { "↓" })
}

/// The first column to the left, the others to the right.
pub fn align(columns: &[Vec<String>]) -> String {
    let mut lines = vec![String::from("|"); columns[0].len() + 1];
    for (index, cells) in columns.iter().enumerate() {
        let width = cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
        let pad = |cell: &String| {
            let gap = " ".repeat(width - cell.width());
            if index == 0 { format!(" {cell}{gap} |") } else { format!(" {gap}{cell} |") }
        };
        let mut padded: Vec<String> = cells.iter().map(pad).collect();
        padded.insert(1, format!("{}{}|", "-".repeat(width + 1), if index == 0 { '-' } else { ':' }));
        lines.iter_mut().zip(padded).for_each(|(line, cell)| *line += &cell);
    }
    lines.join("\n") + "\n"
}

fn mean_and_sd(Spread { mean, sd }: Spread) -> Option<String> {
    Some(format!("{:.3}{}", mean?, sd.map(|sd| format!(" ± {sd:.3}")).unwrap_or_default()))
}

fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}

fn with_unit(number: u64) -> String {
    match [(1e12, "T"), (1e9, "G"), (1e6, "M")].into_iter().find(|&(size, _)| number as f64 >= size) {
        Some((size, unit)) => format!("{:.2}{unit}", number as f64 / size),
        None => with_commas(number),
    }
}

pub fn with_commas(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", with_commas(number / 1000), number % 1000) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_in_the_paper() {
        assert_eq!([1024, 1_317_121_024, 50_307_031_552].map(with_unit), ["1,024", "1.32G", "50.31G"]);
        assert_eq!(with_commas(1_005_033), "1,005,033");
        assert_eq!([9.204, 123.4, 0.004_567].map(three_digits), ["9.20", "123", "0.00457"]);
    }
}
