//! A cohort that has passed its checks.

use std::collections::HashSet;

use milbench_core::{
    problem::Note,
    spec::BagOf,
    split::Fold,
    task::{Classification, Label},
};

use crate::{StoredBag, StoredTiles, values::value_key};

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
    pub folds: Vec<Fold>,
    /// What a reader of the results should know, such as slides that were left out.
    pub notes: Vec<Note>,
    /// Slides that have features but no row.
    pub unused: Vec<String>,
    /// Which column of the label table was read as what.
    pub columns: String,
    /// BLAKE3 of each label file.
    pub labels_checksum: String,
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
        let Self { id, parts, patient, site, label, in_fixed_test, .. } = self;
        Slide { id, parts, patient, site, label, in_fixed_test, features: features(self.features) }
    }
}

impl Cohort {
    /// Features per patch.
    pub fn dim(&self) -> usize {
        self.slides[0].features.bag.dim
    }
}
