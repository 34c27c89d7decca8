//! A bag as a model sees it: patches behind a stem that has not been applied yet.
//!
//! The stem is linear. It multiplies into a linear layer that follows it, and commutes with a weighted mean, so
//! most models need never put every patch through it.

use std::{
    cell::{LazyCell, OnceCell},
    rc::Rc,
};

use tch::Tensor;

use crate::{layers::Linear, model::Pass, ops};

/// The mean and the maximum of a bag's stored rows, which are the same in every epoch.
#[derive(Default)]
pub(crate) struct Extent {
    mean: OnceCell<Tensor>,
    max: OnceCell<Tensor>,
}

impl Extent {
    /// Whether a model has asked for it, and so may not need the rows again.
    pub fn is_known(&self) -> bool {
        self.mean.get().or(self.max.get()).is_some()
    }
}

/// At least one patch. Its rows may be a read-only mapping: never change them in place.
pub struct Bag<'a> {
    rows: LazyCell<Tensor, Box<dyn FnOnce() -> Tensor + 'a>>,
    /// Above 1 it is a stack: bags of one size, row after row. Each result then comes bag after bag.
    count: i64,
    stem: Option<Linear>,
    extent: Rc<Extent>,
}

impl From<&Tensor> for Bag<'_> {
    fn from(rows: &Tensor) -> Self {
        let rows = rows.shallow_clone();
        Self::new(|| rows, Rc::default())
    }
}

impl<'a> Bag<'a> {
    pub(crate) fn new(load: impl FnOnce() -> Tensor + 'a, extent: Rc<Extent>) -> Self {
        Self { rows: LazyCell::new(Box::new(load)), count: 1, stem: None, extent }
    }

    pub fn stack(rows: &Tensor, count: i64) -> Self {
        Self { count, ..Self::from(rows) }
    }

    pub(crate) fn stacked(mut bags: Vec<Self>) -> Self {
        match bags.len() {
            1 => bags.remove(0),
            count => Self::stack(&Tensor::cat(&Vec::from_iter(bags.iter().map(Self::rows)), 0), count as i64),
        }
    }

    pub fn count(&self) -> i64 {
        self.count
    }

    /// The same `rows` for each bag.
    pub fn for_each(&self, rows: &Tensor) -> Bag<'static> {
        if self.count == 1 { Bag::from(rows) } else { Bag::stack(&rows.repeat([self.count, 1]), self.count) }
    }

    /// `dropout(ReLU(layer(features)))`.
    pub fn rectified(&self, layer: &Linear, dropout: f64, pass: &mut Pass) -> Self {
        Bag::stack(
            &pass.activate(|rate, rng| ops::relu(layer.forward(&self.features()), rate, rng), dropout),
            self.count,
        )
    }

    pub(crate) fn behind(self, stem: Option<&Linear>) -> Self {
        Self { stem: stem.cloned(), ..self }
    }

    /// Of each bag.
    pub fn patches(&self) -> i64 {
        ops::rows(&self.rows) / self.count
    }

    /// `[patches, dim]`, after the stem. Any model can start from these; the other methods are shortcuts.
    pub fn features(&self) -> Tensor {
        self.stemmed(&self.rows)
    }

    /// The features of these patches alone: as many of each bag, counted from its own first.
    pub fn select(&self, patches: &Tensor) -> Tensor {
        let rows = if self.count == 1 {
            patches.view(-1)
        } else {
            let firsts = Tensor::arange(self.count, (patches.kind(), patches.device())) * self.patches();
            (patches.view([self.count, -1]) + firsts.unsqueeze(1)).view(-1)
        };
        self.stemmed(&self.rows.index_select(0, &rows))
    }

    /// The same bag, for a model that reads it through linear layers with `outputs` in all.
    /// The stem is applied now if that is cheaper than to [`Self::fold`] it into them.
    pub fn for_outputs(&self, outputs: i64) -> Bag<'static> {
        let (patches, dim) = (ops::rows(&self.rows), ops::width(&self.rows));
        let pays = |width: i64| outputs * dim * (width + patches) < patches * width * (dim + outputs);
        match &self.stem {
            Some(stem) if pays(stem.outputs()) => Bag::stack(self.rows(), self.count).behind(Some(stem)),
            _ => Bag::stack(&self.features(), self.count),
        }
    }

    /// Before the stem.
    pub fn rows(&self) -> &Tensor {
        &self.rows
    }

    /// The layer that gives from [`Self::rows`] what `layer` gives from the features.
    pub fn fold(&self, layer: &Linear) -> Linear {
        self.stem.as_ref().map_or_else(|| layer.clone(), |stem| layer.after(stem))
    }

    /// Each layer's outputs for the features.
    pub fn project<const N: usize>(&self, layers: [&Linear; N]) -> [Tensor; N] {
        Linear::each(layers.map(|layer| self.fold(layer)).each_ref(), &self.rows)
    }

    /// Turns some of [`Self::rows`], or weighted means of them, into features.
    pub fn stemmed(&self, rows: &Tensor) -> Tensor {
        self.stem.as_ref().map_or_else(|| rows.shallow_clone(), |stem| stem.forward(rows))
    }

    fn by_bag(&self, rows: &Tensor) -> Tensor {
        if self.count == 1 { rows.shallow_clone() } else { rows.unflatten(0, [self.count, -1]) }
    }

    /// Each feature's mean over the patches.
    pub fn mean(&self) -> Tensor {
        self.stemmed(self.extent.mean.get_or_init(|| self.by_bag(&self.rows).mean_dim(-2, false, None)))
    }

    /// Each feature's maximum over the patches.
    pub fn max(&self) -> Tensor {
        match &self.stem {
            None => self.extent.max.get_or_init(|| self.by_bag(&self.rows).amax(-2, false)).shallow_clone(),
            Some(_) if self.count > 1 => self.by_bag(&self.features()).max_dim(1, false).0,
            // Only the patch that supplies a maximum has a gradient, so the backward pass needs no other.
            Some(stem) if self.patches() > 4 * stem.outputs() => {
                let best = {
                    let _no_grad = tch::no_grad_guard();
                    ops::top_rows(&self.features())
                };
                let products = (self.rows.index_select(0, &best) * &stem.weight).sum_dim_intlist(1, false, None);
                stem.bias.iter().fold(products, |sum, bias| sum + bias)
            }
            Some(_) => {
                let features = self.features();
                features.gather(0, &ops::top_rows(&features).unsqueeze(0), false).view(-1)
            }
        }
    }
}
