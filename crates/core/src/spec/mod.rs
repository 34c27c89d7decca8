//! The YAML files that describe experiments and cohorts, and how they resolve to settings.

mod cohort;
mod document;
mod experiment;
mod overrides;
mod resolve;
mod settings;
mod tree;
mod values;

pub use cohort::{
    Allow, BagOf, CohortSpec, Columns, Defaults, Derive, Exclude, Filter, Grouping, LabelFiles, SplitSpec,
};
pub use document::{Document, Fault, parse};
pub use experiment::{DatasetRef, ExperimentSpec};
pub use overrides::{Override, Scope};
pub use resolve::{Catalogue, ModelTraits, Row, Variant, resolve_rows};
pub use settings::{Augment, Loss, RankMix, Settings, SlotMixup, Train};
pub use values::{Count, Fraction, NonNegative, Positive, Rate, Text, check_folder_name};
