//! Writing files so that no half-written one is ever seen under its final name.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    time::Duration,
};

use tempfile::NamedTempFile;

const DRAFT_PREFIX: &str = ".partial-";
/// A draft that nobody has written to for this long was left by a process that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// A file in `folder` that is deleted unless it is `persist`ed under its final name.
pub fn draft(folder: &Path) -> io::Result<NamedTempFile> {
    fs::create_dir_all(folder)?;
    tempfile::Builder::new().prefix(DRAFT_PREFIX).permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

/// Writes `parts` aside and renames, so a process that has the old file open or mapped keeps reading it.
pub fn write(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let mut file = draft(path.parent().unwrap_or(Path::new(".")))?;
    parts.iter().try_for_each(|part| file.as_file_mut().write_all(part))?;
    file.persist(path)?;
    Ok(())
}

pub fn remove_abandoned_drafts(folder: &Path) {
    let drafts = fs::read_dir(folder).into_iter().flatten().flatten();
    for draft in drafts.filter(|entry| entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX)) {
        let idle = draft.metadata().and_then(|about| about.modified()).ok().and_then(|time| time.elapsed().ok());
        if idle.is_some_and(|idle| idle > ABANDONED_AFTER) {
            // Another command may be doing the same.
            let _ = fs::remove_file(draft.path());
        }
    }
}
