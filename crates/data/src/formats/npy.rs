//! NumPy's `.npy`.

use std::{fs::File, io::BufReader, path::Path};

use anyhow::{Context, Result, bail, ensure};
use half::f16;
use npyz::{DType, NpyFile, Order, TypeChar};

use super::{Matrix, bag_shape};

pub fn read(path: &Path) -> Result<Matrix> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    let array = NpyFile::new(BufReader::with_capacity(1 << 16, file)).context("is not a NumPy array file")?;
    let (patches, dim) = bag_shape(array.shape())?;
    let strides = if array.order() == Order::C { (dim, 1) } else { (1, patches) };
    let bytes = match array.dtype() {
        DType::Plain(kind) if kind.type_char() == TypeChar::Float => kind.size_field(),
        other => bail!("holds values of type {}, but features are floating-point", other.descr()),
    };
    ensure!(array.len() * bytes <= length, "is cut short");
    let storage = match bytes {
        2 => array.into_vec::<f16>().map(|values| values.into_iter().map(f32::from).collect()),
        4 => array.into_vec::<f32>(),
        _ => array.into_vec::<f64>().map(|values| values.into_iter().map(|value| value as f32).collect()),
    };
    Ok(Matrix::from_strided(storage.context("is cut short or damaged")?, (patches, dim), strides))
}
