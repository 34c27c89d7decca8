//! From stored runs to tables, CSV files and plots.
//!
//! Each function takes the `parts` of one experiment: its results on one cohort, or on several for a table that spans them.

mod clam;
mod csv_files;
mod notes;
mod plots;
mod published;
mod results;
mod sheet;
mod table;
mod tensorboard;
mod text;

use anyhow::Result;
pub use clam::clam_files;
use milbench_core::spec::Figure;
pub use notes::class_counts;
pub use plots::plots;
pub use results::{Outcome, Results, RowResults, Slide, Trial, VariantResults};
pub use tensorboard::EventFile;
pub use text::{align, with_commas};

/// A file's name and contents.
pub type File = (String, Vec<u8>);

const PUBLISHED: &str = "published.csv";

/// The table and its notes, for a terminal.
pub fn text(parts: &[Results]) -> String {
    table::render(parts, milbench_core::problem::plain) + "\n"
}

/// What belongs in the results folder. That of several cohorts leaves the runs to each cohort's own.
pub fn tables(parts: &[Results]) -> Result<Vec<File>> {
    let mut files = vec![
        ("summary.csv".into(), csv_files::summary(parts)?),
        ("table.md".into(), table::render(parts, text::markdown).into()),
    ];
    files.extend(published::csv(parts)?.map(|csv| (PUBLISHED.into(), csv)));
    if let [results] = parts {
        files.push(("predictions.csv".into(), csv_files::predictions(results)?));
        files.push(("runs.csv".into(), csv_files::runs(results)?));
        files.push(("splits.csv".into(), csv_files::splits(results)?));
    }
    Ok(files)
}

/// The files that only some results folders have.
pub fn optional_tables() -> Vec<String> {
    [PUBLISHED, "predictions.csv", "runs.csv", "splits.csv"].map(String::from).into()
}

/// The same for plots.
pub fn optional_plots() -> Vec<String> {
    Figure::ALL.iter().flat_map(|figure| plots::FORMATS.map(|format| format!("{}.{format}", figure.name()))).collect()
}
