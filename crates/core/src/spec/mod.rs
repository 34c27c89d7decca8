//! The YAML files that describe experiments and cohorts, and how they resolve to settings.

mod augment;
mod cohort;
mod document;
mod experiment;
mod grid;
mod layout;
mod overrides;
mod resolve;
mod schema;
mod settings;
mod tree;
mod values;

pub use augment::{Augment, Blend, MixupMil, PseMix, RankMix, ReMix, ReMixMode, SlotMixup, Subsample, WrittenAugment};
pub use cohort::{
    Allow, BagOf, CohortSpec, Columns, Defaults, Derive, Exclude, Filter, Grouping, LabelFiles, SplitSpec,
};
pub use document::{Document, Fault, parse};
pub use experiment::{DatasetRef, ExperimentSpec, Import};
pub use grid::{Coordinate, describe as describe_point};
pub use layout::{Across, Figure, TableLayout};
pub use overrides::{Override, Scope};
pub use resolve::{Catalogue, ModelTraits, Resolved, Row, Variant, find_row, resolve_rows};
pub use schema::{cohort_schema, experiment_schema, schema_of};
pub use settings::{Balance, Inference, Loss, MonteCarlo, Precision, Settings, Train};
pub use values::{Count, Fraction, NonNegative, Positive, Probability, Rate, Text, Texts, check_folder_name};
