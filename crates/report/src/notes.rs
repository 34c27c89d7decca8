//! What a reader needs to know to defend the table's numbers.

use std::collections::{BTreeSet, HashMap};

use milbench_core::{
    problem::{count, list},
    run::MACS_PATCHES,
    selection::Select,
    spec::{Balance, Settings, Train},
    task::{Classification, Label, Prediction},
};
use statrs::{
    distribution::{ContinuousCDF, StudentsT},
    statistics::Statistics,
};

use crate::{
    Results, RowResults,
    results::{Imported, Loaded},
    text::with_commas,
};

pub fn title(parts: &[Results]) -> String {
    let cohorts: Vec<&str> = parts.iter().map(|results| results.cohort.as_str()).collect();
    format!("{} on {}", parts[0].experiment, cohorts.join(", "))
}

/// What all the parts say is said once. The rest is said under its cohort's name.
fn merged(parts: &[Results], of: fn(&Results) -> Vec<String>) -> Vec<String> {
    let all: Vec<Vec<String>> = parts.iter().map(of).collect();
    let others: Vec<BTreeSet<&String>> = all[1..].iter().map(|notes| notes.iter().collect()).collect();
    let mut merged: Vec<String> =
        all[0].iter().filter(|note| others.iter().all(|notes| notes.contains(note))).cloned().collect();
    let common: BTreeSet<String> = merged.iter().cloned().collect();
    for (results, notes) in parts.iter().zip(&all) {
        merged.extend(
            notes.iter().filter(|note| !common.contains(*note)).map(|note| format!("{}: {note}", results.cohort)),
        );
    }
    merged
}

/// Said above the table and on its plots.
pub fn warnings(parts: &[Results]) -> Vec<String> {
    merged(parts, |results| {
        let changes = (!results.changes.is_empty()).then(|| format!("Run with {}.", results.changes.join(" ")));
        let augmented =
            results.rows.iter().filter(|row| row.variants.iter().any(|each| each.variant.augmented_by_flag));
        let augmented: Vec<&str> = augmented.map(|row| row.name.as_str()).collect();
        let augmented = (!augmented.is_empty()).then(|| format!("That adds an augmentation to {}.", list(&augmented)));
        results.caveats.iter().cloned().chain(changes).chain(augmented).collect()
    })
}

/// `benign 32, malignant 26 (positive)`.
pub fn class_counts(task: &Classification, labels: impl Iterator<Item = Label>) -> String {
    let mut counts = vec![0; task.classes.len()];
    labels.for_each(|label| counts[label] += 1);
    let classes: Vec<String> =
        task.classes.iter().zip(counts).map(|(class, count)| format!("{class}: {count}")).collect();
    format!("{}{}", list(&classes), if classes.len() == 2 { " (positive)" } else { "" })
}

pub fn footnotes(parts: &[Results]) -> Vec<String> {
    merged(parts, |results| {
        let mut notes: Vec<String> = correlation(results)
            .into_iter()
            .chain([data(results), protocol(results)])
            .chain(departures(results))
            .collect();
        // Rows that differ only in their inference have one training to speak of.
        let mut trainings = BTreeSet::new();
        for row in &results.rows {
            if trainings.insert(&row.trained_as) {
                notes.extend([choices(row), early_epochs(row), stalled(row)].into_iter().flatten());
            }
            notes.extend([failure(row), unmeasured(row)].into_iter().flatten());
        }
        let absent =
            (!results.absent.is_empty()).then(|| format!("Left out for want of features: {}.", list(&results.absent)));
        notes.extend(
            [
                imported(results),
                own_modules(results),
                monte_carlo(results),
                precision(results),
                retrained(results),
                costs(results),
                stem(results),
                absent,
            ]
            .into_iter()
            .flatten(),
        );
        notes.into_iter().chain(results.notes.iter().cloned()).collect()
    })
}

/// Pearson's r of two metrics' means over the rows.
fn correlation(results: &Results) -> Option<String> {
    let metrics = results.layout.correlate?;
    let means = results.rows.iter().filter_map(|row| row.spread(metrics[0]).mean.zip(row.spread(metrics[1]).mean));
    let (x, y): (Vec<f64>, Vec<f64>) = means.unzip();
    let [first, second] = metrics;
    let value = pearson(&x, &y).map_or("undefined".into(), |(r, p)| {
        format!("r = {r:.4}, {}", if p < 1e-4 { "p < 0.0001".into() } else { format!("p = {p:.4}") })
    });
    Some(format!("Pearson's correlation of {first} and {second} over {}: {value}.", count(x.len(), "row")))
}

/// With its two-sided p-value.
pub fn pearson(x: &[f64], y: &[f64]) -> Option<(f64, f64)> {
    let freedom = x.len().checked_sub(2)? as f64;
    let r = Some(x.covariance(y) / (x.std_dev() * y.std_dev())).filter(|r| r.is_finite())?.clamp(-1.0, 1.0);
    Some((r, 2.0 * StudentsT::new(0.0, 1.0, freedom).ok()?.sf(r.abs() * (freedom / (1.0 - r * r)).sqrt())))
}

