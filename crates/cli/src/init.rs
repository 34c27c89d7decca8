//! `milbench init`: a cohort and an experiment to edit, from what a user's files turn out to hold.

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use milbench_core::{
    problem::{Problem, Problems, count, plain},
    spec::{CohortSpec, Override},
};
use milbench_data::{Cohort, Features, Purpose};
use serde_json::{Value, json};

use crate::{args::InitArgs, census, cohort::ChosenCohort, files, say};

const FILES: [&str; 2] = ["cohort.yaml", "experiment.yaml"];
/// The root mean square beyond which features are better standardised. Encoders' lie around 1.
const LARGE_FEATURES: f64 = 10.0;

const EXPERIMENT: &str = "# Run it with: milbench run experiment.yaml      (add --dry-run to see what that takes)
dataset: cohort.yaml
reference: ABMIL      # what the others are tested against
seeds: [0, 1, 2]      # several seeds let the intervals measure the noise of training
# train: {epochs: 200, lr: 1.0e-4, weight_decay: 1.0e-4}
methods:              # `milbench methods` lists the models, the augmentations and their options
  - {name: Meanpool, model: mean}
  - {name: ABMIL, model: abmil}
  - {name: Slot-MIL, model: slot-mil}
  - {name: Slot-MIL + SubMix, model: slot-mil, augment: {subsample: true, slot_mixup: true}}
  # - {name: Mine, model: torchscript, options: {file: mine.pt}}
  # - {name: Trained elsewhere, predictions: theirs.csv}
";

pub fn init(InitArgs { data, output }: &InitArgs) -> Result<ExitCode> {
    let taken = FILES.iter().map(|name| output.join(name)).filter(|path| path.exists());
    Problems(taken.map(|path| Problem::in_file(&path, "exists").hint("name another folder with --output")).collect())
        .or(())?;
    files::check_writable(output)?;
    let (store, overrides) = (data.store.clone().unwrap_or_else(|| output.join("runs")), data.overrides()?);
    if let Some(change) = overrides.iter().find(|change| change.scope != milbench_core::spec::Scope::Cohort) {
        return Err(Problems::from(Problem::new(format!(
            "{change}: only a cohort's keys can be set here; edit {} afterwards",
            FILES[1]
        )))
        .into());
    }
    let chosen = ChosenCohort::from_flags(None, data, &overrides, &store)?.expect("clap requires features");
    let survey = chosen.survey(Purpose::Training, &store)?;
    let Some(cohort) = &survey.cohort else { return Err(survey.problems.into()) };
    say!("{}{}", census::overview(&chosen.name, cohort), census::notes(cohort, false));
    let contents = [describe(&chosen, cohort, &overrides, output), EXPERIMENT.to_owned()];
    files::write_all(output, FILES.into_iter().map(String::from).zip(contents.map(String::into_bytes)).collect())?;
    let [cohort, experiment] = FILES.map(|name| output.join(name).display().to_string());
    let next = match survey.problems.0.len() {
        0 => format!("Read them, then: milbench run {experiment}"),
        errors => format!(
            "Put {} right there or in your files, until `milbench check {cohort}` passes.",
            count(errors, "error")
        ),
    };
    say!("{}Wrote {cohort} and {experiment}. {next}", survey.problems);
    Ok(ExitCode::SUCCESS)
}

/// Values are written as JSON, which is YAML that keeps text text.
fn describe(chosen: &ChosenCohort, cohort: &Cohort<Option<Features>>, overrides: &[Override], home: &Path) -> String {
    let mut spec: CohortSpec = chosen.spec.clone();
    for (_, path) in spec.paths_mut() {
        *path = files::way(home, path).to_string_lossy().into_owned().into();
    }
    let (given, labelling) = (json!(spec), cohort.labelling.as_ref().expect("training needs labels"));
    let sizes =
        (0..cohort.task.outputs()).map(|label| cohort.slides.iter().filter(|slide| slide.label == label).count());
    let classes = cohort.task.classes.iter().zip(&labelling.covers).zip(sizes);
    let classes = classes.map(|((name, labels), size)| {
        format!("  {}: {}   # {}\n", json!(name), json!(labels), count(size, spec.bag.noun()))
    });
    let columns = Value::from_iter(labelling.roles.iter().map(|(role, header)| (*role, header.as_str())));
    let size = typical_size(cohort).unwrap_or(1.0);
    let standardize = if overrides.iter().any(|change| change.sets("standardize")) {
        spec.standardize
    } else {
        size > LARGE_FEATURES
    };
    let has_sites = cohort.slides.iter().any(|slide| slide.site.is_some());
    // A key that was not given stands as an example.
    let key = |path: &str, example: &str, meaning: &str| {
        let (indent, name) = path.split_once('/').map_or(("", path), |(_, name)| ("  ", name));
        match given.pointer(&format!("/{path}")).filter(|value| ![json!(null), json!({}), json!([])].contains(value)) {
            Some(value) => format!("{indent}{name}: {value}   # {meaning}\n"),
            None => format!("{indent}# {name}: {example}   # {meaning}\n"),
        }
    };
    let defaults = given["defaults"].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    [
        String::from_iter(
            census::overview(&chosen.name, cohort)
                .lines()
                .map(|line| format!("# {}\n", plain(line).replace(['\u{2028}', '\u{2029}'], " "))),
        ),
        format!("name: {}\n", json!(chosen.name)),
        key("features", "", "paths are relative to this file"),
        key("labels", "labels.csv", "a table, or several"),
        key("slides", "slides/", "the images, for heatmaps"),
        key("lesion", "[Tumor]", "the classes of outlines that mark one"),
        format!("\ncolumns: {columns}   # also: patient, site\n"),
        key("derive", "{center: {from: slide_id, match: '^(\\w+)_'}}", "new columns"),
        key("where", "{stain: [HE]}", "keep only these rows"),
        key("exclude", "[slide_7]", "slides or patients to leave out"),
        format!(
            "classes:   # in order, each with the labels that it covers; of two, the second is positive\n{}",
            String::from_iter(classes)
        ),
        key("bag", "", "or patient: a patient's slides form one bag"),
        format!("standardize: {standardize}   # per feature; these have a root mean square of about {size:.2}\n"),
        key("width", "", "wider features pass through a trained stem"),
        "\nsplit:\n".into(),
        key("split/folds", "", "stratified by class"),
        key("split/repeats", "", "how often they are dealt"),
        key("split/seed", "", "apart from the training seeds"),
        key(
            "split/group",
            "",
            if has_sites {
                "or site, which tests on hospitals that training never saw"
            } else {
                "a patient's slides stay together"
            },
        ),
        key("split/test", "{center: [2, 4]}", "a fixed test set; without it the test fold rotates"),
        key("split/files", "splits/", "or someone else's splits"),
        key("allow", "[missing]", "findings to accept; every table then says so"),
        format!(
            "defaults: {}   # also: epochs, slots, pseudo_bags\n",
            Value::from_iter(defaults.map(|(key, value)| (key.clone(), value.clone())))
        ),
    ]
    .concat()
}

/// Of the first bag's first values, which is enough to tell unscaled features.
fn typical_size(cohort: &Cohort<Option<Features>>) -> Option<f64> {
    let bag = cohort.slides.iter().find_map(|slide| slide.features.as_ref())?.bag.map().ok()?;
    let values = &bag.values()[..bag.values().len().min(1 << 20)];
    Some((values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>() / values.len() as f64).sqrt())
}
