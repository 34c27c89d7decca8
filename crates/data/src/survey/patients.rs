//! Who the patients are, and their slides as one bag.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use milbench_core::problem::{Note, Problem, count};
use rayon::prelude::*;

use super::{Candidate, Findings};
use crate::{
    FeatureStore, Features, Slide,
    inventory::unwritable,
    labels::Labels,
    names::{Barcode, patient_in_name},
    values::{merge_cells, value_key},
};

pub fn check(labels: &Labels, slides: &[Candidate], findings: &mut Findings) {
    let barcodes = || slides.iter().filter_map(|slide| Some((slide, Barcode::of(&slide.id)?)));
    // A column of patients that only repeats the files' names tells nothing either.
    let repeats_files = labels.per_patient && slides.iter().all(|slide| slide.patient == slide.id);
    if !labels.rows.is_empty() && (repeats_files || labels.rows.iter().all(|row| row.patient.is_none())) {
        findings.notes.push(match slides.iter().find_map(|slide| patient_in_name(&slide.id)) {
            _ if repeats_files => Note::new("Each feature file is taken to be one patient's, and their only one"),
            Some(_) => Note::new("The labels have no patient column, so patients are read from the slides' names"),
            None => Note::new("The labels have no patient column, so each slide counts as its own patient").hint(
                "if a patient can have several slides, add a column `case_id`, or name yours in `columns.patient`",
            ),
        });
    }

    let mut named = HashMap::new();
    let parted = barcodes().filter(|(slide, barcode)| {
        *named.entry(value_key(barcode.patient())).or_insert(value_key(&slide.patient)) != value_key(&slide.patient)
    });
    let parted: BTreeSet<&str> = parted.map(|(_, barcode)| barcode.patient()).collect();
    if !parted.is_empty() {
        let message = "The table gives these TCGA patients more than one name, but their slides are kept together";
        findings.notes.push(Note::new(message).listing(parted));
    }

    let by_patient: BTreeSet<String> = labels.rows.iter().map(|row| value_key(&row.id)).collect();
    let normal = barcodes()
        .filter(|(_, barcode)| barcode.is_normal_tissue() && by_patient.contains(&value_key(barcode.patient())));
    let normal: Vec<&str> = normal.map(|(slide, _)| slide.id.as_str()).collect();
    if !normal.is_empty() {
        let note = Note::new(format!(
            "{} of normal tissue, by barcode, took the patient's label",
            count(normal.len(), "slide")
        ));
        findings.notes.push(note.listing(normal).hint("leave them out with `exclude` if the label is the tumour's"));
    }
}

/// A bag for each patient, with the slides in the order of their ids.
pub fn merge(slides: Vec<Candidate>, labels: &Labels, store: &FeatureStore, findings: &mut Findings) -> Vec<Candidate> {
    let mut by_patient = BTreeMap::<String, Vec<Candidate>>::new();
    slides.into_iter().for_each(|slide| by_patient.entry(value_key(&slide.patient)).or_default().push(slide));
    let patients: Vec<Vec<Candidate>> = by_patient.into_values().collect();

    let mut require_one = |what: &str, remedy: &str, of: fn(&Candidate) -> usize| {
        let mixed = patients.iter().filter(|slides| slides.iter().any(|slide| of(slide) != of(&slides[0])));
        let mixed: Vec<&str> = mixed.map(|slides| slides[0].patient.as_str()).collect();
        if !mixed.is_empty() {
            let message =
                format!("{}: `bag: patient`, but {} with slides {what}", labels.name, count(mixed.len(), "patient"));
            findings.problems.push(Problem::new(message).listing(mixed).hint(format!("{remedy}, or use `bag: slide`")));
        }
    };
    require_one("of different classes", "give each patient one label", |slide| slide.label);
    require_one("in and outside the test set", "move each patient to one side", |slide| slide.in_fixed_test.into());

    let sound = findings.problems.0.is_empty();
    let join = |slides: &Vec<Candidate>| {
        let parts: Option<Vec<&Features>> = slides.iter().map(|slide| slide.features.as_ref()).collect();
        let Some(parts) = parts.filter(|_| sound) else { return Ok(None) };
        let bag = store.join(&parts.iter().map(|part| &part.bag).collect::<Vec<_>>()).map_err(|error| {
            unwritable(store, &error)
                .unwrap_or_else(|| Problem::new(format!("patient `{}`: {error:#}", slides[0].patient)))
        })?;
        Ok(Some(Features { bag, tiles: parts[0].tiles.clone().filter(|_| parts.len() == 1), ..parts[0].clone() }))
    };
    let joined: Result<Vec<_>, Problem> = patients.par_iter().map(join).collect();
    let joined = findings.problems.collect(joined.map_err(Into::into)).unwrap_or_else(|| vec![None; patients.len()]);
    let merge = |(slides, features): (Vec<Candidate>, _)| {
        let parts = slides.iter().map(|slide| slide.id.clone()).collect();
        let merged = slides.iter().filter_map(|slide| slide.features.clone()).collect();
        let mut merged = Slide { id: slides[0].patient.clone(), parts, merged, features, ..slides[0].clone() };
        slides[1..].iter().for_each(|slide| merge_cells(&mut merged.cells, &slide.cells));
        merged
    };
    let mut merged: Vec<Candidate> = patients.into_iter().zip(joined).map(merge).collect();
    merged.sort_by(|a, b| a.id.cmp(&b.id));
    merged
}
