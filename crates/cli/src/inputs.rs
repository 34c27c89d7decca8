//! The command line and its YAML files, resolved to one checked description of what to run.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use milbench_core::{
    checksum,
    problem::{Problem, Problems, Result, list, read_bytes, suggest},
    spec::{DatasetRef, ExperimentSpec, Fault, Figure, Override, Row, TableLayout, check_folder_name, resolve_rows},
};
use milbench_data::has_feature_files;
use milbench_nn::models::Registry;
use serde::{Deserialize, Serialize};

use crate::{
    args::RunArgs,
    builtin::{Home, Kind, Source},
    cohort::ChosenCohort,
    files::absolute,
    provenance::Checksums,
    replay, say,
};

const MODULE_LIMIT_MB: u64 = 4096;

#[derive(Clone, Serialize, Deserialize)]
pub struct Inputs {
    /// Each once, however many experiments use it.
    pub cohorts: Vec<ChosenCohort>,
    pub experiments: Vec<Experiment>,
    /// The flags that changed the experiments.
    pub changes: Vec<String>,
    /// What an experiment that is run again must find in its inputs.
    pub expected: Option<Checksums>,
    /// For each run, if they are given.
    pub threads: Option<usize>,
}

/// An experiment's keys, other than its cohorts and its methods.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outline {
    pub note: Option<String>,
    pub seeds: Vec<u64>,
    pub timing: bool,
    pub table: TableLayout,
    pub figures: Vec<Figure>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Experiment {
    pub name: String,
    pub spec: Outline,
    /// `None` for a built-in.
    pub file: Option<PathBuf>,
    pub parts: Vec<Part>,
    /// Cohorts that it names, and that are left out because they have yet to be obtained.
    pub absent: Vec<String>,
    /// For the table that spans the parts, if there are several.
    pub joint_folder: Option<PathBuf>,
}

/// An experiment on one cohort.
#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    /// Its place in [`Inputs::cohorts`].
    pub cohort: usize,
    pub rows: Vec<Row>,
    /// A row's name. If `--only` leaves that row out, the first takes its place.
    pub reference: String,
    /// How many variants there are before `--only`.
    pub all_variants: usize,
    /// `<experiment>/<cohort>`, under `results/` and `plots/`.
    pub folder: PathBuf,
}

impl Inputs {
    pub fn resolve(args: &RunArgs) -> Result<Self> {
        let mut inputs = if replay::is_record(&args.spec) { replay::inputs(args)? } else { Self::from_specs(args)? };
        // Nodes differ in their cores, and a run's last digits must not.
        inputs.threads = inputs.threads.or((args.cluster.slurm || args.cluster.shard.is_some()).then_some(1));
        inputs.keep_only(&args.only)?;
        Ok(inputs)
    }

    fn from_specs(args: &RunArgs) -> Result<Self> {
        let overrides = args.data.overrides()?;
        let changes = |show: fn(&Path) -> PathBuf| -> Vec<String> {
            let paths = args.data.paths().map(|(flag, _, path)| format!("{flag} {}", show(path).display()));
            let only = args.only.iter().map(|name| format!("--only {name:?}"));
            paths.chain(overrides.iter().map(Override::to_string)).chain(only).collect()
        };
        let inputs = Self {
            cohorts: Vec::new(),
            experiments: Vec::new(),
            changes: changes(Path::to_owned),
            expected: None,
            threads: args.threads,
        };
        let mut resolver = Resolver {
            args,
            overrides: &overrides,
            changes: changes(absolute),
            inputs,
            unused: None,
            said: HashSet::new(),
        };
        resolver.add(&Home::working_directory().find(Kind::Experiment, &args.spec)?, true)?;
        let Resolver { inputs, unused, .. } = resolver;
        Problems(unused.into_iter().flatten().map(|(_, problem)| problem).collect()).or(inputs)
    }

    /// Each part that runs on the cohort, with its experiment's place.
    pub fn parts_of(&self, cohort: usize) -> impl Iterator<Item = (usize, &Part)> {
        let experiments = self.experiments.iter().enumerate();
        let parts = experiments.flat_map(|(index, experiment)| experiment.parts.iter().map(move |part| (index, part)));
        parts.filter(move |(_, part)| part.cohort == cohort)
    }

