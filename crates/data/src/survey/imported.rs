//! Finds the slides that imported splits name.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::Path,
};

use milbench_core::{
    problem::{Note, Problem, Problems, Result, count},
    split::Fold,
    task::Label,
};

use super::{Candidate, Findings};
use crate::{
    names::Names,
    split_files::{self, Listed, Split},
    values::value_key,
};

/// A fold for each split, as the files have it: it may lack validation slides.
pub fn folds(path: &Path, slides: &[Candidate], classes: &[String], findings: &mut Findings) -> Result<Vec<Fold>> {
    let finder = Finder::new(slides);
    let splits = split_files::read(path, &|id| finder.find(id).is_ok_and(|found| !found.is_empty()))?;
    let (mut problems, mut unknown, mut labelled) = (Problems::default(), BTreeSet::new(), BTreeMap::new());
    let mut folds = Vec::new();
    for Split { name, roles, only_test } in &splits {
        let [mut train, val, test] = roles.each_ref().map(|listed| {
            let mut members = BTreeSet::new();
            for Listed { id, label } in listed {
                match finder.find(id) {
                    Ok([]) => drop(unknown.insert(id.as_str())),
                    Ok(found) => {
                        members.extend(found);
                        labelled.extend(
                            label.iter().flat_map(|label| found.iter().map(|&slide| (slide, value_key(label)))),
                        );
                    }
                    Err(ambiguous) => {
                        problems.push(Problem { message: format!("{name}: {}", ambiguous.message), ..ambiguous })
                    }
                }
            }
            Vec::from_iter(members)
        });
        if *only_test {
            train = (0..slides.len()).filter(|slide| test.binary_search(slide).is_err()).collect();
        }
        let lacking = [("training", &train, true), ("validation", &val, !roles[1].is_empty()), ("test", &test, true)];
        if let Some((role, ..)) = lacking.iter().find(|(_, members, needed)| *needed && members.is_empty()) {
            let hint =
                format!("a split needs training and test slides, named as in the cohort: `{}`", slides[0].parts[0]);
            problems.push(Problem::new(format!("{name}: no {role} slide is in the cohort")).hint(hint));
        }
        folds.push(Fold { train, val, test });
    }
    problems.or(())?;

    let kind = if splits[0].only_test { "A test set".into() } else { count(splits.len(), "split") };
    findings.notes.push(Note::new(format!("{kind} imported from {}", path.display())));
    if !unknown.is_empty() {
        let note =
            Note::new(format!("The splits name {} without a label or features here", count(unknown.len(), "slide")));
        findings.notes.push(note.listing(unknown));
    }
    let used: BTreeSet<usize> =
        folds.iter().flat_map(|fold| fold.roles()).flat_map(|(_, members)| members).copied().collect();
    let unused: Vec<&str> =
        (0..slides.len()).filter(|slide| !used.contains(slide)).map(|slide| slides[slide].id.as_str()).collect();
    if !unused.is_empty() {
        findings
            .notes
            .push(Note::new(format!("In none of the splits: {}", count(unused.len(), "slide"))).listing(unused));
    }
    findings.notes.extend(disagreement(&labelled, slides, classes));
    Ok(folds)
}

/// Slides whose label in the splits is one that mostly goes with another class.
fn disagreement(labelled: &BTreeMap<usize, String>, slides: &[Candidate], classes: &[String]) -> Option<Note> {
    let mut counts = HashMap::<(&str, Label), usize>::new();
    labelled.iter().for_each(|(&slide, label)| *counts.entry((label, slides[slide].label)).or_default() += 1);
    let usual = |label: &str| (0..classes.len()).max_by_key(|&class| counts.get(&(label, class)));
    let odd = labelled
        .iter()
        .map(|(&slide, label)| (&slides[slide], label))
        .filter(|(slide, label)| usual(label) != Some(slide.label));
    let odd: Vec<String> =
        odd.map(|(slide, label)| format!("{} ({} here, {label} there)", slide.id, classes[slide.label])).collect();
    let message = format!(
        "The splits' own labels disagree with the label table, which is used, on {}",
        count(odd.len(), "slide")
    );
    (!odd.is_empty()).then(|| Note::new(message).listing(odd).hint("check which revision of the labels is right"))
}

/// An id is a slide's or else a patient's.
struct Finder<'a> {
    slides: &'a [Candidate],
    by_slide: Names,
    by_patient: Names,
}

impl<'a> Finder<'a> {
    fn new(slides: &'a [Candidate]) -> Self {
        let parts = slides
            .iter()
            .enumerate()
            .flat_map(|(index, slide)| slide.parts.iter().map(move |part| (index, part.as_str())));
        let patients: Vec<String> = slides.iter().map(|slide| value_key(&slide.patient)).collect();
        Self {
            slides,
            by_slide: Names::new(parts),
            by_patient: Names::new(patients.iter().map(String::as_str).enumerate()),
        }
    }

    fn find(&self, id: &str) -> std::result::Result<&[usize], Problem> {
        let (found, is_one) = match self.by_slide.find(id) {
            [] => {
                let found = self.by_patient.find(&id.to_lowercase());
                let patient = |&slide: &usize| value_key(&self.slides[slide].patient);
                (found, found.iter().all(|slide| patient(slide) == patient(&found[0])))
            }
            found => (found, found.iter().all(|&slide| slide == found[0])),
        };
        let fitting = found.iter().map(|&slide| &self.slides[slide].id);
        let hint = "write the name exactly as the cohort has it";
        if is_one {
            Ok(found)
        } else {
            Err(Problem::new(format!("`{id}` fits more than one slide")).listing(fitting).hint(hint))
        }
    }
}
