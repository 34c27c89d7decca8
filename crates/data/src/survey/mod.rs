//! Reads a cohort and finds all that is wrong with it in one pass: each step goes on with what the last could read.

mod bags;
mod folds;
mod groups;
mod imported;
mod pairing;
mod patients;
mod roster;
mod sites;

use milbench_core::{
    problem::{Note, Problem, Problems, Result},
    spec::{Allow, BagOf, CohortSpec, LabelFiles},
    task::Classification,
};

use crate::{Cohort, FeatureStore, Features, Slide, inventory::Inventory, labels::Labels};

/// A slide whose features may be missing or faulty.
type Candidate = Slide<Option<Features>>;

/// Called for each slide that is read, with the number of all slides once that is known.
pub type Progress<'a> = &'a (dyn Fn(Option<usize>) + Sync);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Training,
    /// By a stored model of features that wide. That needs no folds and no labels, and one slide is enough.
    Prediction {
        dim: usize,
    },
}

pub struct Survey {
    /// As far as it could be read. `None` without usable labels.
    pub cohort: Option<Cohort<Option<Features>>>,
    pub problems: Problems,
}

pub struct Findings {
    pub problems: Problems,
    pub notes: Vec<Note>,
    allowed: Vec<Allow>,
}

impl Findings {
    /// A problem in `file`, or a note for the results if the cohort allows its kind. True if it is allowed.
    fn unless_allowed(&mut self, kind: Allow, file: &str, finding: Problem, remedy: &str) -> bool {
        let (word, heading) = match kind {
            Allow::Missing => ("missing", "Left out"),
            Allow::Leaks => ("leaks", "Leak"),
        };
        let allowed = self.allowed.contains(&kind);
        if allowed {
            self.notes.push(Note { message: format!("{heading}, as allowed: {}", finding.message), ..finding });
        } else {
            let all = if self.allowed.is_empty() { word } else { "missing, leaks" };
            let hint = format!("{remedy}; to go on as it is, add --set 'allow=[{all}]'");
            self.problems.push(Problem { message: format!("{file}: {}", finding.message), ..finding }.hint(hint));
        }
        allowed
    }
}

impl Survey {
    /// Converts every bag that `store` does not hold yet.
    pub fn take(spec: &CohortSpec, purpose: Purpose, store: &FeatureStore, progress: Progress) -> Self {
        let mut findings = Findings { problems: Problems::default(), notes: Vec::new(), allowed: spec.allow.clone() };
        let cohort = survey(spec, purpose, store, progress, &mut findings);
        Self { cohort: cohort.map(|cohort| Cohort { notes: findings.notes, ..cohort }), problems: findings.problems }
    }

    pub fn passed(self) -> Result<Cohort> {
        let cohort = self.problems.or(self.cohort)?.expect("a cohort that cannot be read has a problem");
        let Cohort { task, bag_of, slides, people, folds, notes, unused, labelling } = cohort;
        let slides =
            slides.into_iter().map(|slide| slide.with(|found| found.expect("a slide without a bag has a problem")));
        Ok(Cohort { task, bag_of, slides: slides.collect(), people, folds, notes, unused, labelling })
    }
}

fn survey(
    spec: &CohortSpec,
    purpose: Purpose,
    store: &FeatureStore,
    progress: Progress,
    findings: &mut Findings,
) -> Option<Cohort<Option<Features>>> {
    let mut tables = spec.labels.as_ref().map(LabelFiles::paths).unwrap_or_default();
    tables.extend(spec.split.files.as_deref());
    let inventory =
        findings.problems.collect(Inventory::scan(&spec.features, &tables, purpose, store, &|| progress(None)));
    let may_lack_labels = purpose != Purpose::Training && spec.labels.is_none();
    let labels = match inventory.as_ref().filter(|inventory| may_lack_labels && !inventory.has_labels()) {
        Some(inventory) => Ok(Labels::blank(spec, inventory)),
        None => Labels::read(spec, inventory.as_ref(), findings),
    };
    let labels = findings.problems.collect(labels)?;

    let (paired, unused) = pairing::pair(spec, &labels, inventory.as_ref(), findings);
    let mut slides = bags::read(paired, store, progress, findings);
    if labels.labelling.is_some() {
        patients::check(&labels, &slides, findings);
    }
    bags::check_alike(&slides, findings);
    findings.notes.extend(bags::padding(&slides));
    let twins = bags::twins(&slides, &labels.classes, findings);
    if spec.bag == BagOf::Patient {
        slides = patients::merge(slides, &labels, store, findings);
    }
    let (people, mut folds) = (folds::people(&slides, &twins), Vec::new());
    if purpose == Purpose::Training && !slides.is_empty() {
        folds = folds::deal(spec, &labels, &slides, &people, findings);
        findings.notes.extend(sites::confounding(spec, &slides, &folds, labels.classes.len()));
    }
    if slides.is_empty() && findings.problems.0.is_empty() {
        findings.problems.push(Problem::new(format!("{}: no slide is left", labels.name)));
    }
    Some(Cohort {
        task: Classification { classes: labels.classes },
        bag_of: spec.bag,
        slides,
        people,
        folds,
        notes: Vec::new(),
        unused,
        labelling: labels.labelling,
    })
}
