//! Writing files so that no half-written one is ever seen under its final name.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use milbench_core::problem::{Problem, Result};

pub fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    file.write_all(contents)?;
    file.persist(path)?;
    Ok(())
}

pub fn unwritable(folder: &Path, error: io::Error) -> Problem {
    Problem::in_file(folder, format!("cannot be written to: {error}"))
        .hint("choose another place with --out or --store")
}

/// Finds out now, not after hours of training, whether `folder` can be made and written to. Leaves nothing behind.
pub fn check_writable(folder: &Path) -> Result<()> {
    let existing = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    tempfile::tempfile_in(existing).map(drop).map_err(|error| unwritable(existing, error).into())
}
