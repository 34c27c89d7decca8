//! What every figure shares: its font, its colours, and the title and warnings above it.

use std::{ops::Range, sync::LazyLock};

use anyhow::Result;
use milbench_core::problem::plain;
use plotters::{
    coord::Shift,
    prelude::*,
    style::{
        register_font,
        text_anchor::{HPos, Pos, VPos},
    },
};

use crate::{Results, notes};

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// plotters rounds every point to a whole unit, which would make curves jagged, so a pixel is several units.
pub const fn px(pixels: i32) -> i32 {
    4 * pixels
}

pub const MARGIN: i32 = px(14);
const LINE_HEIGHT: i32 = px(20);

/// Okabe and Ito's colours, which readers with any colour vision can tell apart.
pub const PALETTE: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
    RGBColor(0, 0, 0),
];
pub const GRID: RGBColor = RGBColor(225, 225, 225);
pub const MUTED: RGBColor = RGBColor(80, 80, 80);

/// The family's name, once plotters knows the font and can measure text.
static FAMILY: LazyLock<&str> = LazyLock::new(|| {
    let name = "DejaVu Sans, Verdana, sans-serif";
    assert!(register_font(name, FontStyle::Normal, dejavu::sans::regular()).is_ok(), "the embedded font is valid");
    name
});

pub fn font(size: i32) -> FontDesc<'static> {
    (*FAMILY, px(size)).into_font()
}

pub fn style(size: i32) -> TextStyle<'static> {
    TextStyle::from(font(size)).pos(Pos::new(HPos::Left, VPos::Center))
}

pub fn text_width(text: &str, size: i32) -> i32 {
    font(size).box_size(text).map_or(0, |(width, _)| width as i32)
}

/// An SVG of the title, the warnings and `remarks`, and then an area of this size that `body` fills.
pub fn draw(
    parts: &[Results],
    remarks: Vec<String>,
    size: (i32, i32),
    body: impl FnOnce(&Area) -> Result<()>,
) -> Result<String> {
    titled(&notes::title(parts), [notes::warnings(parts), remarks].concat(), size, body)
}

pub fn titled(
    title: &str,
    remarks: Vec<String>,
    (width, height): (i32, i32),
    body: impl FnOnce(&Area) -> Result<()>,
) -> Result<String> {
    let lines: Vec<String> = remarks.iter().flat_map(|line| wrap(line, width - 2 * MARGIN)).collect();
    let (top, mut svg) = (px(46) + LINE_HEIGHT * lines.len() as i32, String::new());
    let page = SVGBackend::with_string(&mut svg, (width as u32, (top + height) as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    page.draw_text(&plain(title), &style(22), (MARGIN, px(22)))?;
    for (index, line) in (0..).zip(&lines) {
        page.draw_text(line, &style(14).color(&MUTED), (MARGIN, px(48) + index * LINE_HEIGHT))?;
    }
    body(&page.split_vertically(top).1)?;
    page.present()?;
    drop(page);
    let size = |unit: i32| format!("width=\"{}\" height=\"{}\"", width / unit, (top + height) / unit);
    Ok(svg.replacen(&size(1), &format!("{} stroke-linejoin=\"round\"", size(px(1))), 1))
}

/// Breaks a warning between words into lines that fit.
fn wrap(text: &str, width: i32) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in plain(text).split_whitespace() {
        match lines.last_mut() {
            Some(line) if text_width(&format!("{line} {word}"), 14) <= width => *line += &format!(" {word}"),
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}

pub fn padded_range(values: impl Iterator<Item = f64>) -> Range<f64> {
    let (low, high) =
        values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0.0, 1.0));
    let padding = if high - low > 1e-9 { 0.05 * (high - low) } else { 0.005 };
    low - padding..high + padding
}
