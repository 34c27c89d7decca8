//! Readers of feature files. Opening a file describes its bags; their values are then streamed as float32.

mod array;
mod arrays;
mod extent;
mod h5;
mod lines;
mod numpy;
mod pickle;
mod pickled;
mod rows;
mod safetensors;
mod text;
mod tiles;

use std::{
    fmt,
    panic::{self, AssertUnwindSafe},
    path::Path,
};

use anyhow::{Context, Result, anyhow};
pub use numpy::read_numbers;
pub use rows::{Rows, Shape, Sink};
pub use text::{holds_numbers, open_instance_table};
pub use tiles::{Anchor, Geometry, Tiles, Unit};

type Opener = fn(&Path) -> Result<Contents>;

/// Of two files for one slide the earlier kind is stored, since it is likelier to have coordinates.
const READERS: &[(&str, Opener)] = &[
    ("h5", h5::open),
    ("hdf5", h5::open),
    ("npz", numpy::open_npz),
    ("safetensors", safetensors::open),
    ("pt", pickled::open),
    ("pth", pickled::open),
    ("pkl", pickled::open),
    ("pickle", pickled::open),
    ("npy", numpy::open_npy),
    ("csv", text::open),
];

/// Writes a bag's values, row after row.
pub type Features = Box<dyn FnOnce(&mut Rows) -> Result<()> + Send>;

/// What a file has for one slide.
#[derive(Default)]
pub struct Bag {
    /// `None` in a file of coordinates alone.
    pub features: Option<Features>,
    pub tiles: Option<Tiles>,
    pub encoder: Option<String>,
    pub label: Option<String>,
}

/// A slide in a file that holds many.
pub struct Member {
    pub name: String,
    /// Left to the thread that converts the slide.
    pub open: Box<dyn FnOnce() -> Result<Bag> + Send>,
}

pub enum Contents {
    One(Bag),
    /// An error among these ends the file.
    Many(Box<dyn Iterator<Item = Result<Member>> + Send>),
}

/// A sound file that holds something else, such as a slide's label or one vector for the whole slide.
#[derive(Debug)]
pub struct NoBag(pub String);

impl fmt::Display for NoBag {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NoBag {}

pub(crate) fn extensions() -> impl Iterator<Item = &'static str> {
    READERS.iter().map(|&(extension, _)| extension)
}

/// The file's place among the kinds that can be read.
pub(crate) fn kind(path: &Path) -> Option<usize> {
    let extension = path.extension()?;
    extensions().position(|known| extension.eq_ignore_ascii_case(known))
}

pub(crate) fn is_csv(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv"))
}

pub fn open(path: &Path) -> Result<Contents> {
    let (_, open) = READERS[kind(path).context("is not a kind of feature file that can be read")?];
    guarded(|| open(path))
}

/// A library that panics on a damaged file must not hide the other files' findings.
pub(crate) fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(anyhow!("is damaged, and its reader gave up")))
}

impl Bag {
    pub(crate) fn of(features: impl FnOnce(&mut Rows) -> Result<()> + Send + 'static) -> Self {
        Self { features: Some(Box::new(features)), ..Self::default() }
    }
}

impl Member {
    fn new(name: String, open: impl FnOnce() -> Result<Bag> + Send + 'static) -> Self {
        Self { name, open: Box::new(|| guarded(open)) }
    }
}
