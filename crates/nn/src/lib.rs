//! Models, augmentations and the training loop. This is the only crate that touches libtorch.

pub mod adam;
pub mod augment;
mod bags;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod blas;
mod cost;
pub mod criterion;
pub mod device;
mod layers;
pub mod model;
pub mod models;
pub mod network;
mod ops;
pub mod params;
mod predict;
mod train;
mod weights;

pub use bags::Bags;
pub use cost::{Probe, probe, time_epoch};
pub use train::{Keeping, Status, Trainer, VERSION};
pub use weights::Trained;
