//! The CSV files: full precision, and an empty cell for what is undefined.

use anyhow::Result;
use milbench_core::task::metrics::Metric;

use crate::{
    Results,
    sheet::{Sheet, names},
};

fn metric_names() -> impl Iterator<Item = String> {
    Metric::ALL.into_iter().map(|metric| metric.key().to_owned())
}

pub fn summary(results: &Results) -> Result<Vec<u8>> {
    let metrics = metric_names().flat_map(|name| [format!("{name}_mean"), format!("{name}_std")]);
    let mut sheet = Sheet::new(
        names("method runs").chain(metrics).chain(names("params macs train_s infer_s macs_executed failed")),
    )?;
    for row in &results.rows {
        sheet.text(&row.name)?.number(row.finished().count())?;
        for spread in Metric::ALL.map(|metric| results.spread(row, metric)) {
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
    let mut sheet = Sheet::new(names("method seed fold epoch variant slide_id patient_id label").chain(probabilities))?;
    for row in &results.rows {
        for (trial, variant, record) in row.finished() {
            for epoch in &record.selected {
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
    }
    sheet.finish()
}

/// Every run, also those of variants that were not chosen and those that failed.
pub fn runs(results: &Results) -> Result<Vec<u8>> {
    let header = names("method variant seed fold chosen val_auc val_nll").chain(metric_names());
    let mut sheet = Sheet::new(header.chain(names("epochs device threads error")))?;
    for row in &results.rows {
        for trial in &row.trials {
            let chosen = trial.chosen().map(|(variant, _)| variant);
            for (variant, outcome) in trial.outcomes.iter().enumerate() {
                let record = outcome.record.as_ref().ok();
                let validation = record.map(|record| record.validation());
                sheet.text(&row.name)?.text(&row.variants[variant].variant.name)?;
                sheet.number(trial.seed)?.number(trial.fold)?.number(chosen == Some(variant))?;
                sheet.optional(validation.map(|result| result.auc))?.optional(validation.map(|result| result.nll))?;
                for metric in Metric::ALL {
                    sheet.optional(record.and_then(|record| results.score(trial.fold, record, metric)))?;
                }
                let epochs = record.iter().flat_map(|record| &record.selected).map(|epoch| epoch.epoch.to_string());
                sheet.text(&epochs.collect::<Vec<_>>().join(" "))?.text(&outcome.device)?.number(results.threads)?;
                sheet.text(outcome.record.as_ref().err().map_or("", String::as_str))?.end_row()?;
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
        for (trial, _, record) in row.finished() {
            sheet.text(&row.name)?.number(trial.seed)?.number(trial.fold)?;
            for metric in Metric::ALL {
                sheet.optional(results.score(trial.fold, record, metric))?;
            }
            sheet.end_row()?;
        }
    }
    sheet.finish()
}
