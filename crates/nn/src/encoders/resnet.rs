//! ResNets (He et al., 2016), from weights under torchvision's and timm's names. Batch norm is folded into each convolution.

use anyhow::{Context, Result, bail, ensure};
use safetensors::{Dtype, SafeTensors};
use tch::{Device, Kind, Tensor};

use crate::ops::{self, Filter};

const NORM_EPSILON: f64 = 1e-5;
/// The stages whose activations are large and whose weights are small. A CPU takes them image by image, in its cache.
const EARLY_STAGES: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// All four stages.
    Resnet18,
    /// Cut after the third stage.
    Resnet50,
}

/// `relu(filters(x) + shortcut(x))`, with a ReLU between the filters.
struct Block {
    filters: Vec<Filter>,
    shortcut: Option<Filter>,
}

pub struct Resnet {
    stem: Filter,
    stages: Vec<Vec<Block>>,
}

struct Weights<'a>(SafeTensors<'a>, Device);

impl Weights<'_> {
    fn tensor(&self, name: &str, shape: &[i64]) -> Result<Tensor> {
        let stored = self.0.tensor(name).ok().with_context(|| format!("it has no `{name}`"))?;
        ensure!(
            stored.shape().iter().map(|&axis| axis as i64).eq(shape.iter().copied()),
            "its `{name}` is {:?}, not {shape:?}",
            stored.shape()
        );
        let kind = match stored.dtype() {
            Dtype::F32 => Kind::Float,
            Dtype::F16 => Kind::Half,
            Dtype::BF16 => Kind::BFloat16,
            other => bail!("its `{name}` is {other:?}"),
        };
        Ok(Tensor::f_from_data_size(stored.data(), shape, kind)?.to_kind(Kind::Float).to(self.1))
    }

    fn filter(&self, [convolution, norm]: [String; 2], [channels, outputs, side, stride]: [i64; 4]) -> Result<Filter> {
        let weight = self.tensor(&format!("{convolution}.weight"), &[outputs, channels, side, side])?;
        let of_norm = |name: &str| self.tensor(&format!("{norm}.{name}"), &[outputs]);
        let gain = of_norm("weight")? / (of_norm("running_var")? + NORM_EPSILON).sqrt();
        Ok(Filter::new(
            &(weight * gain.view([-1, 1, 1, 1])),
            of_norm("bias")? - of_norm("running_mean")? * gain,
            stride,
        ))
    }

    /// With the channels that it gives.
    fn block(&self, depth: Depth, name: &str, [channels, width, stride]: [i64; 3]) -> Result<(Block, i64)> {
        let shapes = match depth {
            Depth::Resnet18 => vec![[channels, width, 3, stride], [width, width, 3, 1]],
            Depth::Resnet50 => vec![[channels, width, 1, 1], [width, width, 3, stride], [width, 4 * width, 1, 1]],
        };
        let outputs = shapes[shapes.len() - 1][1];
        let filters = shapes
            .into_iter()
            .zip(1..)
            .map(|(shape, place)| self.filter(["conv", "bn"].map(|kind| format!("{name}.{kind}{place}")), shape));
        let shortcut = (channels != outputs).then(|| {
            self.filter([0, 1].map(|place| format!("{name}.downsample.{place}")), [channels, outputs, 1, stride])
        });
        Ok((Block { filters: filters.collect::<Result<_>>()?, shortcut: shortcut.transpose()? }, outputs))
    }
}

impl Resnet {
    pub fn load(depth: Depth, safetensors: &[u8], device: Device) -> Result<Self> {
        let weights = Weights(SafeTensors::deserialize(safetensors).context("it is no safetensors file")?, device);
        let (mut stages, mut channels) = (Vec::new(), 64);
        let sizes = if depth == Depth::Resnet18 { &[2, 2, 2, 2][..] } else { &[3, 4, 6] };
        for (stage, &blocks) in sizes.iter().enumerate() {
            let (name, mut own) = (|block: usize| format!("layer{}.{block}", stage + 1), Vec::new());
            for block in 0..blocks {
                let stride = if stage > 0 && block == 0 { 2 } else { 1 };
                let (made, outputs) = weights.block(depth, &name(block), [channels, 64 << stage, stride])?;
                own.push(made);
                channels = outputs;
            }
            // A ResNet-34 has every weight of a ResNet-18.
            ensure!(weights.0.tensor(&format!("{}.conv1.weight", name(blocks))).is_err(), "it is of a deeper network");
            stages.push(own);
        }
        Ok(Self { stem: weights.filter(["conv1", "bn1"].map(String::from), [3, 64, 7, 2])?, stages })
    }

    /// From `[images, side, side, 3]`, each channel's mean over the last stage's pixels.
    pub fn features(&self, images: &Tensor) -> Tensor {
        let through = |stages: &[Vec<Block>], x: Tensor| stages.iter().flatten().fold(x, |x, block| block.forward(&x));
        let (early, late) = self.stages.split_at(EARLY_STAGES);
        let early = |images: Tensor| through(early, ops::max_pool(&self.stem.apply(&images, None, true), 3, 2));
        let at_once =
            if images.device() == Device::Cpu { (224 / images.size()[1]).pow(2).max(1) } else { ops::rows(images) };
        let middle = Tensor::cat(&Vec::from_iter(images.split(at_once, 0).into_iter().map(early)), 0);
        through(late, middle).mean_dim([1, 2].as_slice(), false, None)
    }
}

impl Block {
    fn forward(&self, x: &Tensor) -> Tensor {
        let (last, first) = self.filters.split_last().expect("a block has filters");
        let inner = first.iter().fold(x.shallow_clone(), |x, filter| filter.apply(&x, None, true));
        let shortcut = self.shortcut.as_ref().map(|filter| filter.apply(x, None, false));
        last.apply(&inner, Some(shortcut.as_ref().unwrap_or(x)), true)
    }
}
