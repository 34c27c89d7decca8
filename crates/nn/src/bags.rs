//! A cohort's bags as tensors.

use std::cell::{Cell, OnceCell};

use anyhow::Result;
use milbench_core::run::RunSpec;
use milbench_data::{MappedBag, Scaling, StoredBag};
use tch::{Device, Kind, Tensor};

use crate::ops;

/// How much a run keeps of the bags that it had to scale or move to a GPU. The rest are prepared at each use.
const RESIDENT_BYTES: usize = 1 << 30;

/// Every slide's id and mapped features, in the cohort's order.
pub struct Bags(Vec<(String, MappedBag)>);

impl Bags {
    pub fn map(slides: &[(String, StoredBag)]) -> Result<Self> {
        slides.iter().map(|(id, bag)| Ok((id.clone(), bag.map()?))).collect::<Result<_>>().map(Self)
    }

    pub(crate) fn id(&self, slide: usize) -> &str {
        &self.0[slide].0
    }

    pub(crate) fn patches(&self, slide: usize) -> usize {
        self.0[slide].1.patches
    }

    pub(crate) fn dim(&self) -> usize {
        self.0[0].1.dim
    }
}

/// The bags as one run sees them: on its device, and scaled as its training bags dictate.
pub struct Feed<'a> {
    pub bags: &'a Bags,
    device: Device,
    /// Mean and inverse standard deviation.
    scaling: Option<[Tensor; 2]>,
    resident: Vec<OnceCell<Tensor>>,
    room: Cell<usize>,
}

impl<'a> Feed<'a> {
    pub fn new(bags: &'a Bags, run: &RunSpec, device: Device) -> Self {
        let scaling = run.settings.standardize.then(|| {
            let fitted = Scaling::fit(&run.train.iter().map(|example| &bags.0[example.slide].1).collect::<Vec<_>>());
            [fitted.mean, fitted.inverse_sd].map(|values| Tensor::from_slice(&values).to(device))
        });
        let resident = bags.0.iter().map(|_| OnceCell::new()).collect();
        Self { bags, device, scaling, resident, room: Cell::new(RESIDENT_BYTES) }
    }

    /// The whole bag, or the given rows of it.
    pub fn get(&self, slide: usize, rows: Option<&[i64]>) -> Tensor {
        let select = |bag: &Tensor| {
            rows.map_or_else(|| bag.shallow_clone(), |rows| bag.index_select(0, &ops::indices(rows, bag)))
        };
        match self.resident(slide) {
            Some(bag) => select(bag),
            None => self.prepare(select(&self.mapped(slide))),
        }
    }

    fn resident(&self, slide: usize) -> Option<&Tensor> {
        if self.resident[slide].get().is_none() {
            let needs_copy = self.scaling.is_some() || self.device != Device::Cpu;
            let bytes = if needs_copy { size_of_val(self.bags.0[slide].1.values()) } else { 0 };
            self.room.set(self.room.get().checked_sub(bytes)?);
        }
        Some(self.resident[slide].get_or_init(|| self.prepare(self.mapped(slide))))
    }

    fn prepare(&self, bag: Tensor) -> Tensor {
        let bag = bag.to(self.device);
        match &self.scaling {
            Some([mean, inverse_sd]) => (bag - mean).g_mul_(inverse_sd),
            None => bag,
        }
    }

    /// The stored rows, without a copy.
    fn mapped(&self, slide: usize) -> Tensor {
        let bag = &self.bags.0[slide].1;
        let (patches, dim) = (bag.patches as i64, bag.dim as i64);
        // SAFETY: the mapping holds that many float32 values. It is borrowed for as long as the run lasts, a run
        // hands out no tensor, and no model writes to its bag.
        unsafe { Tensor::from_blob(bag.values().as_ptr().cast(), &[patches, dim], &[dim, 1], Kind::Float, Device::Cpu) }
    }
}
