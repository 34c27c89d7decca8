//! A cohort: where its features and labels are, and how it is split.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_yaml::Value;

use super::{
    Count, Document, Fault, Override, Rate, Scope, Text, check_folder_name,
    settings::{Epochs, paper_width},
    values::Texts,
};
use crate::problem::Result;

/// Columns, each with the values that a row may have there.
pub type Filter = IndexMap<Text, Texts>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CohortSpec {
    pub name: Option<Text>,
    /// Another cohort, whose keys hold unless this one has its own.
    #[serde(skip_serializing)]
    pub extends: Option<String>,
    /// Printed under every table of this cohort.
    pub note: Option<String>,
    /// How to get the cohort, said when its files are missing.
    pub obtain: Option<String>,
    /// The paper's name for these slides and features, as in `camelyon16/resnet50`.
    pub published: Option<String>,
    /// A folder with a file for each slide, or one file with all.
    pub features: PathBuf,
    /// Without them, the labels are those inside the feature file.
    pub labels: Option<LabelFiles>,
    /// For heatmaps: a folder of the slides' images, and one of their outlines from ASAP or QuPath.
    pub slides: Option<PathBuf>,
    pub annotations: Option<PathBuf>,
    /// The classes of outlines that mark a lesion, if they have no usual name.
    #[serde(default)]
    pub lesion: Vec<Text>,
    #[serde(default)]
    pub columns: Columns,
    #[serde(default)]
    #[schemars(with = "IndexMap<String, Derive>")]
    pub derive: IndexMap<Text, Derive>,
    #[serde(default, rename = "where")]
    #[schemars(with = "IndexMap<String, Texts>")]
    pub keep: Filter,
    pub exclude: Option<Exclude>,
    /// Class names in order, each with the labels that it covers.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, Texts>")]
    pub classes: IndexMap<Text, Texts>,
    pub positive: Option<Text>,
    #[serde(default)]
    pub bag: BagOf,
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

impl CohortSpec {
    pub(super) const KEYS: &[&str] = &[
        "lesion",
        "columns",
        "derive",
        "where",
        "exclude",
        "classes",
        "positive",
        "bag",
        "standardize",
        "width",
        "split",
        "allow",
        "defaults",
    ];

    pub fn load(document: &Document, overrides: &[Override]) -> Result<Self> {
        let spec: Self = Override::parse_with(document, overrides, Scope::Cohort)?;
        if let Some(Text(name)) = &spec.name {
            check_folder_name(name).map_err(|message| document.blame(Fault::new(&["name"], message)))?;
        }
        if spec.labels.as_ref().is_some_and(|labels| labels.paths().is_empty()) {
            return Err(document.blame(Fault::new(&["labels"], "names no file")).into());
        }
        Ok(spec)
    }

    /// `document` laid over the cohort that it extends. Keys that hold independent settings are merged.
    pub fn inherit(mut document: Document, base: &Document) -> Document {
        for (key, inherited) in base.value.as_mapping().into_iter().flatten().filter(|&(key, _)| key != "name") {
            let merges = ["columns", "derive", "split", "defaults"].iter().any(|each| key == each);
            match (document.value.get_mut(key), inherited) {
                (Some(Value::Mapping(own)), Value::Mapping(inherited)) if merges => {
                    *own = inherited.clone().into_iter().chain(own.clone()).collect();
                }
                (Some(_), _) => {}
                (None, _) => document.value[key] = inherited.clone(),
            }
        }
        document
    }

    /// Every path, with the dotted key that gives it.
    pub fn paths_mut(&mut self) -> Vec<(&'static str, &mut PathBuf)> {
        let labels: Vec<&mut PathBuf> = match &mut self.labels {
            None => Vec::new(),
            Some(LabelFiles::One(path)) => vec![path],
            Some(LabelFiles::Several(paths)) => paths.iter_mut().collect(),
            Some(LabelFiles::ByClass(paths)) => paths.values_mut().collect(),
        };
        let mut paths = vec![("features", &mut self.features)];
        paths.extend(labels.into_iter().map(|path| ("labels", path)));
        paths.extend(self.split.files.as_mut().map(|path| ("split.files", path)));
        paths.extend(self.slides.as_mut().map(|path| ("slides", path)));
        paths.extend(self.annotations.as_mut().map(|path| ("annotations", path)));
        if let Some(Exclude::File(path)) = &mut self.exclude {
            paths.push(("exclude", path));
        }
        paths
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a file, a list of files, or a file for each class")]
pub enum LabelFiles {
    One(PathBuf),
    /// Tables of slides, read as one, and at most one table of their patients.
    Several(Vec<PathBuf>),
    /// Each class's list of slides.
    ByClass(#[schemars(with = "IndexMap<String, PathBuf>")] IndexMap<Text, PathBuf>),
}

impl LabelFiles {
    pub fn paths(&self) -> Vec<&Path> {
        match self {
            Self::One(path) => vec![path],
            Self::Several(paths) => paths.iter().map(PathBuf::as_path).collect(),
            Self::ByClass(paths) => paths.values().map(PathBuf::as_path).collect(),
        }
    }
}

/// Slides or patients to leave out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of slides in brackets, or a file that lists them")]
pub enum Exclude {
    Ids(Vec<Text>),
    File(PathBuf),
}

/// What one bag holds the patches of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BagOf {
    #[default]
    Slide,
    Patient,
}

impl BagOf {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Slide => "slide",
            Self::Patient => "patient",
        }
    }
}

/// Headers of the label table, where they are not the usual ones.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Columns {
    pub slide: Option<Text>,
    pub label: Option<Text>,
    pub patient: Option<Text>,
    pub site: Option<Text>,
}

/// A column computed from another, for tables that keep the patient or the centre inside the slide's name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Derive {
    pub from: Text,
    /// A regular expression. The value is its first group, or else all that it matches; blank without a match.
    #[serde(rename = "match")]
    pub pattern: String,
    /// Replaces the values that it lists.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, Text>")]
    pub map: IndexMap<Text, Text>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SplitSpec {
    folds: Option<Count<2, 100>>,
    pub repeats: Count<1, 100>,
    pub seed: u64,
    pub group: Grouping,
    /// The rows of a fixed test set.
    #[schemars(with = "IndexMap<String, Texts>")]
    pub test: Filter,
    /// Splits that were made elsewhere: a file, or a folder of them. They take the place of `test`.
    pub files: Option<PathBuf>,
}

impl Default for SplitSpec {
    fn default() -> Self {
        Self {
            folds: None,
            repeats: Count::new(1),
            seed: 0,
            group: Grouping::Patient,
            test: Filter::new(),
            files: None,
        }
    }
}

impl SplitSpec {
    /// Writes the default number of folds down, for the record.
    pub fn settle(&mut self) {
        self.folds = Some(Count::new(self.folds() as u32));
    }

    /// Unless set, the paper's: five beside a fixed test set, and four when the test fold rotates.
    pub fn folds(&self) -> usize {
        self.folds
            .map_or(if self.test.is_empty() && self.files.is_none() { 4 } else { 5 }, |folds| folds.get() as usize)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Allow {
    /// Labelled slides without a feature file.
    Missing,
    /// Patients or identical bags on both sides of a fixed test set or an imported split.
    Leaks,
}

/// The cohort's own settings, for any experiment.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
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
