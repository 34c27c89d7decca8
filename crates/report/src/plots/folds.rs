//! Every fold's result for each method, with a panel for each metric.

use anyhow::Result;
use milbench_core::{problem::plain, task::metrics::Metric};
use plotters::prelude::*;

use super::page::{self, Area, GRID, MARGIN, PALETTE, padded_range, px, style, text_width};
use crate::{Results, RowResults, table, text};

/// A figure of more rows cannot be read, and its CSV file has them all.
const ROW_LIMIT: usize = 60;
const PANEL_WIDTH: i32 = px(240);
const ROW_HEIGHT: i32 = px(38);
const AXIS_HEIGHT: i32 = px(46);
const LEGEND_HEIGHT: i32 = px(34);

const STRIPE: RGBColor = RGBColor(244, 244, 244);

pub fn draw(results: &Results) -> Result<String> {
    let (rows, metrics) = (&results.rows[..results.rows.len().min(ROW_LIMIT)], &results.layout.metrics);
    let labels: Vec<String> = rows.iter().map(|row| plain(&table::label(row))).collect();
    let label_width = labels.iter().map(|label| text_width(label, 16)).max().unwrap_or(0) + 2 * MARGIN;
    let width = (label_width + PANEL_WIDTH * metrics.len() as i32).max(px(900));
    let body_height = ROW_HEIGHT * labels.len() as i32 + AXIS_HEIGHT;
    let cut =
        (rows.len() < results.rows.len()).then(|| format!("The first {ROW_LIMIT} of {} rows.", results.rows.len()));

    page::draw(std::slice::from_ref(results), cut.into_iter().collect(), (width, body_height + LEGEND_HEIGHT), |area| {
        let (body, legend) = area.split_vertically(body_height);
        for (index, label) in (0..).zip(&labels) {
            let top = index * ROW_HEIGHT;
            if index % 2 == 0 {
                body.draw(&Rectangle::new([(0, top), (width, top + ROW_HEIGHT)], STRIPE.filled()))?;
            }
            body.draw_text(label, &style(16), (MARGIN, top + ROW_HEIGHT / 2))?;
        }
        for (panel, &metric) in
            body.split_horizontally(label_width).1.split_evenly((1, metrics.len())).iter().zip(metrics)
        {
            draw_panel(panel, rows, results.folds.len(), metric)?;
        }
        draw_legend(&legend, results.folds.len(), MARGIN)
    })
}

fn draw_panel(area: &Area, rows: &[RowResults], folds: usize, metric: Metric) -> Result<()> {
    let (mut points, mut spreads) = (Vec::new(), Vec::new());
    for (index, row) in rows.iter().enumerate() {
        let middle = (rows.len() - index) as f64 - 0.5;
        for (trial, _, run) in row.finished() {
            // Each fold has its own height in the row, so that equal results do not hide each other.
            let lift = 0.32 - 0.64 * trial.fold as f64 / (folds - 1).max(1) as f64;
            points.extend(run.score(metric).map(|score| ((score, middle + lift), trial.fold)));
        }
        let spread = row.spread(metric);
        spreads.extend(spread.mean.map(|mean| (mean, spread.sd.unwrap_or(0.0), middle)));
    }
    let ends = spreads.iter().flat_map(|&(mean, sd, _)| [mean - sd, mean + sd]);
    let range = padded_range(points.iter().map(|point| point.0.0).chain(ends));

    let mut chart = ChartBuilder::on(area)
        .margin_left(MARGIN)
        .margin_right(MARGIN)
        .x_label_area_size(AXIS_HEIGHT)
        .build_cartesian_2d(range, 0.0..rows.len() as f64)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .x_labels(5)
        .max_light_lines(0)
        .bold_line_style(GRID.stroke_width(px(1) as u32))
        .axis_style(BLACK.stroke_width(px(1) as u32))
        .set_all_tick_mark_size(px(5))
        .label_style(page::font(14))
        .axis_desc_style(page::font(16))
        .x_desc(format!("Test {}{}", text::heading(metric), if points.is_empty() { " (undefined)" } else { "" }))
        .draw()?;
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
