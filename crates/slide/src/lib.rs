//! Whole-slide images: reading them, finding their tissue, cutting tiles, and drawing scores and outlines over them.

mod annotations;
mod map;
mod openslide;
mod outlines;
mod picture;
mod tiling;
mod tissue;

pub use map::{Canvas, Shading, Squares, colour};
pub use openslide::{OpenSlide, Slide};
pub use outlines::Outlines;
pub use picture::Picture;
pub use tiling::{Scale, Tiling};
pub use tissue::Tissue;

/// `[x, y]` from the slide's top left corner, in pixels of its level 0.
pub type Point = [f64; 2];
