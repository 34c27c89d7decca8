//! From a researcher's label tables, feature files and splits to a checked cohort of memory-mapped bags.

mod cohort;
mod extracted;
pub mod formats;
mod inventory;
mod labels;
mod names;
mod predictions;
mod scaling;
mod split_files;
mod store;
mod survey;
mod table;
mod values;

pub use cohort::{Cohort, Features, Slide, count_patients};
pub use extracted::{Attribute, Attributes, FeatureFile};
pub use inventory::has_feature_files;
pub use names::{IMAGE_EXTENSIONS, Names, name_key, patient_keys, slide_id};
pub use predictions::PredictionTable;
pub use scaling::Scaling;
pub use store::{Converted, FeatureStore, MappedBag, StoredBag, StoredTiles};
pub use survey::{Purpose, Survey};
