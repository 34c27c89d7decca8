//! Adam with coupled weight decay, as `torch.optim.Adam`, over the flat parameter buffer.

use std::{ops::Range, ptr};

use tch::Tensor;

use crate::{
    params::{Parameters, window},
    shim,
};

const BETA1: f64 = 0.9;
const BETA2: f64 = 0.999;
const EPSILON: f64 = 1e-8;

pub struct Adam {
    weight_decay: f64,
    pub(crate) state: AdamState,
}

pub(crate) struct AdamState {
    /// Running means of the gradient and of its square, laid out as the parameters are.
    pub mean: Tensor,
    pub square: Tensor,
    /// Steps taken by each parameter. One without a gradient neither moves nor decays.
    pub steps: Vec<i32>,
}

impl AdamState {
    pub fn shallow_clone(&self) -> Self {
        Self { mean: self.mean.shallow_clone(), square: self.square.shallow_clone(), steps: self.steps.clone() }
    }
}

impl Adam {
    pub fn new(parameters: &Parameters, weight_decay: f64) -> Self {
        let zeros = || parameters.flat.zeros_like();
        Self {
            weight_decay,
            state: AdamState { mean: zeros(), square: zeros(), steps: vec![0; parameters.list.len()] },
        }
    }

    /// Steps down the gradient of `loss`. On a CPU each parameter moves as soon as its own gradient is complete,
    /// while both are in the cache.
    pub fn descend(&mut self, parameters: &Parameters, loss: &Tensor, lr: f64) {
        if !is_plain_memory(&parameters.flat) {
            return self.step(parameters, &parameters.gradients(loss), lr);
        }
        shim::backward(loss, &mut |index, gradient| {
            let update = self.advance(index, lr);
            self.in_one_pass(&parameters.flat, &parameters.list[index].range, &gradient, update);
        });
    }

    pub fn step(&mut self, parameters: &Parameters, gradients: &[Option<Tensor>], lr: f64) {
        let moving = parameters.list.iter().zip(gradients).enumerate();
        let moving = moving.filter_map(|(index, (parameter, gradient))| {
            Some((&parameter.range, gradient.as_ref()?, self.advance(index, lr)))
        });
        let (moving, flat) = (Vec::from_iter(moving), &parameters.flat);
        if is_plain_memory(flat) {
            for (range, gradient, update) in moving {
                self.in_one_pass(flat, range, gradient, update);
            }
        } else {
            // A GPU waits on launches, so neighbours in the buffer move together.
            for run in moving.chunk_by(|a, b| a.0.end == b.0.start && a.2 == b.2) {
                let gradient = Tensor::cat(&run.iter().map(|part| part.1.reshape(-1)).collect::<Vec<_>>(), 0);
                self.by_tensor_ops(flat, &(run[0].0.start..run[run.len() - 1].0.end), &gradient, run[0].2);
            }
        }
    }

    fn advance(&mut self, parameter: usize, lr: f64) -> Update {
        self.state.steps[parameter] += 1;
        Update::new(lr, self.weight_decay, self.state.steps[parameter])
    }

    /// On small bags the optimiser is most of a step, and it is bound by memory: each value is touched once.
    fn in_one_pass(&mut self, flat: &Tensor, range: &Range<usize>, gradient: &Tensor, update: Update) {
        let values = |tensor: &Tensor, range: Range<usize>| {
            let layout = shim::layout(tensor).filter(|layout| range.end <= layout.sizes.iter().product());
            ptr::slice_from_raw_parts_mut(
                layout.expect("it covers the range").data.wrapping_add(range.start),
                range.len(),
            )
        };
        let gradient =
            if gradient.is_contiguous() && gradient.dim() <= 3 { gradient } else { &gradient.reshape(-1).contiguous() };
        // SAFETY: four distinct, contiguous float32 CPU tensors that cover these ranges and that nothing else is using.
        let ([weights, means, squares], gradients) = unsafe {
            (
                [flat, &self.state.mean, &self.state.square].map(|all| &mut *values(all, range.clone())),
                &*values(gradient, 0..range.len()),
            )
        };
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || update.apply(weights, means, squares, gradients),
        );
    }

    fn by_tensor_ops(&mut self, flat: &Tensor, range: &Range<usize>, gradient: &Tensor, update: Update) {
        let [mut weights, mut mean, mut square] =
            [flat, &self.state.mean, &self.state.square].map(|all| window(all, range));
        let gradient = gradient + &weights * update.decay;
        let _ = mean.lerp_(&gradient, 1.0 - BETA1);
        let _ = square.lerp_(&gradient.square(), 1.0 - BETA2);
        let _ = weights.addcdiv_(&(mean * -update.size), &(square.sqrt() + update.epsilon));
    }
}

fn is_plain_memory(flat: &Tensor) -> bool {
    shim::layout(flat).is_some()
}

/// One step's constants, with both bias corrections folded in.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Update {
    size: f64,
    epsilon: f64,
    decay: f64,
}

impl Update {
    fn new(lr: f64, decay: f64, step: i32) -> Self {
        let root = (1.0 - BETA2.powi(step)).sqrt();
        Self { size: lr * root / (1.0 - BETA1.powi(step)), epsilon: EPSILON * root, decay }
    }

    #[inline(always)]
    fn apply(self, weights: &mut [f32], means: &mut [f32], squares: &mut [f32], gradients: &[f32]) {
        let [size, epsilon, decay] = [self.size, self.epsilon, self.decay].map(|constant| constant as f32);
        for (((weight, mean), square), gradient) in weights.iter_mut().zip(means).zip(squares).zip(gradients) {
            let gradient = gradient + decay * *weight;
            *mean = flushed(*mean + (1.0 - BETA1) as f32 * (gradient - *mean));
            *square = flushed(*square + (1.0 - BETA2) as f32 * (gradient * gradient - *square));
            *weight = flushed(*weight - size * *mean / (square.sqrt() + epsilon));
        }
    }
}

/// A weight that gets no gradient decays into the subnormal numbers and stays there, and Intel processors are slow on those.
#[inline(always)]
fn flushed(value: f32) -> f32 {
    if value.abs() < 1e-35 { 0.0 } else { value }
}
