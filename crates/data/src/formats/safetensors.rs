//! `.safetensors`: the length of a JSON header, the header, then the tensors.

use std::{
    io::{BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, bail};
use safetensors::tensor::{Dtype, Metadata, TensorInfo};

use super::{
    Contents,
    array::{Array, Element, Number, not_floats},
    arrays::{self, boxed},
    extent::Extent,
};

const DAMAGED: &str = "is cut short, or is not a safetensors file";

pub fn open(path: &Path) -> Result<Contents> {
    let (file, mut length) = (Extent::open(path)?, [0; 8]);
    file.reader()?.read_exact(&mut length).context(DAMAGED)?;
    let length = u64::from_le_bytes(length);
    let header = file.part(8, length).context(DAMAGED)?;
    let header: Metadata = serde_json::from_reader(BufReader::new(header.stored())).context(DAMAGED)?;
    let data = file.part(8 + length, header.data_len() as u64)?;
    arrays::contents(header.tensors().into_iter().map(|(name, tensor)| (name, boxed(array(tensor, &data)))).collect())
}

fn array(tensor: &TensorInfo, data: &Extent) -> Result<Array> {
    let number = match tensor.dtype {
        Dtype::F16 | Dtype::F32 | Dtype::F64 => Number::Float,
        Dtype::BF16 => Number::BFloat,
        Dtype::I16 | Dtype::I32 | Dtype::I64 => Number::Signed,
        Dtype::U16 | Dtype::U32 | Dtype::U64 => Number::Unsigned,
        other => bail!(not_floats(&other.to_string())),
    };
    let (element, (start, end)) = (Element::new(number, tensor.dtype.bitsize() as u64 / 8), tensor.data_offsets);
    let shape = tensor.shape.iter().map(|&axis| axis as u64).collect();
    Ok(Array::dense(element, shape, false, 0, data.part(start as u64, (end - start) as u64)?))
}
