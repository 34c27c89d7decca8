//! From a cohort's name or file, and the flags that change it, to a survey of its data.

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
};

use milbench_core::{
    problem::{Problem, Problems, Result},
    spec::{CohortSpec, Document, Override, check_folder_name},
};
use milbench_data::{FeatureStore, Purpose, Survey};
use serde::{Deserialize, Serialize};

use crate::{
    args::DataArgs,
    builtin::{Home, Kind, Source},
    files::{self, absolute},
    progress::Progress,
};

const EXTENDS_LIMIT: usize = 8;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ChosenCohort {
    pub name: String,
    /// With paths that can be opened.
    pub spec: CohortSpec,
    /// The file that describes it; `None` for a built-in.
    pub file: Option<PathBuf>,
}

impl ChosenCohort {
    /// The cohort that the command line names or defines, if it does.
    pub fn from_flags(
        name: Option<&str>,
        args: &DataArgs,
        overrides: &[Override],
        store: &Path,
    ) -> Result<Option<Self>> {
        let source = match (name, &args.features) {
            (Some(name), _) => Home::working_directory().find(Kind::Cohort, name)?,
            (None, Some(features)) => new_cohort(features)?,
            (None, None) if args.labels.is_empty() => return Ok(None),
            (None, None) => {
                let hint = "give both for a new cohort, or name the cohort whose labels they replace";
                return Err(Problem::new("--labels needs --features").hint(hint).into());
            }
        };
        Self::load(&source, args, overrides, store).map(Some)
    }

    pub fn load(source: &Source, args: &DataArgs, overrides: &[Override], store: &Path) -> Result<Self> {
        let mut lineage = Vec::new();
        let mut spec = CohortSpec::load(&inherited(source, &mut lineage)?, overrides)?;
        args.replace_paths(&mut spec);
        spec.split.settle();

        let mut problems = Problems::default();
        for (key, path) in spec.paths_mut() {
            let from_flag = args.gives(key) || overrides.iter().any(|change| change.sets(key));
            let owner = lineage.iter().find(|source| source.document.has(key)).filter(|_| !from_flag);
            let home = owner.map_or_else(Home::working_directory, |source| source.home.clone());
            if let Some(found) = problems.collect(home.locate(path, store).and_then(files::expand_wildcard)) {
                *path = found;
            }
        }
        let name = spec.name.clone().map_or_else(|| source.stem.clone(), |name| name.0);
        problems.or(Self { name, spec, file: source.file.clone() })
    }

    /// Converts what `store` does not hold yet, and checks everything.
    pub fn survey(&self, purpose: Purpose, store: &Path) -> Result<Survey> {
        let store = FeatureStore::open(store).map_err(|error| files::unwritable(store, error))?;
        let (progress, [unpacked, read]) = (Progress::new("Reading features"), [0, 0].map(AtomicUsize::new));
        let mut survey = Survey::take(&self.spec, purpose, &store, &|total| match total {
            Some(total) => {
                let done = read.fetch_add(1, Ordering::Relaxed) + 1;
                progress.update(done as f64 / total as f64, &format!("{done} of {total} slides"));
            }
            None => progress.count(&format!("{} slides so far", unpacked.fetch_add(1, Ordering::Relaxed) + 1)),
        });
        let is_absent = self
            .spec
            .clone()
            .paths_mut()
            .iter()
            .any(|(key, path)| !["slides", "annotations"].contains(key) && !path.exists());
        if let (Some(obtain), Some(last), true) = (&self.spec.obtain, survey.problems.0.last_mut(), is_absent) {
            last.hint = Some(obtain.trim().to_owned());
        }
        Ok(survey)
    }
}

/// The source's keys over those of the cohorts that it extends. `lineage` gets each of them, the nearest first.
fn inherited(source: &Source, lineage: &mut Vec<Source>) -> Result<Document> {
    lineage.push(source.clone());
    let Some(base) = source.document.value["extends"].as_str() else { return Ok(source.document.clone()) };
    if lineage.len() > EXTENDS_LIMIT {
        return Err(
            Problem::new(format!("the cohort `{base}` extends itself, or more than {EXTENDS_LIMIT} others")).into()
        );
    }
    let base = inherited(&source.home.find(Kind::Cohort, base)?, lineage)?;
    // Checked on its own first, so that a fault in it is blamed on its own file.
    CohortSpec::load(&base, &[])?;
    Ok(CohortSpec::inherit(source.document.clone(), &base))
}

/// A cohort with every default, named after its features or, if that says nothing, the folder above.
/// The flags supply its paths.
fn new_cohort(features: &Path) -> Result<Source> {
    let features = absolute(features);
    let features = if features.is_file() { features.with_extension("") } else { features };
    let mut names = features.iter().rev().map(|name| name.to_string_lossy().into_owned());
    let name = names.find(|name| !["features", "feats", "pt_files", "h5_files", "npy_files"].contains(&name.as_str()));
    Ok(Source {
        document: Document::new("the command line".into(), "{features: ''}".into())?,
        file: None,
        stem: name.filter(|name| check_folder_name(name).is_ok()).unwrap_or_else(|| "cohort".into()),
        home: Home::working_directory(),
    })
}
