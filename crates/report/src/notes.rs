//! What a reader needs to know to defend the table's numbers.

use std::collections::BTreeSet;

use milbench_core::{
    problem::{count, list},
    run::MACS_PATCHES,
    spec::Train,
    task::{Classification, Label, Prediction},
};

use crate::{Results, RowResults, table::with_commas};

pub fn title(results: &Results) -> String {
    format!("{} on {}", results.experiment, results.cohort)
}

/// Said above the table and on its plot.
pub fn warnings(results: &Results) -> Vec<String> {
    let changes = (!results.changes.is_empty()).then(|| format!("Run with {}.", results.changes.join(" ")));
    let augmented = results.rows.iter().filter(|row| row.variants.iter().any(|each| each.variant.augmented_by_flag));
    let augmented: Vec<&str> = augmented.map(|row| row.name.as_str()).collect();
    let augmented = (!augmented.is_empty()).then(|| format!("That adds an augmentation to {}.", list(&augmented)));
    results.caveat.iter().map(|caveat| caveat.trim().to_owned()).chain(changes).chain(augmented).collect()
}

/// `benign 32, malignant 26 (positive)`.
pub fn class_counts(task: &Classification, labels: impl Iterator<Item = Label>) -> String {
    let mut counts = vec![0; task.classes.len()];
    labels.for_each(|label| counts[label] += 1);
    let classes: Vec<String> =
        task.classes.iter().zip(counts).map(|(class, count)| format!("{class}: {count}")).collect();
    format!("{}{}", list(&classes), if classes.len() == 2 { " (positive)" } else { "" })
}

pub fn footnotes(results: &Results) -> Vec<String> {
    let mut notes = vec![data(results), protocol(results)];
    notes.extend(
        results
            .rows
            .iter()
            .flat_map(|row| [choices(row), early_epochs(row), stalled(row), failure(row), unmeasured(row)])
            .flatten(),
    );
    notes.push(costs(results));
    notes.extend(results.notes.iter().cloned());
    notes
}

fn data(results: &Results) -> String {
    let classes = class_counts(&results.task, results.slides.iter().map(|slide| slide.label));
    let test = &results.folds[0].test;
    let folds = if results.folds.iter().all(|fold| fold.test == *test) {
        format!("all tested on one fixed set of {}", count(test.len(), results.bag_of.noun()))
    } else {
        "in which the test set rotates".into()
    };
    format!(
        "{}; {classes}. All methods share {} {folds}.",
        count(results.slides.len(), results.bag_of.noun()),
        count(results.folds.len(), "fold")
    )
}

fn protocol(results: &Results) -> String {
    let values = |of: fn(&Train) -> u32| {
        let variants = results.rows.iter().flat_map(|row| &row.variants);
        let distinct: BTreeSet<u32> = variants.map(|variant| of(&variant.variant.settings.train)).collect();
        distinct.iter().map(u32::to_string).collect::<Vec<_>>().join(" or ")
    };
    format!(
        "Mean ± sample standard deviation over {} × {}. A run averages the test metrics of the {} of its {} epochs with the best validation AUC.",
        count(results.folds.len(), "fold"),
        count(results.seeds.len(), "seed"),
        values(|train| train.best_epochs.get().min(train.epochs.get())),
        values(|train| train.epochs.get()),
    )
}

fn choices(row: &RowResults) -> Option<String> {
    let chosen =
        row.variants.iter().enumerate().map(|(index, variant)| (&variant.variant.name, row.times_chosen(index)));
    let chosen: Vec<String> = chosen.map(|(name, times)| format!("{name} in {}", count(times, "run"))).collect();
    (chosen.len() > 1).then(|| format!("{}, chosen by validation AUC: {}.", row.name, list(&chosen)))
}

/// Epochs before late mixing starts may be selected, and then show no effect of it.
fn early_epochs(row: &RowResults) -> Option<String> {
    let (mut early, mut all) = (0, 0);
    for (_, variant, record) in row.finished() {
        if let Some(first) = row.variants[variant].variant.settings.first_mixing_epoch() {
            early += record.selected.iter().filter(|selected| selected.epoch < first).count();
            all += record.selected.len();
        }
    }
    (all > 0).then(|| format!("{}: {early} of the {all} selected epochs came before mixing began.", row.name))
}

/// Slot-MIL can collapse to equal logits. Its AUC then ranks rounding noise, and drags the row's mean.
fn stalled(row: &RowResults) -> Option<String> {
    let is_even = |prediction: &Prediction| prediction.iter().all(|p| (p - 1.0 / prediction.len() as f64).abs() < 0.01);
    let selected = || row.finished().flat_map(|(_, _, record)| &record.selected);
    let stalled = selected().filter(|epoch| epoch.test.iter().all(is_even)).count();
    (stalled > 0).then(|| {
        let (name, all) = (&row.name, selected().count());
        format!("{name}: {stalled} of the {all} selected epochs give every slide even odds, so training had stalled.")
    })
}

fn failure(row: &RowResults) -> Option<String> {
    let reason =
        row.trials.iter().flat_map(|trial| &trial.outcomes).find_map(|outcome| outcome.record.as_ref().err())?;
    Some(format!(
        "{} failed ({reason}). Its row covers only the runs that finished; runs.csv lists them all.",
        row.name
    ))
}

fn unmeasured(row: &RowResults) -> Option<String> {
    let timing_fault = row.timing.as_ref().and_then(|timing| timing.as_ref().err());
    let reason = row.variants[row.representative()].size.as_ref().err().or(timing_fault)?;
    Some(format!("{}: a cost could not be measured ({reason}).", row.name))
}

fn costs(results: &Results) -> String {
    let mut note = format!(
        "MACs: multiply-accumulates to predict a bag of {} patches, with each model written as in its paper. Executed: those of the equivalent form that ran.",
        with_commas(MACS_PATCHES as u64)
    );
    if let Some(row) = results.rows.iter().find(|row| row.timing.is_some()) {
        note += &format!(
            " Seconds: one pass over fold 0's training slides ({}) and test slides ({}), measured alone on {} with {}.",
            results.folds[0].train.len(),
            results.folds[0].test.len(),
            row.trials[0].outcomes[0].device,
            count(results.threads, "thread"),
        );
    }
    let two_stages = |row: &&RowResults| row.variants[row.representative()].variant.settings.pretraining().is_some();
    for row in results.rows.iter().filter(two_stages) {
        note += &format!(" {} first trains for as many epochs again without mixing.", row.name);
    }
    note
}
