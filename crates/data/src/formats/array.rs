//! An array of numbers as NumPy, PyTorch and safetensors lay it out in a file.

use std::{
    io::{self, Read},
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16, slice::HalfFloatSliceExt};

use super::{NoBag, Rows, Shape, arrays::Values, extent::Extent, rows::BLOCK};

const CUT_SHORT: &str = "is cut short or damaged";

/// An array that is not stored row after row has to be read whole. One at a time keeps the memory to one bag.
static REORDERING: Mutex<()> = Mutex::new(());

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Float,
    BFloat,
    Signed,
    Unsigned,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Element {
    number: Number,
    pub bytes: u64,
    big_endian: bool,
}

impl Element {
    pub const fn new(number: Number, bytes: u64) -> Self {
        Self { number, bytes, big_endian: false }
    }

    /// From a NumPy type such as `<f4`. NumPy saves the bfloat16 of `ml_dtypes` as two bytes without a type.
    pub fn from_numpy(name: &str) -> Result<Self> {
        let (number, bytes) = match name.trim_start_matches(['<', '>', '|', '=']).as_bytes() {
            b"V2" => (Number::BFloat, b'2'),
            &[b'f', bytes @ (b'2' | b'4' | b'8')] => (Number::Float, bytes),
            &[b'i', bytes @ (b'1' | b'2' | b'4' | b'8')] => (Number::Signed, bytes),
            &[b'u' | b'b', bytes @ (b'1' | b'2' | b'4' | b'8')] => (Number::Unsigned, bytes),
            _ => bail!(not_floats(name)),
        };
        Ok(Self { number, bytes: u64::from(bytes - b'0'), big_endian: name.starts_with('>') })
    }

    fn number(self, bytes: &[u8]) -> f64 {
        let push = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        let bits = if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rev().fold(0, push) };
        let unused = 64 - 8 * self.bytes;
        match (self.number, self.bytes) {
            (Number::Signed, _) => ((bits << unused) as i64 >> unused) as f64,
            (Number::Unsigned, _) => bits as f64,
            (Number::BFloat, _) => bf16::from_bits(bits as u16).into(),
            (Number::Float, 2) => f16::from_bits(bits as u16).into(),
            (Number::Float, 4) => f32::from_bits(bits as u32).into(),
            (Number::Float, _) => f64::from_bits(bits),
        }
    }

    /// Fills `values`, by the shortest way for the usual types. `scratch` is aligned for any of them.
    fn read(self, reader: &mut dyn Read, values: &mut [f32], scratch: &mut Vec<f64>) -> io::Result<()> {
        if self == Self::new(Number::Float, 4) {
            return reader.read_exact(bytemuck::cast_slice_mut(values));
        }
        let length = values.len() * self.bytes as usize;
        scratch.resize(length.div_ceil(8), 0.0);
        let bytes: &mut [u8] = &mut bytemuck::cast_slice_mut(scratch)[..length];
        reader.read_exact(bytes)?;
        match (self.number, self.bytes, self.big_endian) {
            (Number::Float, 2, false) => bytemuck::cast_slice::<_, f16>(bytes).convert_to_f32_slice(values),
            (Number::BFloat, _, false) => bytemuck::cast_slice::<_, bf16>(bytes).convert_to_f32_slice(values),
            (Number::Float, 8, false) => values.iter_mut().zip(scratch).for_each(|(value, wide)| *value = *wide as f32),
            _ => {
                let numbers = bytes.chunks_exact(self.bytes as usize).map(|bytes| self.number(bytes));
                values.iter_mut().zip(numbers).for_each(|(value, number)| *value = number as f32);
            }
        }
        Ok(())
    }
}

pub fn not_floats(kind: &str) -> NoBag {
    NoBag(format!("holds values of type {kind}, but features are floating-point"))
}

#[derive(Debug, Clone)]
pub struct Array {
    pub element: Element,
    pub shape: Vec<u64>,
    /// In elements, one for each axis.
    pub strides: Vec<u64>,
    /// Bytes before the first element.
    pub offset: u64,
    pub extent: Extent,
}

impl Array {
    /// Without gaps: row after row, or column after column as in Fortran.
    pub fn dense(element: Element, shape: Vec<u64>, fortran: bool, offset: u64, extent: Extent) -> Self {
        let size = |axes: &[u64]| axes.iter().fold(1u64, |size, &axis| size.saturating_mul(axis));
        let strides = (0..shape.len()).map(|axis| size(if fortran { &shape[..axis] } else { &shape[axis + 1..] }));
        Self { element, strides: strides.collect(), shape, offset, extent }
    }

    /// The number of values, and the bytes from the first to the last, if the file has that many.
    fn span(&self) -> Result<(usize, u64)> {
        let count = self.shape.iter().fold(1u64, |count, &axis| count.saturating_mul(axis));
        let steps =
            self.shape.iter().zip(&self.strides).map(|(axis, &step)| axis.saturating_sub(1).saturating_mul(step));
        let elements = if count == 0 { 0 } else { steps.fold(1, u64::saturating_add) };
        let bytes = elements.saturating_mul(self.element.bytes);
        ensure!(
            count <= elements && bytes.saturating_add(self.offset) <= self.extent.size(),
            "is cut short: it claims more values than it holds"
        );
        Ok((count as usize, bytes))
    }

    fn read<T>(&self, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        self.extent.read(|reader| {
            if self.offset > 0 {
                io::copy(&mut reader.take(self.offset), &mut io::sink()).context(CUT_SHORT)?;
            }
            read(reader)
        })
    }

    /// The values in the order of the rows, whatever the strides.
    fn reordered(&self) -> Result<impl Iterator<Item = f64>> {
        let ((count, span), mut bytes) = (self.span()?, Vec::new());
        self.read(|reader| reader.take(span).read_to_end(&mut bytes).context(CUT_SHORT))?;
        ensure!(bytes.len() as u64 == span, CUT_SHORT);
        Ok((0..count as u64).map(move |mut index| {
            let mut element = 0;
            for (axis, stride) in self.shape.iter().zip(&self.strides).rev() {
                (element, index) = (element + index % axis * stride, index / axis);
            }
            self.element.number(&bytes[(element * self.element.bytes) as usize..][..self.element.bytes as usize])
        }))
    }
}

impl Values for Array {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn write_to(&self, rows: &mut Rows) -> Result<()> {
        let Shape { patches, dim } = rows.announce(&self.shape)?;
        ensure!(matches!(self.element.number, Number::Float | Number::BFloat), not_floats("integer"));
        let (count, _) = self.span()?;
        rows.reserve(count);
        let mut blocks = (0..count).step_by(BLOCK).map(|start| BLOCK.min(count - start));
        let &[.., row_stride, column_stride] = &self.strides[..] else { bail!(CUT_SHORT) };
        if (patches == 1 || row_stride == dim as u64) && (dim == 1 || column_stride == 1) {
            let mut scratch = Vec::new();
            return self.read(|reader| {
                blocks.try_for_each(|size| self.element.read(reader, rows.next(size)?, &mut scratch).context(CUT_SHORT))
            });
        }
        let _turn = REORDERING.lock().unwrap_or_else(PoisonError::into_inner);
        let mut numbers = self.reordered()?;
        for size in blocks {
            rows.next(size)?.iter_mut().zip(&mut numbers).for_each(|(value, number)| *value = number as f32);
        }
        Ok(())
    }

    fn numbers(&self) -> Result<Vec<f64>> {
        Ok(self.reordered()?.collect())
    }
}
