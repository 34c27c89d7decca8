//! A bag as a model sees it: patches behind a stem that has not been applied yet.
//!
//! The stem is linear. It multiplies into a linear layer that follows it, and commutes with a weighted mean, so
//! most models need never put every patch through it.

use std::{
    cell::{LazyCell, OnceCell},
    rc::Rc,
};

use tch::Tensor;

use crate::{layers::Linear, ops};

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
        Self { rows: LazyCell::new(Box::new(load)), stem: None, extent }
    }

    pub(crate) fn behind(self, stem: Option<&Linear>) -> Self {
        Self { stem: stem.cloned(), ..self }
    }

    pub fn patches(&self) -> i64 {
        ops::rows(&self.rows)
    }

    /// `[patches, dim]`, after the stem. Any model can start from these; the other methods are shortcuts.
    pub fn features(&self) -> Tensor {
        self.stemmed(&self.rows)
    }

    /// The features of these patches alone.
    pub fn select(&self, patches: &Tensor) -> Tensor {
        self.stemmed(&self.rows.index_select(0, patches))
    }

    /// The same bag, for a model that reads it through linear layers with `outputs` in all.
    /// The stem is applied now if that is cheaper than to [`Self::fold`] it into them.
    pub fn for_outputs(&self, outputs: i64) -> Bag<'static> {
        let (patches, dim) = (self.patches(), ops::width(&self.rows));
        let pays = |width: i64| outputs * dim * (width + patches) < patches * width * (dim + outputs);
        match &self.stem {
            Some(stem) if pays(stem.outputs()) => Bag::from(self.rows()).behind(Some(stem)),
            _ => Bag::from(&self.features()),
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

    /// Each feature's mean over the patches.
    pub fn mean(&self) -> Tensor {
        self.stemmed(self.extent.mean.get_or_init(|| self.rows.mean_dim(0, false, None)))
    }

    /// Each feature's maximum over the patches.
    pub fn max(&self) -> Tensor {
        match &self.stem {
            None => self.extent.max.get_or_init(|| self.rows.amax(0, false)).shallow_clone(),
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
