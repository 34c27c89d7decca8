//! A row's selected models from every fold and seed, and `milbench export`, which copies them out of the store.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use milbench_core::{
    atomic, checksum,
    problem::{self, Problem, count, list},
    spec::{BagOf, find_row},
    store::{self, RunStore},
    task::Classification,
};
use milbench_data::{Cohort, name_key, patient_keys};
use milbench_nn::SavedRun;
use milbench_report::{Results, RowResults, Slide};
use serde::{Deserialize, Serialize};

use crate::{
    args::{ExportArgs, ModelArgs},
    files, output, say,
};

const DESCRIPTION: &str = "model.json";

#[derive(Serialize, Deserialize)]
pub struct Ensemble {
    pub method: String,
    /// Which it was trained on.
    pub cohort: String,
    pub caveats: Vec<String>,
    pub task: Classification,
    /// For each class, the labels that it covered, and their column if the cohort named it.
    pub covers: Vec<Vec<String>>,
    pub label_column: Option<String>,
    pub bag_of: BagOf,
    pub dim: usize,
    pub encoder: Option<String>,
    pub runs: Vec<SavedRun>,
    /// The [`marks`] of every slide that a run was trained or selected on.
    seen: BTreeSet<String>,
}

/// What another cohort's slide may share with this one, the surest first. They are checksums, so that an export
/// does not show its patients' ids, though it confirms one that is guessed.
pub fn marks(Slide { id, patient, parts, .. }: &Slide) -> impl Iterator<Item = (&'static str, String)> {
    let features = parts.iter().map(|(_, checksum)| ("features", checksum.clone()));
    let patients = patient_keys(parts.first().map_or(id, |(name, _)| name), patient).map(|key| ("patient", key));
    let keys = features.chain(parts.iter().map(|(name, _)| ("slide", name_key(name)))).chain(patients);
    keys.map(|(kind, key)| (kind, checksum::of(&[kind.as_bytes(), key.as_bytes()])))
}

pub fn is_export(folder: &Path) -> bool {
    folder.join(DESCRIPTION).is_file()
}

/// The results of one cohort, with their runs, and the store that has those.
pub fn open_results(folder: &Path, store: Option<&PathBuf>) -> problem::Result<(RunStore, Results)> {
    let (store, mut parts) = output::open(folder, store)?;
    if parts.len() > 1 {
        return Err(Problem::in_file(folder, "spans several cohorts").hint("name the folder of one of them").into());
    }
    Ok((store, parts.remove(0)))
}

/// The row of that name, or the only one.
pub fn choose_row<'r>(results: &'r Results, name: Option<&str>) -> problem::Result<&'r RowResults> {
    let row = match (name, &results.rows[..]) {
        (None, [only]) => only,
        (None, rows) => {
            let names = Vec::from_iter(rows.iter().map(|row| &row.name));
            return Err(Problem::new("--method is needed").hint(format!("the choices are {}", list(&names))).into());
        }
        (Some(name), rows) => find_row(rows, |row| &row.name, name)
            .map_err(|hint| Problem::new(format!("no method `{name}`")).hint(hint))?,
    };
    match (&row.imported, row.finished().count()) {
        (Some(_), _) => {
            Err(Problem::new(format!("`{}` was trained elsewhere, so there is no model here", row.name)).into())
        }
        (None, 0) => Err(Problem::new(format!("every run of `{}` failed", row.name)).into()),
        _ => Ok(row),
    }
}

/// Those that the row reports.
pub fn saved_runs(row: &RowResults, store: &RunStore) -> problem::Result<Vec<SavedRun>> {
    let runs = row.finished().map(|(trial, variant, _)| {
        SavedRun::new(
            &row.variants[variant].variant.settings,
            trial.seed,
            trial.fold,
            &store.run(&trial.outcomes[variant].run),
        )
    });
    let runs = Vec::from_iter(runs);
    match runs.iter().filter(|run| !run.is_whole()).count() {
        0 => Ok(runs),
        lacking => {
            let problem =
                Problem::in_file(&store.0, format!("lacks the weights of {} of `{}`", count(lacking, "run"), row.name));
            Err(problem.hint("repeat the command that made these results, with --with-weights").into())
        }
    }
}

