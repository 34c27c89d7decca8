//! Which tables use which runs, so that the others can be cleared.
//!
//! The store remembers where tables were written. What they use is read from the folders themselves.

use std::{
    collections::{BTreeSet, HashMap},
    fs, io,
    path::{Path, PathBuf},
};

use milbench_core::{
    atomic,
    store::{self, RunStore},
};
use milbench_report::Results;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::{files, identity, output::Manifest};

#[derive(Serialize, Deserialize)]
struct Claim {
    /// The results folder from the store, which survives moving both, and from the root, which survives moving the store.
    places: [PathBuf; 2],
    /// The runs of a sweep that has yet to write its folder.
    pending: Vec<String>,
}

fn runs_of(parts: &[Results]) -> impl Iterator<Item = String> {
    parts
        .iter()
        .flat_map(Results::outcomes)
        .flat_map(|outcome| outcome.first_stage.iter().chain([&outcome.run]))
        .cloned()
}

/// Notes that `results` uses the store, and which runs it is `waiting` for.
pub fn note(store: &RunStore, results: &Path, waiting: &[Results]) -> io::Result<()> {
    let places = [files::way(&store.0, results), files::absolute(results)];
    let path = store.0.join("tables").join(identity::digest(&places[0].to_string_lossy())).with_extension("json");
    let places = places.map(|place| place.to_string_lossy().into_owned().into());
    atomic::write(&path, &[&store::to_json(&Claim { places, pending: runs_of(waiting).collect() })])
}

/// For each run, the tables that exist and use it, and the unfinished sweeps unless they are `given_up`.
pub fn users(store: &RunStore, given_up: bool) -> HashMap<String, BTreeSet<String>> {
    let claims = fs::read_dir(store.0.join("tables")).into_iter().flatten().flatten();
    let claims: Vec<Claim> = claims.filter_map(|entry| store::read(&entry.path())).collect();
    let claimed = claims.iter().flat_map(|claim| &claim.places).map(|place| store.0.join(place));
    // Folders that were renamed or copied.
    let nearby = [store.0.join("../results"), "results".into()].map(|root| WalkDir::new(root).max_depth(3));
    let nearby = nearby
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_type().is_dir())
        .map(|entry| entry.into_path());
    let folders: BTreeSet<PathBuf> = claimed.chain(nearby).filter_map(|folder| folder.canonicalize().ok()).collect();

    let name = |folder: &Path| {
        folder.iter().skip(folder.iter().count().saturating_sub(2)).collect::<PathBuf>().display().to_string()
    };
    let written =
        folders.iter().filter_map(|folder| Some((name(folder), runs_of(&Manifest::read(folder)?.parts).collect())));
    let unfinished =
        claims.into_iter().filter(|_| !given_up).map(|claim| (name(&claim.places[1]) + " (unfinished)", claim.pending));
    let mut users = HashMap::<String, BTreeSet<String>>::new();
    for (name, runs) in written.chain(unfinished) {
        runs.into_iter().for_each(|run| _ = users.entry(run).or_default().insert(name.clone()));
    }
    users
}
