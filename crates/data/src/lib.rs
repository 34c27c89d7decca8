//! From a researcher's label table and feature files to a checked cohort of memory-mapped bags.

mod classes;
mod cohort;
mod discover;
pub mod formats;
mod groups;
mod labels;
mod scaling;
mod store;
mod table;

pub use cohort::{Cohort, Slide};
pub use discover::has_feature_files;
pub use scaling::Scaling;
pub use store::{FeatureStore, MappedBag, StoredBag};
