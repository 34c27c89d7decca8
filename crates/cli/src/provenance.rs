//! `provenance.json`: everything that decided a table's numbers.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use milbench_core::{
    problem::{self, Problem},
    spec::{CohortSpec, Row},
    store::RunStore,
};
use milbench_data::Cohort;
use milbench_report::{File, Results};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    args::RunArgs,
    builtin::BUNDLED,
    cohort::ChosenCohort,
    files::{self, absolute},
    inputs::{Experiment, Inputs, Outline, Part},
    output::Destination,
    plan::Plan,
};

pub const NAME: &str = "provenance.json";
pub const FORMAT: u32 = 3;
/// What the path of a file that comes with milbench starts with.
pub const BUILT_IN: &str = "built-in:";

/// Its paths are relative to its own folder, but for the two that only say where the specs were.
#[derive(Serialize, Deserialize)]
pub struct Provenance {
    format: u32,
    pub milbench: String,
    libtorch: String,
    pub devices: BTreeSet<String>,
    pub threads: BTreeSet<usize>,
    pub experiment: String,
    experiment_file: String,
    pub changes: Vec<String>,
    pub reference: String,
    #[serde(flatten)]
    pub outline: Outline,
    pub cohort_name: String,
    cohort_file: Option<String>,
    pub cohort: CohortSpec,
    classes: Vec<String>,
    pub blake3: Checksums,
    pub methods: Vec<Row>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Checksums {
    /// Of the files, which may be saved anew without changing what they say.
    labels: String,
    /// Of what they say: the classes, and each slide's label and patient.
    pub slides: String,
    pub features: String,
    pub splits: String,
    /// Of each imported row's numbers.
    pub predictions: BTreeMap<String, String>,
}

impl Checksums {
    pub fn of(cohort: &Cohort, table: &Results) -> Self {
        let of = |value: Value| blake3::hash(value.to_string().as_bytes()).to_string();
        let slides =
            cohort.slides.iter().zip(&cohort.people).map(|(slide, person)| json!([slide.id, slide.label, person]));
        let imported =
            table.rows.iter().filter_map(|row| Some((row.name.clone(), of(json!(row.imported.as_ref()?.runs)))));
        Self {
            labels: cohort.labelling.iter().map(|labelling| labelling.checksum.as_str()).collect(),
            slides: of(json!([cohort.task.classes, Vec::from_iter(slides)])),
            features: of(cohort.slides.iter().map(|slide| json!([slide.id, slide.features.bag.checksum])).collect()),
            splits: of(json!(cohort.folds)),
            predictions: imported.collect(),
        }
    }
}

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
    store: &RunStore,
) -> File {
    let (folder, mut spec, mut methods) =
        (Destination::under(out, &part.folder).results, chosen.spec.clone(), part.rows.clone());
    let recorded = |path: &Path| {
        let recorded = match path.strip_prefix(store.0.join(BUNDLED)) {
            Ok(bundled) => Path::new(BUILT_IN).join(bundled),
            Err(_) if absolute(path).starts_with(absolute(out)) => files::relative(&folder, path),
            Err(_) => absolute(path),
        };
        PathBuf::from(recorded.to_string_lossy().into_owned())
    };
    spec.paths_mut().into_iter().for_each(|(_, path)| *path = recorded(path));
    methods.iter_mut().try_for_each(|row| row.move_files(|path| Ok(recorded(path)))).expect("nothing here fails");
    let origins = || table.outcomes().filter_map(|outcome| Some(&outcome.record()?.origin));
    let provenance = Provenance {
        format: FORMAT,
        milbench: env!("CARGO_PKG_VERSION").into(),
        libtorch: milbench_nn::library::VERSION.into(),
        devices: origins().map(|origin| origin.device.clone()).collect(),
        threads: origins().map(|origin| origin.threads).collect(),
        experiment: table.experiment.clone(),
        experiment_file: experiment_file(experiment, out),
        changes: table.changes.clone(),
        reference: table.rows[table.reference].name.clone(),
        outline: experiment.spec.clone(),
        cohort_name: chosen.name.clone(),
        cohort_file: located(chosen.file.as_ref(), out),
        cohort: spec,
        classes: cohort.task.classes.clone(),
        blake3: Checksums::of(cohort, table),
        methods,
    };
    (NAME.into(), format!("{:#}\n", json!(provenance)).into())
}
