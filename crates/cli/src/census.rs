//! A surveyed cohort in words and tables.

use std::collections::{BTreeMap, BTreeSet};

use milbench_core::{
    problem::{Note, Result, count, list, plain},
    spec::BagOf,
};
use milbench_data::{
    Cohort, Features, Slide, Survey, count_patients,
    formats::{Anchor, Unit},
};
use milbench_report::{Grid, class_counts, with_commas};

use crate::say;

type Surveyed = Cohort<Option<Features>>;
type Member = Slide<Option<Features>>;

/// Rows of a table of counts, unless all are asked for.
const ROWS_SHOWN: usize = 12;

/// Says what the survey found, and gives the cohort if it can be trained on.
pub fn announced(name: &str, survey: Survey) -> Result<Cohort> {
    if let Some(cohort) = &survey.cohort {
        say!("{}{}", overview(name, cohort), notes(cohort, false));
    }
    survey.passed()
}

pub fn overview(name: &str, cohort: &Surveyed) -> String {
    let slides = &cohort.slides;
    let of_slides = count(slides.iter().map(|slide| slide.parts.len()).sum(), "slide");
    let bags = if cohort.bag_of == BagOf::Patient { ", with a bag for each patient" } else { "" };
    let classes = class_counts(&cohort.task, slides.iter().map(|slide| slide.label));
    let features: Vec<&Features> = slides.iter().filter_map(|slide| slide.features.as_ref()).collect();
    let mut lines = match &cohort.labelling {
        Some(labelling) => vec![
            format!("{name}: {of_slides} of {}{bags}; {classes}.", count(count_patients(slides), "patient")),
            format!("Read {}.", labelling.columns),
        ],
        None => vec![format!("{name}: {of_slides} without labels{bags}.")],
    };
    lines.extend(sizes(&features).into_iter().chain(coordinates(&features)));
    lines.iter().map(|line| plain(line) + "\n").collect()
}

/// The least, the median and the most.
pub fn patch_counts<'a>(features: impl Iterator<Item = &'a Features>) -> Option<[usize; 3]> {
    let mut counts = Vec::from_iter(features.map(|features| features.bag.patches));
    counts.sort_unstable();
    Some([*counts.first()?, counts[counts.len() / 2], *counts.last()?])
}

fn sizes(features: &[&Features]) -> Option<String> {
    let bags: Vec<_> = features.iter().map(|features| &features.bag).collect();
    let [least, median, most] = patch_counts(features.iter().copied())?.map(|count| with_commas(count as u64));
    let widths: BTreeSet<usize> = bags.iter().map(|bag| bag.dim).collect();
    let widths: Vec<String> = widths.iter().map(usize::to_string).collect();
    let encoder = features.iter().find_map(|features| features.encoder.as_ref()).map(|name| format!(" from `{name}`"));
    Some(format!(
        "Bags have {least} to {most} patches (median {median}) of {} features{}, and take {} once converted.",
        list(&widths),
        encoder.unwrap_or_default(),
        indicatif::DecimalBytes(bags.iter().map(|bag| 4 * (bag.patches * bag.dim) as u64).sum()),
    ))
}

fn coordinates(features: &[&Features]) -> Option<String> {
    let mut kinds = BTreeMap::<String, usize>::new();
    for geometry in features.iter().filter_map(|features| Some(features.tiles.as_ref()?.geometry)) {
        let unit = if geometry.unit == Unit::Pixels { "level-0 pixels" } else { "micrometres" };
        let centres = if geometry.anchor == Anchor::Centre { " by their centres" } else { "" };
        let kind =
            geometry.size.map_or(format!("tiles of unknown size, in {unit}"), |size| format!("tiles of {size} {unit}"));
        *kinds.entry(kind + centres).or_default() += 1;
    }
    let kinds: Vec<String> = kinds.iter().map(|(kind, &bags)| format!("{kind} ({})", count(bags, "bag"))).collect();
    (!kinds.is_empty()).then(|| format!("Coordinates: {}.", list(&kinds)))
}

pub fn notes(cohort: &Surveyed, whole: bool) -> String {
    let unused = (!cohort.unused.is_empty()).then(|| {
        let note = Note::new(format!(
            "Not used: the features of {} without a labelled row",
            count(cohort.unused.len(), "slide")
        ));
        if whole { note.listing(&cohort.unused) } else { note }
    });
    cohort.notes.iter().chain(&unused).map(|note| note.render("note", whole)).collect()
}

/// Counts by class, by site and by fold.
pub fn tables(cohort: &Surveyed, whole: bool) -> String {
    let classes = cohort
        .task
        .classes
        .iter()
        .enumerate()
        .map(|(label, class)| (class.clone(), cohort.slides.iter().filter(|slide| slide.label == label).collect()));
    let mut tables = vec![table(cohort, "Class", classes.collect(), whole)];

    let mut sites = BTreeMap::<_, Vec<&Member>>::new();
    cohort.slides.iter().for_each(|slide| sites.entry(slide.site_key()).or_default().push(slide));
    if sites.keys().any(Option::is_some) {
        let name = |slides: &[&Member]| slides[0].site.clone().unwrap_or_else(|| "(none)".into());
        let mut sites: Vec<_> = sites.into_values().map(|slides| (name(&slides), slides)).collect();
        sites.sort_by_key(|(_, slides)| std::cmp::Reverse(slides.len()));
        tables.push(table(cohort, "Site", sites, whole));
    }

    let roles = cohort.folds.iter().enumerate().flat_map(|(index, fold)| {
        let members = |slides: &[usize]| slides.iter().map(|&slide| &cohort.slides[slide]).collect();
        fold.roles().map(|(role, slides)| (format!("{index} {role}"), members(slides)))
    });
    if !cohort.folds.is_empty() {
        tables.push(table(cohort, "Fold", roles.collect(), whole || cohort.folds.len() <= 10));
    }
    tables.join("\n")
}

fn table(cohort: &Surveyed, heading: &str, rows: Vec<(String, Vec<&Member>)>, whole: bool) -> String {
    let shown = &rows[..if whole { rows.len() } else { rows.len().min(ROWS_SHOWN) }];
    let classes =
        &cohort.task.classes[..if heading == "Class" { 0 } else { cohort.task.classes.len().min(ROWS_SHOWN) }];
    let mut grid = Grid::new([heading, "Slides", "Patients"].into_iter().chain(classes.iter().map(String::as_str)));
    for (name, slides) in shown {
        let sizes = [slides.iter().map(|slide| slide.parts.len()).sum(), count_patients(slides.iter().copied())];
        let by_class = (0..classes.len()).map(|label| slides.iter().filter(|slide| slide.label == label).count());
        grid.push([name.clone()].into_iter().chain(sizes.into_iter().chain(by_class).map(|count| count.to_string())));
    }
    let more = rows.len() - shown.len();
    grid.aligned(plain) + &if more > 0 { format!("and {more} more, which --all shows\n") } else { String::new() }
}
