//! A drawing as SVG, PDF and PNG, none of which needs a font on the reader's machine.

use std::collections::BTreeSet;

use allsorts::{
    Font,
    binary::read::ReadScope,
    font::MatchingPresentation,
    font_data::FontData,
    subset::{CmapTarget, SubsetProfile, subset},
};
use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use krilla::{Document, geom::Size, page::PageSettings};
use krilla_svg::{SurfaceExt, SvgSettings};
use milbench_slide::Picture;
use resvg::{tiny_skia, usvg};

const PNG_SCALE: f32 = 2.0;
/// CSS has 96 pixels to the inch, and PDF 72 points.
const POINTS_PER_PIXEL: f32 = 0.75;

fn parse(svg: &str) -> Result<usvg::Tree> {
    let mut options = usvg::Options::default();
    options.fontdb_mut().load_font_data(dejavu::sans::regular().to_vec());
    Ok(usvg::Tree::from_str(svg, &options)?)
}

pub fn render(svg: &str) -> Result<[Vec<u8>; 3]> {
    let tree = parse(svg)?;
    Ok([with_font(svg)?.into(), pdf(&tree)?, raster(&tree)?.encode_png()?])
}

/// Less compressed, since there may be one for each of a thousand slides.
pub fn quick_png(svg: &str) -> Result<Vec<u8>> {
    let image = raster(&parse(svg)?)?;
    Ok(Picture { size: [image.width() as usize, image.height() as usize], pixels: image.data().as_chunks().0.to_vec() }
        .png())
}

/// Text stays text, and the file carries the glyphs that it uses.
fn with_font(svg: &str) -> Result<String> {
    let tables = ReadScope::new(dejavu::sans::regular()).read::<FontData>()?;
    let mut font = Font::new(tables.table_provider(0)?)?;
    // Glyph 0 is required, and the last five characters are written as entities.
    let characters: BTreeSet<char> = svg.chars().chain("<>&'\"".chars()).collect();
    let glyphs =
        characters.into_iter().map(|each| font.lookup_glyph_index(each, MatchingPresentation::NotRequired, None).0);
    let glyphs = Vec::from_iter(glyphs.chain([0]).collect::<BTreeSet<u16>>());
    let subset = BASE64_STANDARD.encode(subset(
        &font.font_table_provider,
        &glyphs,
        &SubsetProfile::Minimal,
        CmapTarget::Unicode,
    )?);
    let style =
        format!("<style>@font-face {{ font-family: 'DejaVu Sans'; src: url(data:font/ttf;base64,{subset}); }}</style>");
    Ok(svg.replacen('>', &format!(">\n{style}"), 1))
}

fn pdf(tree: &usvg::Tree) -> Result<Vec<u8>> {
    let [width, height] = [tree.size().width(), tree.size().height()].map(|side| side * POINTS_PER_PIXEL);
    let (size, mut document) = (Size::from_wh(width, height).context("the figure has no size")?, Document::new());
    let mut page = document.start_page_with(PageSettings::new(size));
    let mut surface = page.surface();
    surface.draw_svg(tree, size, SvgSettings::default());
    surface.finish();
    page.finish();
    document.finish().map_err(|error| anyhow!("the figure cannot be saved as PDF: {error:?}"))
}

fn raster(tree: &usvg::Tree) -> Result<tiny_skia::Pixmap> {
    // A figure with very long names or many panels is drawn smaller rather than filling the memory.
    let scale = PNG_SCALE.min(8000.0 / tree.size().height().max(tree.size().width()));
    let size = tree.size().to_int_size().scale_by(scale).context("the figure has no size")?;
    let mut image = tiny_skia::Pixmap::new(size.width(), size.height()).context("the figure is too large")?;
    resvg::render(tree, tiny_skia::Transform::from_scale(scale, scale), &mut image.as_mut());
    Ok(image)
}
