//! A panel of lines, each a mean over runs inside a band of one standard deviation.

use anyhow::Result;
use milbench_core::problem::plain;
use plotters::prelude::*;

use super::page::{Area, GRID, MARGIN, PALETTE, font, padded_range, px, style, text_width};
use crate::results::Spread;

pub const LEGEND_LINE: i32 = px(24);
pub const BANDS: &str = "Lines are means over the folds and seeds, and bands are ± one standard deviation.";

pub struct Line {
    pub colour: usize,
    pub is_dashed: bool,
    pub points: Vec<(f64, Spread)>,
}

pub struct Panel<'a> {
    pub x_label: &'a str,
    pub y_label: &'a str,
    /// Names for x = 0, 1, 2, …; without them x is a number.
    pub ticks: &'a [String],
    /// What the quantity cannot leave, and so neither does a band.
    pub bounds: (f64, f64),
    pub lines: Vec<Line>,
}

pub fn stroke(colour: RGBColor, tenths: i32) -> ShapeStyle {
    colour.stroke_width((px(tenths) / 10) as u32)
}

/// As few decimals as tell the ticks of this span apart.
pub fn tick(value: f64, span: f64) -> String {
    let decimals = (0.85 - span.log10()).ceil().clamp(0.0, 8.0) as usize;
    let text = format!("{value:.decimals$}");
    if text.trim_matches(['-', '0', '.']).is_empty() { text.replace('-', "") } else { text }
}

impl Panel<'_> {
    /// Each defined point's x, mean, and the band's lower and upper edge.
    fn band(&self, line: &Line) -> Vec<[f64; 4]> {
        let edges = |&(x, spread): &(f64, Spread)| {
            let (mean, sd) = (spread.mean?, spread.sd.unwrap_or(0.0));
            Some([x, mean, (mean - sd).max(self.bounds.0), (mean + sd).min(self.bounds.1)])
        };
        line.points.iter().filter_map(edges).collect()
    }

    pub fn draw(&self, area: &Area) -> Result<()> {
        let bands: Vec<Vec<[f64; 4]>> = self.lines.iter().map(|line| self.band(line)).collect();
        let points = || bands.iter().flatten();
        let y_range = padded_range(points().flat_map(|point| [point[2], point[3]]));
        let (y_span, is_named) = (y_range.end - y_range.start, !self.ticks.is_empty());
        let last =
            if is_named { self.ticks.len() as f64 - 1.0 } else { points().map(|point| point[0]).fold(1.0, f64::max) };
        let x_range = if is_named { -0.3..last + 0.3 } else { 0.0..last + 1.0 };
        let name = |&x: &f64| match self.ticks.get(x.round() as usize) {
            _ if (x - x.round()).abs() > 1e-6 => String::new(),
            Some(name) => plain(name),
            None => format!("{x:.0}"),
        };
        let mut chart = ChartBuilder::on(area)
            .margin(px(6))
            .margin_right(MARGIN)
            .x_label_area_size(px(42))
            .y_label_area_size(text_width(&tick(y_range.end, y_span), 14).max(text_width("0.00", 14)) + px(36))
            .build_cartesian_2d(x_range, y_range)?;
        chart
            .configure_mesh()
            .x_labels(if is_named { self.ticks.len().min(8) } else { 6 })
            .y_labels(7)
            .x_label_formatter(&name)
            .y_label_formatter(&|&y| tick(y, y_span))
            .max_light_lines(0)
            .bold_line_style(stroke(GRID, 8))
            .axis_style(stroke(BLACK, 10))
            .set_all_tick_mark_size(px(4))
            .label_style(font(14))
            .axis_desc_style(font(16))
            .x_desc(plain(self.x_label))
            .y_desc(format!("{}{}", self.y_label, if points().next().is_none() { " (undefined)" } else { "" }))
            .draw()?;

        // Many bands on top of each other would hide the lines.
        let opacity = (0.45 / self.lines.len() as f64).clamp(0.06, 0.15);
        for (line, band) in self.lines.iter().zip(&bands) {
            let outline = band
                .iter()
                .map(|point| (point[0], point[2]))
                .chain(band.iter().rev().map(|point| (point[0], point[3])));
            chart.draw_series([Polygon::new(outline.collect::<Vec<_>>(), PALETTE[line.colour].mix(opacity))])?;
        }
        for (line, band) in self.lines.iter().zip(&bands) {
            let (colour, means) = (PALETTE[line.colour], band.iter().map(|point| (point[0], point[1])));
            if line.is_dashed {
                chart.draw_series(DashedLineSeries::new(means.clone(), px(6), px(4), stroke(colour, 15)))?;
            } else {
                chart.draw_series(LineSeries::new(means.clone(), stroke(colour, 18)))?;
            }
            if is_named || band.len() == 1 {
                chart.draw_series(means.map(|point| Circle::new(point, px(4), colour.filled())))?;
            }
            // One point has no band.
            if let [[x, _, low, high]] = band[..] {
                chart.draw_series([PathElement::new([(x, low), (x, high)], stroke(colour, 15))])?;
            }
        }
        Ok(())
    }
}

/// Lines with their names, in as many rows as they need.
pub struct Legend(Vec<((i32, i32), String, RGBColor, bool)>);

impl Legend {
    /// From each entry's name, colour, and whether it is dashed.
    pub fn new(entries: impl IntoIterator<Item = (String, RGBColor, bool)>, width: i32) -> Self {
        let (mut x, mut y) = (MARGIN, LEGEND_LINE / 2);
        let place = |(name, colour, is_dashed): (String, _, _)| {
            let needed = text_width(&name, 15) + px(58);
            if x > MARGIN && x + needed > width {
                (x, y) = (MARGIN, y + LEGEND_LINE);
            }
            x += needed;
            ((x - needed, y), plain(&name), colour, is_dashed)
        };
        Self(entries.into_iter().map(place).collect())
    }

    pub fn height(&self) -> i32 {
        self.0.last().map_or(0, |((_, y), ..)| y + LEGEND_LINE / 2)
    }

    pub fn draw(&self, area: &Area) -> Result<()> {
        for &((x, y), ref name, colour, is_dashed) in &self.0 {
            for &(from, to) in if is_dashed { &[(0, 6), (10, 16), (20, 26)][..] } else { &[(0, 26)] } {
                area.draw(&PathElement::new([(x + px(from), y), (x + px(to), y)], stroke(colour, 22)))?;
            }
            area.draw_text(name, &style(15), (x + px(32), y))?;
        }
        Ok(())
    }
}
