//! `milbench run`: check everything, train what the store lacks, then print and write the results.

use std::{collections::BTreeMap, path::Path, process::ExitCode, time::Instant};

use anyhow::Result;
use milbench_core::{
    problem::{self, Problems},
    spec::Figure,
    store::RunStore,
};
use milbench_data::{Cohort, Purpose};
use milbench_nn::device::{Device, Request, no_gpu_hint};
use milbench_report::Results;

use crate::{
    args::RunArgs,
    census, claims, files,
    forecast::Forecast,
    heatmap,
    inputs::Inputs,
    output::{self, Destination, FromCohort},
    plan::Plan,
    print,
    progress::duration,
    provenance, replay, say,
    sweep::Sweep,
};

pub fn run(args: &RunArgs) -> Result<ExitCode> {
    let start = Instant::now();
    let devices = args.device.resolve()?;
    if args.device == Request::Auto && devices == [Device::Cpu] && Path::new("/dev/nvidiactl").exists() {
        say!("This machine has an NVIDIA driver, but libtorch sees no GPU: {}.", no_gpu_hint());
    }
    let (inputs, store) = (Inputs::resolve(args)?, RunStore(args.store()));
    check_destinations(args, &inputs)?;
    let cohorts = survey(&inputs, &store)?;
    let plans = cohorts.iter().map(|(place, cohort)| Plan::new(&inputs, *place, cohort, &store, args.with_weights));
    let plans = plans.collect::<problem::Result<Vec<_>>>()?;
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
        return Ok(ExitCode::SUCCESS);
    }
    for plan in &plans {
        say!("{}", Forecast::new(plan, &store).summary());
        for (_, part, table) in &plan.tables {
            claims::note(&store, &Destination::under(&args.out(), &part.folder).results, std::slice::from_ref(table))
                .map_err(|error| Problems::from(files::unwritable(&store.0, error)))?;
        }
    }

    let (mut finished, mut any_failed) = (vec![BTreeMap::new(); inputs.experiments.len()], false);
    for plan in &plans {
        let mut sweep = Sweep::new(args, &devices, plan, &store);
        sweep.train()?;
        for (index, part, table) in &plan.tables {
            let (experiment, mut table) = (&inputs.experiments[*index], table.clone());
            sweep.fill(&mut table, experiment.spec.timing, args.retime)?;
            any_failed |= table.any_failed();
            let record = provenance::file(plan, experiment, part, &table, &args.out(), &store);
            let heatmaps = table
                .figures
                .contains(&Figure::Heatmaps)
                .then(|| heatmap::figure::draw(&table, plan.cohort, &plan.chosen.spec, &store, devices[0]));
            let (heatmaps, undrawn) =
                heatmaps.transpose().map_or_else(|error| (None, Some(error)), |files| (files, None));
            any_failed |= undrawn.inspect(|error| say!("error: {error:#}")).is_some();
            let deliver = |folder: &Path, parts: &[Results], record| {
                if parts.len() == experiment.parts.len() {
                    print(&milbench_report::text(parts));
                }
                output::write(&Destination::under(&args.out(), folder), &store, parts, record)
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
    let again = if any_failed { " Something failed; the same command tries it again." } else { "" };
    say!("Done after {}.{again}", duration(start.elapsed().as_secs_f64()));
    Ok(if any_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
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
