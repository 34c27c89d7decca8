//! The command line and its YAML files, resolved to one checked description of what to run.

use std::path::{Path, PathBuf};

use milbench_core::{
    problem::{Problem, Problems, Result, suggest},
    spec::{CohortSpec, DatasetRef, Document, ExperimentSpec, Override, Row, check_folder_name, resolve_rows},
};
use milbench_data::has_feature_files;
use milbench_nn::models::Registry;

use crate::{
    args::RunArgs,
    builtin::{Home, Kind, Source},
    say,
};

pub struct Inputs {
    pub experiment_name: String,
    pub seeds: Vec<u64>,
    pub timing: bool,
    pub cohort_name: String,
    /// With paths that can be opened.
    pub cohort: CohortSpec,
    /// The feature and label paths as the spec or the command line gave them.
    pub given_paths: [PathBuf; 2],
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
        let overrides = args.set.iter().map(|text| Override::new(text)).collect::<Result<Vec<_>>>()?;
        let source = Home::working_directory().find(Kind::Experiment, &args.spec)?;
        let experiment = ExperimentSpec::load(&source.document, &overrides)?;
        let LoadedCohort { name: cohort_name, spec: cohort, given_paths, file } =
            choose_cohort(args, &experiment, &source, &overrides)?;
        let rows = resolve_rows(&experiment, &source.document, &cohort.defaults, &overrides, &Registry)?;
        let all_variants = rows.iter().map(|row| row.variants.len()).sum();
        let rows = keep_only(rows, &args.only)?;

        let changes = |show: fn(&Path) -> PathBuf| -> Vec<String> {
            let paths = [("features", &args.features), ("labels", &args.labels)];
            let paths = paths
                .into_iter()
                .filter_map(|(flag, path)| Some(format!("--{flag} {}", show(path.as_ref()?).display())));
            let only = args.only.iter().map(|name| format!("--only {name:?}"));
            paths.chain(overrides.iter().map(Override::to_string)).chain(only).collect()
        };
        let experiment_name = experiment.name.map_or(source.stem, |name| name.0);
        let folder = results_folder(args, &cohort_name, &changes(absolute))?;
        for name in [&experiment_name, &folder] {
            check_folder_name(name).map_err(Problem::new)?;
        }
        Ok(Self {
            folder: Path::new(&experiment_name).join(folder),
            changes: changes(Path::to_owned),
            seeds: experiment.seeds,
            timing: experiment.timing,
            experiment_name,
            cohort_name,
            cohort,
            given_paths,
            cohort_file: file.map(|file| relative_to(&args.out(), &file)),
            rows,
            all_variants,
        })
    }
}

struct LoadedCohort {
    name: String,
    spec: CohortSpec,
    given_paths: [PathBuf; 2],
    file: Option<PathBuf>,
}

impl LoadedCohort {
    fn new(source: &Source, args: &RunArgs, overrides: &[Override]) -> Result<Self> {
        let mut spec = CohortSpec::load(&source.document, overrides)?;
        let given_paths = [(&args.features, &spec.features), (&args.labels, &spec.labels)];
        let given_paths = given_paths.map(|(flag, in_spec)| flag.as_ref().unwrap_or(in_spec).clone());
        for (flag, path) in [(&args.features, &mut spec.features), (&args.labels, &mut spec.labels)] {
            *path = flag.clone().map_or_else(|| source.home.locate(path, &args.store()), Ok)?;
        }
        Ok(Self {
            name: spec.name.clone().map_or_else(|| source.stem.clone(), |name| name.0),
            spec,
            given_paths,
            file: source.file.clone(),
        })
    }
}

fn choose_cohort(
    args: &RunArgs,
    experiment: &ExperimentSpec,
    source: &Source,
    overrides: &[Override],
) -> Result<LoadedCohort> {
    let load = |source: &Source| LoadedCohort::new(source, args, overrides);
    let own = match (&args.dataset, &args.features, &args.labels, &experiment.dataset) {
        (Some(name), ..) => return load(&Home::working_directory().find(Kind::Cohort, name)?),
        (None, Some(features), Some(_), _) => return load(&new_cohort(features)?),
        (None, Some(_), None, _) | (None, None, Some(_), _) => {
            let hint = "give both for a new cohort, or add --dataset to change one of a cohort's two";
            return Err(Problem::new("--features and --labels go together").hint(hint).into());
        }
        (None, None, None, None) => {
            let hint = "give it a `dataset`, or pass --dataset, or --features and --labels";
            return Err(Problem::new(format!("{} names no cohort", args.spec)).hint(hint).into());
        }
        (.., Some(DatasetRef::Named(name))) => load(&source.home.find(Kind::Cohort, name)?)?,
        (.., Some(DatasetRef::Inline(_))) => {
            load(&Source { document: source.document.part("dataset"), ..source.clone() })?
        }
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

/// A cohort with every default, named after its feature folder or, if that says nothing, the one above.
/// The flags supply its paths.
fn new_cohort(features: &Path) -> Result<Source> {
    let features = absolute(features);
    let mut names = features.iter().rev().map(|name| name.to_string_lossy().into_owned());
    let name = names.find(|name| !["features", "feats", "pt_files", "h5_files", "npy_files"].contains(&name.as_str()));
    Ok(Source {
        document: Document::new("the command line".into(), "{features: '', labels: ''}".into())?,
        file: None,
        stem: name.filter(|name| check_folder_name(name).is_ok()).unwrap_or_else(|| "cohort".into()),
        home: Home::working_directory(),
    })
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
    let is_new_cohort = args.dataset.is_none() && args.features.is_some();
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

fn absolute(path: &Path) -> PathBuf {
    Path::new(".").join(path).canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or(path.to_owned())
}

fn relative_to(folder: &Path, file: &Path) -> String {
    let file = absolute(file);
    file.strip_prefix(absolute(folder)).unwrap_or(&file).display().to_string()
}
