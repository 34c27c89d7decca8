//! A run's weights on disk, as safetensors: its selected epochs and, while it is unfinished, all that it needs to go on.
//!
//! A tensor is called `epoch_<n>.<parameter>`. The header's entry `milbench` holds the rest, as JSON.

use std::{collections::HashMap, path::Path, slice};

use anyhow::Result;
use milbench_core::{
    atomic::{self, Unwritable},
    checksum,
    run::{Curve, Origin},
    selection::Validation,
    store,
};
use safetensors::{
    Dtype, SafeTensors,
    tensor::{Metadata, TensorInfo},
};
use serde::{Deserialize, Serialize};
use tch::{Device, Kind, Tensor};

use crate::{
    adam::AdamState,
    params::{Parameter, Parameters},
};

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

impl Trained {
    /// Each set of weights is written from where it lies: ten epochs of them are as much memory as a run needs besides.
    pub(crate) fn save(&mut self, path: &Path, parameters: &Parameters) -> Result<()> {
        let unfinished = self.unfinished.iter().flat_map(|(latest, adam)| [latest, &adam.mean, &adam.square]);
        let sets = self.selected.iter().map(|selected| &selected.weights).chain(unfinished);
        let sets = Vec::from_iter(sets.map(|set| set.to(Device::Cpu).contiguous()));
        let set_bytes = 4 * parameters.flat.numel();
        assert!(sets.iter().all(|set| set.kind() == Kind::Float && 4 * set.numel() == set_bytes));
        // SAFETY: contiguous CPU tensors of that size, which nothing changes before the function returns.
        let sets = Vec::from_iter(
            sets.iter().map(|set| unsafe { slice::from_raw_parts(set.data_ptr().cast::<u8>(), set_bytes) }),
        );
        self.origin.weights = checksum::of(&sets);
        let header = Header {
            selected: self.selected.iter().map(|selected| (selected.epoch, selected.validation)).collect(),
            curve: self.curve.clone(),
            adam_steps: self.unfinished.as_ref().map(|(_, adam)| adam.steps.clone()),
            origin: self.origin.clone(),
        };
        let mut tensors = Vec::new();
        for (set, prefix) in header.prefixes().enumerate() {
            for Parameter { name, tensor, range, .. } in &parameters.list {
                let shape = tensor.size().into_iter().map(|axis| axis as usize).collect();
                let data_offsets = [range.start, range.end].map(|value| set * set_bytes + 4 * value).into();
                tensors.push((format!("{prefix}.{name}"), TensorInfo { dtype: Dtype::F32, shape, data_offsets }));
            }
        }
        let header = HashMap::from([(HEADER_KEY.to_owned(), String::from_utf8(store::to_json(&header))?)]);
        let mut header = serde_json::to_vec(&Metadata::new(Some(header), tensors)?)?;
        header.resize(header.len().next_multiple_of(8), b' ');
        let length = (header.len() as u64).to_le_bytes();
        Ok(atomic::write(path, &[&[&length[..], &header], &sets[..]].concat()).map_err(Unwritable::from)?)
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
        let found = checksum::of(&Vec::from_iter(sets.iter().map(|values| bytemuck::cast_slice(values))));
        (found == header.origin.weights).then_some(())?;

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
