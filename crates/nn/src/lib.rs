//! Models, augmentations and the training loop. This is the only crate that touches libtorch.

pub mod adam;
pub mod allocator;
pub mod augment;
pub mod bag;
mod bags;
pub mod batch;
mod cost;
pub mod criterion;
pub mod device;
pub mod encoders;
mod feed;
mod kernels;
mod layers;
pub mod library;
pub mod model;
pub mod models;
pub mod network;
pub mod ops;
pub mod params;
mod predict;
mod saved;
mod shim;
mod train;
mod weights;

pub use bags::Bags;
pub use cost::{Probe, probe, time_epoch};
pub use saved::{Explained, SavedRun};
pub use train::{Keeping, Next, Status, Trainer, VERSION};
pub use weights::Trained;
