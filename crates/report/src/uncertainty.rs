//! The tables of intervals, comparisons and groups, and what they mean.

use milbench_core::{
    problem::{count, list},
    task::metrics::Metric,
};
use milbench_stats::Noise;

use crate::{
    Results,
    analysis::{Estimate, Group, WITH_INTERVALS, is_compared},
    grid::{Grid, Section},
    table,
    text::{UNDEFINED, heading, p_value, signed, with_interval},
};

/// The smallest cohort on which the intervals' coverage has been simulated.
pub const CHECKED_PATIENTS: usize = 50;
/// More columns cannot be read, and by_group.csv has them all.
const GROUP_LIMIT: usize = 8;

pub const ESTIMAND: &str = "The 95% intervals are for the mean over training seeds, on new patients from the same sites, given these training sets.";

/// Those of the table that have intervals.
pub fn metrics(results: &Results) -> Vec<Metric> {
    let shown = Vec::from_iter(results.layout.metrics.iter().copied().filter(|metric| WITH_INTERVALS.contains(metric)));
    if shown.is_empty() { vec![Metric::Auc] } else { shown }
}

/// AUC, if the table shows it.
pub fn main_metric(results: &Results) -> Metric {
    let metrics = metrics(results);
    if metrics.contains(&Metric::Auc) { Metric::Auc } else { metrics[0] }
}

pub fn section(results: &Results, metric: Metric) -> Section {
    let (reference, has_rivals) = (&results.rows[results.reference].name, results.rows.len() > 1);
    let header = [
        "Method".into(),
        format!("{} [95%]", heading(metric)),
        "Difference [95%]".into(),
        "p".into(),
        "p (Holm)".into(),
    ];
    let columns = if has_rivals { header.len() } else { 2 };
    let mut grid = Grid::new(header.into_iter().take(columns));
    for (place, row) in results.rows.iter().enumerate() {
        let Estimate { mean, interval, comparison, .. } = *results.analysis.of(place, metric);
        let compared = match comparison {
            Some(made) => [signed(made.difference), p_value(made.difference.p), p_value(made.p_holm)],
            None => [if place == results.reference { "reference" } else { UNDEFINED }, "", ""].map(String::from),
        };
        grid.push([table::label(row), with_interval(mean, interval)].into_iter().chain(compared).take(columns));
    }
    let against = if has_rivals { format!(", against {reference}") } else { String::new() };
    Section { title: format!("{metric} on {}{against}", results.cohort), grid, notes: notes(results, metric) }
}

pub fn notes(results: &Results, metric: Metric) -> Vec<String> {
    let estimate = |row: usize| results.analysis.of(row, metric);
    let those = |is_meant: &dyn Fn(usize) -> bool| {
        let names =
            Vec::from_iter((0..results.rows.len()).filter(|&row| is_meant(row)).map(|row| &results.rows[row].name));
        let is_all = names.len() == results.rows.len();
        (!names.is_empty()).then(|| if is_all { "each method".to_owned() } else { list(&names) })
    };
    let compared = (0..results.rows.len()).filter(|&row| estimate(row).comparison.is_some()).count();
    let (patients, is_imported) = (results.analysis.patients, |row: usize| results.rows[row].imported.is_some());
    let lacks_seeds = |imported: bool| {
        (0..results.rows.len()).any(|row| is_imported(row) == imported && estimate(row).noise > Some(Noise::Seeds))
    };
    let ways = [(false, "as with --set 'seeds=[0,1,2]'"), (true, "listed in a column `seed` of imported predictions")];
    let ways = Vec::from_iter(ways.into_iter().filter(|&(imported, _)| lacks_seeds(imported)).map(|(_, way)| way));
    let more_seeds = format!("train with three or more seeds, {}", ways.join(", and "));
    let notes = [
        Some(format!("{ESTIMAND} A patient's slides count together.")),
        (compared > 0).then(|| {
            format!("Differences are paired on the same slides, and p is two-sided. Holm's correction is over the {} of {metric}; the intervals are not corrected.", count(compared, "comparison"))
        }),
        those(&|row| estimate(row).noise == Some(Noise::Folds)).map(|rows| {
            format!("With one seed for {rows}, the scatter between folds stands in for that between seeds, which errs on the side of caution. For sharper results {more_seeds}.")
        }),
        those(&|row| estimate(row).noise == Some(Noise::LeftOut))
            .map(|rows| format!("With one run for {rows}, the noise of training is left out. To include it, {more_seeds}.")),
        those(&|row| is_imported(row) && estimate(row).noise == Some(Noise::Seeds)).map(|rows| {
            format!("Another program may start all the folds of a seed alike, so for {rows} a whole seed counts as one run. With few seeds that widens the intervals.")
        }),
        those(&|row| estimate(row).mean.is_some() && estimate(row).interval.is_none())
            .map(|rows| format!("There is no interval for {rows}: a test set has only one patient of a class. Use fewer folds.")),
        those(&|row| row != results.reference && !is_compared(results, row))
            .map(|rows| format!("Not compared, since runs failed on one side: {rows}.")),
        (patients < CHECKED_PATIENTS).then(|| {
            format!("Only {} tested. The intervals have been checked for {CHECKED_PATIENTS} and more.", count(patients, "patient"))
        }),
    ];
    notes.into_iter().flatten().collect()
}

/// A table for each column that the results are given by, unless the metric is undefined throughout.
pub fn groups(results: &Results, metric: Metric) -> Vec<Section> {
    let section = |groups: &[Group]| {
        let shown = &groups[..groups.len().min(GROUP_LIMIT)];
        let header =
            shown.iter().map(|group| format!("{} ({})", group.value, count(group.slides, results.bag_of.noun())));
        let mut grid = Grid::new(["Method".to_owned()].into_iter().chain(header));
        for (place, row) in results.rows.iter().enumerate() {
            let cells = shown.iter().map(|group| group.rows[place][metric as usize]);
            grid.push([table::label(row)].into_iter().chain(cells.map(|cell| with_interval(cell.mean, cell.interval))));
        }
        let cut =
            (shown.len() < groups.len()).then(|| format!("The {GROUP_LIMIT} largest of {} groups.", groups.len()));
        let meaning = if results.has_fixed_test() {
            "The table's statistic on each group's test slides."
        } else {
            "A group's test slides are pooled over the folds, so an AUC here compares the scores of different models. With one seed, the noise of training is left out."
        };
        let limits = "The 95% intervals of small groups are rough, and need two patients of each class. Groups are not tested against each other. by_group.csv has every metric.";
        let title = format!("{metric} on {}, by {}", results.cohort, groups[0].column);
        Section { title, grid, notes: cut.into_iter().chain([format!("{meaning} {limits}")]).collect() }
    };
    let is_defined = |groups: &&[Group]| {
        groups.iter().take(GROUP_LIMIT).flat_map(|group| &group.rows).any(|row| row[metric as usize].mean.is_some())
    };
    results.analysis.groups.chunk_by(|a, b| a.column == b.column).filter(is_defined).map(section).collect()
}
