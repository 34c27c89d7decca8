//! ROC curves and reliability diagrams: a square panel for each method.

use anyhow::Result;
use milbench_core::{
    problem::plain,
    task::{
        metrics::{Bin, ECE_BINS, Metric, calibration},
        ranking::Ranking,
    },
};
use plotters::prelude::*;
use rayon::prelude::*;

use super::{
    lines::stroke,
    page::{self, GRID, MARGIN, MUTED, PALETTE, font, px, style, text_width},
    rows::Chart,
};
use crate::{
    Results, RowResults,
    sheet::{Sheet, names},
    table,
    text::with_interval,
};

/// More cannot be read, and the CSV file has them all.
const PANEL_LIMIT: usize = 20;
const COLUMNS: usize = 5;
const PANEL: (i32, i32) = (px(240), px(266));
const HEADING: i32 = px(40);
const ROC_STEPS: usize = 100;

type Drawn = Result<Option<(String, Vec<u8>)>>;

pub fn roc(results: &Results) -> Drawn {
    let tests = results.fold_tests();
    let mean = |curves: Vec<Vec<f64>>| {
        let at = |step: usize| curves.iter().map(|curve| curve[step]).sum::<f64>() / curves.len() as f64;
        (!curves.is_empty()).then(|| Vec::from_iter((0..ROC_STEPS).map(at)))
    };
    // Averaged as the table's AUC is, which is then the area under it.
    let of_row = |row: &RowResults| {
        let of_run = |run: &milbench_stats::Run| {
            let of_model = |model| {
                mean(Ranking::by_class(&tests[run.fold].labels, model).map(|ranking| ranking.roc(ROC_STEPS)).collect())
            };
            mean(run.models.iter().copied().map(of_model).collect::<Option<_>>()?)
        };
        mean(row.runs().iter().map(of_run).collect::<Option<_>>()?)
    };
    let curves: Vec<Option<Vec<f64>>> = results.rows.par_iter().map(of_row).collect();
    if curves.iter().all(Option::is_none) {
        return Ok(None);
    }
    let points = |row: usize| {
        curves[row].iter().flatten().enumerate().map(|(step, &y)| ((step as f64 + 0.5) / ROC_STEPS as f64, y))
    };
    let classes = if results.task.outputs() > 2 { ", and over each class against the rest" } else { "" };
    let reference = (results.rows.len() > 1).then(|| format!(" Grey: {}.", results.rows[results.reference].name));
    let remark = format!(
        "The mean true-positive rate over the runs and their epochs{classes}.{}",
        reference.unwrap_or_default()
    );
    let svg = panels(results, remark, Metric::Auc, ["False-positive rate", "True-positive rate"], |chart, row| {
        for (row, colour) in [(results.reference, RGBColor(165, 165, 165)), (row, PALETTE[0])] {
            let ends = curves[row].as_ref().map(|_| [(0.0, 0.0), (1.0, 1.0)]);
            let line = ends.map(|[start, end]| [start].into_iter().chain(points(row)).chain([end]));
            chart.draw_series(line.map(|line| PathElement::new(Vec::from_iter(line), stroke(colour, 18))))?;
        }
        Ok(())
    })?;
    let mut sheet = Sheet::new(names("method fpr tpr"))?;
    for (place, row) in results.rows.iter().enumerate() {
        points(place).try_for_each(|(x, y)| sheet.text(&row.name)?.number(x)?.number(y)?.end_row())?;
    }
    Ok(Some((svg, sheet.finish()?)))
}

