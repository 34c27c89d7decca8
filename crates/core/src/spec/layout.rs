//! How an experiment's results are laid out. None of it changes a run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Text;
use crate::task::metrics::Metric;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TableLayout {
    /// The columns, in order. summary.csv always has them all.
    pub metrics: Vec<Metric>,
    /// Whether to show seconds, multiply-accumulates and parameters.
    pub costs: bool,
    /// Puts rows that differ only in this side by side.
    pub across: Option<Across>,
    /// The rows that get a rule above them.
    pub rules: Vec<Text>,
    /// Two metrics whose correlation over the rows is given below the table.
    pub correlate: Option<[Metric; 2]>,
    /// Columns of the label table, for whose every value the results are also given. Else the site, if there is one.
    pub by: Option<Vec<Text>>,
    /// Those of the figure `heatmaps`. Else the first three test slides with outlines.
    pub slides: Vec<Text>,
    /// The paper's table of this number is set beside the results, on the paper's cohorts.
    pub published: Option<u32>,
}

impl Default for TableLayout {
    fn default() -> Self {
        Self {
            metrics: Metric::USUAL.into(),
            costs: true,
            across: None,
            rules: Vec::new(),
            correlate: None,
            by: None,
            slides: Vec::new(),
            published: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Across {
    Inference,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Figure {
    /// Every fold's result for each row.
    Folds,
    /// The metrics against each key of a grid.
    Ablation,
    /// Losses, validation AUC and attention entropy over the epochs, and the test slides' attention by rank.
    Training,
    /// Each row's difference from the reference, with its interval.
    Forest,
    /// Each row's mean ROC curve.
    Roc,
    /// Each row's accuracy against its confidence.
    Reliability,
    /// A few test slides with their outlines, and each row's patch scores on them.
    Heatmaps,
}

impl Figure {
    pub const ALL: [Self; 7] =
        [Self::Folds, Self::Ablation, Self::Training, Self::Forest, Self::Roc, Self::Reliability, Self::Heatmaps];

    /// Its files' name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Folds => "folds",
            Self::Ablation => "ablation",
            Self::Training => "training",
            Self::Forest => "forest",
            Self::Roc => "roc",
            Self::Reliability => "reliability",
            Self::Heatmaps => "heatmaps",
        }
    }
}
