//! Whether the output folders can be written to.

use std::{io, path::Path};

use milbench_core::problem::{Problem, Result};

pub fn unwritable(folder: &Path, error: io::Error) -> Problem {
    Problem::in_file(folder, format!("cannot be written to: {error}"))
        .hint("choose another place with --out or --store")
}

/// Finds out now, not after hours of training, whether `folder` can be made and written to. Leaves nothing behind.
pub fn check_writable(folder: &Path) -> Result<()> {
    let existing = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    tempfile::tempfile_in(existing).map(drop).map_err(|error| unwritable(existing, error).into())
}
