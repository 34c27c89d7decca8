//! What every figure shares: its font, and the files that it is saved as.

use anyhow::{Context, Result, anyhow};
use plotters::style::{FontStyle, RGBColor, register_font};
use resvg::{tiny_skia, usvg};

use crate::File;

/// The font is embedded, so that a PNG looks the same on a machine that has none.
pub const FONT: &str = "DejaVu Sans, Verdana, sans-serif";

/// Okabe and Ito's colours, which readers with any colour vision can tell apart.
pub const PALETTE: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
];

const PNG_SCALE: f32 = 2.0;

/// Lets plotters measure text.
pub fn load_font() -> Result<()> {
    register_font(FONT, FontStyle::Normal, dejavu::sans::regular()).map_err(|_| anyhow!("the embedded font is invalid"))
}

pub fn files(name: &str, svg: String, numbers: Vec<u8>) -> Result<Vec<File>> {
    let png = rasterise(&svg)?;
    Ok(vec![(format!("{name}.svg"), svg.into()), (format!("{name}.png"), png), (format!("{name}.csv"), numbers)])
}

fn rasterise(svg: &str) -> Result<Vec<u8>> {
    let mut options = usvg::Options::default();
    options.fontdb_mut().load_font_data(dejavu::sans::regular().to_vec());
    let tree = usvg::Tree::from_str(svg, &options)?;
    // A figure of thousands of rows is drawn smaller rather than filling the memory.
    let scale = PNG_SCALE.min(16_000.0 / tree.size().height());
    let size = tree.size().to_int_size().scale_by(scale).context("the figure has no size")?;
    let mut image = tiny_skia::Pixmap::new(size.width(), size.height()).context("the figure is too large")?;
    resvg::render(&tree, tiny_skia::Transform::from_scale(scale, scale), &mut image.as_mut());
    Ok(image.encode_png()?)
}
