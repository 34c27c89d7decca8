//! `report.html`: one page, which needs no other file, no script and no network.

use base64::{Engine, prelude::BASE64_STANDARD};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use milbench_core::{problem::count, spec::Figure};

use crate::{
    File, Results,
    grid::{Grid, Section},
    methods, notes, published, table, uncertainty,
};

const POLICY: &str = "default-src 'none'; img-src data:; font-src data:; style-src 'unsafe-inline'";
const CHECKED: &str = "Before anything was trained, the cohort was checked for missing, damaged and duplicate bags, for patients on both sides of a split, and for sites that give the label away.";

pub fn render(parts: &[Results], plots: &[File]) -> String {
    let (main, drawing) = (table::section(parts), |figure: Figure| {
        plots.iter().find(|(name, _)| *name == format!("{}.svg", figure.name()))
    });
    let figures = Vec::from_iter(Figure::ALL.into_iter().filter_map(|figure| Some((figure, &drawing(figure)?.1))));
    let groups = Vec::from_iter(parts.iter().flat_map(|results| {
        uncertainty::metrics(results).into_iter().flat_map(|metric| uncertainty::groups(results, metric))
    }));
    let chapters = [
        ("table", "Results", Some(html! { (section(&main, false)) @for beside in published::sections(parts) { (section(&beside, true)) } })),
        ("intervals", "Intervals and tests", Some(html! { @for results in parts { (intervals(results)) } })),
        ("groups", "Groups", (!groups.is_empty()).then(|| html! { @for group in &groups { (section(group, true)) } })),
        ("figures", "Figures", (!figures.is_empty()).then(|| html! {
            @for (figure, svg) in figures {
                img alt={ "The figure " (figure.name()) } src={ "data:image/svg+xml;base64," (BASE64_STANDARD.encode(svg)) };
            }
        })),
        ("checks", "Data checks", Some(html! { p { (CHECKED) } @for results in parts { (section(&checks(results), true)) } })),
        ("methods", "Methods", Some(html! { @for paragraph in parts.iter().flat_map(methods::paragraphs) { p { (paragraph) } } })),
    ];
    let chapters = Vec::from_iter(chapters.into_iter().filter_map(|(id, title, body)| Some((id, title, body?))));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (main.title) }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                h1 { (main.title) }
                @for warning in notes::warnings(parts) { p.warning { (warning) } }
                nav { @for (id, title, _) in &chapters { a href={ "#" (id) } { (title) } " " } }
                @for (id, title, body) in &chapters { h2 id=(id) { (title) } (body) }
            }
        }
    };
    page.into_string() + "\n"
}

/// A note that several metrics share is given once, under the first.
fn intervals(results: &Results) -> Markup {
    let (mut metrics, mut said) = (uncertainty::metrics(results), std::collections::HashSet::new());
    metrics.sort_by_key(|&metric| metric != uncertainty::main_metric(results));
    let sections = metrics.into_iter().map(|metric| {
        let mut section = uncertainty::section(results, metric);
        section.notes.retain(|note| said.insert(note.clone()));
        section
    });
    html! { @for each in sections { (section(&each, true)) } }
}

fn checks(results: &Results) -> Section {
    let classes = results.task.classes.iter().cloned();
    let mut grid = Grid::new(["Fold".to_owned(), "Patients".into()].into_iter().chain(classes));
    for (index, fold) in results.folds.iter().enumerate() {
        for (role, slides) in fold.roles() {
            let set = results.test_sets([&slides.to_vec()]).remove(0);
            let counts =
                (0..results.task.outputs()).map(|class| set.labels.iter().filter(|&&label| label == class).count());
            grid.push(
                [format!("{index} {role}")]
                    .into_iter()
                    .chain([set.everyone].into_iter().chain(counts).map(|count| count.to_string())),
            );
        }
    }
    let notes = if results.notes.is_empty() {
        vec!["Nothing was found, left out or allowed.".into()]
    } else {
        results.notes.clone()
    };
    Section {
        title: format!("{}: {}", results.cohort, count(results.slides.len(), results.bag_of.noun())),
        grid,
        notes,
    }
}

fn section(Section { title, grid, notes }: &Section, is_titled: bool) -> Markup {
    html! {
        @if is_titled { h3 { (title) } }
        .wide { table {
            thead {
                @if !grid.groups.is_empty() { tr { th {} @for (name, span) in &grid.groups { th colspan=(span) { (name) } } } }
                tr { @for name in &grid.header { th scope="col" { (name) } } }
            }
            tbody { @for line in &grid.lines {
                tr class=[line.is_ruled.then_some("ruled")] { @for cell in &line.cells { td class=[cell.is_best.then_some("best")] { (cell.text) } } }
            } }
        } }
        ul.notes { @for note in notes { li { (note) } } }
    }
}
