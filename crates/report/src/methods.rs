//! The methods section of a paper, written from the settings that ran.

use std::collections::BTreeSet;

use milbench_core::{
    problem::{count, list},
    selection::Select,
    spec::{Balance, Grouping, Loss, Rate, ReMix, Settings, Train},
    task::metrics::{ECE_BINS, Metric},
};
use milbench_stats::{Noise, RESAMPLES};
use serde_json::json;

use crate::{Results, RowResults, notes, text::with_commas, uncertainty};

/// Rows or trainings that are described one by one. provenance.json has them all.
const LIMIT: usize = 40;

pub fn paragraphs(results: &Results) -> Vec<String> {
    [data(results), training(results), models(results), statistics(results)]
        .into_iter()
        .filter(|text| !text.is_empty())
        .collect()
}

fn sentences(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// `34`, or `33 to 35`.
fn range(sizes: impl Iterator<Item = usize>) -> String {
    let sizes = BTreeSet::from_iter(sizes);
    let ends = BTreeSet::from_iter(sizes.first().into_iter().chain(sizes.last()));
    ends.into_iter().map(|&size| with_commas(size as u64)).collect::<Vec<_>>().join(" to ")
}

fn data(results: &Results) -> String {
    let Results { source, slides, folds, .. } = results;
    let (noun, patients) = (results.bag_of.noun(), results.test_sets([&(0..slides.len()).collect()])[0].cohort);
    let of_patients = if patients < slides.len() { format!(" of {patients} patients") } else { String::new() };
    let classes = notes::class_counts(&results.task, slides.iter().map(|slide| slide.label));
    let encoder = source.encoder.as_ref().map(|name| format!(" from {name}")).unwrap_or_default();
    let merged = results.task.classes.iter().zip(&source.covers).filter(|(_, labels)| labels.len() > 1);
    let merged = Vec::from_iter(merged.map(|(class, labels)| format!("{} into {class}", labels.join(" and "))));
    let [train, val, test] = [0, 1, 2].map(|role| range(folds.iter().map(|fold| fold.roles()[role].1.len())));
    sentences([
        Some(format!("The cohort {} had {}{of_patients}; {classes}.", results.cohort, count(slides.len(), noun))),
        source.patches.map(|[least, median, most]| {
            let (sizes, median) = (range([least, most].into_iter()), with_commas(median as u64));
            format!("Each was a bag of {sizes} patches (median {median}) with {} features{encoder}.", results.dim)
        }),
        Some(match source.dealt_by {
            Some(grouping) => format!(
                "All methods shared {}, stratified by class{}.",
                count(folds.len(), "fold"),
                if grouping == Grouping::Site || patients < slides.len() {
                    format!(" and grouped by {}", grouping.noun())
                } else {
                    String::new()
                }
            ),
            None => format!("All methods shared {}, made beforehand.", count(folds.len(), "fold")),
        }),
        Some(format!(
            "A fold had {train} training, {val} validation and {test} test {noun}s, and the test set {}.",
            if results.has_fixed_test() { "was the same in each" } else { "changed from fold to fold" }
        )),
        source.label_column.as_ref().map(|column| format!("The labels were those of the column {column}.")),
        (!merged.is_empty()).then(|| format!("Labels were merged: {}.", merged.join("; "))),
        (!results.notes.is_empty()).then(|| results.notes.join(" ")),
    ])
}

fn regime(train: &Train) -> String {
    let loss = if train.loss == Loss::Ce { "softmax" } else { "sigmoid" };
    let balance = match train.balance {
        Balance::None => "",
        Balance::Weights => " weighted by the inverse of each class's size",
        Balance::Sampling => " with the classes drawn equally often",
    };
    let (selected, watched) =
        (count(train.selected_epochs() as usize, "epoch"), if train.select == Select::Auc { "AUC" } else { "NLL" });
    let result = match train.select {
        Select::Auc => format!("mean test metric over the {selected} with the highest validation AUC"),
        Select::Loss => format!("mean test metric over the {selected} with the lowest validation NLL"),
        Select::Last => "test metric of its last epoch".into(),
    };
    let stop = train.patience.map(|epochs| {
        format!(", stopping after {} without a better validation {watched}", count(epochs.get() as usize, "epoch"))
    });
    format!(
        "for {} with Adam (learning rate {:e}, annealed to {} in {}; weight decay {:e}) on {loss} cross-entropy{balance}, {} a step{}; a run's result was the {result}",
        count(train.epochs.get() as usize, "epoch"),
        train.lr.0,
        train.lr_min.0,
        count(train.epochs.get().div_ceil(train.schedule().period) as usize, "cosine cycle"),
        train.weight_decay.0,
        if train.batch_size.get() == 1 { "one bag".into() } else { count(train.batch_size.get() as usize, "bag") },
        stop.unwrap_or_default(),
    )
}

fn name_of(row: &RowResults, variant: &str) -> String {
    if row.variants.len() > 1 { format!("{} ({variant})", row.name) } else { row.name.clone() }
}

fn training(results: &Results) -> String {
    let mut regimes = Vec::<(String, Vec<String>)>::new();
    for (row, each) in results.rows.iter().flat_map(|row| row.variants.iter().map(move |each| (row, &each.variant))) {
        let (regime, name) = (regime(&each.settings.train), name_of(row, &each.name));
        match regimes.iter().position(|(known, _)| *known == regime) {
            Some(place) => regimes[place].1.push(name),
            None if regimes.len() <= LIMIT => regimes.push((regime, vec![name])),
            None => {}
        }
    }
    let is_one = regimes.len() == 1 && results.rows.iter().all(|row| row.imported.is_none());
    let each = regimes.iter().take(LIMIT).map(|(regime, names)| {
        Some(format!("We trained {} {regime}.", if is_one { "each method".into() } else { list(names) }))
    });
    let seeds = Vec::from_iter(results.seeds.iter().map(u64::to_string)).join(", ");
    let failed = Vec::from_iter(results.rows.iter().filter(|row| row.failed() > 0).map(crate::table::label));
    let rest = [
        (regimes.len() > LIMIT).then(|| "provenance.json has the other rows' settings.".into()),
        Some(format!("Each fold was trained with {} ({seeds}).", count(results.seeds.len(), "seed"))),
        results
            .rows
            .iter()
            .any(|row| row.variants.len() > 1)
            .then(|| "Of a method's variants, each run reported that with the best validation AUC.".into()),
        Some("The test slides' labels played no part in selection.".into()),
        (!failed.is_empty()).then(|| {
            format!("Runs that failed were left out, and their methods were not compared: {}.", list(&failed))
        }),
        are_all_standardised(results).then(|| "Features were standardised on each fold's training bags.".into()),
        notes::stem(results),
        notes::precision(results),
        notes::monte_carlo(results),
    ];
    if regimes.is_empty() { String::new() } else { sentences(each.chain(rest)) }
}

fn are_all_standardised(results: &Results) -> bool {
    results.rows.iter().flat_map(|row| &row.variants).all(|each| each.variant.settings.standardize)
}

/// `name (key = value, …)`.
fn with_options(name: &str, options: serde_json::Value) -> String {
    let options = options.as_object().into_iter().flatten().filter(|(key, value)| !value.is_null() && *key != "file");
    let options = Vec::from_iter(
        options.map(|(key, value)| format!("{key} = {}", value.as_str().map_or(value.to_string(), String::from))),
    );
    if options.is_empty() { name.to_owned() } else { format!("{name} ({})", options.join(", ")) }
}

fn describe(settings: &Settings, says_scaling: bool) -> String {
    let augment = &settings.augment;
    let parts = [
        Some(with_options(&settings.model, json!(settings.options))),
        (settings.standardize && says_scaling).then(|| "features standardised on the training bags".into()),
        augment.subsample.map(|size| format!("subsampling at {size}")),
        augment.mixup_mil.map(|options| with_options("MIXUP-MIL", json!(options))),
        augment
            .remix
            .map(|options| with_options("ReMix", json!(ReMix { chance: Some(Rate(options.chance())), ..options }))),
        augment.psemix.map(|options| with_options("PseMix", json!(options))),
        augment
            .slot_mixup
            .zip(settings.first_mixing_epoch())
            .map(|(mixup, first)| format!("Slot-Mixup with α = {} after {first} epochs", mixup.alpha.0)),
        augment.rankmix.map(|mix| {
            format!(
                "RankMix with α = {}{}",
                mix.alpha.0,
                if mix.self_training { " after a first stage without mixing" } else { "" }
            )
        }),
        settings.monte_carlo().map(|mc| format!("tested on {} subsamples at {}", mc.samples, mc.rate)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn models(results: &Results) -> String {
    let says_scaling = !are_all_standardised(results);
    let each = results.rows.iter().take(LIMIT).map(|row| {
        Some(match &row.variants[..] {
            [] => format!(
                "{} was trained elsewhere, and its predictions on the same test sets were scored alike.",
                row.name
            ),
            [only] => format!("{}: {}.", row.name, describe(&only.variant.settings, says_scaling)),
            [first, others @ ..] => {
                let others = Vec::from_iter(others.iter().map(|other| format!("({})", other.variant.name)));
                format!(
                    "{}: {}; also tried with {}.",
                    row.name,
                    describe(&first.variant.settings, says_scaling),
                    list(&others)
                )
            }
        })
    });
    sentences(each.chain([(results.rows.len() > LIMIT).then(|| "provenance.json has the other rows.".into())]))
}

fn statistics(results: &Results) -> String {
    let shows = |metric| results.layout.metrics.contains(&metric);
    let noise = (0..results.rows.len()).filter_map(|row| results.analysis.of(row, Metric::Acc).noise).max();
    sentences([
        Some("Tables give the mean and the sample standard deviation over the runs.".into()),
        (results.task.outputs() > 2).then(|| "AUC was the unweighted mean of the one-against-rest AUCs.".into()),
        shows(Metric::Ece).then(|| format!("ECE used {ECE_BINS} equal bins of the top probability.")),
        Some(uncertainty::ESTIMAND.replace(" are ", " were ")),
        Some("Their variance combined that between patients, from each patient's influence on the metric, with that between runs, as in Obuchowski and Rockette's multi-reader analysis, with Satterthwaite's degrees of freedom.".into()),
        Some(format!("Bounded metrics were treated on the logit scale, and NLL by a studentised bootstrap with {} resamples of the patients.", with_commas(RESAMPLES as u64))),
        results.rows.iter().any(|row| row.imported.is_some()).then(|| "Of imported predictions, each seed counted as one run.".into()),
        noise.and_then(|noise| match noise {
            Noise::Seeds => None,
            Noise::Folds => Some("Where there was one seed, the variance between folds stood in for that between runs.".into()),
            Noise::LeftOut => Some("Where there was one run, the variance between runs was left out.".into()),
        }),
        (0..results.rows.len()).any(|row| results.analysis.of(row, Metric::Acc).comparison.is_some()).then(|| {
            let reference = &results.rows[results.reference].name;
            format!("Methods were compared with {reference} by a two-sided paired t test with the same variance, and Holm's correction was applied over the methods for each metric.")
        }),
        results.source.software.as_ref().map(|software| format!("The software was {software}.")),
    ])
}
