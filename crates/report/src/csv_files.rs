//! The CSV files: full precision, and an empty cell for what is undefined.

use anyhow::Result;
use milbench_core::task::metrics::Metric;
use rayon::prelude::*;

use crate::{
    Results, RowResults,
    sheet::{Sheet, names},
};

fn metric_names() -> impl Iterator<Item = String> {
    Metric::ALL.into_iter().map(|metric| metric.key().to_owned())
}

/// Of several cohorts, it starts with a column `cohort`.
pub fn summary(parts: &[Results]) -> Result<Vec<u8>> {
    let metrics = metric_names().flat_map(|name| [format!("{name}_mean"), format!("{name}_std")]);
    let header = names("method runs").chain(metrics).chain(names("params macs train_s infer_s macs_executed failed"));
    let mut sheet = Sheet::new(names("cohort").filter(|_| parts.len() > 1).chain(header))?;
    for (results, row) in parts.iter().flat_map(|results| results.rows.iter().map(move |row| (results, row))) {
        if parts.len() > 1 {
            sheet.text(&results.cohort)?;
        }
        sheet.text(&row.name)?.number(row.finished().count())?;
        for spread in Metric::ALL.map(|metric| row.spread(metric)) {
            sheet.optional(spread.mean)?.optional(spread.sd)?;
        }
        let (size, timing) = (row.size(), row.seconds());
        sheet.optional(size.map(|size| size.params))?.optional(size.map(|size| size.macs))?;
        sheet.optional(timing.map(|timing| timing.train_s))?.optional(timing.map(|timing| timing.infer_s))?;
        sheet.optional(size.map(|size| size.macs_executed))?.number(row.failed())?.end_row()?;
    }
    sheet.finish()
}

pub fn predictions(results: &Results) -> Result<Vec<u8>> {
    let classes = &results.task.classes;
    let probabilities = classes.iter().map(|class| format!("p_{class}"));
    let header = Sheet::new(names("method seed fold epoch variant slide_id patient_id label").chain(probabilities))?;
    let lines_of = |row: &RowResults| {
        let mut sheet = Sheet::continuation();
        for (trial, variant, run) in row.finished() {
            for epoch in &run.record.selected {
                for (&slide, prediction) in results.folds[trial.fold].test.iter().zip(&epoch.test) {
                    let slide = &results.slides[slide];
                    sheet.text(&row.name)?.number(trial.seed)?.number(trial.fold)?.number(epoch.epoch)?;
                    sheet.text(&row.variants[variant].variant.name)?.text(&slide.id)?.text(&slide.patient)?;
                    sheet.text(&classes[slide.label])?;
                    for probability in prediction {
                        // Unlike `Display`, this writes 1e-40 with an exponent.
                        sheet.number(format_args!("{probability:?}"))?;
                    }
                    sheet.end_row()?;
                }
            }
        }
        sheet.finish()
    };
    Ok(rayon::iter::once(header.finish())
        .chain(results.rows.par_iter().map(lines_of))
        .collect::<Result<Vec<_>>>()?
        .concat())
}

/// Every run, also those of variants that were not chosen and those that failed.
pub fn runs(results: &Results) -> Result<Vec<u8>> {
    let header = names("method variant seed fold chosen val_auc val_nll").chain(metric_names());
    let mut sheet = Sheet::new(header.chain(names("entropy mass epochs device threads error run")))?;
    for row in &results.rows {
        for trial in &row.trials {
            let chosen = trial.chosen().map(|(variant, _)| variant);
            for (variant, outcome) in trial.outcomes.iter().enumerate() {
                let record = outcome.record();
                let validation = record.map(|record| record.validation());
                sheet.text(&row.name)?.text(&row.variants[variant].variant.name)?;
                sheet.number(trial.seed)?.number(trial.fold)?.number(chosen == Some(variant))?;
                sheet.optional(validation.map(|result| result.auc))?.optional(validation.map(|result| result.nll))?;
                for metric in Metric::ALL {
                    sheet.optional(outcome.loaded.as_ref().and_then(|run| run.score(metric)))?;
                }
                let top = record.and_then(|record| Some(record.attention.as_ref()?.top));
                sheet.optional(top.map(|top| top.entropy))?.optional(top.map(|top| top.mass))?;
                let epochs = record.iter().flat_map(|record| &record.selected).map(|epoch| epoch.epoch.to_string());
                sheet.text(&epochs.collect::<Vec<_>>().join(" "))?;
                sheet
                    .optional(record.map(|record| &record.origin.device))?
                    .optional(record.map(|record| record.origin.threads))?;
                sheet.text(outcome.failure.as_deref().unwrap_or_default())?.text(&outcome.run)?.end_row()?;
            }
        }
    }
    sheet.finish()
}

pub fn splits(results: &Results) -> Result<Vec<u8>> {
    let mut sheet = Sheet::new(names("fold slide_id patient_id role"))?;
    for (index, fold) in results.folds.iter().enumerate() {
        for (role, slides) in fold.roles() {
            for slide in slides.iter().map(|&slide| &results.slides[slide]) {
                sheet.number(index)?.text(&slide.id)?.text(&slide.patient)?.text(role)?.end_row()?;
            }
        }
    }
    sheet.finish()
}

/// The points of the fold plot.
pub fn plotted_folds(results: &Results) -> Result<Vec<u8>> {
    let mut sheet = Sheet::new(names("method seed fold").chain(metric_names()))?;
    for row in &results.rows {
        for (trial, _, run) in row.finished() {
            sheet.text(&row.name)?.number(trial.seed)?.number(trial.fold)?;
            for metric in Metric::ALL {
                sheet.optional(run.score(metric))?;
            }
            sheet.end_row()?;
        }
    }
    sheet.finish()
}
