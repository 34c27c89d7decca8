//! The bags as one run sees them: subsampled, on its device, and scaled as its training bags dictate.

use std::{
    cell::{Cell, OnceCell},
    panic::resume_unwind,
    rc::Rc,
    sync::mpsc,
    thread,
};

use milbench_data::Scaling;
use tch::Tensor;

use crate::{
    Bags,
    bag::{Bag, Extent},
    device, ops,
};

/// How much a run keeps of the bags that it had to scale. The rest are scaled at each use.
pub const SCALED_BYTES: u64 = 1 << 30;
/// Bags that are fetched ahead of their turn.
const AHEAD: usize = 2;

/// A slide's turn.
pub struct Visit {
    pub slide: usize,
    /// `None` for the whole bag.
    pub rows: Option<Vec<i64>>,
}

pub struct Feed<'a> {
    pub bags: &'a Bags,
    /// Mean and inverse standard deviation.
    scaling: Option<[Tensor; 2]>,
    scaled: Vec<OnceCell<Tensor>>,
    room: Cell<u64>,
    extents: Vec<Rc<Extent>>,
}

impl<'a> Feed<'a> {
    pub fn new(bags: &'a Bags, scaling: Option<&Scaling>) -> Self {
        let scaling = scaling
            .map(|fitted| [&fitted.mean, &fitted.inverse_sd].map(|values| ops::upload(values, bags.device.tch())));
        let (scaled, extents) = (0..bags.count()).map(|_| Default::default()).unzip();
        Self { bags, scaling, scaled, room: Cell::new(SCALED_BYTES), extents }
    }

    /// Lets `consume` call for the bags in order. Those that do not stay on the device are fetched by another thread meanwhile.
    pub fn stream<'f, T>(
        &'f self,
        mut visits: impl Iterator<Item = Visit> + Send,
        consume: impl FnOnce(&mut dyn FnMut() -> Bag<'f>) -> T,
    ) -> T {
        let bags = self.bags;
        if bags.stays(bags.count() - 1) {
            return consume(&mut || self.deliver(visits.next().expect("a visit for each call"), None));
        }
        let known = Vec::from_iter(self.extents.iter().map(|extent| extent.is_known()));
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(AHEAD - 1);
            let fetcher = scope.spawn(move || {
                device::prepare_thread(bags.device);
                visits.try_for_each(|visit| {
                    let is_at_hand = bags.stays(visit.slide) || (known[visit.slide] && visit.rows.is_none());
                    sender.send(((!is_at_hand).then(|| fetch(bags, &visit)), visit)).ok()
                })
            });
            let mut fetcher = Some(fetcher);
            consume(&mut || match receiver.recv() {
                Ok((fetched, visit)) => self.deliver(visit, fetched),
                Err(_) => resume_unwind(
                    fetcher.take().and_then(|fetcher| fetcher.join().err()).expect("a visit for each call"),
                ),
            })
        })
    }

    fn deliver(&self, visit: Visit, fetched: Option<Tensor>) -> Bag<'_> {
        let (bags, slide) = (self.bags, visit.slide);
        let extent = if visit.rows.is_none() { self.extents[slide].clone() } else { Rc::default() };
        let load = move || match bags.stays(slide).then(|| self.scaled_copy(slide)) {
            None => self.scale(ops::send(&fetched.unwrap_or_else(|| fetch(bags, &visit)), bags.device.tch())),
            Some(None) => self.scale(select(&bags.on_device(slide), &visit.rows)),
            Some(Some(scaled)) => select(scaled, &visit.rows),
        };
        Bag::new(load, extent)
    }

    fn scaled_copy(&self, slide: usize) -> Option<&Tensor> {
        self.scaling.as_ref()?;
        if self.scaled[slide].get().is_none() {
            self.room.set(self.room.get().checked_sub(self.bags.bytes(slide))?);
        }
        Some(self.scaled[slide].get_or_init(|| self.scale(self.bags.on_device(slide))))
    }

    fn scale(&self, bag: Tensor) -> Tensor {
        match &self.scaling {
            Some([mean, inverse_sd]) => (bag - mean).g_mul_(inverse_sd),
            None => bag,
        }
    }
}

fn select(bag: &Tensor, rows: &Option<Vec<i64>>) -> Tensor {
    rows.as_ref().map_or_else(|| bag.shallow_clone(), |rows| bag.index_select(0, &ops::upload(rows, bag.device())))
}

/// Brings a bag that does not stay on the device from the disk to where the device can take it without waiting.
fn fetch(bags: &Bags, visit: &Visit) -> Tensor {
    bags.page_in(visit.slide);
    ops::staged(select(&bags.mapped(visit.slide), &visit.rows), bags.device.tch())
}