pub fn monte_carlo(results: &Results) -> Option<String> {
    let note = "MC averages the probabilities of K subsamples of each test bag. The epochs are still selected on whole validation bags.";
    results.rows.iter().any(|row| row.settings().and_then(Settings::monte_carlo).is_some()).then(|| note.into())
}

pub fn precision(results: &Results) -> Option<String> {
    let is_rounded =
        |row: &&RowResults| row.variants.iter().any(|each| !each.variant.settings.train.precision.is_full());
    let rounded = Vec::from_iter(results.rows.iter().filter(is_rounded).map(|row| row.name.as_str()));
    let which = if rounded.len() == results.rows.len() { "all methods".into() } else { list(&rounded) };
    (!rounded.is_empty()).then(|| format!("Large matrix products round their operands to bfloat16 in {which}."))
}

/// Weights that were cleared and trained again on another device or thread count come out differently.
fn retrained(results: &Results) -> Option<String> {
    let mut first = HashMap::new();
    let mut weights = results.outcomes().filter_map(|outcome| Some((&outcome.run, &outcome.record()?.origin.weights)));
    let note = "Some runs were trained again between one kind of inference and another, so those rows do not share their weights.";
    weights.any(|(run, weights)| *first.entry(run).or_insert(weights) != weights).then(|| note.into())
}

pub fn stem(results: &Results) -> Option<String> {
    let widths: BTreeSet<u32> = results.rows.iter().filter_map(|row| Some(row.settings()?.width.get())).collect();
    let narrower: Vec<String> =
        widths.into_iter().filter(|&width| (width as usize) < results.dim).map(|width| width.to_string()).collect();
    let costs = if results.layout.costs { "; the costs include it" } else { "" };
    (!narrower.is_empty()).then(|| {
        format!(
            "The {} features exceed the width of {}, so they pass through a trained stem, unless the model has a first layer of its own{costs}.",
            results.dim,
            narrower.join(" or ")
        )
    })
}

