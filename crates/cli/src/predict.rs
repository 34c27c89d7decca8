//! `milbench predict`: a method's ensemble on other slides.

use std::{
    fs,
    path::Path,
    process::ExitCode,
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::{Context, Result};
use milbench_core::{
    atomic,
    problem::{self, Note, Problem, Problems, count, list, plain},
    spec::{Allow, CohortSpec, Grouping, Override, Scope, Text, Texts},
    store,
    task::{Prediction, mean_predictions},
};
use milbench_data::{Cohort, Purpose};
use milbench_nn::{Bags, device::Device};
use milbench_report::{External, PREDICTIONS_HEADER};
use rayon::prelude::*;

use crate::{
    args::{DataArgs, PredictArgs},
    census,
    cohort::ChosenCohort,
    compute,
    ensemble::{self, Ensemble},
    files, print,
    progress::Progress,
    say, table,
};

/// Each epoch's model passes over a batch of bags, which should stay in memory meanwhile.
const BATCH_BYTES: u64 = 256 << 20;

pub fn predict(args: &PredictArgs) -> Result<ExitCode> {
    let (device, metrics_file) = (args.device.resolve()?[0], args.output.with_extension("metrics.csv"));
    check_replaceable(&args.output, PREDICTIONS_HEADER)?;
    check_replaceable(&metrics_file, "metric,slides,")?;
    let (ensemble, store) = Ensemble::open(&args.model.results, args.model.method.as_deref(), args.store.as_ref())?;
    let reference = args.reference.as_deref().map(|name| open_reference(name, args, &ensemble)).transpose()?;
    let ensembles = Vec::from_iter([&ensemble].into_iter().chain(&reference));

    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let store = store.map(|store| store.0).or(args.store.clone()).filter(|store| files::check_writable(store).is_ok());
    let store = store.as_deref().unwrap_or(scratch.path());
    let chosen = choose_cohort(args, &ensemble, store)?;
    let cohort = census::announced(&chosen.name, chosen.survey(Purpose::Prediction { dim: ensemble.dim }, store)?)?;
    ensembles.iter().try_for_each(|ensemble| {
        ensemble::check_width(&cohort, &ensemble.method, ensemble.dim, ensemble.encoder.as_ref())
    })?;

    let (slides, has_labels) = (table::slides(&cohort), cohort.labelling.is_some());
    if reference.is_some() && !has_labels {
        return Err(Problems::from(Problem::new("--reference needs labels to compare on")).into());
    }
    let in_training =
        Vec::from_iter(slides.iter().map(|slide| ensembles.iter().find_map(|ensemble| ensemble.knows(slide))));
    let keeps_known = chosen.spec.allow.contains(&Allow::Leaks);
    let findings = Vec::from_iter(
        overlaps(&cohort, &in_training, keeps_known)
            .chain(ensemble::other_encoder(&cohort, ensemble.encoder.as_ref()).map(Note::new)),
    );
    findings.iter().for_each(|note| say!("{}", note.render("note", false).trim_end()));

    let epochs = args.epochs.unwrap_or(usize::MAX);
    let methods =
        ensembles.iter().map(|ensemble| Ok((ensemble.method.clone(), predictions(ensemble, &cohort, device, epochs)?)));
    let described =
        ensembles.iter().flat_map(|ensemble| [describe(ensemble, epochs)].into_iter().chain(ensemble.caveats.clone()));
    let mut notes =
        Vec::from_iter(described.chain(findings.iter().chain(&cohort.notes).map(|note| format!("{note}."))));
    let mut said = std::collections::HashSet::new();
    notes.retain(|note| said.insert(note.clone()));
    let external = External {
        cohort: &chosen.name,
        task: &ensemble.task,
        scored: (0..slides.len())
            .filter(|&slide| has_labels && (keeps_known || in_training[slide].is_none()))
            .collect(),
        methods: methods.collect::<Result<_>>()?,
        slides,
        has_labels,
        in_training,
        notes,
    };

    let write = |path: &Path, bytes: &[u8]| {
        atomic::write(&files::absolute(path), &[bytes]).with_context(|| format!("cannot write {}", path.display()))
    };
    write(&args.output, &external.predictions()?)?;
    match external.metrics()? {
        Some((text, csv)) => {
            print(&text);
            write(&metrics_file, &csv)?;
            say!("Wrote {} and {}.", args.output.display(), metrics_file.display());
        }
        None => {
            store::remove(&metrics_file)?;
            ensemble.caveats.iter().for_each(|caveat| say!("{}", plain(caveat)));
            say!("{} Wrote {}.", plain(&describe(&ensemble, epochs)), args.output.display());
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Only this command's own earlier output is replaced, and never a label table that was named by mistake.
fn check_replaceable(path: &Path, header: &str) -> problem::Result<()> {
    if fs::metadata(path).is_ok_and(|about| about.len() > 0 || !about.is_file()) && !files::starts_with(path, header) {
        let problem = Problem::in_file(path, "exists, and is no earlier output of `milbench predict`");
        return Err(problem.hint("name another file with --output").into());
    }
    files::check_writable(files::absolute(path).parent().unwrap_or(path))
}

fn open_reference(name: &str, args: &PredictArgs, own: &Ensemble) -> problem::Result<Ensemble> {
    let (folder, method) = if ensemble::is_export(name.as_ref()) {
        (name.as_ref(), None)
    } else {
        (args.model.results.as_path(), Some(name))
    };
    let (mut reference, _) = Ensemble::open(folder, method, args.store.as_ref())?;
    if method.is_none() {
        reference.method = format!("{} in {name}", reference.method);
    }
    if (&reference.task, reference.bag_of) != (&own.task, own.bag_of) {
        return Err(
            Problem::new(format!("--reference {name}: it was trained for other classes, or on other bags")).into()
        );
    }
    Ok(reference)
}

fn choose_cohort(args: &PredictArgs, ensemble: &Ensemble, store: &Path) -> problem::Result<ChosenCohort> {
    let data = DataArgs {
        features: args.features.clone(),
        labels: args.labels.clone(),
        set: args.set.clone(),
        ..DataArgs::default()
    };
    let overrides = data.overrides()?;
    let is_fixed = |change: &&Override| ["bag", "standardize", "width", "positive"].iter().any(|key| change.sets(key));
    if let Some(change) = overrides.iter().find(|change| change.scope != Scope::Cohort || is_fixed(change)) {
        return Err(Problem::new(format!("{change}: that was settled when the models were trained")).into());
    }
    let mut chosen =
        ChosenCohort::from_flags(args.dataset.as_deref(), &data, &overrides, store)?.expect("clap requires a cohort");
    adopt(&mut chosen.spec, ensemble)?;
    Ok(chosen)
}

/// Makes the cohort's classes the model's, in the model's order. Its own `classes` may say what its labels mean.
fn adopt(spec: &mut CohortSpec, Ensemble { task, covers, label_column, bag_of, .. }: &Ensemble) -> problem::Result<()> {
    if let Some(class) = spec.classes.keys().find(|class| !task.classes.contains(&class.0)) {
        let problem = Problem::new(format!("`classes` has `{}`, which the model does not predict", class.0));
        return Err(problem.hint(format!("its classes are {}", list(&task.classes))).into());
    }
    let (given, is_label) = (std::mem::take(&mut spec.classes), |name: &String| {
        covers.iter().flatten().any(|label| label.eq_ignore_ascii_case(name))
    });
    for (place, class) in task.classes.iter().enumerate() {
        let name = Text(class.clone());
        let trained =
            covers.get(place).into_iter().flatten().chain([class].into_iter().filter(|class| !is_label(class)));
        let labels = match given.is_empty() {
            true => Texts(trained.cloned().map(Text).collect()),
            false => given.get(&name).cloned().unwrap_or(Texts(Vec::new())),
        };
        spec.classes.insert(name, labels);
    }
    spec.columns.label = spec.columns.label.take().or(label_column.clone().map(Text));
    (spec.bag, spec.positive, spec.split.group, spec.split.files) = (*bag_of, None, Grouping::Patient, None);
    spec.split.test.clear();
    Ok(())
}

fn overlaps<'a>(
    cohort: &'a Cohort,
    in_training: &'a [Option<&str>],
    are_kept: bool,
) -> impl Iterator<Item = Note> + 'a {
    let kinds = [
        ("features", "the features of a training slide"),
        ("slide", "the name of a training slide"),
        ("patient", "a patient who was in training"),
    ];
    kinds.into_iter().filter_map(move |(kind, what)| {
        let slides = cohort.slides.iter().zip(in_training).filter(|(_, known)| **known == Some(kind));
        let slides = Vec::from_iter(slides.map(|(slide, _)| {
            if kind == "patient" { format!("{} ({})", slide.id, slide.patient) } else { slide.id.clone() }
        }));
        let is_scored = cohort.labelling.is_some();
        let fate = match (is_scored, are_kept) {
            (false, _) => "Seen in training",
            (true, true) => "Leak, as allowed",
            (true, false) => "Predicted, but left out of the metrics",
        };
        let note = Note::new(format!("{fate}: {} with {what}", count(slides.len(), cohort.bag_of.noun())));
        let note = if is_scored && !are_kept {
            note.hint(
                "to score them too, as when two cohorts merely number their slides alike, add --set 'allow=[leaks]'",
            )
        } else {
            note
        };
        (!slides.is_empty()).then(|| note.listing(slides))
    })
}

fn describe(ensemble: &Ensemble, most_epochs: usize) -> String {
    let epochs = ensemble.runs.iter().map(|run| (run.settings.train.selected_epochs() as usize).min(most_epochs));
    let (models, runs) = (count(epochs.sum(), "model"), count(ensemble.runs.len(), "run"));
    format!("{} averages the probabilities of {models} from {runs} on {}.", ensemble.method, ensemble.cohort)
}

/// A thread takes one run and one batch of bags at a time.
fn predictions(ensemble: &Ensemble, cohort: &Cohort, device: Device, epochs: usize) -> Result<Vec<Prediction>> {
    let bags = Vec::from_iter(cohort.slides.iter().map(|slide| (slide.id.clone(), slide.features.bag.clone())));
    let (pool, bytes) = (compute::pool(device, cohort)?, bags.iter().map(|(_, bag)| bag.bytes()).sum::<u64>());
    let batch_bytes = (bytes / pool.current_num_threads().div_ceil(ensemble.runs.len()) as u64).min(BATCH_BYTES);
    let mut filled = 0;
    let batches = Vec::from_iter(bags.split_inclusive(|(_, bag)| {
        filled = if filled >= batch_bytes { 0 } else { filled } + bag.bytes();
        filled >= batch_bytes
    }));

    let jobs = Vec::from_iter(batches.iter().flat_map(|&batch| ensemble.runs.iter().map(move |run| (batch, run))));
    let (progress, done) = (Progress::new("Predicting"), AtomicUsize::new(0));
    let each = jobs.par_iter().with_max_len(1).map(|&(batch, run)| {
        let predicted = run.predict(&ensemble.task, &Bags::open(batch, device, u64::MAX)?, epochs)?;
        progress
            .update((done.fetch_add(1, Ordering::Relaxed) + 1) as f64 / jobs.len() as f64, &plain(&ensemble.method));
        Ok(predicted)
    });
    let each: Vec<Vec<Prediction>> = pool.install(|| each.collect::<Result<_>>())?;
    Ok(each.chunks(ensemble.runs.len()).flat_map(mean_predictions).collect())
}
