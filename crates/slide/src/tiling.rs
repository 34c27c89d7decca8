//! A grid of tiles over a slide, at a magnification or on a level.

use anyhow::{Context, Result, ensure};

use crate::{Picture, Point, Slide};

/// A level this near to the scale that is asked for is read as it is: scanners' 40× differ by a few per cent.
const TOLERANCE: f64 = 1.05;
/// How far a slide's finest level may be enlarged.
const MOST_ENLARGEMENT: f64 = 1.2;
/// A slide of 200,000 × 200,000 pixels has 800,000 tiles of 224.
const TILE_LIMIT: f64 = (1 << 24) as f64;
/// The most pixels on a side that are read for one tile.
const READ_LIMIT: f64 = 8192.0;
/// Tiles go down the slide in bands this many wide, so that the file's own tiles are still cached for the next row.
const BAND: usize = 16;
/// Of a tile, that must be on the slide, and tissue. It is low, since metastases often lie at a node's edge.
pub(crate) const LEAST_SHARE: f64 = 0.1;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scale {
    Magnification(f64),
    Level(usize),
}

/// From a magnification to micrometres per pixel, or back: 20× is 0.5.
pub fn convert(value: f64) -> f64 {
    10.0 / value
}

pub struct Tiling {
    pub level: usize,
    /// A tile's side: in the level's pixels, in those of level 0, and as the encoder gets it.
    pub read: usize,
    pub side: f64,
    pub pixels: usize,
    /// Of level 0, if it is known.
    pub mpp: Option<f64>,
    /// Tiles across and down.
    counts: [usize; 2],
}

impl Tiling {
    /// `assumed_mpp` is for a slide that records no resolution.
    pub fn new(slide: &Slide, scale: Scale, pixels: usize, assumed_mpp: Option<f64>) -> Result<Self> {
        let mpp = slide.mpp().or(assumed_mpp);
        let (level, downsample) = match scale {
            Scale::Level(level) => {
                let own = slide
                    .levels
                    .get(level)
                    .with_context(|| format!("has no level {level}; its last is {}", slide.levels.len() - 1))?;
                (level, own.downsample)
            }
            Scale::Magnification(wanted) => {
                let mpp =
                    mpp.context("records no resolution; give its micrometres per pixel with --mpp, or a --level")?;
                let downsample = convert(wanted) / mpp;
                ensure!(
                    downsample * MOST_ENLARGEMENT >= 1.0,
                    "was scanned at {:.1}× ({mpp} µm a pixel), less than the {wanted}× asked for",
                    convert(mpp)
                );
                let level = slide.level_for(downsample * TOLERANCE);
                let own = slide.levels[level].downsample;
                // A level may lack the whole number of halvings that the scanner's own figure misses by a little.
                let near = own * (downsample / own).round().max(1.0);
                (level, if (near / downsample).max(downsample / near) <= TOLERANCE { near } else { downsample })
            }
        };
        let read = (pixels as f64 * downsample / slide.levels[level].downsample).round();
        let side = (read * slide.levels[level].downsample).round().max(1.0);
        let counts = slide.size().map(|extent| (extent / side - LEAST_SHARE).ceil());
        ensure!(
            read <= READ_LIMIT,
            "has no level coarse enough: a tile would be {read} pixels wide, and the limit is {READ_LIMIT}"
        );
        ensure!(
            counts[0] * counts[1] <= TILE_LIMIT,
            "would have {} tiles; the limit is {TILE_LIMIT}",
            counts[0] * counts[1]
        );
        ensure!(slide.size().iter().all(|&extent| extent >= side), "is smaller than one tile");
        Ok(Self { level, read: read as usize, side, pixels, mpp, counts: counts.map(|count| count as usize) })
    }

    /// As scanners name it: 41× is 40×.
    pub fn magnification(&self) -> Option<f64> {
        let exact = convert(self.mpp? * self.side / self.pixels as f64);
        let usual = 20.0 * (exact / 20.0).log2().round().exp2();
        Some(if (exact / usual).max(usual / exact) <= TOLERANCE * TOLERANCE {
            usual
        } else {
            (exact * 10.0).round() / 10.0
        })
    }

    /// Every tile's top left corner.
    pub fn corners(&self) -> impl Iterator<Item = Point> {
        let [across, down] = self.counts;
        let band = move |first: usize| {
            (0..down).flat_map(move |row| (first..across.min(first + BAND)).map(move |column| [column, row]))
        };
        (0..across).step_by(BAND).flat_map(band).map(|place| place.map(|index| index as f64 * self.side))
    }

    pub fn tile(&self, slide: &Slide, corner: Point) -> Result<Picture> {
        Ok(slide.read(corner, self.level, [self.read; 2])?.resized([self.pixels; 2]))
    }
}
