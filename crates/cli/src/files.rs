//! Finding input files, and writing output files.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::Context;
use milbench_core::{
    atomic,
    problem::{Problem, Result},
};
use milbench_report::File;

pub fn unwritable(folder: &Path, error: io::Error) -> Problem {
    Problem::in_file(folder, format!("cannot be written to: {error}"))
        .hint("choose another place with --out, --output or --store")
}

/// Finds out now, not after hours of training, whether `folder` can be made and written to. Leaves nothing behind.
pub fn check_writable(folder: &Path) -> Result<()> {
    let existing = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    tempfile::tempfile_in(existing).map(drop).map_err(|error| unwritable(existing, error).into())
}

/// For a folder that is to hold one command's output and nothing else.
pub fn check_new(folder: &Path) -> Result<()> {
    if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Problem::in_file(folder, "is not empty").hint("name a new folder with --output").into());
    }
    check_writable(folder)
}

/// Whether it is a file that begins so, as a command's own output does.
pub fn starts_with(path: &Path, header: &str) -> bool {
    let mut start = vec![0; header.len()];
    path.is_file()
        && fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == header.as_bytes()
}

pub fn write_all(folder: &Path, contents: Vec<File>) -> anyhow::Result<()> {
    contents.iter().try_for_each(|(name, bytes)| {
        let path = folder.join(name);
        atomic::write(&path, &[bytes]).with_context(|| format!("cannot write {}", path.display()))
    })
}

/// With links resolved as far as the path exists.
pub fn absolute(path: &Path) -> PathBuf {
    let path = std::path::absolute(Path::new(".").join(path)).unwrap_or(path.to_owned());
    let resolved =
        path.ancestors().find_map(|known| Some((known.canonicalize().ok()?, path.strip_prefix(known).ok()?)));
    resolved.map_or(path.clone(), |(known, rest)| known.iter().chain(rest).collect())
}

/// The path from a folder to `to`.
pub fn relative(from: &Path, to: &Path) -> PathBuf {
    let [from, to] = [from, to].map(absolute);
    let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
    std::iter::repeat_n("..".as_ref(), from.iter().count() - shared).chain(to.iter().skip(shared)).collect()
}

/// The same if they lie in one project, so that the project can be moved, and else from the root.
pub fn way(from: &Path, to: &Path) -> PathBuf {
    // Between `runs` and `results/<experiment>/<cohort>`.
    Some(relative(from, to)).filter(|path| path.iter().count() <= 4).unwrap_or_else(|| absolute(to))
}

/// The one file whose name fits `path`'s, in which `*` stands for anything. Downloads carry dates in their names.
pub fn expand_wildcard(path: PathBuf) -> Result<PathBuf> {
    let pattern = path.file_name().unwrap_or_default().to_string_lossy();
    if !pattern.contains('*') || path.exists() {
        return Ok(path);
    }
    let parts: Vec<String> = pattern.split('*').map(regex_lite::escape).collect();
    let Ok(pattern) = regex_lite::Regex::new(&format!("^{}$", parts.join(".*"))) else { return Ok(path) };
    let entries = fs::read_dir(Path::new(".").join(path.with_file_name(""))).into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
    let mut names: Vec<String> = names.filter(|name| !name.starts_with('.') && pattern.is_match(name)).collect();
    names.sort();
    match &names[..] {
        [] => Ok(path),
        [name] => Ok(path.with_file_name(name)),
        _ => Err(Problem::in_file(&path, "fits more than one file").listing(names).hint("keep only one there").into()),
    }
}
