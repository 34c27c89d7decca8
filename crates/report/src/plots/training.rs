//! How training went: generalisation and attention entropy over the epochs, and the test slides' attention by rank.

use std::collections::HashSet;

use anyhow::Result;
use milbench_core::spec::Subsample;
use milbench_core::{problem::plain, run::EpochRecord};
use plotters::style::RGBColor;

use super::{
    lines::{BANDS, LEGEND_LINE, Legend, Line, Panel},
    page::{self, MARGIN, PALETTE, px, style},
};
use crate::{
    Results, RowResults,
    results::{Loaded, Spread},
    sheet::{Sheet, names},
    table,
};

const WIDTH: i32 = px(1140);
const COHORT_HEIGHT: i32 = px(430);

/// A run's values, one for each epoch or rank.
type Series = fn(&Loaded) -> Vec<f64>;

fn by_epoch(run: &Loaded, of: fn(&EpochRecord) -> Option<f64>) -> Vec<f64> {
    run.curve.iter().filter_map(of).collect()
}

/// Each with its name in the CSV file, and the x of its first value.
const SERIES: [(&str, usize, Series); 6] = [
    ("train_loss", 0, |run| by_epoch(run, |epoch| Some(epoch.train_loss))),
    ("val_nll", 0, |run| by_epoch(run, |epoch| Some(epoch.validation.nll))),
    ("val_auc", 0, |run| by_epoch(run, |epoch| Some(epoch.validation.auc))),
    ("val_top100_entropy", 0, |run| by_epoch(run, |epoch| Some(epoch.attention?.entropy))),
    ("test_attention_at_rank", 1, |run| {
        run.record.attention.iter().flat_map(|test| &test.by_rank).map(|&score| score.into()).collect()
    }),
    ("val_top100_mass", 0, |run| by_epoch(run, |epoch| Some(epoch.attention?.mass))),
];

fn points(row: &RowResults, series: usize) -> Vec<(f64, Spread)> {
    let (_, first, values) = SERIES[series];
    let runs: Vec<Vec<f64>> = row.finished().map(|(.., run)| values(run)).collect();
    let at = |index: usize| Spread::of(&runs.iter().filter_map(|run| run.get(index).copied()).collect::<Vec<_>>());
    // A mean over the runs that are still going would jump whenever one stops.
    (0..runs.iter().map(Vec::len).min().unwrap_or(0)).map(|index| ((first + index) as f64, at(index))).collect()
}

/// Rows that differ only in their inference have one training. That on whole bags has its attention too.
fn trainings(results: &Results) -> Vec<&RowResults> {
    let on_whole_bags = |row: &&RowResults| row.settings().is_some_and(|settings| settings.monte_carlo().is_none());
    let mut seen: HashSet<&String> = results.rows.iter().filter(on_whole_bags).map(|row| &row.trained_as).collect();
    results
        .rows
        .iter()
        .filter(|row| on_whole_bags(row) || row.imported.is_none() && seen.insert(&row.trained_as))
        .collect()
}

/// With the subsampling rate, where that comes from the cohort and so is not in the name.
fn legend_name(row: &RowResults) -> String {
    let rate = row
        .settings()
        .and_then(|settings| settings.augment.subsample)
        .filter(|size| matches!(size, Subsample::Share(rate) if !row.name.contains(&rate.0.to_string())));
    table::label(row) + &rate.map(|rate| format!(" ({rate})")).unwrap_or_default()
}

pub fn draw(parts: &[Results]) -> Result<(String, Vec<u8>)> {
    let drawn = |results| trainings(results).into_iter().take(PALETTE.len()).enumerate();
    let legends = parts.iter().map(|results| {
        let kinds = [("validation", false), ("training", true)]
            .map(|(name, is_dashed)| (name.into(), RGBColor(110, 110, 110), is_dashed));
        Legend::new(drawn(results).map(|(colour, row)| (legend_name(row), PALETTE[colour], false)).chain(kinds), WIDTH)
    });
    let legends: Vec<Legend> = legends.collect();
    let heading = if parts.len() > 1 { LEGEND_LINE } else { 0 };
    let height = legends.iter().map(|legend| heading + legend.height() + COHORT_HEIGHT).sum();
    let is_cut = parts.iter().any(|results| trainings(results).len() > PALETTE.len());
    let remarks = std::iter::once(BANDS.into())
        .chain(is_cut.then(|| format!("Only the first {} rows are drawn.", PALETTE.len())));

    let svg = page::draw(parts, remarks.collect(), (WIDTH, height), |area| {
        let mut rest = area.clone();
        for (results, legend) in parts.iter().zip(&legends) {
            if parts.len() > 1 {
                rest.draw_text(&plain(&results.cohort), &style(18), (MARGIN, heading / 2))?;
            }
            let (key, below) = rest.split_vertically(heading).1.split_vertically(legend.height());
            let (body, below) = below.split_vertically(COHORT_HEIGHT);
            legend.draw(&key)?;
            let columns = body.split_evenly((1, 3));
            let halves = columns[0].split_evenly((2, 1));
            for (area, series, x_label, y_label, upper) in [
                (&halves[0], &[0, 1][..], "Epoch", "Loss", f64::INFINITY),
                (&halves[1], &[2], "Epoch", "Validation AUC", 1.0),
                (&columns[1], &[3], "Epoch", "Top-100 attention entropy, validation (bits)", 100f64.log2()),
                (&columns[2], &[4], "Rank of the patch in its bag", "Mean attention, test slides", 1.0),
            ] {
                let lines = drawn(results).flat_map(|(colour, row)| {
                    series.iter().map(move |&series| Line {
                        colour,
                        is_dashed: series == 0,
                        points: points(row, series),
                    })
                });
                Panel { x_label, y_label, ticks: &[], bounds: (0.0, upper), lines: lines.collect() }.draw(area)?;
            }
            rest = below;
        }
        Ok(())
    })?;
    Ok((svg, numbers(parts)?))
}

fn numbers(parts: &[Results]) -> Result<Vec<u8>> {
    let mut sheet = Sheet::new(names("cohort method series x mean std runs"))?;
    for (results, row) in parts.iter().flat_map(|results| trainings(results).into_iter().map(move |row| (results, row)))
    {
        for (series, (name, ..)) in SERIES.iter().enumerate() {
            for (x, spread) in points(row, series) {
                sheet.text(&results.cohort)?.text(&row.trained_as)?.text(name)?.number(x)?;
                sheet.optional(spread.mean)?.optional(spread.sd)?.number(spread.runs)?.end_row()?;
            }
        }
    }
    sheet.finish()
}
