//! `milbench runs`: what the store holds, and clearing it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use indicatif::DecimalBytes;
use milbench_core::{
    problem::{Problem, Problems, count, plain},
    store::{self, About, RunStore},
};
use milbench_data::FeatureStore;
use milbench_report::Grid;
use rayon::prelude::*;
use walkdir::WalkDir;

use crate::{
    args::{ClearArgs, RunsAction, RunsArgs},
    claims, print, say,
    task::board_folder,
};

/// How many of a row's tables are named.
const USERS_SHOWN: usize = 2;

struct Stored {
    id: String,
    about: Option<About>,
    /// Its folder, and its folder for TensorBoard.
    paths: Vec<PathBuf>,
    bytes: u64,
    weight_bytes: u64,
    has_checkpoint: bool,
    users: BTreeSet<String>,
}

fn size(path: &Path) -> u64 {
    WalkDir::new(path)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.metadata().ok())
        .filter(|about| about.is_file())
        .map(|about| about.len())
        .sum()
}

pub fn runs(args: &RunsArgs) -> Result<ExitCode> {
    let store = RunStore(args.store.clone());
    if !store.0.is_dir() {
        return Err(Problems::from(Problem::in_file(&store.0, "no such store").hint("name it with --store")).into());
    }
    let users = claims::users(&store, matches!(&args.action, Some(RunsAction::Clear(clear)) if clear.unfinished));
    let read = |id: String| {
        let folder = store.run(&id);
        let about: Option<About> = store::read(&folder.about());
        let board = about.iter().map(|about| store.tensorboard().join(board_folder(about, &id)));
        let paths: Vec<PathBuf> = board.chain([folder.0.clone()]).collect();
        let (bytes, weight_bytes) = (paths.iter().map(|path| size(path)).sum(), size(&folder.weights()));
        let (has_checkpoint, users) = (folder.checkpoint().exists(), users.get(&id).cloned().unwrap_or_default());
        Stored { id, about, paths, bytes, weight_bytes, has_checkpoint, users }
    };
    let mut runs: Vec<Stored> = store.ids().into_par_iter().map(read).collect();
    runs.sort_by_cached_key(|run| (run.about.as_ref().map(|about| (about.seed, about.fold)), run.id.clone()));
    match &args.action {
        None => print(&list(&store, &runs, false)),
        Some(RunsAction::List { each }) => print(&list(&store, &runs, *each)),
        Some(RunsAction::Clear(what)) => clear(&store, &runs, what)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list(store: &RunStore, runs: &[Stored], each: bool) -> String {
    let mut groups = BTreeMap::<_, Vec<&Stored>>::new();
    for (index, run) in runs.iter().enumerate() {
        let name = run.about.as_ref().map(|about| format!("{}: {}", about.cohort, about.method));
        groups
            .entry((name.unwrap_or_else(|| "(not begun)".into()), each.then_some(index), &run.users))
            .or_default()
            .push(run);
    }
    let headers =
        ["Cohort and method", if each { "Run" } else { "Runs" }, "Half-trained", "Size", "Of which weights", "Used by"];
    let mut grid = Grid::new(headers);
    for ((name, _, users), runs) in groups {
        let total = |of: fn(&Stored) -> u64| runs.iter().map(|run| of(run)).sum::<u64>();
        let which = match &runs[0].about {
            Some(about) if each => format!("seed {}, fold {}, {}", about.seed, about.fold, runs[0].id),
            _ => runs.len().to_string(),
        };
        let shown = if each { users.len() } else { users.len().min(USERS_SHOWN) };
        let more = (shown < users.len()).then(|| format!("{} more", users.len() - shown));
        let users: Vec<String> = users.iter().take(shown).cloned().chain(more).collect();
        let users = if users.is_empty() { "nothing".into() } else { users.join(", ") };
        let [all, weights] =
            [total(|run| run.bytes), total(|run| run.weight_bytes)].map(|bytes| DecimalBytes(bytes).to_string());
        grid.push([name, which, total(|run| run.has_checkpoint.into()).to_string(), all, weights, users]);
    }
    let sum = |of: fn(&Stored) -> u64| DecimalBytes(runs.iter().map(of).sum());
    format!(
        "{}\n{} take {}: weights {}, and runs that no table uses {}. Converted features take {}.\n",
        grid.aligned(plain),
        count(runs.len(), "run"),
        sum(|run| run.bytes),
        sum(|run| run.weight_bytes),
        sum(|run| if run.users.is_empty() { run.bytes } else { 0 }),
        DecimalBytes(size(&store.0.join("features"))),
    )
}

fn clear(store: &RunStore, runs: &[Stored], what: &ClearArgs) -> Result<()> {
    let remove = |path: &Path| {
        if what.yes { store::remove(path).with_context(|| format!("cannot delete {}", path.display())) } else { Ok(()) }
    };
    let is_meant = |run: &&Stored| {
        (what.weights && run.weight_bytes > 0 || what.unused && !what.weights) && (!what.unused || run.users.is_empty())
    };
    let (mut cleared, mut bytes, mut busy) = (0, 0, 0);
    for run in runs.iter().filter(is_meant) {
        let folder = store.run(&run.id);
        // A full disk must not stop the clearing, so a lock that cannot be made is no obstacle.
        let lock = folder.lock(false);
        if matches!(lock, Ok(None)) {
            busy += 1;
            continue;
        }
        let paths = if what.weights { vec![folder.weights()] } else { run.paths.clone() };
        paths.iter().try_for_each(|path| remove(path))?;
        (cleared, bytes) = (cleared + 1, bytes + if what.weights { run.weight_bytes } else { run.bytes });
    }
    let verb = if what.yes { "Deleted" } else { "Would delete" };
    if what.unused || what.weights {
        let part = if what.weights { "the weights of " } else { "" };
        let noun = if what.unused { "unused run" } else { "run" };
        say!("{verb} {part}{}: {}.", count(cleared, noun), DecimalBytes(bytes));
    }
    if busy > 0 {
        say!("Left {} that a command is working on.", count(busy, "run"));
    }
    if what.features {
        let files = FeatureStore::open(&store.0)?.files()?;
        say!("{verb} the converted features: {}.", DecimalBytes(files.iter().map(|path| size(path)).sum()));
        files.iter().try_for_each(|path| remove(path))?;
    }
    if !what.yes {
        say!("Add --yes to do so.");
    }
    Ok(())
}
