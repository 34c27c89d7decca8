//! The results table, as aligned Markdown: a group of columns for each cohort, and for each kind of inference if asked.

use std::collections::{HashMap, HashSet};

use crate::{
    Results, RowResults, notes, published,
    text::{UNDEFINED, align, heading, mean_and_sd, three_digits, with_commas, with_unit},
};

type Escape = fn(&str) -> String;

/// Columns under one heading.
struct Group<'a> {
    name: String,
    rows: HashMap<&'a str, &'a RowResults>,
}

/// The row's name, and its failures if it has any.
pub fn label(row: &RowResults) -> String {
    match row.failed() {
        0 => row.name.clone(),
        failed => format!("{} ({failed} of {} runs failed)", row.name, row.trials.len()),
    }
}

fn line_of<'a>(results: &Results, row: &'a RowResults) -> &'a str {
    if results.layout.across.is_some() { &row.trained_as } else { &row.name }
}

fn groups(parts: &[Results]) -> Vec<Group<'_>> {
    let mut groups = Vec::<Group>::new();
    for (results, row) in parts.iter().flat_map(|results| results.rows.iter().map(move |row| (results, row))) {
        let inference = results
            .layout
            .across
            .map(|_| row.settings().monte_carlo().map_or("Whole bags".into(), |mc| format!("MC K={}", mc.samples)));
        let cohort = (parts.len() > 1).then(|| results.cohort.clone());
        let name = cohort.into_iter().chain(inference).collect::<Vec<_>>().join(", ");
        let place = groups.iter().position(|group| group.name == name).unwrap_or(groups.len());
        groups.extend((place == groups.len()).then(|| Group { name, rows: HashMap::new() }));
        groups[place].rows.insert(line_of(results, row), row);
    }
    groups
}

pub fn render(parts: &[Results], escape: Escape) -> String {
    let mut text = format!("# {}\n\n", escape(&notes::title(parts)));
    for line in notes::warnings(parts) {
        text += &format!("{}\n\n", escape(&line));
    }
    text += &(align(&columns(parts, escape)) + "\n");
    for note in notes::footnotes(parts) {
        text += &format!("- {}\n", escape(&note));
    }
    text + &published::render(parts, escape)
}

fn columns(parts: &[Results], escape: Escape) -> Vec<Vec<String>> {
    let (layout, groups, mut seen) = (&parts[0].layout, groups(parts), HashSet::new());
    let names = parts.iter().flat_map(|results| results.rows.iter().map(|row| line_of(results, row)));
    // `None` is a rule.
    let mut lines: Vec<Option<&str>> = Vec::new();
    for name in names.filter(|name| seen.insert(*name)) {
        let is_ruled = !lines.is_empty() && layout.rules.iter().any(|rule| rule.0 == name);
        lines.extend(is_ruled.then_some(None).into_iter().chain([Some(name)]));
    }
    let is_grouped = groups.len() > 1;
    let column = |above: &str, header: &str, cell: &dyn Fn(&str) -> String| -> Vec<String> {
        let headers = is_grouped.then(|| escape(above)).into_iter().chain([header.to_owned()]);
        headers.chain(lines.iter().map(|line| line.map(cell).unwrap_or_default())).collect()
    };

    let name = |line: &str| escape(&if is_grouped { line.to_owned() } else { label(groups[0].rows[line]) });
    let mut columns = vec![column("", "Method", &name)];
    for group in &groups {
        let first = columns.len();
        let mut add = |header: &str, cell: &dyn Fn(&RowResults) -> Option<String>| {
            let is_first = columns.len() == first;
            let cell = |line: &str| {
                let Some(row) = group.rows.get(line) else { return String::new() };
                let failed = Some(row.failed()).filter(|&failed| failed > 0 && is_grouped && is_first);
                let failed = failed.map(|failed| format!("({failed} of {} runs failed) ", row.trials.len()));
                failed.unwrap_or_default() + &cell(row).unwrap_or_else(|| UNDEFINED.into())
            };
            columns.push(column(if is_first { &group.name } else { "" }, header, &cell));
        };
        for &metric in &layout.metrics {
            add(&heading(metric), &|row| mean_and_sd(row.spread(metric)));
        }
        if group.rows.values().any(|row| row.timing.is_some()) {
            add("Train s", &|row| row.seconds().map(|timing| three_digits(timing.train_s)));
            add("Infer s", &|row| row.seconds().map(|timing| three_digits(timing.infer_s)));
        }
        if layout.costs {
            add("MACs", &|row| row.size().map(|size| with_unit(size.macs)));
            add("Executed", &|row| row.size().map(|size| with_unit(size.macs_executed)));
            add("Params", &|row| row.size().map(|size| with_commas(size.params)));
        }
    }
    columns
}