pub fn reliability(results: &Results) -> Drawn {
    let tests = results.fold_tests();
    // For each bin that is not empty: its number, its share of the predictions, their mean confidence and accuracy.
    let of_row = |row: &RowResults| {
        let (mut bins, runs) = ([Bin::default(); ECE_BINS], row.runs());
        for (run, model) in runs.iter().flat_map(|run| run.models.iter().map(move |model| (run, model))) {
            bins.iter_mut().zip(calibration(&tests[run.fold].labels, model, ECE_BINS)).for_each(|(all, own)| {
                *all = Bin {
                    slides: all.slides + own.slides,
                    right: all.right + own.right,
                    confidence: all.confidence + own.confidence,
                };
            });
        }
        let total: f64 = bins.iter().map(|bin| bin.slides).sum();
        let filled = bins.into_iter().enumerate().filter(|(_, bin)| bin.slides > 0.0);
        Vec::from_iter(
            filled
                .map(|(place, bin)| (place, bin.slides / total, (bin.confidence / bin.slides, bin.right / bin.slides))),
        )
    };
    let rows: Vec<_> = results.rows.par_iter().map(of_row).collect();
    if rows.iter().all(Vec::is_empty) {
        return Ok(None);
    }
    let remark = "The test predictions of all runs and epochs, binned by their top probability. A dot's area is its share of them; below the diagonal they are overconfident. ECE is the table's, a mean over single models.";
    let svg = panels(results, remark.into(), Metric::Ece, ["Confidence", "Accuracy"], |chart, row| {
        chart.draw_series(LineSeries::new(rows[row].iter().map(|&(.., point)| point), stroke(PALETTE[0], 10)))?;
        let radius = |share: f64| (f64::from(px(13)) * share.sqrt()).max(f64::from(px(1))) as i32;
        chart.draw_series(
            rows[row].iter().map(|&(_, share, point)| Circle::new(point, radius(share), PALETTE[0].mix(0.75).filled())),
        )?;
        Ok(())
    })?;
    let mut sheet = Sheet::new(names("method bin share confidence accuracy"))?;
    for (row, bins) in results.rows.iter().zip(rows) {
        for (bin, share, (confidence, accuracy)) in bins {
            sheet.text(&row.name)?.number(bin)?.number(share)?.number(confidence)?.number(accuracy)?.end_row()?;
        }
    }
    Ok(Some((svg, sheet.finish()?)))
}

/// Unit squares with their diagonal, each under a row's name and its `metric`.
fn panels(
    results: &Results,
    remark: String,
    metric: Metric,
    [x_name, y_name]: [&str; 2],
    fill: impl Fn(&mut Chart, usize) -> Result<()>,
) -> Result<String> {
    let labels = Vec::from_iter(results.rows.iter().take(PANEL_LIMIT).map(|row| plain(&table::label(row))));
    let width = labels.iter().map(|label| text_width(label, 14) + 2 * MARGIN).fold(PANEL.0, i32::max);
    let columns = ((COLUMNS as i32 * PANEL.0 / width) as usize).max(1);
    let (lines, cut) = (labels.len().div_ceil(columns), results.rows.len() > PANEL_LIMIT);
    let columns = labels.len().div_ceil(lines);
    let remarks =
        [remark].into_iter().chain(cut.then(|| format!("The first {PANEL_LIMIT} of {} rows.", results.rows.len())));
    let size = ((width * columns as i32).max(px(900)), PANEL.1 * lines as i32);
    page::draw(std::slice::from_ref(results), remarks.collect(), size, |area| {
        for (row, label) in labels.iter().enumerate() {
            let corner = (width * (row % columns) as i32, PANEL.1 * (row / columns) as i32);
            let (whole, estimate) = (area.clone().shrink(corner, (width, PANEL.1)), results.analysis.of(row, metric));
            whole.draw_text(label, &style(14), (MARGIN, px(12)))?;
            let value = format!("{metric} {}", with_interval(estimate.mean, estimate.interval));
            whole.draw_text(&value, &style(13).color(&MUTED), (MARGIN, px(29)))?;
            let square = whole.shrink((0, HEADING), (PANEL.0, PANEL.1 - HEADING));
            let mut chart = ChartBuilder::on(&square)
                .margin(px(6))
                .margin_right(MARGIN)
                .x_label_area_size(px(40))
                .y_label_area_size(px(48))
                .build_cartesian_2d(0.0..1.0, 0.0..1.0)?;
            chart
                .configure_mesh()
                .x_labels(6)
                .y_labels(6)
                .max_light_lines(0)
                .bold_line_style(stroke(GRID, 8))
                .axis_style(stroke(BLACK, 10))
                .set_all_tick_mark_size(px(3))
                .label_style(font(12))
                .axis_desc_style(font(13))
                .x_desc(x_name)
                .y_desc(y_name)
                .draw()?;
            chart.draw_series(DashedLineSeries::new([(0.0, 0.0), (1.0, 1.0)], px(4), px(4), stroke(MUTED, 8)))?;
            fill(&mut chart, row)?;
        }
        Ok(())
    })
}