    fn keep_only(&mut self, wanted: &[String]) -> Result<()> {
        let rows = || self.experiments.iter().flat_map(|experiment| &experiment.parts[0].rows);
        let names: Vec<&str> = rows().map(|row| row.name.as_str()).collect();
        let unknown = wanted.iter().filter(|name| !rows().any(|row| row.is_called(name)));
        let refuse = |name: &String| Problem::new(format!("--only {name}: no such method")).hint(suggest(name, &names));
        Problems(unknown.map(refuse).collect()).or(())?;
        for part in self.experiments.iter_mut().flat_map(|experiment| &mut experiment.parts) {
            part.rows.retain(|row| wanted.is_empty() || wanted.iter().any(|name| row.is_called(name)));
        }
        self.experiments.retain(|experiment| !experiment.parts[0].rows.is_empty());
        Ok(())
    }
}

struct Resolver<'a> {
    args: &'a RunArgs,
    overrides: &'a [Override],
    /// With absolute paths, to tell trials apart.
    changes: Vec<String>,
    inputs: Inputs,
    /// The overrides that no experiment has used so far.
    unused: Option<Vec<(String, Problem)>>,
    /// Cohorts that have been said to be absent.
    said: HashSet<String>,
}

impl Resolver<'_> {
    fn add(&mut self, source: &Source, may_include: bool) -> Result<()> {
        let spec = ExperimentSpec::load(&source.document, self.overrides)?;
        let refuse = |key: &str, reason: String| Err(source.document.blame(Fault::new(&[key], reason)).into());
        if !spec.experiments.is_empty() {
            if !may_include {
                return refuse("experiments", "cannot be used in an experiment that another lists".into());
            }
            return spec
                .experiments
                .iter()
                .try_for_each(|name| self.add(&source.home.find(Kind::Experiment, name)?, false));
        }
        let name = spec.name.clone().map_or_else(|| source.stem.clone(), |name| name.0);
        check_folder_name(&name).map_err(Problem::new)?;
        if self.inputs.experiments.iter().any(|other| other.name == name) {
            return refuse("name", format!("another of the experiments is called `{name}` too"));
        }
        let (cohorts, absent) = self.choose_cohorts(&spec, source)?;
        let names: Vec<String> = cohorts.iter().map(|cohort| cohort.name.clone()).collect();
        if names.iter().collect::<HashSet<_>>().len() < names.len() {
            return refuse("datasets", format!("the cohorts {} need a different `name` each", list(&names)));
        }

        let mut parts = Vec::new();
        for mut cohort in cohorts {
            self.args.images.apply(&mut cohort.spec)?;
            let mut resolved = resolve_rows(&spec, &source.document, &cohort.spec, self.overrides, &Registry)?;
            let is_unused = |(key, _): &(String, _)| resolved.unused.iter().any(|(other, _)| other == key);
            self.unused.get_or_insert_with(|| resolved.unused.clone()).retain(is_unused);
            let folder = Path::new(&name).join(self.results_folder(&cohort.name, names.len() > 1)?);
            let known = &mut self.inputs.cohorts;
            let place = known.iter().position(|other| *other == cohort).unwrap_or(known.len());
            known.extend((place == known.len()).then_some(cohort));
            for row in &mut resolved.rows {
                let from_flag =
                    row.predictions.is_none() && self.overrides.iter().any(|change| change.sets("options.file"));
                let home = if from_flag { &Home::working_directory() } else { &source.home };
                row.move_files(|file| home.locate(file, &self.args.store()))?;
                for settings in row.variants.iter_mut().map(|variant| &mut variant.settings) {
                    if let Some(bytes) = settings.file().map(|file| read_bytes(file, MODULE_LIMIT_MB)) {
                        settings.options["checksum"] = checksum::of(&[&bytes?]).into();
                    }
                }
            }
            let all_variants = resolved.rows.iter().map(|row| row.variants.len()).sum();
            parts.push(Part {
                cohort: place,
                rows: resolved.rows,
                reference: resolved.reference,
                all_variants,
                folder,
            });
        }
        let joined = Some(names.join("+")).filter(|joined| joined.len() <= 150);
        let joined =
            joined.unwrap_or_else(|| format!("{}-cohorts-{}", names.len(), &crate::identity::digest(&names)[..8]));
        let joint_folder = (parts.len() > 1).then(|| self.results_folder(&joined, false)).transpose()?;
        let joint_folder = joint_folder.map(|folder| Path::new(&name).join(folder));
        let ExperimentSpec { note, seeds, timing, table, figures, .. } = spec;
        let spec = Outline { note, seeds, timing, table, figures };
        self.inputs.experiments.push(Experiment { name, spec, file: source.file.clone(), parts, absent, joint_folder });
        Ok(())
    }

    /// The cohorts to run on, and the names of those that are left out.
    fn choose_cohorts(&mut self, spec: &ExperimentSpec, source: &Source) -> Result<(Vec<ChosenCohort>, Vec<String>)> {
        let (Self { args, overrides, .. }, store) = (&*self, self.args.store());
        if args.dataset.len() > 1 && args.data.paths().next().is_some() {
            return Err(Problem::new(
                "--features, --labels and --splits change one cohort, but --dataset names several",
            )
            .into());
        }
        let named = args.dataset.iter().map(|name| Some(name.as_str())).chain(args.dataset.is_empty().then_some(None));
        let from_flags = named.map(|name| ChosenCohort::from_flags(name, &args.data, overrides, &store));
        if let Some(cohorts) = from_flags.collect::<Result<Option<Vec<_>>>>()? {
            return Ok((cohorts, Vec::new()));
        }

        let load = |source: &Source| ChosenCohort::load(source, &args.data, overrides, &store);
        let own = |dataset: &DatasetRef, path: &[&str]| match dataset {
            DatasetRef::Named(name) => load(&source.home.find(Kind::Cohort, name)?),
            DatasetRef::Inline(_) => load(&Source { document: source.document.part(path), ..source.clone() }),
        };
        let several =
            spec.datasets.iter().enumerate().map(|(index, dataset)| own(dataset, &["datasets", &index.to_string()]));
        let cohorts =
            spec.dataset.iter().map(|dataset| own(dataset, &["dataset"])).chain(several).collect::<Result<Vec<_>>>()?;
        if cohorts.is_empty() {
            let hint = "give it a `dataset`, or pass --dataset, or --features and --labels";
            return Err(Problem::new(format!("{} names no cohort", args.spec)).hint(hint).into());
        }
        let Some(fallback) = &spec.fallback else { return Ok((cohorts, Vec::new())) };
        // Only a cohort that has to be obtained may be absent. Any other missing folder is a mistyped path.
        let is_absent =
            |cohort: &ChosenCohort| cohort.spec.obtain.is_some() && !has_feature_files(&cohort.spec.features);
        let (absent, mut present): (Vec<_>, Vec<_>) = cohorts.into_iter().partition(is_absent);
        let falls_back = present.is_empty();
        if falls_back {
            present.push(load(&source.home.find(Kind::Cohort, fallback)?)?);
        }
        let names: Vec<&str> = present.iter().map(|cohort| cohort.name.as_str()).collect();
        for ChosenCohort { name, spec, .. } in absent.iter().filter(|cohort| self.said.insert(cohort.name.clone())) {
            let obtain = spec.obtain.as_deref().unwrap_or_default().trim();
            say!("{name} has no features in {}, so this runs on {}. {obtain}", spec.features.display(), list(&names));
        }
        Ok((present, absent.into_iter().filter(|_| !falls_back).map(|cohort| cohort.name).collect()))
    }

    /// A trial never replaces the real table: changes give the folder a suffix that follows from them.
    fn results_folder(&self, cohort: &str, is_one_of_several: bool) -> Result<String> {
        let Self { args, changes, .. } = self;
        let is_new_cohort = args.dataset.is_empty() && args.data.features.is_some();
        let folder = match &args.name {
            Some(name) if is_one_of_several => format!("{cohort}-{name}"),
            Some(name) if name == cohort && !changes.is_empty() && !is_new_cohort => {
                let message = format!("--name {name}: that folder is for the unchanged experiment");
                return Err(Problem::new(message).hint("choose another name for a run that flags have changed").into());
            }
            Some(name) => name.clone(),
            None if changes.is_empty() => cohort.to_owned(),
            None => format!("{cohort}-{}", &blake3::hash(changes.join("\n").as_bytes()).to_hex()[..8]),
        };
        check_folder_name(&folder).map_err(Problem::new)?;
        Ok(folder)
    }
}
