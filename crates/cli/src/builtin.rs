//! Specs by name or by path. The built-in ones are the files under `experiments/`, embedded.

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
};

use include_dir::{Dir, DirEntry, include_dir};
use milbench_core::{
    atomic,
    problem::{Problem, Result, suggest},
    spec::Document,
};

use crate::files;

static EXPERIMENTS: Dir = include_dir!("$CARGO_MANIFEST_DIR/experiments");

/// The store's folder for bundled data.
pub const BUNDLED: &str = "bundled";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    Experiment,
    Cohort,
}

/// The folder that a spec's paths are relative to.
#[derive(Clone)]
pub enum Home {
    OnDisk(PathBuf),
    /// Under `experiments/`.
    BuiltIn(PathBuf),
}

#[derive(Clone)]
pub struct Source {
    pub document: Document,
    /// `None` for a built-in.
    pub file: Option<PathBuf>,
    /// The file's name without its extension.
    pub stem: String,
    pub home: Home,
}

impl Home {
    pub fn working_directory() -> Self {
        Self::OnDisk(PathBuf::new())
    }

    /// A file of that name, or else a built-in.
    pub fn find(&self, kind: Kind, name: &str) -> Result<Source> {
        let source = |path: &Path, document, file: Option<PathBuf>| {
            let folder = path.parent().map(Path::to_owned).unwrap_or_default();
            let home = if file.is_some() { Self::OnDisk(folder) } else { Self::BuiltIn(folder) };
            Source { document, file, stem: path.file_stem().unwrap_or_default().to_string_lossy().into_owned(), home }
        };
        let mut path = PathBuf::from(name);
        if let Self::OnDisk(folder) = self {
            path = folder.join(name);
            if path.is_file() {
                return Ok(source(&path, Document::read(&path)?, Some(path.clone())));
            }
        }
        let (folder, noun) = match kind {
            Kind::Experiment => (Some(&EXPERIMENTS), "experiment"),
            Kind::Cohort => (EXPERIMENTS.get_dir("datasets"), "cohort"),
        };
        let specs = folder.into_iter().flat_map(Dir::files);
        let specs: Vec<_> =
            specs.filter_map(|file| Some((file.path().file_name()?.to_str()?.strip_suffix(".yaml")?, file))).collect();
        let Some((_, file)) = specs.iter().find(|(known, _)| *known == name) else {
            let names: Vec<&str> = specs.iter().map(|&(known, _)| known).collect();
            let problem = Problem::in_file(&path, format!("no such file, and no built-in {noun} of that name"));
            return Err(problem.hint(suggest(name, &names)).into());
        };
        let text = String::from_utf8_lossy(file.contents()).into_owned();
        Ok(source(file.path(), Document::new(format!("experiments/{}", file.path().display()), text)?, None))
    }

    /// Where a path in a spec points. Bundled data is unpacked into `store`; a built-in's other paths are read
    /// as if `experiments/` were in the working directory.
    pub fn locate(&self, path: &Path, store: &Path) -> Result<PathBuf> {
        match self {
            Self::OnDisk(folder) => Ok(match (path.strip_prefix("~"), std::env::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => folder.join(path),
            }),
            Self::BuiltIn(folder) => match EXPERIMENTS.get_entry(folder.join(path)) {
                Some(entry) => {
                    let root = store.join(BUNDLED);
                    unpack(entry, &root).map_err(|error| files::unwritable(store, error))?;
                    Ok(root.join(entry.path()))
                }
                None => Ok(without_dots(&Path::new("experiments").join(folder).join(path))),
            },
        }
    }
}

/// Leaves files that are already right untouched, so that they are not converted again.
fn unpack(entry: &DirEntry, root: &Path) -> io::Result<()> {
    let path = root.join(entry.path());
    match entry {
        DirEntry::Dir(folder) => folder.entries().iter().try_for_each(|entry| unpack(entry, root)),
        DirEntry::File(file) if fs::read(&path).is_ok_and(|held| held == file.contents()) => Ok(()),
        DirEntry::File(file) => atomic::write(&path, &[file.contents()]),
    }
}

fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut shorter, part| {
        if part != Component::ParentDir || !shorter.pop() {
            shorter.push(part);
        }
        shorter
    })
}
