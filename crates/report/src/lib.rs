//! From stored runs to tables, CSV files and plots.
//!
//! Each function takes the `parts` of one experiment: its results on one cohort, or on several for a table that spans them.

mod analysis;
mod clam;
mod csv_files;
mod external;
mod grid;
mod html;
mod latex;
pub mod maps;
mod methods;
mod notes;
mod plots;
mod published;
mod results;
mod sheet;
mod table;
mod tensorboard;
mod text;
mod uncertainty;

use anyhow::Result;
pub use clam::clam_files;
pub use external::{External, PREDICTIONS_HEADER};
pub use grid::Grid;
use grid::Section;
use milbench_core::spec::Figure;
pub use notes::{class_counts, title, warnings};
pub use plots::{figure_files, plots};
use rayon::prelude::*;
pub use results::{Imported, Outcome, Results, RowResults, Slide, Source, Trial, VariantResults};
pub use tensorboard::EventFile;
pub use text::with_commas;

/// A file's name and contents.
pub type File = (String, Vec<u8>);

const PUBLISHED: &str = "published.csv";

/// Gives `None` if it has nothing to say.
type OfOneCohort = fn(&Results) -> Option<Result<Vec<u8>>>;

const OF_ONE_COHORT: [(&str, OfOneCohort); 5] = [
    ("predictions.csv", |results| Some(csv_files::predictions(results))),
    ("runs.csv", |results| Some(csv_files::runs(results))),
    ("splits.csv", |results| Some(csv_files::splits(results))),
    ("delong.csv", |results| (results.rows.len() > 1).then(|| csv_files::delong(results))),
    ("by_group.csv", |results| (!results.by.is_empty()).then(|| csv_files::groups(results))),
];

/// The table, the main metric's intervals and tests, its groups if they were asked for, and any published figures.
fn sections(parts: &[Results]) -> Vec<Section> {
    let intervals = parts.iter().map(|results| uncertainty::section(results, uncertainty::main_metric(results)));
    let grouped = parts.iter().filter(|results| results.layout.by.is_some());
    let groups = grouped.flat_map(|results| uncertainty::groups(results, uncertainty::main_metric(results)));
    [table::section(parts)].into_iter().chain(intervals).chain(groups).chain(published::sections(parts)).collect()
}

/// The tables and their notes, for a terminal.
pub fn text(parts: &[Results]) -> String {
    grid::markdown(&sections(parts), &notes::warnings(parts), milbench_core::problem::plain) + "\n"
}

/// What belongs in the results folder, but for the [`page`]. That of several cohorts leaves the runs to each cohort's own.
pub fn tables(parts: &[Results]) -> Result<Vec<File>> {
    let (sections, warnings) = (sections(parts), notes::warnings(parts));
    let mut files = vec![
        ("summary.csv".into(), csv_files::summary(parts)?),
        ("comparisons.csv".into(), csv_files::comparisons(parts, &analysis::WITH_INTERVALS)?),
        ("table.md".into(), grid::markdown(&sections, &warnings, text::markdown).into()),
        ("table.tex".into(), latex::render(&sections, &warnings).into()),
    ];
    files.extend(published::csv(parts)?.map(|csv| (PUBLISHED.into(), csv)));
    if let [results] = parts {
        let own = OF_ONE_COHORT
            .par_iter()
            .filter_map(|&(name, write)| Some(write(results)?.map(|bytes| (name.into(), bytes))));
        files.extend(own.collect::<Result<Vec<File>>>()?);
    }
    Ok(files)
}

/// The report, with those `plots` in it.
pub fn page(parts: &[Results], plots: &[File]) -> File {
    ("report.html".into(), html::render(parts, plots).into())
}

/// The files that only some results folders have.
pub fn optional_tables() -> Vec<String> {
    OF_ONE_COHORT.iter().map(|&(name, _)| name).chain([PUBLISHED]).map(String::from).collect()
}

/// The same for plots. Heatmaps need the cohort's files, so those of an earlier command stay for as long as they are wanted.
pub fn optional_plots(parts: &[Results]) -> Vec<String> {
    let figures =
        Figure::ALL.iter().filter(|&figure| *figure != Figure::Heatmaps || !parts[0].figures.contains(figure));
    figures.flat_map(|figure| plots::FORMATS.map(|format| format!("{}.{format}", figure.name()))).collect()
}
