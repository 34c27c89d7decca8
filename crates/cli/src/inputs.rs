//! The command line and its YAML files, resolved to one checked description of what to run.

use std::path::{Path, PathBuf};

use milbench_core::{
    problem::{Problem, Problems, Result, suggest},
    spec::{DatasetRef, ExperimentSpec, Override, Row, check_folder_name, resolve_rows},
};
use milbench_data::has_feature_files;
use milbench_nn::models::Registry;

use crate::{
    args::RunArgs,
    builtin::{Home, Kind, Source},
    cohort::ChosenCohort,
    files::absolute,
    say,
};

pub struct Inputs {
    pub experiment_name: String,
    pub seeds: Vec<u64>,
    pub timing: bool,
    pub cohort: ChosenCohort,
    /// The file that describes the cohort, relative to `--out` if it lies under it.
    pub cohort_file: Option<String>,
    pub rows: Vec<Row>,
    /// How many variants the experiment has before `--only`.
    pub all_variants: usize,
    /// The flags that changed the experiment.
    pub changes: Vec<String>,
    /// `<experiment>/<cohort>`, under `results/` and `plots/`.
    pub folder: PathBuf,
}

impl Inputs {
    pub fn resolve(args: &RunArgs) -> Result<Self> {
        let overrides = args.data.overrides()?;
        let source = Home::working_directory().find(Kind::Experiment, &args.spec)?;
        let experiment = ExperimentSpec::load(&source.document, &overrides)?;
        let cohort = choose_cohort(args, &experiment, &source, &overrides)?;
        let rows = resolve_rows(&experiment, &source.document, &cohort.spec.defaults, &overrides, &Registry)?;
        let all_variants = rows.iter().map(|row| row.variants.len()).sum();
        let rows = keep_only(rows, &args.only)?;

        let changes = |show: fn(&Path) -> PathBuf| -> Vec<String> {
            let paths = args.data.paths().map(|(flag, _, path)| format!("{flag} {}", show(path).display()));
            let only = args.only.iter().map(|name| format!("--only {name:?}"));
            paths.chain(overrides.iter().map(Override::to_string)).chain(only).collect()
        };
        let experiment_name = experiment.name.map_or(source.stem, |name| name.0);
        let folder = results_folder(args, &cohort.name, &changes(absolute))?;
        for name in [&experiment_name, &folder] {
            check_folder_name(name).map_err(Problem::new)?;
        }
        Ok(Self {
            folder: Path::new(&experiment_name).join(folder),
            changes: changes(Path::to_owned),
            seeds: experiment.seeds,
            timing: experiment.timing,
            experiment_name,
            cohort_file: cohort.file.as_ref().map(|file| relative_to(&args.out(), file)),
            cohort,
            rows,
            all_variants,
        })
    }
}

fn choose_cohort(
    args: &RunArgs,
    experiment: &ExperimentSpec,
    source: &Source,
    overrides: &[Override],
) -> Result<ChosenCohort> {
    if let Some(chosen) = ChosenCohort::from_flags(args.dataset.as_deref(), &args.data, overrides, &args.store())? {
        return Ok(chosen);
    }
    let load = |source: &Source| ChosenCohort::load(source, &args.data, overrides, &args.store());
    let own = match &experiment.dataset {
        None => {
            let hint = "give it a `dataset`, or pass --dataset, or --features and --labels";
            return Err(Problem::new(format!("{} names no cohort", args.spec)).hint(hint).into());
        }
        Some(DatasetRef::Named(name)) => load(&source.home.find(Kind::Cohort, name)?)?,
        Some(DatasetRef::Inline(_)) => load(&Source { document: source.document.part("dataset"), ..source.clone() })?,
    };
    // Only a cohort that has to be obtained may be absent. Any other missing folder is a mistyped path.
    match (&experiment.fallback, own.spec.obtain.as_deref().map(str::trim)) {
        (Some(fallback), Some(obtain)) if !has_feature_files(&own.spec.features) => {
            say!(
                "{} has no features in {}, so this runs on {fallback}. {obtain}",
                own.name,
                own.spec.features.display()
            );
            load(&source.home.find(Kind::Cohort, fallback)?)
        }
        _ => Ok(own),
    }
}

fn keep_only(mut rows: Vec<Row>, wanted: &[String]) -> Result<Vec<Row>> {
    let is_called =
        |row: &Row, name: &String| [&row.name, &row.method].iter().any(|own| own.eq_ignore_ascii_case(name.trim()));
    let names: Vec<&str> = rows.iter().map(|row| row.name.as_str()).collect();
    let unknown = wanted.iter().filter(|name| !rows.iter().any(|row| is_called(row, name)));
    Problems(
        unknown
            .map(|name| Problem::new(format!("--only {name}: no such method")).hint(suggest(name, &names)))
            .collect(),
    )
    .or(())?;
    rows.retain(|row| wanted.is_empty() || wanted.iter().any(|name| is_called(row, name)));
    Ok(rows)
}

/// A trial never replaces the real table: changes give the folder a suffix that follows from them.
fn results_folder(args: &RunArgs, cohort: &str, changes: &[String]) -> Result<String> {
    let is_new_cohort = args.dataset.is_none() && args.data.features.is_some();
    match &args.name {
        Some(name) if name == cohort && !changes.is_empty() && !is_new_cohort => {
            let message = format!("--name {name}: that folder is for the unchanged experiment");
            Err(Problem::new(message).hint("choose another name for a run that flags have changed").into())
        }
        Some(name) => Ok(name.clone()),
        None if changes.is_empty() => Ok(cohort.to_owned()),
        None => Ok(format!("{cohort}-{}", &blake3::hash(changes.join("\n").as_bytes()).to_hex()[..8])),
    }
}

fn relative_to(folder: &Path, file: &Path) -> String {
    let file = absolute(file);
    file.strip_prefix(absolute(folder)).unwrap_or(&file).display().to_string()
}
