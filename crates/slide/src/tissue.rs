//! Which tiles hold tissue: stain has colour, where glass, padding and shadows are grey.

use anyhow::Result;

use crate::{
    Canvas, Picture, Point, Slide, Squares, Tiling,
    picture::{blend, scaled},
    tiling::LEAST_SHARE,
};

/// The thumbnail gives a tile this many pixels on a side, as far as its own longest side allows.
const PIXELS_PER_TILE: f64 = 16.0;
const LONGEST_SIDE: f64 = 4096.0;
/// Of a stained pixel, once the glass's tint is taken out.
const LEAST_SATURATION: f32 = 0.06;
/// Darker pixels have no reliable colour. Some scanners fill what they skip with black.
const LEAST_BRIGHTNESS: u8 = 30;
/// Glass is at least this bright in every colour.
const GLASS: u8 = 200;

pub struct Tissue {
    /// The tiles that hold some.
    pub squares: Squares,
    canvas: Canvas,
}

/// The median of the pale pixels, leaving out the pure white of what was not scanned.
fn glass_colour(thumbnail: &Picture) -> [f32; 3] {
    let pale = thumbnail.pixels.iter().filter(|pixel| pixel.iter().all(|&value| value >= GLASS) && **pixel != [255; 4]);
    let mut counts = [[0usize; 256]; 3];
    pale.for_each(|pixel| counts.iter_mut().zip(pixel).for_each(|(counts, &value)| counts[usize::from(value)] += 1));
    counts.map(|counts| {
        let (total, mut below) = (counts.iter().sum::<usize>(), 0);
        let median = counts.iter().position(|count| {
            below += count;
            2 * below > total
        });
        median.unwrap_or(255) as f32
    })
}

fn saturation(colour: [f32; 3]) -> f32 {
    1.0 - colour[0].min(colour[1]).min(colour[2]) / colour[0].max(colour[1]).max(colour[2])
}

impl Tissue {
    pub fn find(slide: &Slide, tiling: &Tiling) -> Result<Self> {
        let extent = slide.size();
        let scale = (PIXELS_PER_TILE / tiling.side)
            .min(LONGEST_SIDE / extent[0].max(extent[1]))
            .max(512.0 / extent[0].max(extent[1]))
            .min(1.0);
        let canvas =
            Canvas { picture: slide.thumbnail(scaled(extent, scale))?, origin: [0.0; 2], extent, is_blank: false };
        // Pale tissue that fills the picture is no glass.
        let glass = Some(glass_colour(&canvas.picture))
            .filter(|&glass| saturation(glass) < 2.0 * LEAST_SATURATION)
            .unwrap_or([255.0; 3]);
        let is_stained = |pixel: [u8; 4]| {
            let against =
                |white: [f32; 3]| saturation([0, 1, 2].map(|colour| f32::from(pixel[colour]) / white[colour]));
            pixel[..3].iter().any(|&value| value >= LEAST_BRIGHTNESS)
                && against(glass).min(against([255.0; 3])) >= LEAST_SATURATION
        };
        let holds_tissue = |&corner: &Point| {
            let pixels = canvas.covered(corner, tiling.side).map(|pixel| is_stained(canvas.picture.pixels[pixel]));
            let (stained, all) =
                pixels.fold((0.0, 0.0), |(stained, all), is_stained| (stained + f64::from(is_stained), all + 1.0));
            let on_slide: f64 = (0..2).map(|axis| ((extent[axis] - corner[axis]) / tiling.side).min(1.0)).product();
            stained * on_slide >= LEAST_SHARE * all
        };
        Ok(Self {
            squares: Squares { corners: tiling.corners().filter(holds_tissue).collect(), side: tiling.side },
            canvas,
        })
    }

    /// The slide, darkened where no tile is taken.
    pub fn mask(&self) -> Picture {
        let (original, mut mask) = (&self.canvas.picture, self.canvas.picture.clone());
        mask.pixels.iter_mut().for_each(|pixel| blend(pixel, [0, 40, 0], 0.5));
        for pixel in self.squares.corners.iter().flat_map(|&corner| self.canvas.covered(corner, self.squares.side)) {
            mask.pixels[pixel] = original.pixels[pixel];
        }
        let extent = mask.size.map(|side| side as f64);
        mask.resized(scaled(extent, (1536.0 / extent[0].max(extent[1])).min(1.0)))
    }
}
