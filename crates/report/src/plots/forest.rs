//! Each method's difference from the reference, with its interval.

use anyhow::Result;
use milbench_core::task::metrics::Metric;
use plotters::prelude::*;

use super::{
    lines::stroke,
    page::{Area, MARGIN, MUTED, PALETTE, padded_range, px, style, text_width},
    rows::{self, LEGEND_HEIGHT},
};
use crate::{Results, csv_files, table, text, uncertainty};

const LEVEL: f64 = 0.05;

/// `None` if nothing was compared.
pub fn draw(results: &Results) -> Result<Option<(String, Vec<u8>)>> {
    let (metrics, comparison) =
        (uncertainty::metrics(results), |row, metric| results.analysis.of(row, metric).comparison);
    let compared =
        (0..results.rows.len()).filter(|&row| metrics.iter().any(|&metric| comparison(row, metric).is_some()));
    let compared = Vec::from_iter(compared);
    if compared.is_empty() {
        return Ok(None);
    }
    let panel = |area: &Area, shown: usize, metric: Metric| {
        let made = compared[..shown].iter().enumerate();
        let made = Vec::from_iter(
            made.filter_map(|(line, &row)| Some(((shown - line) as f64 - 0.5, comparison(row, metric)?))),
        );
        let ends = made.iter().flat_map(|(_, made)| [made.difference.interval.low, made.difference.interval.high]);
        let name = format!("Difference in {}", text::heading(metric));
        let mut chart = rows::chart(area, padded_range(ends.chain([0.0])), shown, name)?;
        chart.draw_series([PathElement::new([(0.0, 0.0), (0.0, shown as f64)], stroke(MUTED, 12))])?;
        for (y, made) in made {
            let (difference, is_clear) = (made.difference, made.p_holm < LEVEL);
            let ends = [difference.interval.low, difference.interval.high].map(|x| (x, y));
            chart.draw_series([PathElement::new(ends, stroke(PALETTE[0], 20))])?;
            chart.draw_series(marker((difference.value, y), is_clear))?;
        }
        Ok(())
    };
    let remarks = vec![format!("Each method less {}. {}", results.rows[results.reference].name, uncertainty::ESTIMAND)];
    let labels = compared.iter().map(|&row| table::label(&results.rows[row])).collect();
    let svg = rows::draw(results, remarks, labels, &metrics, panel, draw_legend)?;
    Ok(Some((svg, csv_files::comparisons(std::slice::from_ref(results), &metrics)?)))
}

fn marker<C: Copy>(place: C, is_filled: bool) -> [Circle<C, i32>; 2] {
    let inside = if is_filled { PALETTE[0] } else { WHITE };
    [Circle::new(place, px(6), PALETTE[0].filled()), Circle::new(place, px(4), inside.filled())]
}

fn draw_legend(area: &Area) -> Result<()> {
    let (mut x, y) = (MARGIN, LEGEND_HEIGHT / 2);
    for (is_filled, name) in
        [(true, format!("p < {LEVEL} after Holm's correction")), (false, "not shown to differ".into())]
    {
        marker((x + px(6), y), is_filled).iter().try_for_each(|circle| area.draw(circle))?;
        area.draw_text(&name, &style(14), (x + px(18), y))?;
        x += text_width(&name, 14) + px(44);
    }
    Ok(())
}
