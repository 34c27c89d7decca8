//! `milbench run`: check everything, train, then print and write the results.

use std::{
    io::{self, Write},
    path::Path,
    process::ExitCode,
    sync::atomic::{AtomicUsize, Ordering},
    time::Instant,
};

use anyhow::{Context, Result};
use milbench_core::{
    atomic,
    problem::{self, count},
};
use milbench_data::{Cohort, FeatureStore};
use milbench_nn::device::{Device, Request, no_gpu_hint};
use milbench_report::{File, Results, RowResults, Slide, class_counts};

use crate::{
    args::RunArgs,
    files,
    inputs::Inputs,
    plan::Plan,
    progress::{Progress, duration},
    provenance, say,
    sweep::{Resources, sweep},
};

pub fn run(args: &RunArgs) -> Result<ExitCode> {
    let start = Instant::now();
    let devices = args.device.resolve()?;
    if args.device == Request::Auto && devices == [Device::Cpu] && Path::new("/dev/nvidiactl").exists() {
        say!("This machine has an NVIDIA driver, but libtorch sees no GPU: {}.", no_gpu_hint());
    }
    let inputs = Inputs::resolve(args)?;
    let [results_folder, plots_folder] = ["results", "plots"].map(|kind| args.out().join(kind).join(&inputs.folder));
    if args.name.is_none() {
        provenance::check_same_cohort(&results_folder, &inputs)?;
    }
    files::check_writable(&results_folder)?;
    files::check_writable(&plots_folder)?;
    let cohort = load_cohort(&inputs, &args.store())?;
    let plan = Plan::new(&inputs, &cohort)?;
    let resources = Resources::choose(args, devices, &plan);
    announce(&plan, &resources);

    let results = gather(&plan, &resources, sweep(&plan, &resources)?);
    // The files are written whether or not anyone still reads standard output.
    let _ = io::stdout().write_all(results.text().as_bytes());
    write_all(&results_folder, [results.tables()?, vec![provenance::file(&plan, &resources)?]].concat())?;
    write_all(&plots_folder, results.plots()?)?;
    say!(
        "\nWrote {} and {} after {}.",
        results_folder.display(),
        plots_folder.display(),
        duration(start.elapsed().as_secs_f64())
    );
    Ok(if results.any_failed() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn load_cohort(inputs: &Inputs, store: &Path) -> problem::Result<Cohort> {
    let spec = &inputs.cohort;
    let store = FeatureStore::open(store).map_err(|error| files::unwritable(store, error))?;
    let (progress, done) = (Progress::new("Reading features"), AtomicUsize::new(0));
    let cohort = Cohort::load(spec, &store, &|total| {
        let done = done.fetch_add(1, Ordering::Relaxed) + 1;
        progress.update(done as f64 / total as f64, &format!("{done} of {total} slides"));
    });
    cohort.map_err(|mut problems| {
        if let (Some(obtain), Some(last), false) =
            (&spec.obtain, problems.0.last_mut(), spec.features.exists() && spec.labels.exists())
        {
            last.hint = Some(obtain.trim().to_owned());
        }
        problems
    })
}

fn announce(Plan { inputs, cohort, runs }: &Plan, resources: &Resources) {
    let mut sizes: Vec<usize> = cohort.slides.iter().map(|slide| slide.bag.patches).collect();
    sizes.sort_unstable();
    say!(
        "{}: {} of {}; {}. Bags have {} to {} patches (median {}) of {} features.",
        inputs.cohort_name,
        count(cohort.slides.len(), "slide"),
        count(cohort.patients, "patient"),
        class_counts(&cohort.task, cohort.slides.iter().map(|slide| slide.label)),
        sizes[0],
        sizes[sizes.len() - 1],
        sizes[sizes.len() / 2],
        cohort.dim(),
    );
    say!("Read {}.", cohort.columns);
    cohort.notes.iter().for_each(|note| say!("{note}"));
    if cohort.unused_files > 0 {
        say!("Not used: the features of {} without a labelled row.", count(cohort.unused_files, "slide"));
    }
    let devices: Vec<String> = resources.devices.iter().map(ToString::to_string).collect();
    let (runs, threads) = (count(runs.len(), "run"), count(resources.threads, "thread"));
    say!("{runs} on {}, {} at a time with {threads} each.\n", devices.join(", "), resources.jobs);
}

fn gather(Plan { inputs, cohort, .. }: &Plan, resources: &Resources, rows: Vec<RowResults>) -> Results {
    let slides = cohort.slides.iter().map(|slide| Slide {
        id: slide.id.clone(),
        patient: slide.patient.clone(),
        label: slide.label,
    });
    let width = inputs.cohort.width.get() as usize;
    let stem = (cohort.dim() > width).then(|| {
        format!("The {} features exceed the cohort's width of {width}, so each model has a trained stem; the costs include it.", cohort.dim())
    });
    Results {
        experiment: inputs.experiment_name.clone(),
        cohort: inputs.cohort_name.clone(),
        caveat: inputs.cohort.note.clone(),
        changes: inputs.changes.clone(),
        notes: stem.into_iter().chain(cohort.notes.iter().cloned()).collect(),
        task: cohort.task.clone(),
        slides: slides.collect(),
        folds: cohort.folds.clone(),
        seeds: inputs.seeds.clone(),
        threads: resources.threads,
        rows,
    }
}

fn write_all(folder: &Path, contents: Vec<File>) -> Result<()> {
    contents.iter().try_for_each(|(name, bytes)| {
        let path = folder.join(name);
        atomic::write(&path, &[bytes]).with_context(|| format!("cannot write {}", path.display()))
    })
}
