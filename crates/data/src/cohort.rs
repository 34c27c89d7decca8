//! A cohort that has passed its checks.

use std::collections::{HashMap, HashSet};

use milbench_core::{
    problem::{Note, Problem, Result, suggest},
    spec::BagOf,
    split::Fold,
    task::{Classification, Label},
};

use crate::{
    StoredBag, StoredTiles,
    values::{header_key, is_blank, value_key},
};

/// A slide or, with `bag: patient`, all of a patient's slides.
#[derive(Debug, Clone)]
pub struct Slide<F = Features> {
    pub id: String,
    /// The slides whose patches it holds.
    pub parts: Vec<String>,
    pub patient: String,
    pub site: Option<String>,
    pub label: Label,
    pub(crate) in_fixed_test: bool,
    /// Those of each part, if they were merged.
    pub(crate) merged: Vec<Features>,
    /// Its row of the label table.
    pub(crate) cells: Vec<String>,
    pub features: F,
}

#[derive(Debug, Clone)]
pub struct Features {
    pub bag: StoredBag,
    pub tiles: Option<StoredTiles>,
    pub encoder: Option<String>,
    /// How many rows of zeros it ends in.
    pub zero_rows: usize,
    /// The file, for messages.
    pub source: String,
}

/// While it is being checked, `F` is `Option<Features>` and there may be no folds.
#[derive(Debug)]
pub struct Cohort<F = Features> {
    pub task: Classification,
    pub bag_of: BagOf,
    /// Sorted by id. Folds and runs name a slide by its place here.
    pub slides: Vec<Slide<F>>,
    /// For each slide, the first that is of its patient, going by the table, its name and its features.
    pub people: Vec<usize>,
    pub folds: Vec<Fold>,
    /// What a reader of the results should know, such as slides that were left out.
    pub notes: Vec<Note>,
    /// Slides that have features but no row.
    pub unused: Vec<String>,
    /// `None` for slides that are only to be predicted, whose labels then mean nothing.
    pub labelling: Option<Labelling>,
}

/// How the label table was read.
#[derive(Debug)]
pub struct Labelling {
    /// Which column was read as what.
    pub columns: String,
    /// The same, as a cohort's `columns`.
    pub roles: Vec<(&'static str, String)>,
    /// For each class, the labels that it covers.
    pub covers: Vec<Vec<String>>,
    /// BLAKE3 of each label file.
    pub checksum: String,
    pub(crate) header: Vec<String>,
}

pub fn count_patients<'a, F: 'a>(slides: impl IntoIterator<Item = &'a Slide<F>>) -> usize {
    slides.into_iter().map(|slide| value_key(&slide.patient)).collect::<HashSet<_>>().len()
}

impl<F> Slide<F> {
    /// What the slides of one site share.
    pub fn site_key(&self) -> Option<String> {
        self.site.as_deref().map(value_key)
    }

    pub(crate) fn with<G>(self, features: impl FnOnce(F) -> G) -> Slide<G> {
        let Self { id, parts, patient, site, label, in_fixed_test, merged, cells, .. } = self;
        Slide { id, parts, patient, site, label, in_fixed_test, merged, cells, features: features(self.features) }
    }
}

impl Slide {
    /// Each part's name and features, in the order of the bag's rows.
    pub fn pieces(&self) -> impl Iterator<Item = (&str, &Features)> {
        self.parts.iter().map(String::as_str).zip(self.merged.iter().chain([&self.features]))
    }
}

impl Cohort {
    /// Features per patch.
    pub fn dim(&self) -> usize {
        self.slides[0].features.bag.dim
    }

    pub fn encoder(&self) -> Option<&String> {
        self.slides.iter().find_map(|slide| slide.features.encoder.as_ref())
    }

    pub fn has_sites(&self) -> bool {
        self.slides.iter().any(|slide| slide.site.is_some())
    }

    /// Each slide's cell in a column of the label table, with one spelling for each value. `site` is wherever that was found.
    pub fn column(&self, name: &str) -> Result<Vec<String>> {
        let header = self.labelling.as_ref().map_or(&[][..], |labelling| &labelling.header);
        let cells: Vec<&str> = match header.iter().position(|own| header_key(own) == header_key(name)) {
            _ if header_key(name) == "site" && self.has_sites() => {
                self.slides.iter().map(|slide| slide.site.as_deref().unwrap_or_default()).collect()
            }
            Some(column) => self.slides.iter().map(|slide| slide.cells[column].as_str()).collect(),
            None => {
                let problem = Problem::new(format!("`table.by`: the labels have no column `{name}`"));
                return Err(problem.hint(suggest(name, header)).into());
            }
        };
        let mut spellings = HashMap::new();
        let spell = |cell| if is_blank(cell) { "(blank)" } else { *spellings.entry(value_key(cell)).or_insert(cell) };
        Ok(cells.into_iter().map(spell).map(str::to_owned).collect())
    }
}
