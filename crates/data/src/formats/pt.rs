//! PyTorch's `.pt`: a zip archive of one pickle, which describes the tensor, and its raw storage.

use std::{
    fs::File,
    io::{BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use zip::ZipArchive;

use super::{
    FEATURE_KEYS, Matrix, bag_shape,
    pickle::{Id, Object, Pickle},
};

const PICKLE_LIMIT: u64 = 16 << 20;

const REBUILD_TENSOR: &str = "torch._utils._rebuild_tensor_v2";
const REBUILD_PARAMETER: &str = "torch._utils._rebuild_parameter";

/// What a file of tensors has reason to name. Even these are only recognised, never called.
fn is_expected(global: &str) -> bool {
    [REBUILD_TENSOR, REBUILD_PARAMETER, "collections.OrderedDict"].contains(&global)
        || (global.starts_with("torch.") && global.ends_with("Storage"))
}

pub fn read(path: &Path) -> Result<Matrix> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    let mut archive = ZipArchive::new(BufReader::new(file))
        .context("is cut short, or is not a file from torch.save of PyTorch 1.6 or later")?;
    let folder = archive.file_names().flatten().find_map(|name| name.strip_suffix("/data.pkl").map(str::to_owned));
    let folder = folder.context("is a zip archive, but not one from torch.save")?;
    let mut member = |name: &str, limit: u64| -> Result<Vec<u8>> {
        let mut entry =
            archive.by_name(&format!("{folder}/{name}")).with_context(|| format!("lacks its part `{name}`"))?;
        ensure!(entry.size() <= limit.min(length), "claims {} bytes for its part `{name}`", entry.size());
        let mut bytes = Vec::with_capacity(entry.size() as usize);
        entry.read_to_end(&mut bytes).context("is damaged")?;
        Ok(bytes)
    };

    ensure!(member("byteorder", 16).ok().is_none_or(|order| order == b"little"), "was saved on a big-endian machine");
    let description = member("data.pkl", PICKLE_LIMIT)?;
    let pickle = Pickle::parse(&description, is_expected)?;
    let view = View::of(&pickle, features_in(&pickle)?).context("does not hold a plain tensor")?;
    let (patches, dim) = bag_shape(&view.shape)?;
    let (&[row_stride, column_stride] | &[_, row_stride, column_stride]) = view.strides.as_slice() else {
        bail!("is damaged")
    };

    let bytes = member(&format!("data/{}", view.storage_key), length)?;
    let mut storage = match view.storage_type {
        "torch.FloatStorage" => decode(&bytes, f32::from_le_bytes),
        "torch.HalfStorage" => decode(&bytes, |value| f16::from_le_bytes(value).into()),
        "torch.BFloat16Storage" => decode(&bytes, |value| bf16::from_le_bytes(value).into()),
        "torch.DoubleStorage" => decode(&bytes, |value| f64::from_le_bytes(value) as f32),
        other => bail!("holds a {other}, but features are floating-point"),
    };
    let span = |length: usize, stride: u64| (length as u128 - 1) * u128::from(stride);
    let last = u128::from(view.offset) + span(patches, row_stride) + span(dim, column_stride);
    ensure!(last < storage.len() as u128 && patches * dim <= storage.len(), "claims more values than it holds");
    storage.drain(..view.offset as usize);
    Ok(Matrix::from_strided(storage, (patches, dim), (row_stride as usize, column_stride as usize)))
}

fn decode<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> f32) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(value).collect()
}

/// The pickle's root, or its entry for the features if it is a dict.
fn features_in(pickle: &Pickle) -> Result<Id> {
    let Object::Dict(entries) = &pickle[pickle.root] else { return Ok(pickle.root) };
    let entry = entries.iter().find(|&&(key, _)| pickle.text(key).is_some_and(|key| FEATURE_KEYS.contains(&key)));
    entry
        .map(|&(_, value)| value)
        .with_context(|| format!("is a dict without the key `{}`", FEATURE_KEYS.join("` or `")))
}

/// A tensor, as a window on a storage.
struct View<'a> {
    storage_type: &'a str,
    storage_key: &'a str,
    offset: u64,
    shape: Vec<u64>,
    strides: Vec<u64>,
}

impl<'a> View<'a> {
    fn of(pickle: &'a Pickle, object: Id) -> Option<Self> {
        let tensor =
            pickle.call(object, REBUILD_PARAMETER).and_then(|arguments| arguments.first().copied()).unwrap_or(object);
        let &[storage, offset, shape, strides, ..] = pickle.call(tensor, REBUILD_TENSOR)? else { return None };
        let Object::Persistent(reference) = pickle[storage] else { return None };
        let &[_, storage_type, storage_key, ..] = pickle.items(reference)? else { return None };
        let Object::Global(storage_type) = &pickle[storage_type] else { return None };
        let sizes = |tuple| pickle.items(tuple)?.iter().map(|&item| pickle.size(item)).collect::<Option<Vec<_>>>();
        let (shape, strides) = (sizes(shape)?, sizes(strides)?);
        let (storage_key, offset) = (pickle.text(storage_key)?, pickle.size(offset)?);
        (shape.len() == strides.len()).then_some(Self { storage_type, storage_key, offset, shape, strides })
    }
}
