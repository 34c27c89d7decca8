//! The CSV files: full precision, and an empty cell for what is undefined.

use anyhow::Result;
use milbench_core::task::metrics::Metric;
use milbench_stats::Noise;
use rayon::prelude::*;

use crate::{
    Results, RowResults,
    analysis::{WITH_INTERVALS, single_models},
    results::Tested,
    sheet::{Sheet, names},
};

fn metric_names() -> impl Iterator<Item = String> {
    Metric::ALL.into_iter().map(|metric| metric.key().to_owned())
}

/// Lines for each part. Of several cohorts, they start with a column `cohort`.
fn by_cohort<T>(
    parts: &[Results],
    header: impl Iterator<Item = String>,
    lines: impl Fn(&Results) -> Vec<T>,
    write: impl Fn(&mut Sheet, &Results, T) -> Result<()>,
) -> Result<Vec<u8>> {
    let mut sheet = Sheet::new(names("cohort").filter(|_| parts.len() > 1).chain(header))?;
    for results in parts {
        for line in lines(results) {
            if parts.len() > 1 {
                sheet.text(&results.cohort)?;
            }
            write(&mut sheet, results, line)?;
        }
    }
    sheet.finish()
}

pub fn summary(parts: &[Results]) -> Result<Vec<u8>> {
    let pairs = |metric: Metric, ends: [&'static str; 2]| ends.map(|end| format!("{}_{end}", metric.key()));
    let header = names("method runs")
        .chain(Metric::ALL.into_iter().flat_map(|metric| pairs(metric, ["mean", "std"])))
        .chain(WITH_INTERVALS.into_iter().flat_map(|metric| pairs(metric, ["low", "high"])))
        .chain(names("params macs train_s infer_s macs_executed failed"));
    by_cohort(
        parts,
        header,
        |results| (0..results.rows.len()).collect(),
        |sheet, results, place| {
            let row = &results.rows[place];
            sheet.text(&row.name)?.number(row.scores.len())?;
            for spread in Metric::ALL.map(|metric| row.spread(metric)) {
                sheet.optional(spread.mean)?.optional(spread.sd)?;
            }
            for metric in WITH_INTERVALS {
                sheet.interval(results.analysis.of(place, metric).interval)?;
            }
            let (size, timing) = (row.size(), row.seconds());
            sheet.optional(size.map(|size| size.params))?.optional(row.counted().map(|size| size.macs))?;
            sheet.optional(timing.map(|timing| timing.train_s))?.optional(timing.map(|timing| timing.infer_s))?;
            sheet.optional(row.counted().map(|size| size.macs_executed))?.number(row.failed())?.end_row()
        },
    )
}

fn noise_name(noise: Noise) -> &'static str {
    match noise {
        Noise::Seeds => "from seeds",
        Noise::Folds => "from folds",
        Noise::LeftOut => "left out",
    }
}

/// Only those that could be made.
pub fn comparisons(parts: &[Results], metrics: &[Metric]) -> Result<Vec<u8>> {
    let made = |results: &Results| {
        let of_row = |place| {
            metrics
                .iter()
                .filter_map(move |&metric| Some((place, metric, results.analysis.of(place, metric).comparison?)))
        };
        (0..results.rows.len()).flat_map(of_row).collect()
    };
    let header = names("method reference metric difference low high p p_holm training_noise");
    by_cohort(parts, header, made, |sheet, results, (place, metric, comparison)| {
        sheet.text(&results.rows[place].name)?.text(&results.rows[results.reference].name)?.text(metric.key())?;
        sheet.difference(comparison.difference)?.small(comparison.p_holm)?.text(noise_name(comparison.noise))?.end_row()
    })
}

pub fn groups(results: &Results) -> Result<Vec<u8>> {
    let mut sheet = Sheet::new(names("column value slides patients method metric mean low high runs training_noise"))?;
    for group in &results.analysis.groups {
        for (row, estimates) in results.rows.iter().zip(&group.rows) {
            for (metric, estimate) in Metric::ALL.into_iter().zip(estimates) {
                sheet.text(&group.column)?.text(&group.value)?.number(group.slides)?.number(group.patients)?;
                sheet.text(&row.name)?.text(metric.key())?.optional(estimate.mean)?.interval(estimate.interval)?;
                sheet.number(estimate.runs)?.optional(estimate.noise.map(noise_name))?.end_row()?;
            }
        }
    }
    sheet.finish()
}

pub fn delong(results: &Results) -> Result<Vec<u8>> {
    let header =
        "method reference seed fold class epoch reference_epoch auc reference_auc difference low high p p_holm";
    let mut sheet = Sheet::new(names(header))?;
    for test in single_models(results) {
        sheet.text(&results.rows[test.row].name)?.text(&results.rows[results.reference].name)?;
        sheet.number(test.seed)?.number(test.fold)?.text(&results.task.classes[test.class])?;
        sheet.optional(test.epochs[0])?.optional(test.epochs[1])?.number(test.aucs[0])?.number(test.aucs[1])?;
        sheet.difference(test.difference)?.small(test.p_holm)?.end_row()?;
    }
    sheet.finish()
}

pub fn predictions(results: &Results) -> Result<Vec<u8>> {
    let classes = &results.task.classes;
    let probabilities = classes.iter().map(|class| format!("p_{class}"));
    let header = Sheet::new(names("method seed fold epoch variant slide_id patient_id label").chain(probabilities))?;
    let lines_of = |row: &RowResults| {
        let mut sheet = Sheet::continuation();
        for Tested { run, epochs, variant } in row.tested() {
            for (model, epoch) in run.models.into_iter().zip(epochs) {
                for (&slide, prediction) in results.folds[run.fold].test.iter().zip(model) {
                    let slide = &results.slides[slide];
                    sheet.text(&row.name)?.number(run.seed)?.number(run.fold)?.optional(epoch)?;
                    sheet.text(variant)?.text(&slide.id)?.text(&slide.patient)?.text(&classes[slide.label])?;
                    for &probability in prediction {
                        sheet.small(probability)?;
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
                    sheet.optional(outcome.loaded.as_ref().and_then(|run| run.scores[metric as usize]))?;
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
        for (run, scores) in row.runs().iter().zip(&row.scores) {
            sheet.text(&row.name)?.number(run.seed)?.number(run.fold)?;
            for &score in scores {
                sheet.optional(score)?;
            }
            sheet.end_row()?;
        }
    }
    sheet.finish()
}
