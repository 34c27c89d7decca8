//! NumPy's `.npy` and `.npz`.

use std::{io::Read, path::Path};

use anyhow::{Context, Result, bail, ensure};
use npyz::{DType, NpyHeader, Order};

use super::{
    Anchor, Bag, Contents, Tiles,
    array::{Array, Element, not_floats},
    arrays::{self, Values, boxed},
    extent::Extent,
    guarded,
};

const NOT_NUMPY: &str = "is not a NumPy array file";
/// NumPy itself refuses a longer header.
const HEADER_LIMIT: u32 = 10_000;
const NUMBERS_LIMIT: u64 = 1 << 20;

pub fn open_npy(path: &Path) -> Result<Contents> {
    let array = array(Extent::open(path)?)?;
    Ok(Contents::One(coordinates(path, &array)?.unwrap_or_else(|| arrays::bag_of(Box::new(array)))))
}

pub fn open_npz(path: &Path) -> Result<Contents> {
    let members = Extent::open(path)?.members()?.into_iter();
    let named: arrays::Named =
        members.map(|(name, extent)| (name.trim_end_matches(".npy").to_owned(), boxed(array(extent)))).collect();
    if let Some(Ok(unnamed)) = named.get("arr_0")
        && let Some(bag) = coordinates(path, &**unnamed)?
    {
        return Ok(Contents::One(bag));
    }
    arrays::contents(named)
}

/// All the values of a small `.npy` file.
pub fn read_numbers(path: &Path) -> Result<Vec<f64>> {
    let extent = Extent::open(path)?;
    ensure!(extent.size() <= NUMBERS_LIMIT, "is too large to hold one label");
    guarded(|| array(extent)?.numbers())
}

/// Only the path tells these from a bag of two features: Slideflow's `<id>.index.npz`, torchmil's `coords/<id>.npy`.
fn coordinates(path: &Path, array: &dyn Values) -> Result<Option<Bag>> {
    let anchor = if path.with_extension("").extension().is_some_and(|suffix| suffix == "index") {
        Anchor::Centre
    } else if path.parent().is_some_and(|folder| folder.ends_with("coords")) {
        Anchor::TopLeft
    } else {
        return Ok(None);
    };
    Ok(Tiles::from_pairs(array)?.map(|mut tiles| {
        tiles.geometry.anchor = anchor;
        Bag { tiles: Some(tiles), ..Bag::default() }
    }))
}

fn array(extent: Extent) -> Result<Array> {
    let mut start = Vec::new();
    extent.reader()?.take(u64::from(HEADER_LIMIT) + 12).read_to_end(&mut start).context(NOT_NUMPY)?;
    // The parser would allocate whatever length a header of version 2 or later claims.
    if let [_, _, _, _, _, _, 2..=255, _, a, b, c, d, ..] = start[..] {
        ensure!(u32::from_le_bytes([a, b, c, d]) <= HEADER_LIMIT, NOT_NUMPY);
    }
    // Its time is exponential in the depth of the header's brackets, of which a plain array has two pairs.
    let header = start.split(|&byte| byte == b'\n').take(2).find(|line| line.contains(&b'{')).unwrap_or_default();
    if header.iter().filter(|byte| b"{[(".contains(byte)).count() > 4 {
        bail!(not_floats("record"));
    }
    let mut rest = start.as_slice();
    let header = NpyHeader::from_reader(&mut rest).context(NOT_NUMPY)?;
    let DType::Plain(kind) = header.dtype() else { bail!(not_floats(&header.dtype().descr())) };
    let (element, offset) = (Element::from_numpy(&kind.to_string())?, (start.len() - rest.len()) as u64);
    Ok(Array::dense(element, header.shape().to_vec(), header.order() == Order::Fortran, offset, extent))
}
