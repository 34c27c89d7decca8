//! HDF5, as h5py writes it: a file for each slide, or one file with a group or a dataset for each.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use half::{f16, slice::HalfFloatSliceExt};
use rust_hdf5::{DatatypeMessage, H5Attribute, H5Dataset, H5File};

use super::{
    Bag, Contents, Geometry, Member, Rows, Shape, Tiles, Unit,
    array::not_floats,
    arrays::{self, COORDINATE_KEYS, Named, Values, boxed},
    rows::BLOCK,
};

const CUT_SHORT: &str = "is cut short or damaged";
/// Early versions of STAMP count in steps of 224 that stand for 256 µm.
const OLD_STAMP_STEP: f64 = 224.0;
const OLD_STAMP_MICROMETRES: f64 = 256.0;

/// The datasets of one group: each one's own name, and its path in the file.
type Group = BTreeMap<String, String>;

pub fn open(path: &Path) -> Result<Contents> {
    // Some cluster file systems refuse locks.
    let file = H5File::options().best_effort_locking().open(path).context("cannot be read as HDF5")?;
    let mut groups = BTreeMap::<String, Group>::new();
    for path in file.dataset_names()? {
        let (group, name) = path.rsplit_once('/').unwrap_or(("", &path));
        groups.entry(group.to_owned()).or_default().insert(name.to_owned(), path.clone());
    }
    let root = groups.remove("").unwrap_or_default();
    groups.retain(|_, group| arrays::features_key(group).is_some());
    if root.keys().any(|name| arrays::is_about_one_slide(name)) {
        return slide(&file, "", &root).map(Contents::One);
    }
    match groups.first_key_value() {
        None => arrays::contents(datasets(&file, &root)),
        Some((name, group)) if groups.len() == 1 => slide(&file, name, group).map(Contents::One),
        Some(_) => {
            let file = Arc::new(file);
            Ok(Contents::Many(Box::new(groups.into_iter().map(move |(name, group)| {
                let file = file.clone();
                Ok(Member::new(name.clone(), move || slide(&file, &name, &group)))
            }))))
        }
    }
}

fn datasets(file: &H5File, group: &Group) -> Named {
    let open = |path: &str| {
        let dataset = file.dataset(path)?;
        Ok(Dataset { shape: dataset.shape()?, dataset })
    };
    group.iter().map(|(name, path)| (name.clone(), boxed(open(path)))).collect()
}

fn slide(file: &H5File, name: &str, group: &Group) -> Result<Bag> {
    let mut bag = arrays::one_bag(datasets(file, group))?;
    let features_key = arrays::features_key(group);
    let described = COORDINATE_KEYS.iter().copied().chain(features_key).filter_map(|key| group.get(key));
    let described: Vec<H5Dataset> = described.filter_map(|path| file.dataset(path).ok()).collect();
    let own = if name.is_empty() { None } else { file.root_group().group(name).ok() };
    // Each toolkit has its own place for attributes.
    let attribute = |key: &str| {
        let on_dataset = described.iter().find_map(|dataset| dataset.attr(key).ok());
        text(&on_dataset.or_else(|| own.as_ref()?.attr(key).ok()).or_else(|| file.attr(key).ok())?)
    };
    if let Some(tiles) = &mut bag.tiles {
        measure(tiles, &attribute, name.is_empty() && features_key == Some("feats"));
    }
    // Only `milbench extract` writes a checksum, and its features compare only at one scale.
    let scale = attribute("patch_size")
        .zip(attribute("target_magnification"))
        .map(|(side, power)| format!(", {side} px at {power}×"));
    let weights = attribute("encoder_checksum")
        .map(|checksum| format!(" ({checksum}{})", scale.unwrap_or_default()))
        .unwrap_or_default();
    let encoder = attribute("encoder").or_else(|| attribute("extractor")).map(|name| name + &weights);
    Ok(Bag { encoder, label: attribute("label"), ..bag })
}

/// A string, or the first number.
fn text(attribute: &H5Attribute) -> Option<String> {
    let integer = || Some(attribute.read_numeric_as::<i64>().ok()?.first()?.to_string());
    let float = || Some(attribute.read_numeric_as::<f64>().ok()?.first()?.to_string());
    integer().or_else(float).or_else(|| attribute.read_strings().ok()?.into_iter().next())
}

