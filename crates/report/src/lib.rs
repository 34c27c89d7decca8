//! From finished runs to tables, CSV files and plots.

mod clam;
mod csv_files;
mod figure;
mod fold_plot;
mod notes;
mod results;
mod sheet;
mod table;

use anyhow::Result;
pub use clam::clam_files;
pub use notes::class_counts;
pub use results::{Outcome, Results, RowResults, Slide, Trial, VariantResults};
pub use table::{align, with_commas};

/// A file's name and contents.
pub type File = (String, Vec<u8>);

impl Results {
    /// The table and its notes, for a terminal.
    pub fn text(&self) -> String {
        table::render(self, milbench_core::problem::plain)
    }

    /// What belongs in the results folder.
    pub fn tables(&self) -> Result<Vec<File>> {
        Ok(vec![
            ("predictions.csv".into(), csv_files::predictions(self)?),
            ("runs.csv".into(), csv_files::runs(self)?),
            ("splits.csv".into(), csv_files::splits(self)?),
            ("summary.csv".into(), csv_files::summary(self)?),
            ("table.md".into(), table::render(self, table::markdown).into()),
        ])
    }

    /// What belongs in the plots folder.
    pub fn plots(&self) -> Result<Vec<File>> {
        figure::files("folds", fold_plot::draw(self)?, csv_files::plotted_folds(self)?)
    }
}
