//! `provenance.json`: everything that decided a table's numbers.

use std::{collections::BTreeSet, path::Path};

use milbench_core::problem::{self, Problem};
use milbench_report::{File, Results};
use serde_json::{Value, json};

use crate::{cohort::ChosenCohort, files::absolute, inputs::Part, plan::Plan};

const NAME: &str = "provenance.json";
const FORMAT_VERSION: u32 = 2;

/// The file that describes the cohort, relative to `out` if it lies under it.
fn cohort_file(cohort: &ChosenCohort, out: &Path) -> Option<String> {
    let file = absolute(cohort.file.as_ref()?);
    Some(file.strip_prefix(absolute(out)).unwrap_or(&file).display().to_string())
}

/// Refuses to replace the results of another cohort that happens to have the same name.
pub fn check_same_cohort(folder: &Path, cohort: &ChosenCohort, out: &Path) -> problem::Result<()> {
    let earlier = std::fs::read(folder.join(NAME)).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    match earlier.as_ref().map(|earlier| earlier["cohort_file"].as_str()) {
        Some(file) if file != cohort_file(cohort, out).as_deref() => {
            let message = format!("holds the results of another cohort, from {}", file.unwrap_or("a built-in"));
            Err(Problem::in_file(folder, message)
                .hint("give this cohort its own `name`, or choose the folder with --name")
                .into())
        }
        _ => Ok(()),
    }
}

pub fn file(Plan { chosen, cohort, .. }: &Plan, part: &Part, table: &Results, out: &Path) -> File {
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
        "changes": table.changes,
        "seeds": table.seeds,
        "cohort_file": cohort_file(chosen, out),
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
