//! `milbench run`: check everything, train what the store lacks, then print and write the results.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::Path,
    process::ExitCode,
    time::Instant,
};

use anyhow::Result;
use milbench_core::{
    problem::{self, Problems, count},
    spec::Figure,
    store::RunStore,
};
use milbench_data::{Cohort, Purpose};
use milbench_nn::device::{Device, Request, has_driver, no_gpu_hint};
use milbench_report::Results;

use crate::{
    args::{RunArgs, Shard},
    census, claims, files,
    forecast::Forecast,
    heatmap,
    inputs::Inputs,
    output::{self, Destination, FromCohort},
    plan::Plan,
    print,
    progress::duration,
    provenance, replay, say,
    slurm::{self, packing, sweep::Submission},
    sweep::Sweep,
};

pub fn run(args: &RunArgs) -> Result<ExitCode> {
    carry_out(args).inspect_err(|error| {
        let task = args.cluster.submission.as_deref().and_then(Submission::read).zip(args.cluster.shard);
        let reason = error
            .downcast_ref::<Problems>()
            .map_or_else(|| format!("{error:#}"), |problems| problems.0[0].message.clone());
        // The log has it too.
        let _ = task.map(|(submission, shard)| submission.note_refusal(shard, &reason));
    })
}

fn carry_out(args: &RunArgs) -> Result<ExitCode> {
    let start = Instant::now();
    let (cluster, store) = (&args.cluster, RunStore(args.store()));
    let devices = if cluster.submits() { Vec::new() } else { cluster.device(&args.device).resolve()? };
    if cluster.device(&args.device) == Request::Auto && devices == [Device::Cpu] && has_driver() {
        say!("This machine has an NVIDIA driver, but libtorch sees no GPU: {}.", no_gpu_hint());
    }
    let (submission, inputs) = match &cluster.submission {
        Some(folder) => Submission::open(folder).map(|(submission, inputs)| (Some(submission), inputs))?,
        None => (None, Inputs::resolve(args)?),
    };
    check_destinations(args, &inputs)?;
    let cohorts = survey(&inputs, &store)?;
    let plans = cohorts.iter().map(|(place, cohort)| Plan::new(&inputs, *place, cohort, &store, args.with_weights));
    let plans = plans.collect::<problem::Result<Vec<_>>>()?;
    submission.iter().try_for_each(|submission| submission.check(&plans))?;
    for plan in &plans {
        replay::check(inputs.expected.as_ref(), plan)?;
        for (.., table) in plan.tables.iter().filter(|(.., table)| table.figures.contains(&Figure::Heatmaps)) {
            heatmap::figure::choose(table, plan.cohort, &heatmap::scenes::Scenery::new(&plan.chosen.spec)?)?;
        }
    }
    if args.dry_run {
        for mut forecast in plans.iter().map(|plan| Forecast::new(plan, &store)) {
            print(&format!("{}{}\n\n", forecast.by_row(), forecast.summary()));
        }
        if !cluster.submits() {
            return Ok(ExitCode::SUCCESS);
        }
    }
    for plan in plans.iter().filter(|_| submission.is_none() && !args.dry_run && !cluster.print_script) {
        say!("{}", Forecast::new(plan, &store).summary());
        for (_, part, table) in &plan.tables {
            claims::note(&store, &Destination::under(&args.out(), &part.folder).results, std::slice::from_ref(table))
                .map_err(|error| Problems::from(files::unwritable(&store.0, error)))?;
        }
    }

    if cluster.submits() {
        return slurm::sweep::submit(args, &inputs, &plans, &store).map(|()| ExitCode::SUCCESS);
    }
    let any_failed = match cluster.shard {
        Some(shard) => train_shard(args, &devices, &plans, &store, shard, submission)?,
        None => tabulate(args, &devices, &inputs, &plans, &store, submission)?,
    };
    let again = if any_failed { " Something failed; the same command tries it again." } else { "" };
    say!("Done after {}.{again}", duration(start.elapsed().as_secs_f64()));
    Ok(if any_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// A submission's task, or every Nth unit of all the runs, whatever is stored. Says whether any failed.
fn train_shard(
    args: &RunArgs,
    devices: &[Device],
    plans: &[Plan],
    store: &RunStore,
    shard: Shard,
    submission: Option<Submission>,
) -> Result<bool> {
    let own: HashSet<String> = match &submission {
        Some(submission) => submission.runs_of(shard).collect(),
        None => {
            let units =
                packing::units(plans.iter().flat_map(|plan| &plan.runs).map(|run| (run, 0.0))).into_iter().enumerate();
            units.filter(|&(place, _)| shard.has(place)).flat_map(|(_, unit)| unit.runs).collect()
        }
    };
    let mut failures = HashMap::new();
    for plan in plans {
        let mut sweep = Sweep::new(args, devices, plan, store);
        sweep.train(|run| own.contains(&run.id))?;
        failures.extend(std::mem::take(&mut sweep.failures));
    }
    match submission {
        Some(submission) => submission.note_failures(shard, &failures)?,
        None => say!(
            "This shard has {}. When all have ended, the same command without --shard writes the tables.",
            count(own.len(), "run")
        ),
    }
    Ok(!failures.is_empty())
}

/// Trains what is left, unless that was a submission's work, and writes the tables. Says whether anything failed.
fn tabulate(
    args: &RunArgs,
    devices: &[Device],
    inputs: &Inputs,
    plans: &[Plan],
    store: &RunStore,
    submission: Option<Submission>,
) -> Result<bool> {
    let (mut finished, mut any_failed) = (vec![BTreeMap::new(); inputs.experiments.len()], false);
    let reasons = submission.map(|submission| submission.failures());
    for plan in plans {
        let mut sweep = Sweep::new(args, devices, plan, store);
        sweep.train(|_| reasons.is_none())?;
        for (run, reasons) in plan.runs.iter().zip(reasons.iter().cycle()) {
            let reason = reasons.get(&run.id).map_or("its Slurm task ended before it did", String::as_str);
            sweep.failures.insert(run.id.clone(), reason.to_owned());
        }
        for (index, part, table) in &plan.tables {
            let (experiment, mut table) = (&inputs.experiments[*index], table.clone());
            sweep.fill(&mut table, experiment.spec.timing, args.retime)?;
            any_failed |= table.any_failed();
            let record = provenance::file(plan, experiment, part, &table, &args.out(), store);
            let heatmaps = table
                .figures
                .contains(&Figure::Heatmaps)
                .then(|| heatmap::figure::draw(&table, plan.cohort, &plan.chosen.spec, store, devices[0]));
            let (heatmaps, undrawn) =
                heatmaps.transpose().map_or_else(|error| (None, Some(error)), |files| (files, None));
            any_failed |= undrawn.inspect(|error| say!("error: {error:#}")).is_some();
            let deliver = |folder: &Path, parts: &[Results], record| {
                if parts.len() == experiment.parts.len() {
                    print(&milbench_report::text(parts));
                }
                output::write(&Destination::under(&args.out(), folder), store, parts, record)
            };
            deliver(
                &part.folder,
                std::slice::from_ref(&table),
                FromCohort { record: Some(record), heatmaps: heatmaps.unwrap_or_default() },
            )?;

            // The table that spans the cohorts follows the last of them.
            let Some(folder) = &experiment.joint_folder else { continue };
            let parts: &mut BTreeMap<_, Results> = &mut finished[*index];
            parts.insert(experiment.parts.iter().position(|other| other.cohort == part.cohort), table);
            if parts.len() == experiment.parts.len() {
                deliver(folder, &Vec::from_iter(std::mem::take(parts).into_values()), FromCohort::default())?;
            }
        }
    }
    Ok(any_failed)
}

fn check_destinations(args: &RunArgs, inputs: &Inputs) -> problem::Result<()> {
    for experiment in &inputs.experiments {
        let own = experiment.parts.iter().map(|part| (&part.folder, Some(&inputs.cohorts[part.cohort])));
        for (folder, cohort) in own.chain(experiment.joint_folder.iter().map(|folder| (folder, None))) {
            let Destination { results, plots } = Destination::under(&args.out(), folder);
            provenance::check_replaceable(&results, args, inputs, experiment, cohort)?;
            files::check_writable(&results)?;
            files::check_writable(&plots)?;
        }
    }
    Ok(())
}

/// Each cohort that is used, with its place. All are checked before any is trained on.
fn survey(inputs: &Inputs, store: &RunStore) -> problem::Result<Vec<(usize, Cohort)>> {
    let mut problems = Problems::default();
    let used = inputs.cohorts.iter().enumerate().filter(|&(place, _)| inputs.parts_of(place).next().is_some());
    let cohorts = used.filter_map(|(place, chosen)| {
        let cohort =
            chosen.survey(Purpose::Training, &store.0).and_then(|survey| census::announced(&chosen.name, survey));
        Some((place, problems.collect(cohort)?))
    });
    let cohorts = cohorts.collect();
    problems.or(cohorts)
}
