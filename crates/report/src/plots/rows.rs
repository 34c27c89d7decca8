//! A figure with a line for each method and a panel for each metric.

use std::ops::Range;

use anyhow::Result;
use milbench_core::{problem::plain, task::metrics::Metric};
use plotters::{coord::types::RangedCoordf64, prelude::*};

use super::page::{self, Area, GRID, MARGIN, px, style, text_width};
use crate::Results;

/// A figure of more rows cannot be read, and its CSV file has them all.
const ROW_LIMIT: usize = 60;
const PANEL_WIDTH: i32 = px(240);
const ROW_HEIGHT: i32 = px(38);
const AXIS_HEIGHT: i32 = px(46);
pub const LEGEND_HEIGHT: i32 = px(34);

const STRIPE: RGBColor = RGBColor(244, 244, 244);

/// `panel` is told how many of the rows are shown.
pub fn draw(
    results: &Results,
    mut remarks: Vec<String>,
    labels: Vec<String>,
    metrics: &[Metric],
    panel: impl Fn(&Area, usize, Metric) -> Result<()>,
    legend: impl FnOnce(&Area) -> Result<()>,
) -> Result<String> {
    remarks.extend((labels.len() > ROW_LIMIT).then(|| format!("The first {ROW_LIMIT} of {} rows.", labels.len())));
    let labels = Vec::from_iter(labels.iter().take(ROW_LIMIT).map(|label| plain(label)));
    let label_width = labels.iter().map(|label| text_width(label, 16)).max().unwrap_or(0) + 2 * MARGIN;
    let width = (label_width + PANEL_WIDTH * metrics.len() as i32).max(px(1000));
    let body_height = ROW_HEIGHT * labels.len() as i32 + AXIS_HEIGHT;

    page::draw(std::slice::from_ref(results), remarks, (width, body_height + LEGEND_HEIGHT), |area| {
        let (body, below) = area.split_vertically(body_height);
        for (index, label) in (0..).zip(&labels) {
            let top = index * ROW_HEIGHT;
            if index % 2 == 0 {
                body.draw(&Rectangle::new([(0, top), (width, top + ROW_HEIGHT)], STRIPE.filled()))?;
            }
            body.draw_text(label, &style(16), (MARGIN, top + ROW_HEIGHT / 2))?;
        }
        for (area, &metric) in
            body.split_horizontally(label_width).1.split_evenly((1, metrics.len())).iter().zip(metrics)
        {
            panel(area, labels.len(), metric)?;
        }
        legend(&below)
    })
}

pub type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

/// The first row lies at the top, from `rows - 1` to `rows`.
pub fn chart<'a, 'b: 'a>(area: &'a Area<'b>, range: Range<f64>, rows: usize, name: String) -> Result<Chart<'a, 'b>> {
    let span = range.end - range.start;
    let mut chart = ChartBuilder::on(area)
        .margin_left(MARGIN)
        .margin_right(MARGIN)
        .x_label_area_size(AXIS_HEIGHT)
        .build_cartesian_2d(range, 0.0..rows as f64)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .x_labels(5)
        .x_label_formatter(&|&x| super::lines::tick(x, span))
        .max_light_lines(0)
        .bold_line_style(GRID.stroke_width(px(1) as u32))
        .axis_style(BLACK.stroke_width(px(1) as u32))
        .set_all_tick_mark_size(px(5))
        .label_style(page::font(14))
        .axis_desc_style(page::font(16))
        .x_desc(name)
        .draw()?;
    Ok(chart)
}