fn data(results: &Results) -> String {
    let classes = class_counts(&results.task, results.slides.iter().map(|slide| slide.label));
    let test = &results.folds[0].test;
    let folds = if results.has_fixed_test() {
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
    if results.rows.iter().all(|row| row.imported.is_some()) {
        return "Mean ± sample standard deviation over the runs.".into();
    }
    let values = |of: fn(&Train) -> Option<String>| {
        let variants = results.rows.iter().flat_map(|row| &row.variants);
        let distinct = variants.filter_map(|variant| of(&variant.variant.settings.train));
        // By length first, so that numbers sort as numbers.
        Vec::from_iter(BTreeSet::from_iter(distinct.map(|text| (text.len(), text))).into_iter().map(|(_, text)| text))
            .join(" or ")
    };
    let rule = match values(|train| (train.select != Select::Last).then(|| train.selected_epochs().to_string())) {
        selected if selected.is_empty() => "is tested at its last epoch".into(),
        selected => format!(
            "averages the test metrics of the {selected} of its {} epochs with the best validation {}",
            values(|train| (train.select != Select::Last).then(|| train.epochs.get().to_string())),
            values(|train| (train.select != Select::Last).then(|| if train.select == Select::Auc {
                "AUC"
            } else {
                "NLL"
            }
            .into())),
        ),
    };
    format!(
        "Mean ± sample standard deviation over {} × {}. A run {rule}.",
        count(results.folds.len(), "fold"),
        count(results.seeds.len(), "seed"),
    )
}

/// What [`protocol`] does not tell, once for all the rows that share it.
fn departures(results: &Results) -> Vec<String> {
    let trained =
        Vec::from_iter(results.rows.iter().filter_map(|row| Some((row.trained_as.as_str(), row.settings()?.train))));
    let mut groups = Vec::<(String, Vec<&str>)>::new();
    let is_shared = trained.iter().all(|(_, train)| train.select == trained[0].1.select);
    for &(name, train) in &trained {
        let parts = [
            (train.batch_size.get() > 1).then(|| format!("batches of {} bags", train.batch_size.get())),
            (train.balance == Balance::Weights).then(|| "class weights".into()),
            (train.balance == Balance::Sampling).then(|| "balanced sampling".into()),
            train
                .patience
                .map(|epochs| format!("stopping after {} without improvement", count(epochs.get() as usize, "epoch"))),
            (train.select == Select::Loss && !is_shared).then(|| "selected by NLL".into()),
            (train.select == Select::Last && !is_shared).then(|| "tested at the last epoch instead".into()),
        ];
        let text = Vec::from_iter(parts.into_iter().flatten()).join(", ");
        match groups.iter_mut().find(|(known, _)| *known == text) {
            Some((_, names)) => names.push(name),
            None => groups.push((text, vec![name])),
        }
    }
    let note = |(text, names): (String, Vec<&str>)| {
        format!("{}: {text}.", if names.len() == results.rows.len() { "All methods".into() } else { list(&names) })
    };
    groups.into_iter().filter(|(text, _)| !text.is_empty()).map(note).collect()
}

fn choices(row: &RowResults) -> Option<String> {
    let chosen = row.variants.iter().zip(row.times_chosen()).filter(|&(_, times)| times > 0 || row.variants.len() <= 4);
    let chosen: Vec<String> =
        chosen.map(|(each, times)| format!("{} in {}", each.variant.name, count(times, "run"))).collect();
    (row.variants.len() > 1).then(|| format!("{}, chosen by validation AUC: {}.", row.trained_as, list(&chosen)))
}

/// Epochs before late mixing starts may be selected, and then show no effect of it.
fn early_epochs(row: &RowResults) -> Option<String> {
    let (mut early, mut all) = (0, 0);
    for (_, variant, Loaded { record, .. }) in row.finished() {
        if let Some(first) = row.variants[variant].variant.settings.first_mixing_epoch() {
            early += record.selected.iter().filter(|selected| selected.epoch < first).count();
            all += record.selected.len();
        }
    }
    (early > 0).then(|| format!("{}: {early} of the {all} selected epochs came before mixing began.", row.trained_as))
}

/// Slot-MIL can collapse to equal logits. Its AUC then ranks rounding noise, and drags the row's mean.
fn stalled(row: &RowResults) -> Option<String> {
    let is_even = |prediction: &Prediction| prediction.iter().all(|p| (p - 1.0 / prediction.len() as f64).abs() < 0.01);
    let selected = || row.finished().flat_map(|(.., run)| &run.record.selected);
    let stalled = selected().filter(|epoch| epoch.test.iter().all(is_even)).count();
    (stalled > 0).then(|| {
        let (name, all) = (&row.trained_as, selected().count());
        format!("{name}: {stalled} of the {all} selected epochs give every slide even odds, so training had stalled.")
    })
}

fn failure(row: &RowResults) -> Option<String> {
    let reason = row.outcomes().find_map(|outcome| outcome.failure.as_ref())?;
    Some(format!(
        "{} failed ({reason}). Its row covers only the runs that finished; runs.csv lists them all.",
        row.name
    ))
}

fn imported(results: &Results) -> Option<String> {
    let rows = results.rows.iter().filter_map(|row| {
        let Imported { file, runs } = row.imported.as_ref()?;
        let seeds = BTreeSet::from_iter(runs.iter().map(|run| run.seed)).len();
        Some(format!("{} ({file}, {})", row.name, count(seeds, "seed")))
    });
    let (rows, checked) =
        (Vec::from_iter(rows), "The predictions are of these folds' test slides; nothing else was checked.");
    (!rows.is_empty()).then(|| format!("Trained and selected elsewhere: {}. {checked}", list(&rows)))
}

fn own_modules(results: &Results) -> Option<String> {
    let rows = Vec::from_iter(
        results.rows.iter().filter(|row| row.settings().and_then(Settings::file).is_some()).map(|row| &row.name),
    );
    let weights = "Without a `reset_parameters`, every run starts from the file's weights, and the intervals leave out the luck of those.";
    (!rows.is_empty()).then(|| format!("From a TorchScript file: {}. {weights}", list(&rows)))
}

fn unmeasured(row: &RowResults) -> Option<String> {
    let timing_fault = row.timing.as_ref().and_then(|timing| timing.as_ref().err());
    let reason = row.variants.get(row.representative())?.size.as_ref()?.as_ref().err().or(timing_fault)?;
    Some(format!("{}: a cost could not be measured ({reason}).", row.name))
}

fn costs(results: &Results) -> Option<String> {
    results.layout.costs.then_some(())?;
    let mut note = format!(
        "MACs: multiply-accumulates to predict a bag of {} patches, with each model written as in its paper. Executed: those of the equivalent form that ran.",
        with_commas(MACS_PATCHES as u64)
    );
    if let Some(timing) = results.rows.iter().find_map(RowResults::seconds) {
        note += &format!(
            " Seconds: one pass over fold 0's training slides ({}) and test slides ({}), measured alone on {} with {}.",
            results.folds[0].train.len(),
            results.folds[0].test.len(),
            timing.device,
            count(timing.threads, "thread"),
        );
    }
    let two_stages = results.rows.iter().filter(|row| row.settings().and_then(Settings::pretraining).is_some());
    let two_stages: Vec<&str> = two_stages.map(|row| row.name.as_str()).collect();
    if !two_stages.is_empty() {
        note += &format!(" {} first trains for as many epochs again without mixing.", list(&two_stages));
    }
    Some(note)
}
