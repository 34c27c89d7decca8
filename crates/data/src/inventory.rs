//! The slides that have features: a file for each, or files that hold many.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    path::{Path, PathBuf},
};

use milbench_core::{
    atomic::Unwritable,
    problem::{Problem, Result},
};
use unicode_normalization::UnicodeNormalization;
use walkdir::{DirEntry, WalkDir};

use crate::{
    Purpose, formats,
    names::{Barcode, Names, base_name, slide_id},
    store::{Converted, FeatureStore, Members},
    values::value_key,
};

/// In a folder with more files than this, each is taken to be one slide's without being opened.
const COLLECTION_SEARCH_LIMIT: usize = 64;
/// How Slideflow, slide2vec and TRIDENT name the coordinates that go with a slide.
const COMPANION_SUFFIXES: &[&str] = &[".index", ".coordinates", "_patches"];

/// A file, or one slide inside a file.
pub struct Entry {
    /// The path under the features folder, or the name inside the file, without its extension.
    pub name: String,
    pub path: PathBuf,
    /// Already converted, if the file holds many slides.
    pub member: Option<std::result::Result<Converted, String>>,
}

impl Entry {
    /// The slide's name.
    pub fn base(&self) -> &str {
        if self.member.is_some() { &self.name } else { base_name(&self.name) }
    }

    pub fn place(&self) -> String {
        let path = self.path.display();
        if self.member.is_some() { format!("{path}, slide `{}`", self.name) } else { path.to_string() }
    }
}

pub struct Inventory {
    pub entries: Vec<Entry>,
    names: Names,
    by_barcode: HashMap<String, Vec<usize>>,
    by_folder: HashMap<String, Vec<usize>>,
    /// Files that may have held many slides but could not be read. They matter if slides turn out to be missing.
    pub unreadable: Vec<(PathBuf, Problem)>,
}

/// Feature files at any depth. Hidden entries, such as the `._` twins that macOS leaves, are passed over.
fn feature_files(folder: &Path, skipped: Vec<PathBuf>) -> impl Iterator<Item = walkdir::Result<PathBuf>> {
    let wanted = move |entry: &DirEntry| {
        let is_named = |path: &PathBuf| path.file_name() == Some(entry.file_name());
        let is_skipped = |path: &PathBuf| is_named(path) && entry.path().canonicalize().is_ok_and(|own| own == *path);
        entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.') && !skipped.iter().any(is_skipped)
    };
    let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(wanted);
    entries.filter_map(|entry| match entry {
        Ok(entry) => {
            (entry.file_type().is_file() && formats::kind(entry.path()).is_some()).then(|| Ok(entry.into_path()))
        }
        // A dangling or circular link hides no slide silently: one that needed it is reported as missing.
        Err(error) if error.path().is_some_and(Path::is_symlink) => None,
        Err(error) => Some(Err(error)),
    })
}

/// Tables of labels and splits often lie among the features.
fn may_hold_features(path: &Path) -> bool {
    !formats::is_csv(path) || formats::holds_numbers(path)
}

pub fn has_feature_files(features: &Path) -> bool {
    feature_files(features, Vec::new()).flatten().any(|file| may_hold_features(&file))
}

pub fn unwritable(store: &FeatureStore, error: &anyhow::Error) -> Option<Problem> {
    let hint = "converted features take 4 bytes a value; free some space, or put them elsewhere with --store";
    Some(Problem::in_file(store.root(), error.downcast_ref::<Unwritable>()?).hint(hint))
}

