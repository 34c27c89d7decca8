//! Writing files so that no half-written one is ever seen under its final name.

use std::{
    collections::HashSet,
    fmt,
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    time::Duration,
};

use tempfile::NamedTempFile;

const DRAFT_PREFIX: &str = ".partial-";
/// A draft that nobody has written to for this long was left by a process that was killed.
pub const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// The store's fault, as when its disk is full, and not that of what was being stored.
#[derive(Debug)]
pub struct Unwritable(io::Error);

impl From<io::Error> for Unwritable {
    fn from(error: io::Error) -> Self {
        Self(error)
    }
}

impl fmt::Display for Unwritable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "cannot be written to: {}", self.0)
    }
}

impl std::error::Error for Unwritable {}

/// A file in `folder` that is deleted unless it is `persist`ed under its final name.
pub fn draft(folder: &Path) -> io::Result<NamedTempFile> {
    draft_starting(folder, DRAFT_PREFIX)
}

/// A [`draft`] of `path` that [`remove_drafts_of`] can find.
pub fn draft_of(path: &Path) -> io::Result<NamedTempFile> {
    draft_starting(path.parent().unwrap_or(Path::new(".")), &format!("{}.", prefix_of(path)))
}

fn prefix_of(path: &Path) -> String {
    format!("{DRAFT_PREFIX}{}", crate::checksum::of(&[path.file_name().unwrap_or_default().as_encoded_bytes()]))
}

fn draft_starting(folder: &Path, prefix: &str) -> io::Result<NamedTempFile> {
    fs::create_dir_all(folder)?;
    tempfile::Builder::new().prefix(prefix).permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

/// Writes `parts` aside and renames, so a process that has the old file open or mapped keeps reading it.
pub fn write(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let attempt = || {
        let mut file = draft(path.parent().unwrap_or(Path::new(".")))?;
        parts.iter().try_for_each(|part| file.as_file_mut().write_all(part))?;
        file.persist(path).map(drop).map_err(io::Error::from)
    };
    // A command that is taking up the same run may have removed the draft as left over.
    let is_lost = |result: &io::Result<()>| result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    (0..3).map(|_| attempt()).find(|result| !is_lost(result)).unwrap_or_else(attempt)
}

/// Those that have not been written to for `idle`.
pub fn remove_drafts(folder: &Path, idle: Duration) {
    let drafts = fs::read_dir(folder).into_iter().flatten().flatten();
    for draft in drafts.filter(|entry| entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX)) {
        let age = draft.metadata().and_then(|about| about.modified()).ok().and_then(|time| time.elapsed().ok());
        if age.unwrap_or_default() >= idle {
            // Another command may be doing the same.
            let _ = fs::remove_file(draft.path());
        }
    }
}

/// Of files in `folder` that are about to be made again, however recent.
pub fn remove_drafts_of<'a>(folder: &Path, paths: impl Iterator<Item = &'a Path>) {
    let prefixes: HashSet<String> = paths.map(prefix_of).collect();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.path().file_stem().is_some_and(|stem| prefixes.contains(stem.to_string_lossy().as_ref())) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn only_the_drafts_of_the_named_files_are_removed() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["a.h5", "b.h5"].map(|name| folder.path().join(name));
        let drafts = paths.each_ref().map(|path| draft_of(path).unwrap());
        remove_drafts_of(folder.path(), [paths[0].as_path()].into_iter());
        assert_eq!(drafts.map(|draft| draft.path().exists()), [false, true]);
    }

    #[test]
    fn a_write_survives_the_removal_of_its_draft() {
        let folder = tempfile::tempdir().unwrap();
        let (path, bytes) = (folder.path().join("file"), vec![7; 1 << 25]);
        thread::scope(|scope| {
            let writer = scope.spawn(|| write(&path, &[&bytes]));
            let has_draft = || fs::read_dir(&folder).unwrap().flatten().any(|entry| entry.path() != path);
            while !has_draft() && !writer.is_finished() {}
            remove_drafts(folder.path(), Duration::ZERO);
            writer.join().unwrap().unwrap();
        });
        assert!(fs::read(path).unwrap() == bytes);
    }
}