impl Ensemble {
    /// With the store that it lies in, unless it was exported.
    pub fn open(
        folder: &Path,
        method: Option<&str>,
        store: Option<&PathBuf>,
    ) -> problem::Result<(Self, Option<RunStore>)> {
        if is_export(folder) {
            return Ok((Self::exported(folder, method)?, None));
        }
        let (store, results) = open_results(folder, store)?;
        let row = choose_row(&results, method)?;
        let runs = saved_runs(row, &store)?;
        let folds = runs.iter().map(|run| &results.folds[run.fold]);
        let seen = BTreeSet::from_iter(folds.flat_map(|fold| fold.train.iter().chain(&fold.val)));
        let failed = (row.failed() > 0).then(|| {
            format!("{} of the {} runs of {} failed, and are left out.", row.failed(), row.trials.len(), row.name)
        });
        let ensemble = Self {
            method: row.name.clone(),
            cohort: results.cohort.clone(),
            caveats: results
                .caveats
                .iter()
                .cloned()
                .chain(
                    results
                        .source
                        .conditions
                        .iter()
                        .map(|condition| format!("In training on {}: {condition}", results.cohort)),
                )
                .chain(failed)
                .collect(),
            task: results.task.clone(),
            covers: results.source.covers.clone(),
            label_column: results.source.label_column.clone(),
            bag_of: results.bag_of,
            dim: results.dim,
            encoder: results.source.encoder.clone(),
            seen: seen.into_iter().flat_map(|&slide| marks(&results.slides[slide])).map(|(_, mark)| mark).collect(),
            runs,
        };
        Ok((ensemble, Some(store)))
    }

    fn exported(folder: &Path, method: Option<&str>) -> problem::Result<Self> {
        let path = folder.join(DESCRIPTION);
        let ensemble = store::read::<Self>(&path).filter(|ensemble| !ensemble.runs.is_empty());
        let mut ensemble =
            ensemble.ok_or_else(|| Problem::in_file(&path, "is damaged, or of a later version of milbench"))?;
        if let Some(method) = method.filter(|method| !ensemble.method.eq_ignore_ascii_case(method.trim())) {
            return Err(Problem::in_file(folder, format!("holds `{}`, not `{method}`", ensemble.method)).into());
        }
        for run in &mut ensemble.runs {
            milbench_nn::models::check(&run.settings).map_err(|fault| fault.at(path.display()))?;
            run.folder = folder.join(subfolder(run));
            if let Some(file) = run.files().into_iter().find(|file| !file.exists()) {
                return Err(Problem::in_file(&file, "is missing").hint("copy the whole exported folder").into());
            }
        }
        Ok(ensemble)
    }

    /// What training knew of a slide: its `features`, a `slide` of its name, or its `patient`.
    pub fn knows(&self, slide: &Slide) -> Option<&'static str> {
        marks(slide).find(|(_, mark)| self.seen.contains(mark)).map(|(kind, _)| kind)
    }
}

pub fn check_width(cohort: &Cohort, method: &str, dim: usize, encoder: Option<&String>) -> problem::Result<()> {
    let problem = Problem::new(format!(
        "these slides have {} features per patch, but {method} was trained on {dim}",
        cohort.dim()
    ));
    let hint =
        format!("extract them with the same encoder{}", encoder.map(|name| format!(", `{name}`")).unwrap_or_default());
    if cohort.dim() == dim { Ok(()) } else { Err(problem.hint(hint).into()) }
}

/// Toolkits name one encoder differently, so this cannot be refused.
pub fn other_encoder(cohort: &Cohort, trained: Option<&String>) -> Option<String> {
    let (trained, given) = trained.zip(cohort.encoder()).filter(|(trained, given)| trained != given)?;
    Some(format!(
        "These features are from `{given}`, but the model was trained on `{trained}`; unless that is one encoder, the predictions mean nothing"
    ))
}

fn subfolder(run: &SavedRun) -> String {
    format!("seed{}-fold{}", run.seed, run.fold)
}

pub fn export(ExportArgs { model: ModelArgs { results, method }, output, store }: &ExportArgs) -> Result<ExitCode> {
    files::check_new(output)?;
    let (ensemble, _) = Ensemble::open(results, method.as_deref(), store.as_ref())?;
    for (run, file) in ensemble.runs.iter().flat_map(|run| run.files().into_iter().map(move |file| (run, file))) {
        let copy = output.join(subfolder(run)).join(file.file_name().unwrap_or_default());
        atomic::write(&copy, &[&std::fs::read(&file)?]).with_context(|| format!("cannot write {}", copy.display()))?;
    }
    // Last, so that an unfinished export is not taken for a model.
    files::write_all(output, vec![(DESCRIPTION.into(), store::to_json(&ensemble))])?;
    say!(
        "Wrote {} of {} to {}.",
        count(ensemble.runs.len(), "run"),
        problem::plain(&ensemble.method),
        output.display()
    );
    Ok(ExitCode::SUCCESS)
}
