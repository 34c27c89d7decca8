//! Writes a table's folders, and `milbench report`, which writes them again from the store.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use milbench_core::{
    problem::{self, Problem, Problems, count},
    spec::Figure,
    store::{self, RunStore},
};
use milbench_report::{File, Results};
use serde::{Deserialize, Serialize};

use crate::{args::ReportArgs, claims, files, print, provenance, say};

const MANIFEST: &str = "sweep.json";

/// All that a table is drawn from, besides its runs.
#[derive(Serialize, Deserialize)]
pub struct Manifest<'a> {
    /// From the results folder.
    store: PathBuf,
    pub parts: Cow<'a, [Results]>,
}

impl Manifest<'_> {
    pub fn read(results: &Path) -> Option<Self> {
        store::read(&results.join(MANIFEST))
    }
}

pub struct Destination {
    pub results: PathBuf,
    pub plots: PathBuf,
}

impl Destination {
    pub fn under(out: &Path, folder: &Path) -> Self {
        Self { results: out.join("results").join(folder), plots: out.join("plots").join(folder) }
    }

    /// A results folder that has been moved out of `results/<experiment>/` gets its plots inside it.
    fn of_results(results: &Path) -> Self {
        let whole = files::absolute(results);
        let root = whole.ancestors().nth(2).filter(|root| root.ends_with("results"));
        let plots = root.and_then(|root| Some(root.with_file_name("plots").join(whole.strip_prefix(root).ok()?)));
        Self { results: results.to_owned(), plots: plots.unwrap_or_else(|| results.join("plots")) }
    }
}

/// The files that cannot be made from the store alone.
#[derive(Default)]
pub struct FromCohort {
    pub record: Option<File>,
    pub heatmaps: Vec<File>,
}

pub fn write(
    destination: &Destination,
    store: &RunStore,
    parts: &[Results],
    FromCohort { record, heatmaps }: FromCohort,
) -> Result<()> {
    let Destination { results, plots } = destination;
    let manifest = Manifest { store: files::way(results, &store.0), parts: parts.into() };
    let (tables, figures) = rayon::join(|| milbench_report::tables(parts), || milbench_report::plots(parts));
    let mut figures = [figures?, heatmaps].concat();
    // The page keeps the heatmaps of the command that had the cohort.
    let drawn = format!("{}.svg", Figure::Heatmaps.name());
    if parts[0].figures.contains(&Figure::Heatmaps) && figures.iter().all(|(name, _)| *name != drawn) {
        figures.extend(std::fs::read(plots.join(&drawn)).ok().map(|svg| (drawn, svg)));
    }
    let others = [milbench_report::page(parts, &figures), (MANIFEST.into(), store::to_json(&manifest))];
    let tables = tables?.into_iter().chain(record).chain(others);
    let mut optional_tables = milbench_report::optional_tables();
    optional_tables.extend((parts.len() > 1).then(|| provenance::NAME.into()));
    replace(results, tables.collect(), optional_tables)?;
    // A store that is only read from cannot be cleared either.
    let _ = claims::note(store, results, &[]);
    replace(plots, figures, milbench_report::optional_plots(parts))?;
    say!(
        "Wrote {}{}.",
        results.display(),
        if plots.exists() { format!(" and {}", plots.display()) } else { String::new() }
    );
    Ok(())
}

/// Also removes the `optional` files of an earlier layout, which would pass for part of this one.
fn replace(folder: &Path, written: Vec<File>, optional: Vec<String>) -> Result<()> {
    for stale in optional.iter().filter(|&name| written.iter().all(|(own, _)| own != name)) {
        store::remove(&folder.join(stale))?;
    }
    files::write_all(folder, written)
}

/// A results folder's tables, with their runs, and the store that has those.
pub fn open(folder: &Path, store: Option<&PathBuf>) -> problem::Result<(RunStore, Vec<Results>)> {
    let Some(Manifest { store: own, parts }) = Manifest::read(folder) else {
        let problem = Problem::in_file(folder, format!("has no {MANIFEST} that this version of milbench can read"));
        return Err(problem
            .hint("name a folder such as results/table4/ucsb-breast, which `milbench run` has written")
            .into());
    };
    let (store, mut parts) =
        (RunStore(store.cloned().unwrap_or_else(|| files::absolute(&folder.join(own)))), parts.into_owned());
    let lost: usize = parts.iter_mut().map(|part| part.load(&store)).sum();
    if lost > 0 {
        let problem = Problem::in_file(&store.0, format!("lacks {} of {}", count(lost, "run"), folder.display()));
        return Err(problem.hint("give the right store with --store, or train them with `milbench run`").into());
    }
    Ok((store, parts))
}

pub fn report(args: &ReportArgs) -> Result<ExitCode> {
    let mut problems = Problems::default();
    let loaded = args.results.iter().filter_map(|folder| {
        let (store, mut parts) = problems.collect(open(folder, args.store.as_ref()))?;
        parts.iter_mut().for_each(Results::analyse);
        Some((folder, store, parts))
    });
    let loaded = Vec::from_iter(loaded);
    problems.or(())?;
    for (folder, store, parts) in &loaded {
        print(&milbench_report::text(parts));
        write(&Destination::of_results(folder), store, parts, FromCohort::default())?;
    }
    let any_failed = loaded.iter().flat_map(|(.., parts)| parts).any(Results::any_failed);
    Ok(if any_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
