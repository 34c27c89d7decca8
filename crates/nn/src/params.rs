//! Parameters: how they start, and the one flat buffer that holds them all.

use std::{cell::RefCell, ops::Range};

use milbench_core::random::Key;
use rand::RngExt;
use rand_distr::StandardNormal;
use tch::{Device, Tensor};

use crate::shim::{self, Sink};

/// Starting values are drawn here, not by libtorch: they are then the same on every device, and tch's own
/// layers start 2.45 times wider than PyTorch's.
#[derive(Debug, Clone, Copy)]
pub enum Init {
    Constant(f32),
    /// U(±bound).
    Uniform(f64),
    /// N(0, sd²).
    Normal(f64),
}

impl Init {
    /// PyTorch's default for the weights and biases of linear and convolutional layers.
    pub fn fan_in(inputs: i64) -> Self {
        Self::Uniform((inputs as f64).sqrt().recip())
    }

    pub fn xavier_uniform(inputs: i64, outputs: i64) -> Self {
        Self::Uniform((6.0 / (inputs + outputs) as f64).sqrt())
    }

    pub fn xavier_normal(inputs: i64, outputs: i64) -> Self {
        Self::Normal((2.0 / (inputs + outputs) as f64).sqrt())
    }

    pub fn draw(self, shape: &[i64], key: Key) -> Tensor {
        let mut rng = key.rng();
        let mut value = || match self {
            Self::Constant(value) => value,
            Self::Uniform(bound) => (2.0 * rng.random::<f32>() - 1.0) * bound as f32,
            Self::Normal(sd) => rng.sample::<f32, _>(StandardNormal) * sd as f32,
        };
        Tensor::from_slice(&(0..shape.iter().product::<i64>()).map(|_| value()).collect::<Vec<_>>()).view(shape)
    }
}

/// Makes parameters under a dotted name. Each draws from a stream of that name, so adding one moves no other.
pub struct Scope<'a> {
    made: &'a RefCell<Vec<(String, Tensor)>>,
    prefix: String,
    /// `None` while parameters are only counted.
    key: Option<Key>,
    device: Device,
}

impl Scope<'_> {
    pub fn sub(&self, name: impl std::fmt::Display) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), ..*self }
    }

    pub fn param(&self, name: &str, shape: &[i64], init: Init) -> Tensor {
        let name = format!("{}{name}", self.prefix);
        let tensor = match self.key {
            Some(key) => init.draw(shape, key.child(&name)).to(self.device).detach().set_requires_grad(true),
            None => Tensor::from(0f32).expand(shape, false),
        };
        self.register(name, tensor.shallow_clone());
        tensor
    }

    /// Takes in a tensor that was made elsewhere. One that wants no gradient is saved and restored, but never trained.
    pub fn adopt(&self, name: &str, mut tensor: Tensor) {
        tensor.set_data(&tensor.detach().contiguous());
        self.register(format!("{}{name}", self.prefix), tensor);
    }

    fn register(&self, name: String, tensor: Tensor) {
        let mut made = self.made.borrow_mut();
        assert!(made.iter().all(|(other, _)| *other != name), "two parameters are called {name}");
        made.push((name, tensor));
    }

    /// `None` while parameters are only counted.
    pub fn key(&self) -> Option<Key> {
        self.key
    }

    pub fn device(&self) -> Device {
        self.device
    }
}

pub struct Parameter {
    pub name: String,
    pub tensor: Tensor,
    /// Its place in [`Parameters::flat`].
    pub range: Range<usize>,
    _sink: Option<Sink>,
}

/// Every parameter is a window on `flat`, so that an optimiser step or a checkpoint is one pass over memory.
pub struct Parameters {
    pub flat: Tensor,
    pub list: Vec<Parameter>,
}

impl Parameters {
    /// Runs `build`, and gathers the parameters that it made.
    pub fn collect<T>(key: Key, device: Device, build: impl FnOnce(&Scope) -> T) -> (T, Self) {
        let made = RefCell::default();
        let built = build(&Scope { made: &made, prefix: String::new(), key: Some(key), device });
        (built, Self::flatten(made.into_inner()))
    }

    /// The values that `build` would make, without making them.
    pub fn count<T>(build: impl FnOnce(&Scope) -> T) -> usize {
        let made = RefCell::default();
        build(&Scope { made: &made, prefix: String::new(), key: None, device: Device::Cpu });
        made.into_inner().iter().map(|(_, tensor)| tensor.numel()).sum()
    }

    pub fn flatten(mut named: Vec<(String, Tensor)>) -> Self {
        let _no_grad = tch::no_grad_guard();
        // Odd sizes go last, so that the large matrices start on cache lines.
        named.sort_by_key(|(_, tensor)| tensor.numel() % 16 != 0);
        let flat = Tensor::cat(&named.iter().map(|(_, tensor)| tensor.view(-1)).collect::<Vec<_>>(), 0);
        let mut end = 0;
        let list = named.into_iter().enumerate().map(|(index, (name, mut tensor))| {
            let range = end..end + tensor.numel();
            end = range.end;
            tensor.set_data(&window(&flat, &range).view_as(&tensor));
            Parameter { _sink: tensor.requires_grad().then(|| Sink::attach(&tensor, index)), name, tensor, range }
        });
        Self { list: list.collect(), flat }
    }

    /// In the order of `list`; `None` for a parameter that the loss does not depend on.
    pub fn gradients(&self, loss: &Tensor) -> Vec<Option<Tensor>> {
        let mut gradients = Vec::from_iter(self.list.iter().map(|_| None));
        shim::backward(loss, &mut |index, gradient| gradients[index] = Some(gradient));
        gradients
    }

    pub fn snapshot(&self) -> Tensor {
        self.flat.copy()
    }

    pub fn restore(&self, snapshot: &Tensor) {
        self.flat.shallow_clone().copy_(snapshot);
    }
}

pub(crate) fn window(flat: &Tensor, range: &Range<usize>) -> Tensor {
    flat.narrow(0, range.start as i64, range.len() as i64)
}
