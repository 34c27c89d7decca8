//! Every fold's result for each method, with a panel for each metric.

use anyhow::Result;
use milbench_core::task::metrics::Metric;
use plotters::prelude::*;

use super::{
    page::{Area, MARGIN, PALETTE, padded_range, px, style, text_width},
    rows::{self, LEGEND_HEIGHT},
};
use crate::{Results, RowResults, table, text};

pub fn draw(results: &Results) -> Result<String> {
    let (labels, folds) = (results.rows.iter().map(table::label).collect(), results.folds.len());
    let panel = |area: &Area, shown: usize, metric| draw_panel(area, &results.rows[..shown], folds, metric);
    rows::draw(results, Vec::new(), labels, &results.layout.metrics, panel, |area| draw_legend(area, folds, MARGIN))
}

fn draw_panel(area: &Area, rows: &[RowResults], folds: usize, metric: Metric) -> Result<()> {
    let (mut points, mut spreads) = (Vec::new(), Vec::new());
    for (index, row) in rows.iter().enumerate() {
        let middle = (rows.len() - index) as f64 - 0.5;
        for (run, scores) in row.runs().iter().zip(&row.scores) {
            // Each fold has its own height in the row, so that equal results do not hide each other.
            let lift = 0.32 - 0.64 * run.fold as f64 / (folds - 1).max(1) as f64;
            points.extend(scores[metric as usize].map(|score| ((score, middle + lift), run.fold)));
        }
        let spread = row.spread(metric);
        spreads.extend(spread.mean.map(|mean| (mean, spread.sd.unwrap_or(0.0), middle)));
    }
    let ends = spreads.iter().flat_map(|&(mean, sd, _)| [mean - sd, mean + sd]);
    let range = padded_range(points.iter().map(|point| point.0.0).chain(ends));
    let name = format!("Test {}{}", text::heading(metric), if points.is_empty() { " (undefined)" } else { "" });
    let mut chart = rows::chart(area, range, rows.len(), name)?;
    for (mean, sd, y) in spreads {
        let strokes = [(vec![(mean - sd, y), (mean + sd, y)], 1), (vec![(mean, y - 0.3), (mean, y + 0.3)], 2)];
        chart.draw_series(strokes.map(|(line, width)| PathElement::new(line, BLACK.stroke_width(px(width) as u32))))?;
    }
    chart.draw_series(points.into_iter().map(|(place, fold)| dot(place, fold, folds)))?;
    Ok(())
}

/// Folds are told apart only while each can have its own colour.
fn dot<C>(place: C, fold: usize, folds: usize) -> Circle<C, i32> {
    Circle::new(place, px(4), PALETTE[if folds <= PALETTE.len() { fold } else { 0 }].mix(0.9).filled())
}

fn draw_legend(area: &Area, folds: usize, mut x: i32) -> Result<()> {
    let y = LEGEND_HEIGHT / 2;
    let names = if folds <= PALETTE.len() {
        (0..folds).map(|fold| format!("fold {fold}")).collect()
    } else {
        vec!["one run".to_owned()]
    };
    for (fold, name) in names.iter().enumerate() {
        area.draw(&dot((x + px(4), y), fold, folds))?;
        area.draw_text(name, &style(14), (x + px(14), y))?;
        x += text_width(name, 14) + px(36);
    }
    area.draw(&PathElement::new([(x, y), (x + px(30), y)], BLACK.stroke_width(px(1) as u32)))?;
    area.draw(&PathElement::new([(x + px(15), y - px(8)), (x + px(15), y + px(8))], BLACK.stroke_width(px(2) as u32)))?;
    Ok(area.draw_text("mean ± standard deviation", &style(14), (x + px(38), y))?)
}
