//! `milbench status`: how far the sweeps that were sent to Slurm have got.

use std::process::ExitCode;

use anyhow::Result;
use milbench_core::{problem::plain, store::RunStore};
use milbench_report::Grid;

use super::{queue, sweep::Submission};
use crate::{args::StatusArgs, print, say};

/// Of finished submissions, and of the faults of each.
const SHOWN: usize = 5;

pub fn status(StatusArgs { store }: &StatusArgs) -> Result<ExitCode> {
    let store = RunStore(store.clone());
    let all = Vec::from_iter(
        Submission::all(&store)
            .into_iter()
            .filter(|submission| submission.array.is_some() || submission.tables.is_some()),
    );
    if all.is_empty() {
        say!("Nothing has been submitted from {}.", store.0.display());
        return Ok(ExitCode::SUCCESS);
    }
    let (queue, mut faults) = (queue()?, String::new());
    let mut grid =
        Grid::new(["Experiment", "Job", "Runs", "Done", "In running tasks", "Waiting", "Failed", "Stopped", "Tables"]);
    for (place, submission) in all.iter().enumerate() {
        let tables = queue.iter().find(|queued| Some(&queued.job) == submission.tables.as_ref());
        if tables.is_none() && place + SHOWN < all.len() {
            continue;
        }
        let (failures, mut counts, mut lines) = (submission.failures(), [0; 5], Vec::new());
        for (own, task) in
            submission.tasks.iter().zip(1..).flat_map(|(runs, task)| runs.iter().map(move |own| (own, task)))
        {
            let (is_done, failure) =
                (own.tests.iter().all(|test| store.run(&own.run).test(test).exists()), failures.get(&own.run));
            let state = match submission.queued(&queue, task) {
                _ if is_done => 0,
                Some(queued) => 2 - usize::from(queued.is_running),
                None => 4 - usize::from(failure.is_some()),
            };
            counts[state] += 1;
            let reason = failure.map_or("its task ended first", String::as_str);
            lines.extend((state > 2).then(|| format!("{}: {reason} (train-{task}.log)", own.name)));
        }
        let job = submission.array.clone().or(submission.tables.clone()).unwrap_or_default();
        let tables = tables.map_or("ended", |queued| if queued.is_running { "running" } else { "waiting" });
        let counts = [counts.iter().sum()].into_iter().chain(counts).map(|count: usize| count.to_string());
        grid.push([submission.experiment.clone(), job.clone()].into_iter().chain(counts).chain([tables.to_owned()]));
        faults += &format!("\nJob {job} has its logs in {}.\n", submission.folder.display());
        faults.extend(lines.iter().take(SHOWN).map(|line| format!("- {}\n", plain(line))));
        faults.extend((lines.len() > SHOWN).then(|| format!("- and {} more\n", lines.len() - SHOWN)));
        faults.extend((!lines.is_empty()).then_some("The same command submits what is left.\n"));
    }
    print(&(grid.aligned(plain) + &faults));
    Ok(ExitCode::SUCCESS)
}
