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

use super::{Candidate, Findings, roster::Roster};
use crate::{
    split_files::{self, Listed, Split},
    values::value_key,
};

/// A fold for each split, as the files have it: it may lack validation slides.
pub fn folds(path: &Path, slides: &[Candidate], classes: &[String], findings: &mut Findings) -> Result<Vec<Fold>> {
    let roster = Roster::new(
        slides.iter().map(|slide| (slide.parts.iter().map(String::as_str).collect(), slide.patient.as_str())),
    );
    let splits = split_files::read(path, &|id| roster.knows(id))?;
    let only_test = matches!(&splits[..], [split] if split.is_test_list());
    let (mut problems, mut unknown, mut labelled) = (Problems::default(), BTreeSet::new(), BTreeMap::new());
    let mut folds = Vec::new();
    for Split { name, naming, roles, .. } in &splits {
        let kind = roster.kind_of(roles.iter().flatten().map(|listed| listed.id.as_str()), *naming);
        let [mut train, val, test] = roles.each_ref().map(|listed| {
            let mut members = BTreeSet::new();
            for Listed { id, label } in listed {
                match roster.find(id, kind) {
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
        if only_test {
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

    let kind = if only_test { "A test set".into() } else { count(splits.len(), "split") };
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
