//! The metrics against a key of a grid: a strip of panels for each key, and a line for each method.

use anyhow::Result;
use milbench_core::{
    problem::plain,
    spec::{Coordinate, describe_point},
    task::metrics::Metric,
};

use super::{
    lines::{BANDS, LEGEND_LINE, Legend, Line, Panel},
    page::{self, MARGIN, PALETTE, px, style},
};
use crate::{
    Results, RowResults,
    sheet::{Sheet, names},
};

const PANEL_SIZE: (i32, i32) = (px(330), px(260));
/// More cannot be read, and the CSV file has them all.
const STRIP_LIMIT: usize = 12;

/// The paper's words for the keys that it varies. Any other axis is labelled with its key.
const AXIS_NAMES: &[(&str, &str)] = &[
    ("augment.subsample", "Subsampling rate p"),
    ("augment.slot_mixup.alpha", "Slot-Mixup α"),
    ("augment.slot_mixup.late", "Late-mix share L"),
    ("inference.mc", "Subsamples K (0: whole bags)"),
    ("options.normalize", "Softmax axis"),
    ("options.slots", "Slots S"),
];

/// One key's effect on one cohort.
struct Strip<'a> {
    cohort: &'a str,
    key: &'a str,
    /// Each line's name, and its rows with their values of the key.
    lines: Vec<(String, Vec<(&'a String, &'a RowResults)>)>,
}

impl Strip<'_> {
    /// In numeric order if they are numbers, else as they were written.
    fn values(&self) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        let values = self.lines.iter().take(PALETTE.len()).flat_map(|(_, rows)| rows).map(|&(value, _)| value);
        let mut values: Vec<String> = values.filter(|value| seen.insert(*value)).cloned().collect();
        // A rate or a count that is switched off comes first.
        let number = |value: &String| if value == "false" { Some(f64::NEG_INFINITY) } else { value.parse().ok() };
        if values.iter().all(|value| number(value).is_some()) {
            values.sort_by(|a, b| number(a).partial_cmp(&number(b)).unwrap_or(std::cmp::Ordering::Equal));
        }
        values
    }

    fn legend(&self, width: i32) -> Legend {
        Legend::new(self.lines.iter().zip(PALETTE).map(|((name, _), colour)| (name.clone(), colour, false)), width)
    }
}

fn strips(results: &Results) -> Vec<Strip<'_>> {
    let (mut strips, mut places) = (Vec::<Strip>::new(), std::collections::HashMap::new());
    for row in results.rows.iter().filter(|row| row.variants.len() == 1) {
        let point = &row.variants[0].variant.point;
        for Coordinate { key, value, .. } in point {
            let others = describe_point(point.iter().filter(|other| other.key != *key));
            let name = if others.is_empty() { row.method.clone() } else { format!("{} ({others})", row.method) };
            let strip = strips.iter().position(|strip| strip.key == key).unwrap_or(strips.len());
            strips.extend((strip == strips.len()).then(|| Strip { cohort: &results.cohort, key, lines: Vec::new() }));
            let lines = &mut strips[strip].lines;
            let line = places.entry((key, name.clone())).or_insert(lines.len());
            // A value that the line has already belongs to another method of the same name.
            if lines.get(*line).is_some_and(|(_, rows)| rows.iter().any(|(known, _)| *known == value)) {
                *line = lines.len();
                lines.push((format!("{name}, as in {}", row.name), Vec::new()));
            }
            let line = *line;
            lines.extend((line == lines.len()).then(|| (name, Vec::new())));
            lines[line].1.push((value, row));
        }
    }
    strips.iter_mut().for_each(|strip| strip.lines.retain(|(_, rows)| rows.len() > 1));
    strips.retain(|strip| !strip.lines.is_empty());
    strips
}

/// `None` if no grid gives rows.
pub fn draw(parts: &[Results]) -> Result<Option<(String, Vec<u8>)>> {
    let (all, metrics) = (Vec::from_iter(parts.iter().flat_map(strips)), &parts[0].layout.metrics);
    if all.is_empty() {
        return Ok(None);
    }
    let (strips, width) = (&all[..all.len().min(STRIP_LIMIT)], (PANEL_SIZE.0 * metrics.len() as i32).max(px(900)));
    let heading_height = if parts.len() > 1 { LEGEND_LINE } else { 0 };
    let height = strips.iter().map(|strip| heading_height + strip.legend(width).height() + PANEL_SIZE.1).sum();
    let is_cut = strips.len() < all.len() || strips.iter().any(|strip| strip.lines.len() > PALETTE.len());
    let cut = is_cut.then(|| format!("At most {STRIP_LIMIT} keys and {} lines for each are drawn.", PALETTE.len()));
    let failed = parts
        .iter()
        .any(Results::any_failed)
        .then(|| "Some runs failed and are left out; the table says which.".into());

    let svg = page::draw(
        parts,
        [Some(BANDS.into()), cut, failed].into_iter().flatten().collect(),
        (width, height),
        |area| {
            let mut rest = area.clone();
            for strip in strips {
                if parts.len() > 1 {
                    rest.draw_text(&plain(strip.cohort), &style(18), (MARGIN, heading_height / 2))?;
                }
                let (legend, ticks) = (strip.legend(width), strip.values());
                let (key, below) = rest.split_vertically(heading_height).1.split_vertically(legend.height());
                let (body, below) = below.split_vertically(PANEL_SIZE.1);
                legend.draw(&key)?;
                for (area, &metric) in body.split_evenly((1, metrics.len())).iter().zip(metrics) {
                    let lines = strip.lines.iter().take(PALETTE.len()).enumerate().map(|(colour, (_, rows))| {
                        let point = |(x, tick): (usize, &String)| {
                            Some((x as f64, rows.iter().find(|(value, _)| *value == tick)?.1.spread(metric)))
                        };
                        Line { colour, is_dashed: false, points: ticks.iter().enumerate().filter_map(point).collect() }
                    });
                    let (y_label, upper) =
                        (&format!("Test {metric}"), if metric == Metric::Nll { f64::INFINITY } else { 1.0 });
                    let x_label =
                        AXIS_NAMES.iter().find(|(key, _)| *key == strip.key).map_or(strip.key, |(_, name)| name);
                    Panel { x_label, y_label, ticks: &ticks, bounds: (0.0, upper), lines: lines.collect() }
                        .draw(area)?;
                }
                rest = below;
            }
            Ok(())
        },
    )?;
    Ok(Some((svg, numbers(&all, metrics)?)))
}

fn numbers(strips: &[Strip], metrics: &[Metric]) -> Result<Vec<u8>> {
    let mut sheet = Sheet::new(names("cohort key line value metric mean std runs"))?;
    for Strip { cohort, key, lines } in strips {
        for (name, (value, row)) in lines.iter().flat_map(|(name, rows)| rows.iter().map(move |row| (name, row))) {
            for (metric, spread) in metrics.iter().map(|&metric| (metric, row.spread(metric))) {
                sheet.text(cohort)?.text(key)?.text(name)?.text(value)?.text(metric.key())?;
                sheet.optional(spread.mean)?.optional(spread.sd)?.number(spread.runs)?.end_row()?;
            }
        }
    }
    sheet.finish()
}
