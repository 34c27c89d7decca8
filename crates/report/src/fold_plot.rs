//! Every fold's result for each method, with a panel for each metric.

use std::ops::Range;

use anyhow::Result;
use milbench_core::problem::plain;
use milbench_core::task::metrics::Metric;
use plotters::{
    coord::Shift,
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use crate::{
    Results,
    figure::{FONT, PALETTE, load_font},
    notes, table,
};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const PANEL_WIDTH: u32 = 240;
const ROW_HEIGHT: u32 = 38;
const LINE_HEIGHT: u32 = 20;
const AXIS_HEIGHT: u32 = 46;
const LEGEND_HEIGHT: u32 = 34;
const MARGIN: i32 = 14;

const STRIPE: RGBColor = RGBColor(244, 244, 244);
const GRID: RGBColor = RGBColor(220, 220, 220);
const MUTED: RGBColor = RGBColor(80, 80, 80);

pub fn draw(results: &Results) -> Result<String> {
    load_font()?;
    let labels: Vec<String> = results.rows.iter().map(|row| plain(&table::label(row))).collect();
    let label_width = labels.iter().map(|label| text_width(label, 16)).max().unwrap_or(0) + 2 * MARGIN as u32;
    let width = label_width + PANEL_WIDTH * Metric::ALL.len() as u32;
    let warnings: Vec<String> =
        notes::warnings(results).iter().flat_map(|line| wrap(line, width - 2 * MARGIN as u32)).collect();
    let header_height = 46 + LINE_HEIGHT * warnings.len() as u32;
    let body_height = ROW_HEIGHT * labels.len() as u32 + AXIS_HEIGHT;

    let mut svg = String::new();
    let page =
        SVGBackend::with_string(&mut svg, (width, header_height + body_height + LEGEND_HEIGHT)).into_drawing_area();
    page.fill(&WHITE)?;
    page.draw_text(&plain(&notes::title(results)), &style(22), (MARGIN, 22))?;
    for (index, line) in warnings.iter().enumerate() {
        page.draw_text(line, &style(14).color(&MUTED), (MARGIN, 48 + index as i32 * LINE_HEIGHT as i32))?;
    }
    let (body, legend) = page.split_vertically(header_height).1.split_vertically(body_height);
    for (index, label) in labels.iter().enumerate() {
        let top = index as i32 * ROW_HEIGHT as i32;
        if index % 2 == 0 {
            body.draw(&Rectangle::new([(0, top), (width as i32, top + ROW_HEIGHT as i32)], STRIPE.filled()))?;
        }
        body.draw_text(label, &style(16), (MARGIN, top + ROW_HEIGHT as i32 / 2))?;
    }
    for (panel, metric) in
        body.split_horizontally(label_width).1.split_evenly((1, Metric::ALL.len())).iter().zip(Metric::ALL)
    {
        draw_panel(panel, results, metric)?;
    }
    draw_legend(&legend, results.folds.len(), label_width as i32 + MARGIN)?;
    page.present()?;
    drop((page, body, legend));
    Ok(svg)
}

fn draw_panel(area: &Area, results: &Results, metric: Metric) -> Result<()> {
    let (mut points, mut spreads) = (Vec::new(), Vec::new());
    for (index, row) in results.rows.iter().enumerate() {
        let middle = (results.rows.len() - index) as f64 - 0.5;
        for (trial, _, record) in row.finished() {
            // Each fold has its own height in the row, so that equal results do not hide each other.
            let lift = 0.32 - 0.64 * trial.fold as f64 / (results.folds.len() - 1) as f64;
            points.extend(results.score(trial.fold, record, metric).map(|score| ((score, middle + lift), trial.fold)));
        }
        let spread = results.spread(row, metric);
        spreads.extend(spread.mean.map(|mean| (mean, spread.sd.unwrap_or(0.0), middle)));
    }
    let ends = spreads.iter().flat_map(|&(mean, sd, _)| [mean - sd, mean + sd]);
    let range = padded_range(points.iter().map(|point| point.0.0).chain(ends));

    let mut chart = ChartBuilder::on(area)
        .margin_left(MARGIN)
        .margin_right(MARGIN)
        .x_label_area_size(AXIS_HEIGHT)
        .build_cartesian_2d(range, 0.0..results.rows.len() as f64)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .x_labels(5)
        .max_light_lines(0)
        .bold_line_style(GRID)
        .label_style((FONT, 14))
        .axis_desc_style((FONT, 16))
        .x_desc(format!("Test {}{}", table::heading(metric), if points.is_empty() { " (undefined)" } else { "" }))
        .draw()?;
    for (mean, sd, y) in spreads {
        let strokes = [(vec![(mean - sd, y), (mean + sd, y)], 1), (vec![(mean, y - 0.3), (mean, y + 0.3)], 2)];
        chart.draw_series(strokes.map(|(line, width)| PathElement::new(line, BLACK.stroke_width(width))))?;
    }
    chart.draw_series(points.into_iter().map(|(place, fold)| dot(place, fold, results.folds.len())))?;
    Ok(())
}

/// Folds are told apart only while each can have its own colour.
fn dot<C>(place: C, fold: usize, folds: usize) -> Circle<C, i32> {
    Circle::new(place, 4, PALETTE[if folds <= PALETTE.len() { fold } else { 0 }].mix(0.9).filled())
}

fn draw_legend(area: &Area, folds: usize, mut x: i32) -> Result<()> {
    let y = LEGEND_HEIGHT as i32 / 2;
    let names = if folds <= PALETTE.len() {
        (0..folds).map(|fold| format!("fold {fold}")).collect()
    } else {
        vec!["one run".to_owned()]
    };
    for (fold, name) in names.iter().enumerate() {
        area.draw(&dot((x + 4, y), fold, folds))?;
        area.draw_text(name, &style(14), (x + 14, y))?;
        x += text_width(name, 14) as i32 + 36;
    }
    area.draw(&PathElement::new([(x, y), (x + 30, y)], BLACK))?;
    area.draw(&PathElement::new([(x + 15, y - 8), (x + 15, y + 8)], BLACK.stroke_width(2)))?;
    Ok(area.draw_text("mean ± standard deviation", &style(14), (x + 38, y))?)
}

fn padded_range(values: impl Iterator<Item = f64>) -> Range<f64> {
    let (low, high) =
        values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0.0, 1.0));
    let padding = (0.05 * (high - low)).max(0.005);
    low - padding..high + padding
}

fn style(size: i32) -> TextStyle<'static> {
    TextStyle::from((FONT, size)).pos(Pos::new(HPos::Left, VPos::Center))
}

fn text_width(text: &str, size: i32) -> u32 {
    (FONT, size).into_font().box_size(text).map_or(0, |(width, _)| width)
}

/// Breaks a warning between words into lines that fit.
fn wrap(text: &str, width: u32) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in plain(text).split_whitespace() {
        match lines.last_mut() {
            Some(line) if text_width(&format!("{line} {word}"), 14) <= width => *line += &format!(" {word}"),
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}
