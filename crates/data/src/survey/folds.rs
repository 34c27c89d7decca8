//! Deals or imports the folds, and looks for leaks in them.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    path::Path,
};

use milbench_core::{
    problem::{Note, Problem, Result, count},
    spec::{Allow, CohortSpec, Grouping},
    split::{Fold, Member, adopt_folds, make_folds},
};

use super::{Candidate, Findings, groups::Groups, imported};
use crate::{labels::Labels, names::patient_in_name, values::value_key};

/// No folds if they cannot be made.
pub fn deal(
    spec: &CohortSpec,
    labels: &Labels,
    slides: &[Candidate],
    people: &[usize],
    findings: &mut Findings,
) -> Vec<Fold> {
    let (mut groups, patients) = (Groups::new(slides.len()), people.to_vec());
    groups.join_by(people.iter());
    if spec.split.group == Grouping::Site {
        groups.join_by(slides.iter().map(Candidate::site_key));
    }
    let member = |(index, slide): (usize, &Candidate)| Member {
        label: slide.label,
        group: groups.of(index),
        in_fixed_test: slide.in_fixed_test,
    };
    let members: Vec<Member> = slides.iter().enumerate().map(member).collect();

    let mut dealer = Dealer { spec, classes: &labels.classes, slides, patients, members, findings };
    let folds = match &spec.split.files {
        Some(path) => dealer.import(path),
        None if spec.split.test.is_empty() => make_folds(&dealer.members, &labels.classes, &spec.split),
        None => {
            let (test, train): (Vec<usize>, _) = (0..slides.len()).partition(|&slide| slides[slide].in_fixed_test);
            if test.is_empty() {
                Err(Problem::new(format!("{}: `split.test` matches no slide with a label and features", labels.name))
                    .into())
            } else {
                dealer.around_test_set(&labels.name, Fold { train, val: Vec::new(), test })
            }
        }
    };
    let folds = findings.problems.collect(folds).unwrap_or_default();
    for (label, class) in labels.classes.iter().enumerate() {
        if folds.iter().any(|fold| fold.test.iter().all(|&slide| slides[slide].label != label)) {
            let effect = if labels.classes.len() == 2 { "is undefined" } else { "leaves that class out" };
            findings.notes.push(Note::new(format!("A test set has no slide of class `{class}`, so its AUC {effect}")));
        }
    }
    folds
}

/// The first slide of each slide's patient: by the table, by the slide's name, or as one of `twins` with the same features.
pub fn people(slides: &[Candidate], twins: &[[String; 2]]) -> Vec<usize> {
    let mut groups = Groups::new(slides.len());
    groups.join_by(slides.iter().map(|slide| value_key(&slide.patient)));
    groups.join_by(
        slides.iter().enumerate().map(|(index, slide)| patient_in_name(&slide.parts[0]).map(value_key).ok_or(index)),
    );
    let places: HashMap<&String, usize> = slides
        .iter()
        .enumerate()
        .flat_map(|(index, slide)| slide.parts.iter().map(move |part| (part, index)))
        .collect();
    twins.iter().for_each(|[a, b]| groups.join(places[a], places[b]));
    (0..slides.len()).map(|slide| groups.of(slide)).collect()
}

struct Dealer<'a> {
    spec: &'a CohortSpec,
    classes: &'a [String],
    slides: &'a [Candidate],
    /// For each slide, the first slide of its patient.
    patients: Vec<usize>,
    members: Vec<Member>,
    findings: &'a mut Findings,
}

impl Dealer<'_> {
    fn import(&mut self, path: &Path) -> Result<Vec<Fold>> {
        let (mut given, source) =
            (imported::folds(path, self.slides, self.classes, self.findings)?, path.display().to_string());
        // One split without validation slides is a fixed test set like any other.
        if given.len() == 1 && given[0].val.is_empty() {
            return self.around_test_set(&source, given.remove(0));
        }
        self.check_leaks(&source, &given);
        if given.iter().any(|fold| fold.val.is_empty()) {
            let note = "The imported splits name no validation slides, so a fifth of the training slides validate";
            self.findings.notes.push(Note::new(note));
        }
        adopt_folds(&self.members, given, self.classes, &self.spec.split)
    }

    /// Folds of the training slides, which all share the test slides.
    fn around_test_set(&mut self, source: &str, split: Fold) -> Result<Vec<Fold>> {
        self.check_leaks(source, std::slice::from_ref(&split));
        let with_role =
            |slides: &[usize], in_fixed_test| Vec::from_iter(slides.iter().map(|&slide| (slide, in_fixed_test)));
        let order = [with_role(&split.train, false), with_role(&split.test, true)].concat();
        let members: Vec<Member> =
            order.iter().map(|&(slide, in_fixed_test)| Member { in_fixed_test, ..self.members[slide] }).collect();
        let restore = |places: Vec<usize>| places.into_iter().map(|place| order[place].0).collect();
        let folds = make_folds(&members, self.classes, &self.spec.split)?.into_iter();
        Ok(folds
            .map(|fold| Fold { train: restore(fold.train), val: restore(fold.val), test: restore(fold.test) })
            .collect())
    }

    fn check_leaks(&mut self, source: &str, folds: &[Fold]) {
        let noun = self.spec.bag.noun();
        let over = if folds.len() > 1 { format!(" (over {} splits)", folds.len()) } else { String::new() };
        let mut trained = Vec::new();
        let (mut validated, mut val_trained) = (Vec::new(), Vec::new());
        for fold in folds {
            let [train, val] = [&fold.train, &fold.val]
                .map(|slides| HashSet::<usize>::from_iter(slides.iter().map(|&slide| self.patients[slide])));
            let is_in = |slide: usize, patients: &HashSet<usize>| patients.contains(&self.patients[slide]);
            trained.extend(fold.test.iter().filter(|&&slide| is_in(slide, &train)));
            validated.extend(fold.test.iter().filter(|&&slide| is_in(slide, &val) && !is_in(slide, &train)));
            val_trained.extend(fold.val.iter().filter(|&&slide| is_in(slide, &train)));
        }
        let ids = |slides: &[usize]| BTreeSet::from_iter(slides.iter().map(|&slide| self.slides[slide].id.as_str()));
        let tested = count(folds.iter().map(|fold| fold.test.len()).sum(), &format!("test {noun}"));
        for (leaking, role) in [(trained, "training"), (validated, "validation")] {
            if !leaking.is_empty() {
                let message =
                    format!("{} of {tested}{over} have the same patient or features as a {role} {noun}", leaking.len());
                let remedy = "put each patient on one side, as milbench's own folds do";
                self.findings.unless_allowed(
                    Allow::Leaks,
                    source,
                    Problem::new(message).listing(ids(&leaking)),
                    remedy,
                );
            }
        }
        if !val_trained.is_empty() {
            let leaking = count(val_trained.len(), &format!("validation {noun}"));
            let message = format!(
                "Validation, though not the test, is flattered by {leaking}{over} with a patient who is in training"
            );
            self.findings.notes.push(Note::new(message).listing(ids(&val_trained)));
        }
    }
}
