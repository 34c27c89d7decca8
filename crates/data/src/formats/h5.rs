//! HDF5, as h5py writes it.

use std::path::Path;

use anyhow::{Context, Result, bail};
use milbench_core::problem::list;
use rust_hdf5::{DatatypeMessage, H5File};

use super::{FEATURE_KEYS, Matrix, bag_shape};

pub fn read(path: &Path) -> Result<Matrix> {
    // Some cluster file systems refuse locks.
    let file = H5File::options().best_effort_locking().open(path).context("cannot be read as HDF5")?;
    let names = file.dataset_names()?;
    let Some(key) = FEATURE_KEYS.iter().find(|&key| names.iter().any(|name| name == key)) else {
        if names == ["coords"] {
            bail!(
                "has patch coordinates but no features; CLAM keeps those in h5_files/ and pt_files/, not in patches/"
            );
        }
        bail!("has no dataset `{}`, only: {}", FEATURE_KEYS.join("` or `"), list(&names));
    };
    let dataset = file.dataset(key)?;
    let (patches, dim) = bag_shape(&dataset.shape()?)?;
    let values = match dataset.datatype()? {
        DatatypeMessage::FloatingPoint { size: ..=4, .. } => dataset.read_numeric_as::<f32>(),
        DatatypeMessage::FloatingPoint { .. } => {
            dataset.read_numeric_as::<f64>().map(|values| values.into_iter().map(|value| value as f32).collect())
        }
        _ => bail!("`{key}` is not floating-point"),
    };
    Ok(Matrix { patches, dim, values: values.context("is cut short or damaged")? })
}
