//! An opaque image in memory.

use fast_image_resize::{
    FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer,
    images::{Image, ImageRef},
};

#[derive(Clone)]
pub struct Picture {
    /// Width and height.
    pub size: [usize; 2],
    /// Red, green, blue and 255, row by row.
    pub pixels: Vec<[u8; 4]>,
}

impl Picture {
    pub fn filled(size: [usize; 2], [red, green, blue]: [u8; 3]) -> Self {
        Self { size, pixels: vec![[red, green, blue, 255]; size[0] * size[1]] }
    }

    /// Bicubic and antialiased, as Pillow's default.
    pub fn resized(self, size: [usize; 2]) -> Self {
        if size == self.size {
            return self;
        }
        let (mut resized, [width, height]) = (Self::filled(size, [0; 3]), self.size.map(|side| side as u32));
        let from = ImageRef::new(width, height, self.pixels.as_flattened(), PixelType::U8x4).expect("the size fits");
        let to =
            Image::from_slice_u8(size[0] as u32, size[1] as u32, resized.pixels.as_flattened_mut(), PixelType::U8x4);
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::CatmullRom)).use_alpha(false);
        Resizer::new().resize(&from, &mut to.expect("the size fits"), &options).expect("both have one kind of pixel");
        resized
    }

    pub fn paste(&mut self, part: &Self, [x, y]: [usize; 2]) {
        for (row, pixels) in part.pixels.chunks(part.size[0]).enumerate() {
            self.pixels[(y + row) * self.size[0] + x..][..pixels.len()].copy_from_slice(pixels);
        }
    }

    pub fn png(&self) -> Vec<u8> {
        let (mut bytes, colours) =
            (Vec::new(), Vec::from_iter(self.pixels.iter().map(|&[red, green, blue, _]| [red, green, blue])));
        let mut encoder = png::Encoder::new(&mut bytes, self.size[0] as u32, self.size[1] as u32);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Fast);
        encoder
            .write_header()
            .and_then(|mut writer| writer.write_image_data(colours.as_flattened()))
            .expect("memory can be written to");
        bytes
    }
}

/// Whole pixels for an extent at this many pixels to its unit.
pub fn scaled(extent: [f64; 2], scale: f64) -> [usize; 2] {
    extent.map(|side| (side * scale).round().max(1.0) as usize)
}

/// `opacity` of `over`.
pub fn blend(pixel: &mut [u8; 4], over: [u8; 3], opacity: f32) {
    pixel
        .iter_mut()
        .zip(over)
        .for_each(|(own, over)| *own = (f32::from(*own) + opacity * (f32::from(over) - f32::from(*own)) + 0.5) as u8);
}
