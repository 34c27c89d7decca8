//! Pictures in a grid, each under its caption.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use milbench_core::problem::plain;
use milbench_slide::{Picture, Shading, colour};
use plotters::prelude::*;

use super::{
    formats,
    page::{self, Area, MARGIN, MUTED, px, style, text_width},
};

const CAPTION: i32 = px(42);
const KEY: i32 = px(40);

pub struct Panel {
    pub caption: [String; 2],
    pub picture: Picture,
}

pub struct Gallery {
    pub title: String,
    pub remarks: Vec<String>,
    pub columns: usize,
    /// A picture's longest side as it is shown. A PNG has twice as many pixels.
    pub side: i32,
    pub panels: Vec<Panel>,
    /// If there are maps, whose colours then get a key.
    pub shading: Option<Shading>,
}

impl Gallery {
    pub fn png(&self) -> Result<Vec<u8>> {
        formats::quick_png(&self.svg()?)
    }

    /// SVG, PDF and PNG.
    pub fn formats(&self) -> Result<[Vec<u8>; 3]> {
        formats::render(&self.svg()?)
    }

    fn svg(&self) -> Result<String> {
        let shown = |panel: &Panel| {
            let [width, height] = panel.picture.size.map(|side| side as i32);
            [width, height].map(|side| (side * px(self.side) / width.max(height)).max(1))
        };
        let captions = self.panels.iter().flat_map(|panel| &panel.caption).map(|line| text_width(&plain(line), 14));
        let step = captions.chain(self.panels.iter().map(|panel| shown(panel)[0])).max().unwrap_or(0) + MARGIN;
        let height_of =
            |line: &[Panel]| CAPTION + line.iter().map(|panel| shown(panel)[1]).max().unwrap_or(0) + MARGIN / 2;
        let body: i32 = self.panels.chunks(self.columns).map(height_of).sum();
        let size =
            ((MARGIN + step * self.columns as i32).max(px(760)), body + if self.shading.is_some() { KEY } else { 0 });

        // plotters has no images without a second encoder, so they are added to its drawing.
        let mut images = String::new();
        let svg = page::titled(&self.title, self.remarks.clone(), size, |area| {
            let mut top = 0;
            for line in self.panels.chunks(self.columns) {
                for (panel, x) in line.iter().zip((0..).map(|column| MARGIN + column * step)) {
                    area.draw_text(&plain(&panel.caption[0]), &style(14), (x, top + px(13)))?;
                    area.draw_text(&plain(&panel.caption[1]), &style(13).color(&MUTED), (x, top + px(31)))?;
                    let ([width, height], y) = (shown(panel), area.get_base_pixel().1 + top + CAPTION);
                    let data = BASE64_STANDARD.encode(panel.picture.png());
                    images += &format!(
                        "<image x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{height}\" href=\"data:image/png;base64,{data}\"/>\n"
                    );
                }
                top += height_of(line);
            }
            self.shading.map_or(Ok(()), |shading| draw_key(area, body + KEY / 2, shading))
        })?;
        Ok(svg.replace("</svg>", &(images + "</svg>")))
    }
}

fn draw_key(area: &Area, y: i32, shading: Shading) -> Result<()> {
    let (low, steps, step) = ("A map's lowest score", 64, px(3));
    let start = 2 * MARGIN + text_width(low, 13);
    area.draw_text(low, &style(13), (MARGIN, y))?;
    for place in 0..steps {
        let [red, green, blue] = colour(place as f32 / (steps - 1) as f32);
        let corners = [(start + place * step, y - px(7)), (start + steps * step, y + px(7))];
        area.draw(&Rectangle::new(corners, RGBColor(red, green, blue).filled()))?;
    }
    area.draw(&Rectangle::new(
        [(start, y - px(7)), (start + steps * step, y + px(7))],
        MUTED.stroke_width(px(1) as u32),
    ))?;
    let high = if shading == Shading::Rank { "its highest, by rank" } else { "its highest" };
    Ok(area.draw_text(high, &style(13), (start + steps * step + MARGIN, y))?)
}
