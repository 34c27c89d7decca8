//! Checks a bag's values on their way to the store, a block at a time, so that no bag need fit in memory.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Features, NoBag, guarded};

/// 8 GB as float32: over 800,000 patches of the widest encoders.
const VALUE_LIMIT: u64 = 1 << 31;
const DIM_LIMIT: u64 = 1 << 16;
/// Values that are read, checked, hashed and written while they stay in a core's cache.
pub(super) const BLOCK: usize = 1 << 16;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub patches: usize,
    pub dim: usize,
}

pub trait Sink {
    /// Says that this many more bytes are about to come.
    fn reserve(&mut self, bytes: u64);
    fn write(&mut self, rows: &[u8]) -> Result<()>;
}

pub struct Rows<'a> {
    out: &'a mut dyn Sink,
    /// Of all that has been announced.
    shape: Shape,
    block: Vec<f32>,
    written: usize,
    /// The values up to the last that is not 0.
    up_to_zeros: usize,
    /// The first value that is not finite, its index, and how many there are.
    faulty: Option<(f32, usize, usize)>,
}

impl<'a> Rows<'a> {
    /// Writes the bag to `out` as little-endian float32. Also gives the number of rows of zeros that it ends in.
    pub fn copy(features: Features, out: &'a mut dyn Sink) -> Result<(Shape, usize)> {
        let mut rows =
            Self { out, shape: Shape::default(), block: Vec::new(), written: 0, up_to_zeros: 0, faulty: None };
        guarded(|| features(&mut rows))?;
        rows.flush()?;
        let Shape { patches, dim } = rows.shape;
        ensure!(patches > 0, "is empty; a bag needs at least one patch");
        ensure!(rows.written == patches * dim, "is cut short");
        if let Some((value, index, all)) = rows.faulty {
            let (row, column) = (index / dim, index % dim);
            bail!("{value} at row {row}, column {column} (counting from 0); values that are not finite: {all}");
        }
        Ok((rows.shape, (rows.written - rows.up_to_zeros) / dim))
    }

    /// Checks the shape of the array that comes next, before any of it is read. Some releases add a leading axis.
    pub(super) fn announce(&mut self, shape: &[u64]) -> Result<Shape> {
        ensure!(!shape.contains(&0), "is empty (shape {shape:?}); a bag needs at least one patch");
        let (&[patches, dim] | &[1, patches, dim]) = shape else {
            let kind = if shape.len() == 1 { ", one vector for the whole slide" } else { "" };
            bail!(NoBag(format!("has shape {shape:?}{kind}, but a bag is [patches, features]")));
        };
        let Shape { patches: earlier, dim: usual } = self.shape;
        ensure!(
            dim <= DIM_LIMIT && patches.saturating_add(earlier as u64).saturating_mul(dim) <= VALUE_LIMIT,
            "has shape {shape:?}; the limits are {DIM_LIMIT} features and {VALUE_LIMIT} values a bag"
        );
        let shape = Shape { patches: patches as usize, dim: dim as usize };
        ensure!(earlier == 0 || shape.dim == usual, "has {dim} features at row {earlier}, but {usual} before it");
        self.shape = Shape { patches: earlier + shape.patches, ..shape };
        Ok(shape)
    }

    /// For values that the file is known to have: space that is set aside at once is written to faster.
    pub(super) fn reserve(&mut self, count: usize) {
        if count > BLOCK {
            self.out.reserve(4 * (self.block.len() + count) as u64);
        }
    }

    pub(crate) fn append(&mut self, values: &[f32], dim: usize) -> Result<()> {
        self.announce(&[(values.len() / dim) as u64, dim as u64])?;
        values.chunks(BLOCK).try_for_each(|block| self.next(block.len()).map(|room| room.copy_from_slice(block)))
    }

    /// Room for the next `count` values.
    pub(super) fn next(&mut self, count: usize) -> Result<&mut [f32]> {
        if self.block.len() + count > BLOCK {
            self.flush()?;
        }
        let start = self.block.len();
        self.block.resize(start + count, 0.0);
        Ok(&mut self.block[start..])
    }

    fn flush(&mut self) -> Result<()> {
        // `fold` does not stop early, which lets the compiler vectorise the usual, clean case.
        if !self.block.iter().fold(true, |finite, value| finite & value.is_finite()) {
            for (index, &value) in self.block.iter().enumerate().filter(|(_, value)| !value.is_finite()) {
                self.faulty.get_or_insert((value, self.written + index, 0)).2 += 1;
            }
        }
        if let Some(last) = self.block.iter().rposition(|&value| value != 0.0) {
            self.up_to_zeros = self.written + last + 1;
        }
        self.out.write(bytemuck::cast_slice(&self.block))?;
        self.written += self.block.len();
        self.block.clear();
        Ok(())
    }
}
