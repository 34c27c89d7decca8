//! Which tables use which runs, so that the others can be cleared.

use std::{
    collections::{BTreeSet, HashMap},
    fs, io,
    path::{Path, PathBuf},
};

use milbench_core::{
    atomic,
    store::{self, RunStore},
};
use serde::{Deserialize, Serialize};

use crate::{files, identity, output::MANIFEST};

#[derive(Serialize, Deserialize)]
struct Claim {
    /// From the store.
    results: PathBuf,
    runs: Vec<String>,
}

fn path(store: &RunStore, results: &Path, extension: &str) -> PathBuf {
    let name = identity::digest(&files::way(&store.0, results).to_string_lossy());
    store.0.join("tables").join(name).with_extension(extension)
}

/// Until the sweep has finished, both its runs and those of the table that it will replace are in use.
pub fn begin(store: &RunStore, results: &Path, runs: Vec<String>) -> io::Result<()> {
    atomic::write(
        &path(store, results, "pending"),
        &[&store::to_json(&Claim { results: files::way(&store.0, results), runs })],
    )
}

pub fn finish(store: &RunStore, results: &Path) -> io::Result<()> {
    match fs::rename(path(store, results, "pending"), path(store, results, "json")) {
        // The same command, run twice at once.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        renamed => renamed,
    }
}

/// For each run, the tables that still exist and use it, and the unfinished sweeps unless they are `given_up`.
pub fn users(store: &RunStore, given_up: bool) -> HashMap<String, BTreeSet<String>> {
    let mut users = HashMap::<String, BTreeSet<String>>::new();
    for path in fs::read_dir(store.0.join("tables")).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let Some(Claim { results, runs }) = store::read(&path) else { continue };
        let is_pending = path.extension().is_some_and(|extension| extension == "pending");
        if if is_pending { !given_up } else { store.0.join(&results).join(MANIFEST).exists() } {
            let name: PathBuf = results.iter().skip(results.iter().count().saturating_sub(2)).collect();
            let name = format!("{}{}", name.display(), if is_pending { " (unfinished)" } else { "" });
            runs.into_iter().for_each(|run| _ = users.entry(run).or_default().insert(name.clone()));
        }
    }
    users
}
