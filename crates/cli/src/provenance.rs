//! `provenance.json`: everything that decided a table's numbers.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use milbench_core::problem::{self, Problem};
use milbench_report::{File, Results};
use serde_json::{Value, json};

use crate::{
    args::RunArgs,
    cohort::ChosenCohort,
    files::absolute,
    inputs::{Experiment, Inputs, Part},
    plan::Plan,
};

pub const NAME: &str = "provenance.json";
const FORMAT_VERSION: u32 = 2;

/// Relative to `out` if it lies under it.
fn located(file: Option<&PathBuf>, out: &Path) -> Option<String> {
    let file = absolute(file?);
    Some(file.strip_prefix(absolute(out)).unwrap_or(&file).display().to_string())
}

/// A built-in counts as the file that it was embedded from.
fn experiment_file(experiment: &Experiment, out: &Path) -> String {
    located(experiment.file.as_ref(), out).unwrap_or_else(|| format!("experiments/{}.yaml", experiment.name))
}

/// Refuses to replace a real table by a trial, or by that of another cohort or spec that happens to have its name.
/// There is no one `cohort` for a table that spans several.
pub fn check_replaceable(
    folder: &Path,
    args: &RunArgs,
    inputs: &Inputs,
    experiment: &Experiment,
    cohort: Option<&ChosenCohort>,
) -> problem::Result<()> {
    let earlier = std::fs::read(folder.join(NAME)).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    let Some(earlier) = earlier else { return Ok(()) };
    let name = earlier["cohort_name"].as_str();
    let is_real = earlier["changes"] == json!([]) && name.is_some_and(|name| folder.ends_with(name));
    let (cohort_file, spec_file) = (earlier["cohort_file"].as_str(), earlier["experiment_file"].as_str());
    let refuse = |what: String, remedy: &str| {
        Err(Problem::in_file(folder, format!("holds the results of {what}"))
            .hint(format!("{remedy}choose another folder with --name"))
            .into())
    };
    if args.name.is_some() && !is_real {
        Ok(())
    } else if is_real && (!inputs.changes.is_empty() || cohort.map(|cohort| cohort.name.as_str()) != name) {
        refuse("the unchanged experiment".into(), "")
    } else if cohort_file != located(cohort.and_then(|cohort| cohort.file.as_ref()), &args.out()).as_deref() {
        refuse(
            format!("another cohort, from {}", cohort_file.unwrap_or("a built-in")),
            "give this cohort its own `name`, or ",
        )
    } else if let Some(other) = spec_file.filter(|&file| file != experiment_file(experiment, &args.out())) {
        refuse(format!("another experiment, from {other}"), "give this one its own `name`, delete that folder, or ")
    } else {
        Ok(())
    }
}

pub fn file(
    Plan { chosen, cohort, .. }: &Plan,
    experiment: &Experiment,
    part: &Part,
    table: &Results,
    out: &Path,
) -> File {
    let mut features_checksum = blake3::Hasher::new();
    for slide in &cohort.slides {
        features_checksum.update(format!("{}\t{}\n", slide.id, slide.features.bag.checksum).as_bytes());
    }
    let origins = || table.outcomes().filter_map(|outcome| Some(&outcome.record()?.origin));
    let provenance = json!({
        "format": FORMAT_VERSION,
        "milbench": env!("CARGO_PKG_VERSION"),
        "libtorch": milbench_nn::device::LIBTORCH,
        "devices": origins().map(|origin| &origin.device).collect::<BTreeSet<_>>(),
        "threads": origins().map(|origin| origin.threads).collect::<BTreeSet<_>>(),
        "experiment": table.experiment,
        "experiment_file": experiment_file(experiment, out),
        "changes": table.changes,
        "seeds": table.seeds,
        "cohort_name": chosen.name,
        "cohort_file": located(chosen.file.as_ref(), out),
        "cohort": chosen.as_given,
        "classes": cohort.task.classes,
        "blake3": {
            "labels": cohort.labels_checksum,
            "features": features_checksum.finalize().to_string(),
            "splits": blake3::hash(json!(cohort.folds).to_string().as_bytes()).to_string(),
        },
        "methods": part.rows,
    });
    (NAME.into(), format!("{provenance:#}\n").into())
}
