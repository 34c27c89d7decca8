//! The figure `heatmaps`: a few slides side by side, under each of an experiment's methods.

use anyhow::{Context, Result};
use milbench_core::{
    problem::{self, Problem, Problems, plain},
    spec::{CohortSpec, Figure},
    store::RunStore,
};
use milbench_data::Cohort;
use milbench_nn::device::Device;
use milbench_report::{File, Results, maps};
use rayon::prelude::*;

use super::{
    find_pieces,
    scenes::Scenery,
    scoring::{Piece, Scorer, pieces},
};
use crate::{compute, say};

const SLIDES: usize = 3;
const METHOD_LIMIT: usize = 6;

/// Those that the layout names. Else the first test slides with outlines, or of the last class: no score plays a part.
pub fn choose<'a>(table: &Results, cohort: &'a Cohort, scenery: &Scenery) -> problem::Result<Vec<Piece<'a>>> {
    let is_tested = |piece: &Piece| table.folds.iter().any(|fold| fold.test.binary_search(&piece.bag).is_ok());
    let named = Vec::from_iter(table.layout.slides.iter().map(|slide| slide.0.clone()));
    let mut chosen = if named.is_empty() { pieces(cohort) } else { find_pieces(cohort, &named)? };
    if named.is_empty() {
        chosen.retain(|piece| is_tested(piece) && piece.features.tiles.is_some());
        chosen.sort_by_cached_key(|piece| {
            (!scenery.has_outlines(piece.name), std::cmp::Reverse(cohort.slides[piece.bag].label))
        });
        chosen.truncate(SLIDES);
    }
    if chosen.is_empty() {
        let problem = Problem::new(format!(
            "the figure `heatmaps` needs coordinates, and no test slide of {} has any",
            table.cohort
        ));
        return Err(problem
            .hint("use feature files with `coords`, as `milbench extract` and CLAM's h5_files have")
            .into());
    }
    let unfit = chosen.iter().filter(|piece| !is_tested(piece) || piece.features.tiles.is_none());
    let refuse = |piece: &Piece| {
        Problem::new(format!("`table.slides`: `{}` is never tested, or has no coordinates", piece.name))
    };
    let faults = chosen.iter().filter_map(|piece| scenery.outlines(piece.name, None).err());
    Problems(unfit.map(refuse).chain(faults.map(|fault| Problem::new(format!("{fault:#}")))).collect()).or(chosen)
}

pub fn draw(
    table: &Results,
    cohort: &Cohort,
    spec: &CohortSpec,
    store: &RunStore,
    device: Device,
) -> Result<Vec<File>> {
    let scenery = Scenery::new(spec)?;
    let rows = table.rows.iter().filter(|row| row.imported.is_none() && row.failed() == 0).take(METHOD_LIMIT);
    let scorers = rows.map(|row| Scorer::new(table, row, store, cohort)).collect::<problem::Result<Vec<_>>>()?;
    let mut chosen = choose(table, cohort, &scenery)?;
    chosen.retain(|piece| scorers.iter().all(|scorer| scorer.run_for(piece.bag).is_some()));
    if scorers.is_empty() || chosen.is_empty() {
        return Ok(Vec::new());
    }
    let column = |piece: &Piece| {
        let mut remarks = Vec::new();
        let scene = scenery.scene(piece.name, piece.features, &mut remarks)?;
        remarks.iter().for_each(|remark| say!("note: {}: {}", plain(piece.name), plain(remark)));
        let (scene, _) = scene.context("its tiles cannot be placed")?;
        let mut maps = scorers.iter().map(|scorer| scorer.map(piece, device)).collect::<Result<Vec<_>>>()?;
        maps.iter_mut().zip(scene.in_lesion.iter().cycle()).for_each(|(map, in_lesion)| map.score_against(in_lesion));
        Ok((scene, maps))
    };
    let each = chosen.par_iter().map(|piece| {
        column(piece).map_err(|error: anyhow::Error| error.context(format!("no heatmap of {}", piece.name)))
    });
    let columns: Vec<_> = compute::pool(device, cohort)?.install(|| each.collect::<Result<_>>())?;
    let parts = std::slice::from_ref(table);
    let [svg, pdf, png] =
        maps::comparison(milbench_report::title(parts), milbench_report::warnings(parts), &table.task, &columns)
            .formats()?;
    let numbers = maps::summary(&table.task, columns.iter().flat_map(|(_, maps)| maps).map(|map| &map.about))?;
    Ok(milbench_report::figure_files(Figure::Heatmaps, [svg, pdf, png, numbers]))
}
