//! A cohort's bags, as all the runs of a process share them.

use std::sync::Mutex;

use anyhow::Result;
use milbench_data::{MappedBag, Scaling, StoredBag};
use tch::{Kind, Tensor};

use crate::device::Device;

/// In the cohort's order.
pub struct Bags {
    slides: Vec<Slide>,
    pub(crate) device: Device,
}

struct Slide {
    id: String,
    mapped: MappedBag,
    /// Whether there is room for it to stay where it is computed on.
    stays: bool,
    /// A GPU's copy, once a run has asked for it.
    copy: Mutex<Option<Tensor>>,
}

impl Bags {
    /// Bags of up to `room` bytes in all stay on the device. The others are fetched for each use.
    pub fn open(slides: &[(String, StoredBag)], device: Device, room: u64) -> Result<Self> {
        let mut total = 0;
        let slides = slides.iter().map(|(id, bag)| {
            total += bag.bytes();
            Ok(Slide { id: id.clone(), mapped: bag.map()?, stays: total <= room, copy: Mutex::default() })
        });
        Ok(Self { slides: slides.collect::<Result<_>>()?, device })
    }

    pub(crate) fn count(&self) -> usize {
        self.slides.len()
    }

    pub(crate) fn id(&self, slide: usize) -> &str {
        &self.slides[slide].id
    }

    pub(crate) fn patches(&self, slide: usize) -> usize {
        self.slides[slide].mapped.patches
    }

    pub(crate) fn dim(&self) -> usize {
        self.slides[0].mapped.dim
    }

    pub(crate) fn bytes(&self, slide: usize) -> u64 {
        size_of_val(self.slides[slide].mapped.values()) as u64
    }

    pub(crate) fn stays(&self, slide: usize) -> bool {
        self.slides[slide].stays
    }

    pub(crate) fn scaling(&self, slides: impl Iterator<Item = usize>) -> Scaling {
        Scaling::fit(&Vec::from_iter(slides.map(|slide| &self.slides[slide].mapped)))
    }

    /// For a bag that stays. The first call waits for its copy to arrive, so any stream may then read it.
    pub(crate) fn on_device(&self, slide: usize) -> Tensor {
        let mut copy = self.slides[slide].copy.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        copy.get_or_insert_with(|| self.mapped(slide).to(self.device.tch())).shallow_clone()
    }

    /// Reads a bag from the disk, if it is not in memory.
    pub(crate) fn page_in(&self, slide: usize) {
        const PAGE_VALUES: usize = 1024;
        std::hint::black_box(self.slides[slide].mapped.values().iter().step_by(PAGE_VALUES).sum::<f32>());
    }

    /// The stored rows, without a copy.
    pub(crate) fn mapped(&self, slide: usize) -> Tensor {
        let bag = &self.slides[slide].mapped;
        let (patches, dim) = (bag.patches as i64, bag.dim as i64);
        // SAFETY: the mapping holds that many float32 values. It is borrowed for as long as a run lasts, a run
        // hands out no tensor, and no model writes to its bag.
        unsafe {
            Tensor::from_blob(bag.values().as_ptr().cast(), &[patches, dim], &[dim, 1], Kind::Float, tch::Device::Cpu)
        }
    }
}
