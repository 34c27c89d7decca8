//! Readers of feature files. Each gives a checked `[patches, dim]` matrix of float32.

mod h5;
mod npy;
mod pickle;
mod pt;

use std::{panic, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};

/// 8 GB as float32: over 800,000 patches of the widest encoders.
const VALUE_LIMIT: usize = 1 << 31;
const DIM_LIMIT: usize = 1 << 16;

/// The names under which toolkits save the features, in files that hold several arrays.
const FEATURE_KEYS: &[&str] = &["features", "feats"];

type Reader = fn(&Path) -> Result<Matrix>;

const READERS: &[(&str, Reader)] = &[("pt", pt::read), ("h5", h5::read), ("hdf5", h5::read), ("npy", npy::read)];

#[derive(Debug, Clone, PartialEq)]
pub struct Matrix {
    pub patches: usize,
    pub dim: usize,
    /// Row after row.
    pub values: Vec<f32>,
}

pub(crate) fn extensions() -> impl Iterator<Item = &'static str> {
    READERS.iter().map(|&(extension, _)| extension)
}

fn reader_of(path: &Path) -> Option<Reader> {
    let extension = path.extension()?;
    READERS.iter().find(|(known, _)| extension.eq_ignore_ascii_case(known)).map(|&(_, reader)| reader)
}

pub(crate) fn is_supported(path: &Path) -> bool {
    reader_of(path).is_some()
}

pub fn read(path: &Path) -> Result<Matrix> {
    let reader = reader_of(path).context("is not a kind of feature file that can be read")?;
    // A library that panics on a damaged file must not hide the other files' findings.
    let matrix = panic::catch_unwind(|| reader(path)).unwrap_or_else(|_| Err(anyhow!("is damaged")))?;
    ensure!(matrix.values.len() == matrix.patches * matrix.dim, "is cut short");
    // `fold` does not stop early, which lets the compiler vectorise the usual, clean case.
    if !matrix.values.iter().fold(true, |finite, value| finite & value.is_finite()) {
        let mut faulty = matrix.values.iter().enumerate().filter(|(_, value)| !value.is_finite());
        if let Some((index, value)) = faulty.next() {
            let (row, column, all) = (index / matrix.dim, index % matrix.dim, faulty.count() + 1);
            bail!("{value} at row {row}, column {column} (counting from 0); values that are not finite: {all}");
        }
    }
    Ok(matrix)
}

/// `(patches, dim)`, checked before anything is allocated. Some releases add a leading axis of length 1.
fn bag_shape(shape: &[u64]) -> Result<(usize, usize)> {
    ensure!(!shape.contains(&0), "is empty (shape {shape:?}); a bag needs at least one patch");
    let (&[patches, dim] | &[1, patches, dim]) = shape else {
        bail!("has shape {shape:?}, but a bag is [patches, features]");
    };
    ensure!(
        dim <= DIM_LIMIT as u64 && patches.saturating_mul(dim) <= VALUE_LIMIT as u64,
        "has shape {shape:?}; the limits are {DIM_LIMIT} features and {VALUE_LIMIT} values a bag"
    );
    Ok((patches as usize, dim as usize))
}

impl Matrix {
    /// Copies out a view of `storage` whose extent the caller has checked.
    fn from_strided(storage: Vec<f32>, (patches, dim): (usize, usize), strides: (usize, usize)) -> Self {
        let values = if strides == (dim, 1) && storage.len() == patches * dim {
            storage
        } else {
            (0..patches * dim).map(|index| storage[index / dim * strides.0 + index % dim * strides.1]).collect()
        };
        Self { patches, dim, values }
    }
}
