//! Finds each slide's feature file.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use milbench_core::problem::{Problem, Result};
use unicode_normalization::UnicodeNormalization;
use walkdir::WalkDir;

use crate::{formats, table::without_zero_decimals};

const IMAGE_EXTENSIONS: &[&str] = &["svs", "tif", "tiff", "ndpi", "mrxs", "scn", "bif", "vms", "czi", "isyntax"];

/// A name less its extension. Only known extensions go, because slide names have dots of their own.
pub fn slide_id(name: &str) -> &str {
    let known = |extension: &str| {
        formats::extensions().chain(IMAGE_EXTENSIONS.iter().copied()).any(|e| e.eq_ignore_ascii_case(extension))
    };
    match name.rsplit_once('.') {
        Some((stem, extension)) if known(extension) => slide_id(stem),
        _ => name,
    }
}

/// Feature files at any depth. Hidden entries, such as the `._` twins that macOS leaves, are passed over.
fn feature_files(folder: &Path) -> impl Iterator<Item = walkdir::Result<PathBuf>> {
    let visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.');
    let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(visible);
    entries.filter_map(|entry| match entry {
        Ok(entry) => {
            (entry.file_type().is_file() && formats::is_supported(entry.path())).then(|| Ok(entry.into_path()))
        }
        // A dangling or circular link hides no slide silently: one that needed it is reported as missing.
        Err(error) if error.path().is_some_and(Path::is_symlink) => None,
        Err(error) => Some(Err(error)),
    })
}

pub fn has_feature_files(folder: &Path) -> bool {
    feature_files(folder).any(|file| file.is_ok())
}

pub struct FeatureFiles(HashMap<String, Vec<PathBuf>>);

impl FeatureFiles {
    pub fn scan(folder: &Path) -> Result<Self> {
        let expected =
            format!("a folder with one file per slide (.{})", formats::extensions().collect::<Vec<_>>().join(", ."));
        let refuse = |reason: &str| Problem::in_file(folder, reason).hint(format!("the features are {expected}"));
        if !folder.is_dir() {
            return Err(refuse(if folder.exists() { "is not a folder" } else { "no such folder" }).into());
        }
        let mut by_id = HashMap::<String, Vec<PathBuf>>::new();
        for path in feature_files(folder) {
            let path = path.map_err(|error| Problem::new(error.to_string()))?;
            let id = slide_id(&path.file_name().unwrap_or_default().to_string_lossy()).nfc().collect();
            by_id.entry(id).or_default().push(path);
        }
        if by_id.is_empty() {
            return Err(refuse("holds no feature file").into());
        }
        Ok(Self(by_id))
    }

    pub fn slides(&self) -> usize {
        self.0.len()
    }

    /// The id as the files spell it, and every file of that name.
    pub fn of(&self, id: &str) -> Option<(&str, &[PathBuf])> {
        let found = self.0.get_key_value(id).or_else(|| self.0.get_key_value(&without_zero_decimals(id)));
        found.map(|(id, paths)| (id.as_str(), paths.as_slice()))
    }

    /// One file's name, to show beside ids that match nothing.
    pub fn example(&self) -> String {
        self.0.values().flatten().min().map(|path| path.display().to_string()).unwrap_or_default()
    }
}
