//! A cohort: where its features and labels are, and how it is split.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Count, Document, Fault, Override, Rate, Scope, Text, check_folder_name, settings::Epochs, values::Texts};
use crate::problem::Result;

/// Columns, each with the values that a row may have there.
pub type Filter = IndexMap<Text, Texts>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CohortSpec {
    pub name: Option<Text>,
    /// Printed under every table of this cohort.
    pub note: Option<String>,
    /// How to get the cohort, said when its files are missing.
    pub obtain: Option<String>,
    pub features: PathBuf,
    pub labels: PathBuf,
    #[serde(default)]
    pub columns: Columns,
    #[serde(default)]
    pub derive: IndexMap<Text, Derive>,
    #[serde(default, rename = "where")]
    pub keep: Filter,
    /// Class names in order, each with the labels that it covers.
    #[serde(default)]
    pub classes: IndexMap<Text, Texts>,
    pub positive: Option<Text>,
    #[serde(default)]
    pub standardize: bool,
    /// Wider features pass through a trained linear stem of this width.
    #[serde(default = "paper_width")]
    pub width: Count<1, 8192>,
    #[serde(default)]
    pub split: SplitSpec,
    #[serde(default)]
    pub allow: Vec<Allow>,
    #[serde(default)]
    pub defaults: Defaults,
}

fn paper_width() -> Count<1, 8192> {
    Count::new(512)
}

impl CohortSpec {
    pub(super) const KEYS: &[&str] =
        &["columns", "derive", "where", "classes", "positive", "standardize", "width", "split", "allow", "defaults"];

    pub fn load(document: &Document, overrides: &[Override]) -> Result<Self> {
        let mut spec: Self = Override::parse_with(document, overrides, Scope::Cohort)?;
        spec.split.folds = Some(Count::new(spec.split.folds() as u32));
        if let Some(Text(name)) = &spec.name {
            check_folder_name(name).map_err(|message| document.blame(Fault::new(&["name"], message)))?;
        }
        Ok(spec)
    }
}

/// Headers of the label table, where they are not the usual ones.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Columns {
    pub slide: Option<Text>,
    pub label: Option<Text>,
    pub patient: Option<Text>,
    pub site: Option<Text>,
}

/// A column computed from another, for tables that keep the patient or the centre inside the slide's name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Derive {
    pub from: Text,
    /// A regular expression. The value is its first group, or else all that it matches; blank without a match.
    #[serde(rename = "match")]
    pub pattern: String,
    /// Replaces the values that it lists.
    #[serde(default)]
    pub map: IndexMap<Text, Text>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SplitSpec {
    folds: Option<Count<2, 100>>,
    pub repeats: Count<1, 100>,
    pub seed: u64,
    pub group: Grouping,
    /// The rows of a fixed test set.
    pub test: Filter,
}

impl Default for SplitSpec {
    fn default() -> Self {
        Self { folds: None, repeats: Count::new(1), seed: 0, group: Grouping::Patient, test: Filter::new() }
    }
}

impl SplitSpec {
    /// Unless set, the paper's: five beside a fixed test set, and four when the test fold rotates.
    pub fn folds(&self) -> usize {
        self.folds.map_or(if self.test.is_empty() { 4 } else { 5 }, |folds| folds.get() as usize)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    Patient,
    Site,
}

impl Grouping {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Patient => "patient",
            Self::Site => "site",
        }
    }
}

/// Findings that are accepted instead of stopping the run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Allow {
    /// Labelled slides without a feature file.
    Missing,
    /// Patients or identical bags on both sides of a fixed test set.
    Leaks,
}

/// The cohort's own settings, for any experiment.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Defaults {
    pub epochs: Option<Epochs>,
    pub slots: Option<Count<2, 1024>>,
    pub pseudo_bags: Option<Count<1, 1024>>,
    /// The rate that `subsample: true` stands for.
    pub subsample: Rate,
}

impl Default for Defaults {
    fn default() -> Self {
        Self { epochs: None, slots: None, pseudo_bags: None, subsample: Rate(0.2) }
    }
}
