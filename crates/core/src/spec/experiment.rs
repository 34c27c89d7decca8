//! An experiment as it is written: a list of methods, and what they share.

use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_yaml::{Mapping, Value};

use super::{
    Document, Fault, Figure, Inference, Override, Scope, TableLayout, Text, Train, WrittenAugment, check_folder_name,
};
use crate::problem::Result;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExperimentSpec {
    /// Of the results folder; else the file's name.
    pub name: Option<Text>,
    /// Printed with the table and its figures.
    pub note: Option<String>,
    /// Other experiments to run as one command, in place of `methods`.
    #[serde(default)]
    pub experiments: Vec<String>,
    #[schemars(with = "Option<String>")]
    pub dataset: Option<DatasetRef>,
    /// Several cohorts, side by side in one table.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub datasets: Vec<DatasetRef>,
    /// The cohort to use when all the others say how to `obtain` them and have no features yet.
    pub fallback: Option<String>,
    /// The row that the others are compared with; else the first.
    pub reference: Option<Text>,
    /// Each fold is trained once with each.
    #[serde(default = "first_seed")]
    pub seeds: Vec<u64>,
    /// Whether to measure seconds per epoch, with nothing else running.
    #[serde(default)]
    pub timing: bool,
    #[serde(default, skip_serializing)]
    #[schemars(with = "Train")]
    pub(super) train: Mapping,
    #[serde(default)]
    pub(super) methods: Vec<MethodSpec>,
    #[serde(default)]
    pub table: TableLayout,
    #[serde(default = "usual_figures")]
    pub figures: Vec<Figure>,
}

fn first_seed() -> Vec<u64> {
    vec![0]
}

fn usual_figures() -> Vec<Figure> {
    vec![Figure::Folds, Figure::Ablation, Figure::Forest, Figure::Roc, Figure::Reliability]
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "expected a cohort's name, its file, or its keys")]
pub enum DatasetRef {
    /// A file or a built-in name.
    Named(String),
    Inline(Mapping),
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct MethodSpec {
    /// The row's name. `{key}` stands for a key of the grid, or its last word.
    pub name: Option<Text>,
    /// It may be left to the grid.
    pub model: Option<String>,
    #[serde(default, skip_serializing)]
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub options: Mapping,
    #[serde(default, skip_serializing)]
    #[schemars(with = "WrittenAugment")]
    pub augment: Mapping,
    #[serde(default, skip_serializing)]
    #[schemars(with = "Train")]
    pub train: Mapping,
    #[serde(default, skip_serializing)]
    #[schemars(with = "Inference")]
    pub inference: Mapping,
    /// Dotted keys, such as `augment.subsample`, each with the values to try.
    #[serde(default, skip_serializing)]
    #[schemars(with = "IndexMap<String, Vec<serde_json::Value>>")]
    pub grid: IndexMap<String, Vec<Value>>,
    pub select: Option<Select>,
    /// In place of a model: the test predictions of one that was trained elsewhere on the same folds.
    pub predictions: Option<Import>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a file, or `file` and `method`")]
pub enum Import {
    File(PathBuf),
    /// The rows of a file that have this in their column `method`.
    Method {
        file: PathBuf,
        method: Text,
    },
}

impl Import {
    pub fn file(&self) -> &PathBuf {
        let (Self::File(file) | Self::Method { file, .. }) = self;
        file
    }

    pub fn file_mut(&mut self) -> &mut PathBuf {
        let (Self::File(file) | Self::Method { file, .. }) = self;
        file
    }
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Select {
    /// One row for the whole grid: in each fold, the point with the best validation AUC.
    Validation,
}

impl ExperimentSpec {
    pub(super) const KEYS: &[&str] = &["reference", "seeds", "timing", "table", "figures"];

    pub fn load(document: &Document, overrides: &[Override]) -> Result<Self> {
        let spec: Self = Override::parse_with(document, overrides, Scope::Experiment)?;
        spec.check(document).map_err(|fault| Override::blame(document, overrides, fault))?;
        Ok(spec)
    }

    fn check(&self, document: &Document) -> std::result::Result<(), Fault> {
        if let Some(Text(name)) = &self.name {
            check_folder_name(name).map_err(|message| Fault::new(&["name"], message))?;
        }
        if !self.experiments.is_empty() {
            let keys = document.value.as_mapping().into_iter().flat_map(Mapping::keys).filter_map(Value::as_str);
            let other = keys.into_iter().find(|key| !["name", "experiments"].contains(key));
            return other.map_or(Ok(()), |key| Err(Fault::new(&[key], "belongs in each of the `experiments`")));
        }
        if self.methods.is_empty() {
            return Err(Fault::new(&["methods"], "there is no method to run").hint("list them under `methods`"));
        }
        if self.dataset.is_some() && !self.datasets.is_empty() {
            return Err(Fault::new(&["datasets"], "give `dataset` or `datasets`, not both"));
        }
        if self.table.metrics.is_empty() {
            return Err(Fault::new(&["table", "metrics"], "expected one or more metrics, as in [acc, auc]"));
        }
        let distinct: std::collections::HashSet<_> = self.seeds.iter().collect();
        if self.seeds.is_empty() || distinct.len() < self.seeds.len() {
            return Err(Fault::new(&["seeds"], "expected one or more seeds, each listed once"));
        }
        Ok(())
    }
}
