//! Features as CSV: a file for each slide, as DSMIL writes, or the classic table of every bag's instances.

use std::{collections::BTreeMap, ops::Range, path::Path};

use anyhow::{Context, Result, bail, ensure};
use milbench_core::problem::list;

use super::{
    Bag, Contents, Member, Tiles,
    extent::Extent,
    lines::{Lines, number},
};
use crate::labels::{LABEL_HEADERS, PATIENT_HEADERS, SLIDE_HEADERS};
use crate::values::{header_key, value_key, without_zero_decimals};

fn are_numbers(cells: &[String]) -> bool {
    cells.iter().all(|cell| number(cell).is_some())
}

/// Whether a CSV file looks like features, and not like labels or splits.
pub fn holds_numbers(path: &Path) -> bool {
    let second_line = || {
        let mut lines = Lines::new(&Extent::open(path)?, 0);
        anyhow::Ok((lines.advance()? && lines.advance()?).then(|| lines.cells(usize::MAX)))
    };
    second_line().ok().flatten().is_some_and(|cells| cells.len() > 2 && are_numbers(&cells[2..]))
}

/// pandas heads the columns `0,1,2,…`, which looks like a patch.
fn is_header(cells: &[String]) -> bool {
    let numbers = || cells.iter().filter(|cell| number(cell).is_some());
    let counts_from = |first: usize| numbers().zip(first..).all(|(cell, index)| *cell == index.to_string());
    counts_from(0) || cells.len() > 3 && counts_from(1)
}

pub fn open(path: &Path) -> Result<Contents> {
    let extent = Extent::open(path)?;
    let mut lines = Lines::new(&extent, 0);
    ensure!(lines.advance()?, "is empty; a bag needs at least one patch");
    let first = lines.cells(usize::MAX);
    let has_header = is_header(&first);
    let (wanted, position) = if has_header { feature_columns(&first, 0)? } else { (vec![true; first.len()], None) };
    let tiles = position.map(|[x, y]| {
        let (mut lines, mut positions) = (Lines::new(&extent, 0), Vec::new());
        let wanted: Vec<bool> = (0..first.len()).map(|column| column == x || column == y).collect();
        lines.advance()?;
        while lines.advance()? {
            let mut pair = [0.0; 2];
            lines.parse(&wanted, &mut pair)?;
            positions.push(if x < y { pair } else { [pair[1], pair[0]] }.map(f64::from));
        }
        anyhow::Ok(Tiles::at(positions))
    });
    let bag = Bag::of(move |rows| {
        if !has_header {
            lines.write_line(rows, &wanted)?;
        }
        lines.write_rest(rows, &wanted)
    });
    Ok(Contents::One(Bag { tiles: tiles.transpose()?, ..bag }))
}

/// For each column, whether it is a feature; and the columns `x` and `y`. The first `skipped` are none.
///
/// A column such as `label` among `f0, f1, …` would be trained on, so it is a fault.
fn feature_columns(header: &[String], skipped: usize) -> Result<(Vec<bool>, Option<[usize; 2]>)> {
    let named = |name: &str| header.iter().position(|cell| cell.eq_ignore_ascii_case(name));
    let position = named("x").zip(named("y")).map(<[usize; 2]>::from);
    let is_feature = |(column, name): (usize, &String)| {
        let is_index = name.is_empty() || name.starts_with("Unnamed:");
        column >= skipped && !is_index && position.is_none_or(|columns| !columns.contains(&column))
    };
    let wanted: Vec<bool> = header.iter().enumerate().map(is_feature).collect();
    let names: Vec<&String> = header.iter().zip(&wanted).filter_map(|(name, wanted)| wanted.then_some(name)).collect();
    let mut odd: Vec<&String> =
        names.iter().copied().filter(|name| !name.ends_with(|c: char| c.is_ascii_digit())).collect();
    // Among features that have names of their own, only a known header stands out.
    if 2 * odd.len() > names.len() {
        let known = [LABEL_HEADERS, SLIDE_HEADERS, PATIENT_HEADERS, &["id", "index"]].concat();
        odd.retain(|name| known.iter().any(|known| header_key(known) == header_key(name)));
    }
    ensure!(odd.is_empty(), "has columns that do not look like features: {}", list(&odd));
    Ok((wanted, position))
}

/// Lines of a classic table that follow each other and belong to one bag.
struct Stretch {
    bytes: Range<u64>,
    lines_before: u64,
}

/// A line for each instance: its bag's label, its bag's id, then its features. A bag's lines need not be together.
pub fn open_instance_table(path: &Path) -> Result<Contents> {
    const LAYOUT: &str = "a table of all bags has the bag's label, its id and the features on each line";
    let extent = Extent::open(path)?;
    let (mut lines, mut wanted) = (Lines::new(&extent, 0), None);
    let mut bags = BTreeMap::<String, (String, Vec<Stretch>)>::new();
    while lines.advance()? {
        if wanted.is_none() {
            let first = lines.cells(usize::MAX);
            ensure!(first.len() > 2, "has no features; {LAYOUT}");
            wanted = Some(Vec::from_iter((0..first.len()).map(|column| column >= 2)));
            if is_header(&first) && (first.len() > 5 || !are_numbers(&first)) {
                wanted = Some(feature_columns(&first, 2)?.0);
                continue;
            }
        }
        let [label, name] = &lines.cells(2)[..] else { bail!("line {}: has one cell; {LAYOUT}", lines.number) };
        let (first_label, stretches) = bags.entry(without_zero_decimals(name)).or_insert((label.clone(), Vec::new()));
        ensure!(
            value_key(first_label) == value_key(label),
            "line {}: bag `{name}` has the label `{label}` here and `{first_label}` above; {LAYOUT}",
            lines.number
        );
        match stretches.last_mut().filter(|last| last.bytes.end == lines.bytes.start) {
            Some(last) => last.bytes.end = lines.bytes.end,
            None => stretches.push(Stretch { bytes: lines.bytes.clone(), lines_before: lines.number - 1 }),
        }
    }
    let wanted = wanted.context("is empty")?;
    Ok(Contents::Many(Box::new(bags.into_iter().map(move |(name, (label, stretches))| {
        let (extent, wanted) = (extent.clone(), wanted.clone());
        let bag = Bag::of(move |rows| {
            stretches.into_iter().try_for_each(|Stretch { bytes, lines_before }| {
                Lines::new(&extent.part(bytes.start, bytes.end - bytes.start)?, lines_before).write_rest(rows, &wanted)
            })
        });
        Ok(Member::new(name, || Ok(Bag { label: Some(label), ..bag })))
    }))))
}
