//! `provenance.json`: everything that decided a table's numbers.

use std::path::Path;

use anyhow::Result;
use milbench_core::problem::{self, Problem};
use milbench_report::File;
use serde_json::{Value, json};

use crate::{inputs::Inputs, plan::Plan, sweep::Resources};

const NAME: &str = "provenance.json";
const FORMAT_VERSION: u32 = 1;

/// Refuses to replace the results of another cohort that happens to have the same name.
pub fn check_same_cohort(folder: &Path, inputs: &Inputs) -> problem::Result<()> {
    let earlier = std::fs::read(folder.join(NAME)).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    match earlier.as_ref().map(|earlier| earlier["cohort_file"].as_str()) {
        Some(file) if file != inputs.cohort_file.as_deref() => {
            let message = format!("holds the results of another cohort, from {}", file.unwrap_or("a built-in"));
            Err(Problem::in_file(folder, message)
                .hint("give this cohort its own `name`, or choose the folder with --name")
                .into())
        }
        _ => Ok(()),
    }
}

pub fn file(plan: &Plan, resources: &Resources) -> Result<File> {
    let Plan { inputs, cohort, .. } = plan;
    let mut features_checksum = blake3::Hasher::new();
    for slide in &cohort.slides {
        features_checksum.update(format!("{}\t{}\n", slide.id, slide.features.bag.checksum).as_bytes());
    }
    let provenance = json!({
        "format": FORMAT_VERSION,
        "milbench": env!("CARGO_PKG_VERSION"),
        "libtorch": milbench_nn::device::LIBTORCH,
        "devices": resources.devices.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "threads": resources.threads,
        "experiment": inputs.experiment_name,
        "changes": inputs.changes,
        "seeds": inputs.seeds,
        "cohort_file": inputs.cohort_file,
        "cohort": inputs.cohort.as_given,
        "classes": cohort.task.classes,
        "blake3": {"labels": cohort.labels_checksum, "features": features_checksum.finalize().to_string()},
        "methods": inputs.rows,
    });
    Ok((NAME.into(), format!("{provenance:#}\n").into()))
}
