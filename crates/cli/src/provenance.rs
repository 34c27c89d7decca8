//! `provenance.json`: everything that decided a table's numbers.

use anyhow::Result;
use milbench_core::spec::CohortSpec;
use milbench_report::File;
use serde_json::json;

use crate::{plan::Plan, sweep::Resources};

const FORMAT_VERSION: u32 = 1;

pub fn file(plan: &Plan, resources: &Resources) -> Result<File> {
    let Plan { inputs, cohort, .. } = plan;
    let mut features_checksum = blake3::Hasher::new();
    for slide in &cohort.slides {
        features_checksum.update(format!("{}\t{}\n", slide.id, slide.bag.checksum).as_bytes());
    }
    let [features, labels] = inputs.given_paths.clone().map(|path| path.to_string_lossy().into_owned().into());
    let provenance = json!({
        "format": FORMAT_VERSION,
        "milbench": env!("CARGO_PKG_VERSION"),
        "libtorch": milbench_nn::device::LIBTORCH,
        "devices": resources.devices.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "threads": resources.threads,
        "experiment": inputs.experiment_name,
        "changes": inputs.changes,
        "seeds": inputs.seeds,
        "cohort": CohortSpec { features, labels, ..inputs.cohort.clone() },
        "classes": cohort.task.classes,
        "blake3": {"labels": cohort.labels_checksum, "features": features_checksum.finalize().to_string()},
        "methods": inputs.rows,
    });
    Ok(("provenance.json".into(), format!("{provenance:#}\n").into()))
}
