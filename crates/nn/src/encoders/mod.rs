//! Tile encoders: from pixels to a patch's features.

mod resnet;

use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
pub use resnet::Depth;
use resnet::Resnet;
use tch::Kind;

use crate::{
    device::Device,
    ops,
    shim::{self, Script},
};

enum Network {
    Resnet(Resnet),
    Script(Script),
}

/// Each colour, from 0 to 1, less its mean and over its standard deviation.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Normalisation {
    pub mean: [f32; 3],
    pub sd: [f32; 3],
}

/// Any number of threads may encode at once, each on its own core. On a GPU they take turns.
pub struct Encoder {
    network: Network,
    normalisation: Normalisation,
    device: Device,
    turn: Mutex<()>,
}

// SAFETY: the weights are only ever read, which libtorch allows from several threads.
unsafe impl Sync for Encoder {}

pub fn check_safetensors(file: &[u8]) -> Result<()> {
    safetensors::SafeTensors::deserialize(file).map(drop).context("it is no whole safetensors file")
}

impl Encoder {
    pub fn resnet(depth: Depth, safetensors: &[u8], normalisation: Normalisation, device: Device) -> Result<Self> {
        Ok(Self::new(Network::Resnet(Resnet::load(depth, safetensors, device.tch())?), normalisation, device))
    }

    /// The file is code, and runs.
    pub fn script(file: &[u8], normalisation: Normalisation, device: Device) -> Result<Self> {
        Ok(Self::new(Network::Script(Script::load(file, device.tch())?), normalisation, device))
    }

    fn new(network: Network, normalisation: Normalisation, device: Device) -> Self {
        tch::set_num_threads(1);
        shim::keep_cudnn_exact();
        Self { network, normalisation, device, turn: Mutex::default() }
    }

    /// The features of square tiles, one after the other. A pixel's fourth value is ignored.
    pub fn encode(&self, tiles: &[&[[u8; 4]]]) -> Result<Vec<f32>> {
        // A thread takes up the process's count when it first asks for it.
        let (_no_grad, _) = (tch::no_grad_guard(), tch::get_num_threads());
        let (Normalisation { mean, sd }, count, side) =
            (self.normalisation, tiles.len() as i64, tiles[0].len().isqrt() as i64);
        let tables: [[f32; 256]; 3] = std::array::from_fn(|colour| {
            std::array::from_fn(|level| (level as f32 / 255.0 - mean[colour]) / sd[colour])
        });
        let images = shim::blank(&[tiles.len() * tiles[0].len(), 3]);
        // SAFETY: the tensor is new, contiguous and of that many float32 values.
        let values = unsafe {
            std::slice::from_raw_parts_mut(
                images.data_ptr().cast::<std::mem::MaybeUninit<[f32; 3]>>(),
                images.numel() / 3,
            )
        };
        for (tile, values) in tiles.iter().zip(values.chunks_mut(tiles[0].len())) {
            assert_eq!(tile.len(), values.len());
            tile.iter().zip(values).for_each(|(pixel, value)| {
                _ = value.write([0, 1, 2].map(|colour| tables[colour][usize::from(pixel[colour])]))
            });
        }
        let _turn = (self.device != Device::Cpu).then(|| self.turn.lock());
        let images = images.view([count, side, side, 3]).f_to(self.device.tch())?;
        let features = match &self.network {
            Network::Resnet(resnet) => resnet.features(&images),
            Network::Script(script) => {
                match script.call(c"forward", false, Some(&ops::channels_first(&images).contiguous()))? {
                    [Some(features), None] => features,
                    _ => anyhow::bail!("it returns something other than one tensor"),
                }
            }
        };
        // `squeeze()` also takes the axis of a batch of one.
        let features = if count == 1 && features.dim() == 1 { features.unsqueeze(0) } else { features };
        let is_vector_each =
            matches!(features.size()[..], [rows, width] | [rows, width, 1, 1] if rows == count && width > 0);
        ensure!(is_vector_each, "it returns {:?} for {count} tiles, not [{count}, width]", features.size());
        let features = Vec::<f32>::try_from(features.to_kind(Kind::Float).reshape(-1))?;
        ensure!(features.iter().all(|value| value.is_finite()), "the encoder gives features that are not finite");
        Ok(features)
    }
}
