//! `milbench run`: check everything, train, then print and write the results.

use std::{
    io::{self, Write},
    path::Path,
    process::ExitCode,
    time::Instant,
};

use anyhow::Result;
use milbench_core::problem::count;
use milbench_nn::device::{Device, Request, no_gpu_hint};
use milbench_report::{Results, RowResults, Slide};

use crate::{
    args::RunArgs,
    census, files,
    inputs::Inputs,
    plan::Plan,
    progress::duration,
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
    let cohort = census::announced(&inputs.cohort.name, inputs.cohort.survey(&args.store())?)?;
    let plan = Plan::new(&inputs, &cohort)?;
    let resources = Resources::choose(args, devices, &plan);
    announce(&plan, &resources);

    let results = gather(&plan, &resources, sweep(&plan, &resources)?);
    // The files are written whether or not anyone still reads standard output.
    let _ = io::stdout().write_all(results.text().as_bytes());
    files::write_all(&results_folder, [results.tables()?, vec![provenance::file(&plan, &resources)?]].concat())?;
    files::write_all(&plots_folder, results.plots()?)?;
    say!(
        "\nWrote {} and {} after {}.",
        results_folder.display(),
        plots_folder.display(),
        duration(start.elapsed().as_secs_f64())
    );
    Ok(if results.any_failed() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn announce(Plan { runs, .. }: &Plan, resources: &Resources) {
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
    let width = inputs.cohort.spec.width.get() as usize;
    let stem = (cohort.dim() > width).then(|| {
        format!("The {} features exceed the cohort's width of {width}, so each model has a trained stem; the costs include it.", cohort.dim())
    });
    Results {
        experiment: inputs.experiment_name.clone(),
        cohort: inputs.cohort.name.clone(),
        caveat: inputs.cohort.spec.note.clone(),
        changes: inputs.changes.clone(),
        notes: stem.into_iter().chain(cohort.notes.iter().map(|note| format!("{note}."))).collect(),
        bag_of: cohort.bag_of,
        task: cohort.task.clone(),
        slides: slides.collect(),
        folds: cohort.folds.clone(),
        seeds: inputs.seeds.clone(),
        threads: resources.threads,
        rows,
    }
}