impl Inventory {
    /// Converts any files that hold many slides, calling `progress` for each slide. `tables` are no feature files.
    pub fn scan(
        features: &Path,
        tables: &[&Path],
        purpose: Purpose,
        store: &FeatureStore,
        progress: &(dyn Fn() + Sync),
    ) -> Result<Self> {
        let refuse = |reason: &str| {
            let kinds = formats::extensions().collect::<Vec<_>>().join(", .");
            let hint = format!(
                "the features are a folder with a file for each slide, or one file with all (.{kinds}); unpack an archive first"
            );
            Problem::in_file(features, reason).hint(hint)
        };
        if !features.exists() {
            return Err(
                refuse(if formats::kind(features).is_some() { "no such file" } else { "no such folder" }).into()
            );
        }
        let skipped = tables.iter().chain([&store.root()]).filter_map(|path| path.canonicalize().ok()).collect();
        let files: walkdir::Result<Vec<PathBuf>> = feature_files(features, skipped).collect();
        let files = files.map_err(|error| Problem::new(error.to_string()))?;
        if features.is_dir() && !files.iter().any(|file| may_hold_features(file)) || files.is_empty() {
            return Err(refuse("holds no feature file").into());
        }

        let few = files.len() <= COLLECTION_SEARCH_LIMIT;
        let sole = few && files.iter().filter(|file| may_hold_features(file)).count() <= 1;
        let (mut entries, mut unreadable) = (Vec::new(), Vec::new());
        for path in files {
            let fits_model = |dim| store.measure(&path).is_ok_and(|file| file.bag.is_some_and(|bag| bag.dim == dim));
            let members = match formats::is_csv(&path) {
                true if sole && matches!(purpose, Purpose::Prediction { dim } if fits_model(dim)) => Ok(None),
                true if sole && (path == features || may_hold_features(&path)) => {
                    store.convert_many(&path, formats::open_instance_table, progress)
                }
                false if few => store.convert_many(&path, formats::open, progress),
                _ => Ok(None),
            };
            match members {
                Ok(Some(members)) => entries.extend(member_entries(&path, members)),
                Ok(None) if path == features && purpose == Purpose::Training => {
                    return Err(refuse("holds one slide, not a cohort").into());
                }
                Ok(None) if path == features => {
                    entries.extend(file_entries(features.parent().unwrap_or(features), path))
                }
                Ok(None) => entries.extend(file_entries(features, path)),
                Err(error) => {
                    unwritable(store, &error).map_or(Ok(()), Err)?;
                    let problem = Problem::in_file(&path, format!("{error:#}"));
                    if sole {
                        return Err(problem.into());
                    }
                    unreadable.push((path.clone(), problem));
                    entries.extend(file_entries(features, path));
                }
            }
        }
        Ok(Self::new(entries, unreadable))
    }

    fn new(entries: Vec<Entry>, unreadable: Vec<(PathBuf, Problem)>) -> Self {
        let (mut by_barcode, mut by_folder) = <(HashMap<_, Vec<_>>, HashMap<_, Vec<_>>)>::default();
        for (index, entry) in entries.iter().enumerate() {
            if let Some(barcode) = Barcode::of(&entry.name) {
                by_barcode.entry(value_key(barcode.patient())).or_default().push(index);
            }
            if let Some(folder) = entry.name.rsplit('/').nth(1) {
                by_folder.entry(value_key(folder)).or_default().push(index);
            }
        }
        let names = Names::new(entries.iter().map(|entry| entry.name.as_str()).enumerate());
        Self { entries, names, by_barcode, by_folder, unreadable }
    }

    /// The entries that a slide's name can mean.
    pub fn of_slide(&self, name: &str) -> &[usize] {
        self.names.find(name)
    }

    /// The entries under a TCGA patient's barcode or, if `name` is known to be a patient, in a folder of that name.
    pub fn of_patient(&self, name: &str, is_patient: bool) -> &[usize] {
        let key = value_key(name);
        self.by_barcode.get(&key).or(self.by_folder.get(&key).filter(|_| is_patient)).map_or(&[], Vec::as_slice)
    }

    /// Whether a file of many slides has their labels too.
    pub fn has_labels(&self) -> bool {
        self.entries.iter().any(|entry| matches!(&entry.member, Some(Ok(Converted { label: Some(_), .. }))))
    }

    pub fn knows(&self, name: &str) -> bool {
        !self.of_slide(name).is_empty() || !self.of_patient(name, false).is_empty()
    }

    /// The names of the slides that are in none of the `used` entries.
    pub fn others(&self, used: &HashSet<usize>) -> BTreeSet<&str> {
        let used_entries = || used.iter().map(|&index| &self.entries[index]);
        let bases: HashSet<&str> = used_entries().map(Entry::base).collect();
        let is_new = |entry: &&Entry| !bases.contains(entry.base()) && !is_companion(entry.base());
        let others = self.entries.iter().filter(is_new);
        others.filter(|entry| entry.member.is_some() || may_hold_features(&entry.path)).map(Entry::base).collect()
    }
}

pub fn is_companion(name: &str) -> bool {
    without_suffix(name).is_some()
}

fn without_suffix(name: &str) -> Option<&str> {
    COMPANION_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix))
}

/// One entry, and a second under the slide's name if the file looks like a companion.
fn file_entries(folder: &Path, path: PathBuf) -> Vec<Entry> {
    let name: String = slide_id(&path.strip_prefix(folder).unwrap_or(&path).to_string_lossy()).nfc().collect();
    let names = without_suffix(&name).map(slide_id).into_iter().chain([name.as_str()]);
    names.map(|name| Entry { name: name.to_owned(), path: path.clone(), member: None }).collect()
}

fn member_entries(path: &Path, members: Members) -> impl Iterator<Item = Entry> {
    let entry = |(name, bag): (String, _)| Entry {
        name: slide_id(&name).nfc().collect(),
        path: path.into(),
        member: Some(bag),
    };
    members.into_iter().map(entry)
}
