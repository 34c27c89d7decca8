//! A slide's feature file as `milbench extract` writes it, in the layout that CLAM and TRIDENT share.

use std::path::{Path, PathBuf};

use anyhow::Result;
use milbench_core::atomic;
use rust_hdf5::{H5Dataset, H5File, VarLenUnicode};
use tempfile::NamedTempFile;

pub enum Attribute {
    Whole(i64),
    Number(f64),
    Text(String),
}

pub type Attributes = Vec<(&'static str, Attribute)>;

/// It has no name, and is deleted, unless it is finished.
pub struct FeatureFile {
    features: H5Dataset,
    file: H5File,
    dim: u64,
    draft: NamedTempFile,
    path: PathBuf,
}

fn describe(dataset: &H5Dataset, attributes: Attributes) -> Result<()> {
    for (name, value) in attributes {
        match value {
            Attribute::Whole(value) => dataset.new_attr::<i64>().shape(()).create(name)?.write_numeric(&value)?,
            Attribute::Number(value) => dataset.new_attr::<f64>().shape(()).create(name)?.write_numeric(&value)?,
            Attribute::Text(value) => {
                dataset.new_attr::<VarLenUnicode>().shape(()).create(name)?.write_string(&value)?
            }
        }
    }
    Ok(())
}

impl FeatureFile {
    /// With the attributes of `features`, and those of `coords`.
    pub fn create(
        path: &Path,
        corners: &[[f64; 2]],
        dim: usize,
        [of_features, of_coords]: [Attributes; 2],
    ) -> Result<Self> {
        let (draft, count, dim) = (atomic::draft_of(path)?, corners.len() as u64, dim as u64);
        let file = H5File::options().no_locking().create(draft.path())?;
        let coords = file.new_dataset::<i64>().shape([count, 2]).create("coords")?;
        coords.write_raw(&Vec::from_iter(corners.as_flattened().iter().map(|&place| place as i64)))?;
        describe(&coords, of_coords)?;
        let features = file.new_dataset::<f32>().shape([count, dim]).create("features")?;
        describe(&features, of_features)?;
        Ok(Self { features, file, dim, draft, path: path.to_owned() })
    }

    /// In any order.
    pub fn write(&self, first_row: usize, values: &[f32]) -> Result<()> {
        Ok(self.features.write_slice(&[first_row as u64, 0], &[values.len() as u64 / self.dim, self.dim], values)?)
    }

    pub fn finish(self) -> Result<()> {
        drop(self.features);
        self.file.close()?;
        self.draft.persist(self.path)?;
        Ok(())
    }

    /// A text attribute of a file's features. An error if the file is cut short, or is no HDF5.
    pub fn attribute(path: &Path, name: &str) -> Result<Option<String>> {
        crate::formats::guarded(|| {
            let Ok(features) = H5File::options().no_locking().open(path)?.dataset("features") else { return Ok(None) };
            Ok(features.attr(name).ok().and_then(|attribute| attribute.read_strings().ok()?.pop()))
        })
    }
}