fn measure(tiles: &mut Tiles, attribute: &dyn Fn(&str) -> Option<String>, is_stamp: bool) {
    let number = |key: &str| attribute(key)?.parse::<f64>().ok().filter(|size| size.is_finite() && *size > 0.0);
    let micrometres = |size| Geometry { unit: Unit::Micrometres, size, ..Geometry::default() };
    let trident = number("patch_size_level0");
    // `downsample` is exact only as a ratio of the levels' sizes, as in 4.0001.
    let clam = || {
        let downsample = number("downsample").or((attribute("patch_level")? == "0").then_some(1.0))?;
        Some((number("patch_size")? * downsample).round())
    };
    if number("tile_size_um").is_some() || attribute("unit").as_deref() == Some("um") {
        tiles.geometry = micrometres(number("tile_size_um").or(number("tile_size")));
    } else if is_stamp
        && number("tile_size").or_else(|| Some(tiles.step()? as f64)).is_none_or(|step| step.round() == OLD_STAMP_STEP)
    {
        let places = tiles.positions.as_flattened_mut().iter_mut();
        places.for_each(|place| *place = *place / OLD_STAMP_STEP * OLD_STAMP_MICROMETRES);
        tiles.geometry = micrometres(Some(OLD_STAMP_MICROMETRES));
    } else {
        tiles.geometry.size = trident.or_else(clam);
        tiles.geometry.slide_size = number("level0_width").zip(number("level0_height")).map(Into::into);
    }
}

struct Dataset {
    dataset: H5Dataset,
    shape: Vec<u64>,
}

impl Values for Dataset {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn write_to(&self, rows: &mut Rows) -> Result<()> {
        let Shape { patches, dim } = rows.announce(&self.shape)?;
        let datatype = self.dataset.datatype()?;
        ensure!(matches!(datatype, DatatypeMessage::FloatingPoint { .. }), not_floats(&datatype.to_string()));
        rows.reserve(patches * dim);
        let row_axis = self.shape.len() - 2;
        // Whole chunks, so that none is decompressed twice.
        let chunk_rows = self.dataset.chunk_dims().and_then(|chunk| chunk.get(row_axis).copied()).unwrap_or(1).max(1);
        let step = (4 * BLOCK).div_ceil(dim).next_multiple_of(chunk_rows as usize);
        let (mut start, mut size, mut halves) = (vec![0; self.shape.len()], self.shape.clone(), Vec::<u16>::new());
        for first in (0..patches).step_by(step) {
            (start[row_axis], size[row_axis]) = (first as u64, step.min(patches - first) as u64);
            let values = rows.next(size[row_axis] as usize * dim)?;
            match datatype {
                DatatypeMessage::FloatingPoint { size: 4, exponent_size: 8, mantissa_size: 23, .. } => {
                    self.dataset.read_slice_into(values, &start, &size).context(CUT_SHORT)?;
                }
                DatatypeMessage::FloatingPoint { size: 2, exponent_size: 5, mantissa_size: 10, .. } => {
                    halves.resize(values.len(), 0);
                    self.dataset.read_slice_into(&mut halves, &start, &size).context(CUT_SHORT)?;
                    bytemuck::cast_slice::<_, f16>(&halves).convert_to_f32_slice(values);
                }
                _ => {
                    let wide = self.dataset.read_numeric_slice_as::<f64>(&start, &size).context(CUT_SHORT)?;
                    values.iter_mut().zip(wide).for_each(|(value, wide)| *value = wide as f32);
                }
            }
        }
        Ok(())
    }

    fn numbers(&self) -> Result<Vec<f64>> {
        if matches!(self.dataset.datatype()?, DatatypeMessage::FloatingPoint { .. }) {
            return self.dataset.read_numeric_as().context(CUT_SHORT);
        }
        Ok(self.dataset.read_numeric_as::<i64>().context(CUT_SHORT)?.into_iter().map(|place| place as f64).collect())
    }
}
