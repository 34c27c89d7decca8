//! The results table, as the paper lays it out: a group of columns for each cohort, and for each kind of inference if asked.

use std::collections::{HashMap, HashSet};

use milbench_core::{spec::Settings, task::metrics::Metric};

use crate::{
    Results, RowResults,
    grid::{Cell, Grid, Line, Section},
    notes,
    text::{UNDEFINED, heading, mean_and_sd, three_digits, with_commas, with_unit},
};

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
        let inference = results.layout.across.map(|_| {
            row.settings()
                .and_then(Settings::monte_carlo)
                .map_or("Whole bags".into(), |mc| format!("MC K={}", mc.samples))
        });
        let cohort = (parts.len() > 1).then(|| results.cohort.clone());
        let name = cohort.into_iter().chain(inference).collect::<Vec<_>>().join(", ");
        let place = groups.iter().position(|group| group.name == name).unwrap_or(groups.len());
        groups.extend((place == groups.len()).then(|| Group { name, rows: HashMap::new() }));
        groups[place].rows.insert(line_of(results, row), row);
    }
    groups
}

impl Group<'_> {
    /// As far as the table's digits tell. A row that lacks runs was scored on other slides, and is no rival.
    fn best(&self, metric: Metric) -> impl Fn(&RowResults) -> bool {
        let sign = if metric.higher_is_better() { 1.0 } else { -1.0 };
        let shown = move |row: &RowResults| {
            let mean = row.spread(metric).mean.filter(|_| row.failed() == 0)?;
            format!("{:.3}", sign * mean).parse::<f64>().ok()
        };
        let best = self.rows.values().filter_map(|row| shown(row)).reduce(f64::max).filter(|_| self.rows.len() > 1);
        move |row| best.is_some() && shown(row) == best
    }
}

pub fn section(parts: &[Results]) -> Section {
    let (layout, groups, mut seen) = (&parts[0].layout, groups(parts), HashSet::new());
    let names = parts.iter().flat_map(|results| results.rows.iter().map(|row| line_of(results, row)));
    let (names, is_grouped) = (Vec::from_iter(names.filter(|name| seen.insert(*name))), groups.len() > 1);
    let mut grid = Grid::new(["Method"]);
    for (place, &name) in names.iter().enumerate() {
        let is_ruled = place > 0 && layout.rules.iter().any(|rule| rule.0 == name);
        let name = if is_grouped { name.to_owned() } else { label(groups[0].rows[name]) };
        grid.lines.push(Line { is_ruled, cells: vec![name.into()] });
    }
    for group in &groups {
        let first = grid.header.len();
        let mut add =
            |header: &str, text: &dyn Fn(&RowResults) -> Option<String>, is_best: &dyn Fn(&RowResults) -> bool| {
                let says_failures = is_grouped && grid.header.len() == first;
                let cell = |row: &RowResults| {
                    let failed = Some(row.failed()).filter(|&failed| failed > 0 && says_failures);
                    let failed = failed.map(|failed| format!("({failed} of {} runs failed) ", row.trials.len()));
                    Cell {
                        text: failed.unwrap_or_default() + &text(row).unwrap_or_else(|| UNDEFINED.into()),
                        is_best: is_best(row),
                    }
                };
                grid.header.push(header.to_owned());
                for (line, name) in grid.lines.iter_mut().zip(&names) {
                    line.cells.push(group.rows.get(name).map(|row| cell(row)).unwrap_or_default());
                }
            };
        for &metric in &layout.metrics {
            add(&heading(metric), &|row| mean_and_sd(row.spread(metric)), &group.best(metric));
        }
        let mut add = |header: &str, text: &dyn Fn(&RowResults) -> Option<String>| add(header, text, &|_| false);
        if group.rows.values().any(|row| row.timing.is_some()) {
            add("Train s", &|row| row.seconds().map(|timing| three_digits(timing.train_s)));
            add("Infer s", &|row| row.seconds().map(|timing| three_digits(timing.infer_s)));
        }
        if layout.costs {
            add("MACs", &|row| row.counted().map(|size| with_unit(size.macs)));
            add("Executed", &|row| row.counted().map(|size| with_unit(size.macs_executed)));
            add("Params", &|row| row.size().map(|size| with_commas(size.params)));
        }
        grid.groups.extend(is_grouped.then(|| (group.name.clone(), grid.header.len() - first)));
    }
    Section { title: notes::title(parts), grid, notes: notes::footnotes(parts) }
}
