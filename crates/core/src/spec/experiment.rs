//! An experiment as it is written: a list of methods, and what they share.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_yaml::{Mapping, Value};

use super::{Document, Fault, Override, Scope, Text, check_folder_name};
use crate::problem::Result;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExperimentSpec {
    pub name: Option<Text>,
    pub dataset: Option<DatasetRef>,
    /// The cohort to use when `dataset` says how to `obtain` it and its features are not there yet.
    pub fallback: Option<String>,
    #[serde(default = "first_seed")]
    pub seeds: Vec<u64>,
    /// Whether to measure seconds per epoch, with nothing else running.
    #[serde(default)]
    pub timing: bool,
    #[serde(default)]
    pub(super) train: Mapping,
    pub(super) methods: Vec<MethodSpec>,
}

fn first_seed() -> Vec<u64> {
    vec![0]
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "expected a cohort's name, its file, or its keys")]
pub enum DatasetRef {
    /// A file or a built-in name.
    Named(String),
    Inline(Mapping),
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct MethodSpec {
    pub name: Option<Text>,
    pub model: String,
    #[serde(default)]
    pub options: Mapping,
    #[serde(default)]
    pub augment: Mapping,
    #[serde(default)]
    pub train: Mapping,
    /// Dotted keys, each with the values to try.
    #[serde(default)]
    pub grid: IndexMap<String, Vec<Value>>,
    pub select: Option<Select>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Select {
    /// One row for the whole grid: in each fold, the point with the best validation AUC.
    Validation,
}

impl ExperimentSpec {
    pub(super) const KEYS: &[&str] = &["seeds", "timing"];

    pub fn load(document: &Document, overrides: &[Override]) -> Result<Self> {
        let spec: Self = Override::parse_with(document, overrides, Scope::Experiment)?;
        spec.check().map_err(|fault| Override::blame(document, overrides, fault))?;
        Ok(spec)
    }

    fn check(&self) -> std::result::Result<(), Fault> {
        if let Some(Text(name)) = &self.name {
            check_folder_name(name).map_err(|message| Fault::new(&["name"], message))?;
        }
        if self.methods.is_empty() {
            return Err(Fault::new(&["methods"], "there is no method to run"));
        }
        let distinct: std::collections::HashSet<_> = self.seeds.iter().collect();
        if self.seeds.is_empty() || distinct.len() < self.seeds.len() {
            return Err(Fault::new(&["seeds"], "expected one or more seeds, each listed once"));
        }
        Ok(())
    }
}
