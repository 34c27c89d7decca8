//! All that a table needs to know of its experiment and its cohort, so that it can be drawn without their files.

use std::collections::{HashMap, hash_map::Entry};

use milbench_core::{
    problem::{Problems, Result},
    spec::Allow,
};
use milbench_data::{Cohort, PredictionTable};
use milbench_report::{Imported, Results, RowResults, Slide, Source};

use crate::{
    census,
    cohort::ChosenCohort,
    inputs::{Experiment, Part},
};

pub fn slides(cohort: &Cohort) -> Vec<Slide> {
    let slides = cohort.slides.iter().zip(&cohort.people).map(|(slide, &person)| Slide {
        id: slide.id.clone(),
        patient: slide.patient.clone(),
        label: slide.label,
        person: Some(person),
        parts: slide.pieces().map(|(name, features)| (name.to_owned(), features.bag.checksum.clone())).collect(),
    });
    slides.collect()
}

/// `rows` are the part's. Those of `predictions` are read here.
pub fn describe(
    chosen: &ChosenCohort,
    cohort: &Cohort,
    experiment: &Experiment,
    part: &Part,
    changes: &[String],
    mut rows: Vec<RowResults>,
) -> Result<Results> {
    let (spec, mut problems, mut files) = (&experiment.spec, Problems::default(), HashMap::new());
    for (row, import) in
        rows.iter_mut().zip(&part.rows).filter_map(|(row, given)| Some((row, given.predictions.as_ref()?)))
    {
        let table = match files.entry(import.file()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(problems.collect(PredictionTable::read(import.file(), cohort))),
        };
        let runs = table.as_ref().and_then(|table| problems.collect(table.runs(import, &row.name)));
        let file = import.file().file_name().unwrap_or_default().to_string_lossy().into_owned();
        row.imported = runs.map(|runs| Imported { file, runs });
    }
    let mut columns = match &spec.table.by {
        Some(columns) => Vec::from_iter(columns.iter().map(|column| column.0.as_str())),
        None => cohort.has_sites().then_some("site").into_iter().collect(),
    };
    columns.dedup();
    let by = columns
        .into_iter()
        .filter_map(|column| Some((column.to_owned(), problems.collect(cohort.column(column))?)))
        .collect();
    let split = &chosen.spec.split;
    let kept = chosen.spec.keep.iter().map(|(column, values)| {
        format!("`{}` is {}", column.0, Vec::from_iter(values.0.iter().map(|value| value.0.as_str())).join(" or "))
    });
    let kept = (!chosen.spec.keep.is_empty())
        .then(|| format!("Only the rows in which {} were used.", Vec::from_iter(kept).join(" and ")));
    let leaks =
        chosen.spec.allow.contains(&Allow::Leaks).then(|| "Patients were allowed on both sides of a split.".to_owned());
    problems.or(Results {
        experiment: experiment.name.clone(),
        cohort: chosen.name.clone(),
        caveats: spec.note.iter().chain(&chosen.spec.note).map(|note| note.trim().to_owned()).collect(),
        changes: changes.to_vec(),
        notes: cohort.notes.iter().map(|note| format!("{note}.")).chain(kept.clone()).collect(),
        absent: experiment.absent.clone(),
        published: chosen.spec.published.clone(),
        layout: spec.table.clone(),
        figures: spec.figures.clone(),
        bag_of: cohort.bag_of,
        dim: cohort.dim(),
        task: cohort.task.clone(),
        slides: slides(cohort),
        folds: cohort.folds.clone(),
        seeds: spec.seeds.clone(),
        reference: rows.iter().position(|row| row.name == part.reference).unwrap_or(0),
        rows,
        by,
        source: Source {
            software: Some(format!(
                "milbench {} on libtorch {}",
                env!("CARGO_PKG_VERSION"),
                milbench_nn::library::VERSION
            )),
            encoder: cohort.encoder().cloned(),
            patches: census::patch_counts(cohort.slides.iter().map(|slide| &slide.features)),
            dealt_by: split.files.is_none().then_some(split.group),
            label_column: chosen.spec.columns.label.as_ref().map(|column| column.0.clone()),
            conditions: kept.into_iter().chain(leaks).collect(),
            covers: cohort.labelling.iter().flat_map(|labelling| labelling.covers.clone()).collect(),
        },
        analysis: Default::default(),
    })
}
