//! Scores of tiles, as a picture and as GeoJSON.

use std::io::Write;

use anyhow::Result;

use crate::{
    Picture, Point, Slide,
    picture::{blend, scaled},
};

const BACKGROUND: [u8; 3] = [190, 190, 190];
/// Of scores over a slide.
const OPACITY: f32 = 0.7;
/// On a blank canvas, a tile need not be larger.
const MOST_TILE_PIXELS: f64 = 64.0;

/// Tiles by their top left corners.
pub struct Squares {
    pub corners: Vec<Point>,
    pub side: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shading {
    /// From the lowest score to the highest.
    Linear,
    /// By the share of the tiles that score lower.
    Rank,
}

impl Shading {
    /// From 0 to 1. Scores that are all equal get a half.
    pub fn shades(self, scores: &[f32]) -> Vec<f32> {
        let mut sorted = scores.to_vec();
        sorted.sort_unstable_by(f32::total_cmp);
        let (low, high) = (sorted[0], sorted[sorted.len() - 1]);
        let shade = |score: f32| match self {
            _ if high - low <= 1e-6 * high => 0.5,
            Self::Linear => (score - low) / (high - low),
            Self::Rank => sorted.partition_point(|&other| other < score) as f32 / (sorted.len() - 1) as f32,
        };
        scores.iter().copied().map(shade).collect()
    }
}

/// From white at 0 to deep blue at 1.
pub fn colour(shade: f32) -> [u8; 3] {
    const STOPS: [[u8; 3]; 3] = [[255, 255, 255], [66, 146, 198], [8, 36, 107]];
    let (stop, mut pixel) = (usize::from(shade > 0.5), [0; 4]);
    pixel[..3].copy_from_slice(&STOPS[stop]);
    blend(&mut pixel, STOPS[stop + 1], 2.0 * shade - stop as f32);
    [pixel[0], pixel[1], pixel[2]]
}

/// A picture of a part of the slide's plane.
#[derive(Clone)]
pub struct Canvas {
    pub picture: Picture,
    pub origin: Point,
    pub extent: [f64; 2],
    pub is_blank: bool,
}

impl Canvas {
    /// At most `longest` pixels on a side.
    pub fn of_slide(slide: &Slide, longest: f64) -> Result<Self> {
        let extent = slide.size();
        let picture = slide.thumbnail(scaled(extent, (longest / extent[0].max(extent[1])).min(1.0)))?;
        Ok(Self { picture, origin: [0.0; 2], extent, is_blank: false })
    }

    /// From the slide's corner to one tile beyond the last.
    pub fn blank(squares: &Squares, longest: f64) -> Self {
        let along = |axis: usize| squares.corners.iter().map(move |corner| corner[axis]);
        let origin = [0, 1].map(|axis| along(axis).fold(0.0, f64::min));
        let extent = [0, 1].map(|axis| along(axis).fold(f64::MIN, f64::max) + 2.0 * squares.side - origin[axis]);
        let scale = (longest / extent[0].max(extent[1])).min(MOST_TILE_PIXELS / squares.side);
        Self { picture: Picture::filled(scaled(extent, scale), BACKGROUND), origin, extent, is_blank: true }
    }

    /// The same part, `longest` pixels on a side.
    pub fn resized(&self, longest: f64) -> Self {
        let size = scaled(self.extent, longest / self.extent[0].max(self.extent[1]));
        Self { picture: self.picture.clone().resized(size), ..*self }
    }

    /// The same, without the slide.
    pub fn blanked(&self) -> Self {
        Self { picture: Picture::filled(self.picture.size, BACKGROUND), is_blank: true, ..*self }
    }

    pub(crate) fn pixel(&self, point: Point) -> Point {
        [0, 1].map(|axis| (point[axis] - self.origin[axis]) * self.picture.size[axis] as f64 / self.extent[axis])
    }

    /// The places of a square's pixels. One that lies on the canvas has at least one.
    pub(crate) fn covered(&self, corner: Point, side: f64) -> impl Iterator<Item = usize> {
        let (from, to, size) = (self.pixel(corner), self.pixel(corner.map(|place| place + side)), self.picture.size);
        let [across, down] = [0, 1].map(|axis| {
            let start = (from[axis].round() as usize).min(size[axis] - 1);
            start..(to[axis].round() as usize).clamp(start + 1, size[axis])
        });
        down.flat_map(move |y| across.clone().map(move |x| y * size[0] + x))
    }

    /// Where tiles overlap, their shades are averaged.
    pub fn painted(&self, squares: &Squares, shades: &[f32]) -> Self {
        let (mut painted, mut sums) = (self.clone(), vec![(0f32, 0f32); self.picture.pixels.len()]);
        for (&corner, shade) in squares.corners.iter().zip(shades) {
            self.covered(corner, squares.side)
                .for_each(|pixel| sums[pixel] = (sums[pixel].0 + shade, sums[pixel].1 + 1.0));
        }
        for (pixel, (sum, count)) in painted.picture.pixels.iter_mut().zip(sums).filter(|(_, (_, count))| *count > 0.0)
        {
            blend(pixel, colour(sum / count), if self.is_blank { 1.0 } else { OPACITY });
        }
        painted
    }
}

impl Squares {
    pub fn centres(&self) -> Vec<Point> {
        self.corners.iter().map(|corner| corner.map(|place| place + self.side / 2.0)).collect()
    }

    /// As QuPath's tile objects, each with its colour and the measurement `score`.
    pub fn geojson(&self, scores: &[f32], shades: &[f32], scanned_corner: Point) -> Vec<u8> {
        let mut text = Vec::from(br#"{"type":"FeatureCollection","features":["#);
        for (place, (&[x, y], (score, &shade))) in self.corners.iter().zip(scores.iter().zip(shades)).enumerate() {
            let (x, y) = (x - scanned_corner[0], y - scanned_corner[1]);
            let [x, y, right, bottom] =
                [x, y, x + self.side, y + self.side].map(|place| ((place * 100.0).round() / 100.0).to_string());
            let (ring, [red, green, blue]) =
                (format_args!("[[{x},{y}],[{right},{y}],[{right},{bottom}],[{x},{bottom}],[{x},{y}]]"), colour(shade));
            let properties = format_args!(
                r#"{{"objectType":"tile","color":[{red},{green},{blue}],"measurements":{{"score":{score:e}}}}}"#
            );
            let separator = if place == 0 { "" } else { "," };
            write!(text, "{separator}\n{{\"type\":\"Feature\",\"geometry\":{{\"type\":\"Polygon\",\"coordinates\":[{ring}]}},\"properties\":{properties}}}").expect("memory can be written to");
        }
        text.extend(b"\n]}\n");
        text
    }
}
