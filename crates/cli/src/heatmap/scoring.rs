//! A slide's patch scores, from a run that did not train on it.

use std::collections::HashMap;

use anyhow::Result;
use milbench_core::{problem, store::RunStore};
use milbench_data::{Cohort, Features};
use milbench_nn::{Bags, SavedRun, device::Device};
use milbench_report::{
    Results, RowResults,
    maps::{About, Map},
};

use crate::{ensemble, table};

/// What a bag was to a fold, the best for a map first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Test,
    Unseen,
    Validation,
    /// With the same patient in training, as `allow: [leaks]` lets through.
    LeakyTest,
}

/// One slide, which with `bag: patient` is a part of its bag.
pub struct Piece<'a> {
    pub name: &'a str,
    pub features: &'a Features,
    pub bag: usize,
    first_row: usize,
}

pub fn pieces(cohort: &Cohort) -> Vec<Piece<'_>> {
    let of_bag = |(bag, slide)| {
        milbench_data::Slide::pieces(slide).scan(0, move |end, (name, features)| {
            *end += features.bag.patches;
            Some(Piece { name, features, bag, first_row: *end - features.bag.patches })
        })
    };
    cohort.slides.iter().enumerate().flat_map(of_bag).collect()
}

pub struct Scorer<'a> {
    results: &'a Results,
    cohort: &'a Cohort,
    method: &'a str,
    pub runs: Vec<SavedRun>,
    /// For each bag, the experiment's bags that share its features, name or patient, and whether one is that very bag.
    related: Vec<Vec<(usize, bool)>>,
}

impl<'a> Scorer<'a> {
    pub fn new(
        results: &'a Results,
        row: &'a RowResults,
        store: &RunStore,
        cohort: &'a Cohort,
    ) -> problem::Result<Self> {
        let mut marked = HashMap::<String, Vec<usize>>::new();
        for (place, slide) in results.slides.iter().enumerate() {
            ensemble::marks(slide).for_each(|(_, mark)| marked.entry(mark).or_default().push(place));
        }
        let related = table::slides(cohort).into_iter().map(|slide| {
            let sharing =
                |(kind, mark)| marked.get(&mark).into_iter().flatten().map(move |&place| (place, kind != "patient"));
            ensemble::marks(&slide).flat_map(sharing).collect()
        });
        Ok(Self {
            results,
            cohort,
            method: &row.name,
            runs: ensemble::saved_runs(row, store)?,
            related: related.collect(),
        })
    }

    /// The first run in which the bag had the best role. `None` if all trained on it.
    pub fn run_for(&self, bag: usize) -> Option<(Role, &SavedRun)> {
        let role = |run: &SavedRun| {
            let has = |slides: &[usize], itself: bool| {
                self.related[bag]
                    .iter()
                    .any(|&(place, is_itself)| (is_itself || !itself) && slides.binary_search(&place).is_ok())
            };
            let fold = &self.results.folds[run.fold];
            match (has(&fold.train, false), has(&fold.val, false), has(&fold.test, true)) {
                (true, _, is_tested) => (is_tested && !has(&fold.train, true)).then_some(Role::LeakyTest),
                (_, true, _) => Some(Role::Validation),
                (.., is_tested) => Some(if is_tested { Role::Test } else { Role::Unseen }),
            }
        };
        self.runs.iter().filter_map(|run| Some((role(run)?, run))).min_by_key(|&(role, _)| role)
    }

    /// For a piece whose bag has a run.
    pub fn map(&self, piece: &Piece, device: Device) -> Result<Map> {
        let ((role, run), bag) =
            (self.run_for(piece.bag).expect("only such are mapped"), &self.cohort.slides[piece.bag]);
        let explained = run.explain(
            &self.results.task,
            &Bags::open(&[(bag.id.clone(), bag.features.bag.clone())], device, u64::MAX)?,
        )?;
        let (rows, classes) =
            (piece.first_row..piece.first_row + piece.features.bag.patches, &self.results.task.classes);
        let about = About {
            slide: piece.name.to_owned(),
            method: self.method.to_owned(),
            seed: run.seed,
            fold: run.fold,
            epoch: explained.epoch,
            role: ["test", "unseen", "validation", "test, with its patient in training"][role as usize],
            label: self.cohort.labelling.as_ref().map(|_| classes[bag.label].clone()),
            prediction: explained.prediction,
            patches: rows.len(),
            in_lesion: None,
            patch_auc: None,
        };
        let slots = explained.slots.iter().map(|slot| slot[rows.clone()].to_vec()).collect();
        Ok(Map { about, scores: explained.scores[rows].to_vec(), slots })
    }
}
