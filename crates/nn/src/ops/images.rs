//! Fixed convolutions and pooling over `[images, height, width, channels]`, for tile encoders.

use tch::Tensor;

use crate::kernels::kernel;

/// What follows a convolution's bias.
#[derive(Clone, Copy)]
pub struct Finish<'a> {
    /// `[pixels, outputs]`.
    pub residual: Option<&'a Tensor>,
    pub relu: bool,
}

/// A square convolution of odd side, padded by half of it.
pub struct Filter {
    weights: Weights,
    bias: Tensor,
    side: i64,
    stride: i64,
}

enum Weights {
    Plain(Tensor),
    Panels(Tensor),
    Winograd(Tensor),
}

impl Filter {
    /// `weight` is `[outputs, channels, side, side]`.
    pub fn new(weight: &Tensor, bias: Tensor, stride: i64) -> Self {
        let (side, by_pixel) = (weight.size()[2], weight.permute([0, 2, 3, 1]).contiguous());
        let winograd =
            || ([side, stride] == [3, 1]).then(|| kernel!(&bias, transformed_panels(weight)))??.map(Weights::Winograd);
        let panels = || kernel!(&bias, as_panels(&by_pixel.flatten(1, 3).tr()))?.map(Weights::Panels);
        let prepared = winograd().or_else(panels);
        Self { weights: prepared.unwrap_or_else(|| Weights::Plain(channels_first(&by_pixel))), bias, side, stride }
    }

    /// The convolution plus any `residual`, through a ReLU if asked.
    pub fn apply(&self, images: &Tensor, residual: Option<&Tensor>, relu: bool) -> Tensor {
        let (&Self { ref bias, side, stride, .. }, images) = (self, &images.contiguous());
        let residual_pixels = residual.map(|residual| residual.contiguous().flatten(0, 2));
        let finish = Finish { residual: residual_pixels.as_ref(), relu };
        let pixels = match &self.weights {
            Weights::Winograd(panels) => kernel!(bias, convolve_3x3(images, panels, bias, finish)),
            Weights::Panels(panels) => {
                kernel!(bias, convolve(images, panels, bias, [side as usize, stride as usize], finish))
            }
            Weights::Plain(weight) => {
                let mut output =
                    channels_last(&channels_first(images).conv2d(weight, Some(bias), stride, side / 2, 1, 1));
                residual.into_iter().for_each(|residual| output += residual);
                return if relu { output.relu_() } else { output };
            }
        };
        as_images(&pixels.expect("the weights were laid out for a kernel"), images, stride)
    }
}

/// Padded by half the side.
pub fn max_pool(images: &Tensor, side: i64, stride: i64) -> Tensor {
    let images = &images.contiguous();
    match kernel!(&images.view(-1), max_pool(images, side as usize, stride as usize)) {
        Some(pixels) => as_images(&pixels, images, stride),
        None => channels_last(&channels_first(images).max_pool2d(side, stride, side / 2, 1, false)),
    }
}

fn as_images(pixels: &Tensor, input: &Tensor, stride: i64) -> Tensor {
    let [height, width] = [1, 2].map(|axis| (input.size()[axis] + stride - 1) / stride);
    pixels.view([input.size()[0], height, width, -1])
}

/// The same memory, with its axes in libtorch's order.
pub fn channels_first(images: &Tensor) -> Tensor {
    images.permute([0, 3, 1, 2])
}

fn channels_last(images: &Tensor) -> Tensor {
    images.permute([0, 2, 3, 1])
}
