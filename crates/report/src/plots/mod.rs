//! The figures. Each is drawn once, as SVG, and comes with its numbers.

mod ablation;
mod curves;
mod folds;
mod forest;
mod formats;
mod gallery;
mod lines;
mod page;
mod rows;
mod training;

use anyhow::Result;
pub use gallery::{Gallery, Panel};
use milbench_core::spec::Figure;
use rayon::prelude::*;

use crate::{File, Results, csv_files};

pub const FORMATS: [&str; 4] = ["svg", "pdf", "png", "csv"];

/// In the order of [`FORMATS`].
pub fn figure_files(figure: Figure, contents: [Vec<u8>; 4]) -> Vec<File> {
    FORMATS.into_iter().zip(contents).map(|(format, bytes)| (format!("{}.{format}", figure.name()), bytes)).collect()
}

/// What belongs in the plots folder. A figure that has nothing to show is left out.
pub fn plots(parts: &[Results]) -> Result<Vec<File>> {
    let files = |figure: Figure| {
        let drawn = match (figure, parts) {
            (Figure::Folds, [results]) => Some((folds::draw(results)?, csv_files::plotted_folds(results)?)),
            (Figure::Forest, [results]) => forest::draw(results)?,
            (Figure::Roc, [results]) => curves::roc(results)?,
            (Figure::Reliability, [results]) => curves::reliability(results)?,
            (Figure::Folds | Figure::Forest | Figure::Roc | Figure::Reliability | Figure::Heatmaps, _) => None,
            (Figure::Ablation, _) => ablation::draw(parts)?,
            (Figure::Training, _) => Some(training::draw(parts)?),
        };
        let Some((svg, numbers)) = drawn else { return Ok(Vec::new()) };
        let [svg, pdf, png] = formats::render(&svg)?;
        Ok(figure_files(figure, [svg, pdf, png, numbers]))
    };
    let wanted = Figure::ALL.into_par_iter().filter(|figure| parts[0].figures.contains(figure));
    Ok(wanted.map(files).collect::<Result<Vec<_>>>()?.concat())
}
