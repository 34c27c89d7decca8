//! Our figures beside the paper's, on the paper's cohorts.

use anyhow::Result;
use milbench_core::task::metrics::Metric;
use serde::Deserialize;

use crate::{
    Results, RowResults,
    grid::{Grid, Section},
    results::Spread,
    sheet::{Sheet, names},
    table,
    text::{UNDEFINED, mean_and_sd, three_digits, with_commas, with_unit},
};

const FIGURES: &str = include_str!("../../../experiments/published/results.csv");

#[derive(Deserialize)]
struct Figure {
    table: u32,
    dataset: String,
    features: String,
    method: String,
    metric: String,
    mean: f64,
    std: Option<f64>,
}

fn figures() -> impl Iterator<Item = Figure> {
    csv::Reader::from_reader(FIGURES.as_bytes())
        .into_deserialize()
        .map(|figure| figure.expect("the embedded table is valid"))
}

/// Each published figure that has a row here, with ours.
fn pairs(results: &Results) -> Vec<(Figure, &RowResults, Spread)> {
    let is_ours = |figure: &Figure| {
        results.layout.published == Some(figure.table)
            && results.published == Some(format!("{}/{}", figure.dataset, figure.features))
    };
    let figures: Vec<Figure> = figures().filter(is_ours).collect();
    let with_ours = |figure: Figure| {
        let row = results.rows.iter().find(|row| row.name == figure.method)?;
        let ours = ours(row, &figure.metric);
        Some((figure, row, ours))
    };
    figures.into_iter().filter_map(with_ours).collect()
}

fn ours(row: &RowResults, measure: &str) -> Spread {
    if let Some(metric) = Metric::ALL.into_iter().find(|metric| metric.key() == measure) {
        return row.spread(metric);
    }
    let cost = match measure {
        "params" => row.size().map(|size| size.params as f64),
        "macs" => row.size().map(|size| size.macs as f64),
        "train_s" => row.seconds().map(|timing| timing.train_s),
        _ => row.seconds().map(|timing| timing.infer_s),
    };
    Spread::of(cost.as_slice())
}

/// Nothing unless a cohort is one of the paper's.
pub fn sections(parts: &[Results]) -> Vec<Section> {
    let mut sections = Vec::new();
    for (results, pairs) in parts.iter().map(|results| (results, pairs(results))).filter(|(_, pairs)| !pairs.is_empty())
    {
        let mut grid = Grid::new(["Method", "Measure", "Here", "Published", "Difference"]);
        for (figure, row, ours) in &pairs {
            let show = |spread: Spread| match figure.metric.as_str() {
                "params" => spread.mean.map(|count| with_commas(count as u64)),
                "macs" => spread.mean.map(|count| with_unit(count as u64)),
                "train_s" | "infer_s" => spread.mean.map(three_digits),
                _ => mean_and_sd(spread),
            };
            let difference = ours.mean.map(|mean| mean - figure.mean).and_then(|difference| {
                let size = show(Spread { mean: Some(difference.abs()), sd: None, runs: 1 })?;
                Some(format!("{}{size}", if difference < 0.0 { '-' } else { '+' }))
            });
            let published = show(Spread { mean: Some(figure.mean), sd: figure.std, runs: 1 });
            let [here, published, difference] =
                [show(*ours), published, difference].map(|cell| cell.unwrap_or_else(|| UNDEFINED.into()));
            grid.push([table::label(row), figure.metric.clone(), here, published, difference]);
        }
        let Figure { table, dataset, features, .. } = &pairs[0].0;
        let note = format!(
            "Published: by the paper's authors, for {dataset} with {features} features, on their own folds and hardware. \
             The difference is ours less theirs, which are rounded."
        );
        sections.push(Section {
            title: format!("{} beside the published Table {table}", results.cohort),
            grid,
            notes: vec![note],
        });
    }
    sections
}

pub fn csv(parts: &[Results]) -> Result<Option<Vec<u8>>> {
    let (mut sheet, mut any) = (
        Sheet::new(names("cohort method measure mean std published_mean published_std difference runs failed"))?,
        false,
    );
    for results in parts {
        for (figure, row, ours) in pairs(results) {
            sheet
                .text(&results.cohort)?
                .text(&figure.method)?
                .text(&figure.metric)?
                .optional(ours.mean)?
                .optional(ours.sd)?;
            sheet.number(figure.mean)?.optional(figure.std)?.optional(ours.mean.map(|mean| mean - figure.mean))?;
            sheet.number(row.scores.len())?.number(row.failed())?.end_row()?;
            any = true;
        }
    }
    any.then(|| sheet.finish()).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The paper gives r = 0.9313 and p = 0.0003 below its Table 7.
    #[test]
    fn the_published_correlation_follows_from_the_published_table() {
        let column =
            |metric: &str| Vec::from_iter(figures().filter(|f| f.table == 7 && f.metric == metric).map(|f| f.mean));
        let (r, p) = crate::notes::pearson(&column("ece"), &column("nll")).unwrap();
        assert_eq!(format!("{r:.4} {p:.4}"), "0.9313 0.0003");
        assert_eq!(figures().count(), 539);
    }
}
