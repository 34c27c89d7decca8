//! What an experiment is, apart from how it is computed: specs, folds, metrics and run records.

pub mod atomic;
pub mod checksum;
pub mod problem;
pub mod random;
pub mod run;
pub mod schedule;
pub mod selection;
pub mod spec;
pub mod split;
pub mod store;
pub mod task;
