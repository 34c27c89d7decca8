//! A run's weights on disk, as safetensors: its selected epochs and, while it is unfinished, all that it needs to go on.
//!
//! A tensor is called `epoch_<n>.<parameter>`. The header's entry `milbench` holds the rest, as JSON.

use std::{collections::HashMap, path::Path};

use anyhow::Result;
use milbench_core::{
    atomic::{self, Unwritable},
    run::{Curve, Origin},
    selection::Validation,
    store,
};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use serde::{Deserialize, Serialize};
use tch::{Device, Tensor};

use crate::{adam::AdamState, params::Parameters};

const HEADER_KEY: &str = "milbench";
const UNFINISHED: [&str; 3] = ["latest", "adam_mean", "adam_square"];

pub struct Selected {
    pub epoch: u32,
    pub validation: Validation,
    /// Laid out as [`Parameters::flat`].
    pub weights: Tensor,
}

/// A stage of training, as far as it has got.
pub struct Trained {
    /// Best first.
    pub selected: Vec<Selected>,
    pub curve: Curve,
    /// The weights after the last epoch and the optimiser's state, unless the stage is over.
    pub(crate) unfinished: Option<(Tensor, AdamState)>,
    /// Its `weights` is filled in by [`Self::save`].
    pub origin: Origin,
}

#[derive(Serialize, Deserialize)]
struct Header {
    selected: Vec<(u32, Validation)>,
    curve: Curve,
    adam_steps: Option<Vec<i32>>,
    origin: Origin,
}

impl Header {
    /// What the names of each set of weights start with.
    fn prefixes(&self) -> impl Iterator<Item = String> {
        let unfinished = self.adam_steps.iter().flat_map(|_| UNFINISHED.map(String::from));
        self.selected.iter().map(|(epoch, _)| format!("epoch_{epoch}")).chain(unfinished)
    }
}

fn checksum(sets: &[Vec<f32>]) -> String {
    let mut hasher = blake3::Hasher::new();
    sets.iter().for_each(|values| _ = hasher.update(bytemuck::cast_slice(values)));
    hasher.finalize().to_hex()[..32].to_owned()
}

impl Trained {
    pub(crate) fn save(&mut self, path: &Path, parameters: &Parameters) -> Result<()> {
        let unfinished = self.unfinished.iter().flat_map(|(latest, adam)| [latest, &adam.mean, &adam.square]);
        let sets = self.selected.iter().map(|selected| &selected.weights).chain(unfinished);
        let sets = sets.map(Vec::<f32>::try_from).collect::<Result<Vec<_>, _>>()?;
        self.origin.weights = checksum(&sets);
        let header = Header {
            selected: self.selected.iter().map(|selected| (selected.epoch, selected.validation)).collect(),
            curve: self.curve.clone(),
            adam_steps: self.unfinished.as_ref().map(|(_, adam)| adam.steps.clone()),
            origin: self.origin.clone(),
        };
        let mut tensors = Vec::new();
        for (prefix, values) in header.prefixes().zip(&sets) {
            for parameter in &parameters.list {
                let shape = parameter.tensor.size().into_iter().map(|axis| axis as usize).collect();
                let view = TensorView::new(Dtype::F32, shape, bytemuck::cast_slice(&values[parameter.range.clone()]))?;
                tensors.push((format!("{prefix}.{}", parameter.name), view));
            }
        }
        let header = HashMap::from([(HEADER_KEY.to_owned(), String::from_utf8(store::to_json(&header))?)]);
        Ok(atomic::write(path, &[&safetensors::serialize(tensors, Some(header))?]).map_err(Unwritable::from)?)
    }

    /// `None` if the file is absent or damaged.
    pub(crate) fn load(path: &Path, parameters: &Parameters, device: Device) -> Option<Self> {
        let bytes = std::fs::read(path).ok()?;
        let (_, metadata) = SafeTensors::read_metadata(&bytes).ok()?;
        let header: Header = store::from_json(metadata.metadata().as_ref()?.get(HEADER_KEY)?.as_bytes())?;
        let file = SafeTensors::deserialize(&bytes).ok()?;
        let read = |prefix: String| {
            let mut values = vec![0f32; parameters.flat.numel()];
            for parameter in &parameters.list {
                let stored = file.tensor(&format!("{prefix}.{}", parameter.name)).ok()?;
                let place: &mut [u8] = bytemuck::cast_slice_mut(&mut values[parameter.range.clone()]);
                (place.len() == stored.data().len()).then(|| place.copy_from_slice(stored.data()))?;
            }
            Some(values)
        };
        let sets: Vec<Vec<f32>> = header.prefixes().map(read).collect::<Option<_>>()?;
        (checksum(&sets) == header.origin.weights).then_some(())?;

        let mut sets = sets.into_iter().map(|values| Tensor::from_slice(&values).to(device));
        let selected = header.selected.iter().zip(&mut sets);
        let selected =
            selected.map(|(&(epoch, validation), weights)| Selected { epoch, validation, weights }).collect();
        let unfinished = header
            .adam_steps
            .and_then(|steps| Some((sets.next()?, AdamState { mean: sets.next()?, square: sets.next()?, steps })));
        Some(Self { selected, curve: header.curve, unfinished, origin: header.origin })
    }
}
