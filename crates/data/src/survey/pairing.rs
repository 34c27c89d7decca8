//! Which feature files each labelled row means.

use std::collections::{BTreeMap, HashMap, HashSet};

use milbench_core::{
    problem::{Note, Problem, count},
    spec::{Allow, CohortSpec, Exclude},
};

use super::{Findings, roster::Roster};
use crate::{
    Slide,
    inventory::{Entry, Inventory, is_companion},
    labels::{Labelled, Labels},
    names::{base_name, patient_in_name},
    split_files::{self, Ids},
};

/// A slide with all the files of its name; none if it is missing.
pub type Paired<'a> = Slide<Vec<&'a Entry>>;

struct Match<'a> {
    id: &'a str,
    row: &'a Labelled,
    entries: Vec<usize>,
}

/// The slides sorted by id, and the names of those that have features but no row.
pub fn pair<'a>(
    spec: &CohortSpec,
    labels: &Labels,
    inventory: Option<&'a Inventory>,
    findings: &mut Findings,
) -> (Vec<Paired<'a>>, Vec<String>) {
    let entries = inventory.map_or(&[][..], |inventory| &inventory.entries);
    let mut matches = Vec::new();
    for row in &labels.rows {
        let found = inventory.map_or_else(|| Ok(Vec::new()), |inventory| slides_of(row, labels.per_patient, inventory));
        match found {
            Ok(slides) if slides.is_empty() => matches.push(Match { id: base_name(&row.id), row, entries: Vec::new() }),
            Ok(slides) => matches.extend(slides.into_iter().map(|(id, entries)| Match { id, row, entries })),
            Err(problem) => {
                findings.problems.push(Problem { message: format!("{}, {}", labels.name, problem.message), ..problem })
            }
        }
    }
    respect_folders(&mut matches, entries);
    let used: HashSet<usize> = matches.iter().flat_map(|found| found.entries.clone()).collect();
    tell_apart(&mut matches, entries, labels, findings);
    exclude(spec, &mut matches, findings);
    if let Some(inventory) = inventory {
        check_missing(&mut matches, inventory, &used, labels, findings);
    }
    matches.sort_by_key(|found| found.id);
    let slide = |found: Match| Slide {
        id: found.id.to_owned(),
        parts: vec![found.id.to_owned()],
        patient: found.patient().to_owned(),
        site: found.row.site.clone(),
        label: found.row.label,
        in_fixed_test: found.row.in_fixed_test,
        merged: Vec::new(),
        cells: found.row.cells.clone(),
        features: found.entries.iter().map(|&index| &entries[index]).collect(),
    };
    let unused = inventory.into_iter().flat_map(|inventory| inventory.others(&used)).map(str::to_owned);
    (matches.into_iter().map(slide).collect(), unused.collect())
}

impl Match<'_> {
    fn patient(&self) -> &str {
        self.row.patient.as_deref().or(patient_in_name(self.id)).unwrap_or(self.id)
    }
}

/// The one slide that a row names, or else all the slides of the patient that it names. Each with its entries.
fn slides_of<'a>(
    row: &Labelled,
    is_patient: bool,
    inventory: &'a Inventory,
) -> Result<Vec<(&'a str, Vec<usize>)>, Problem> {
    let by_name = |entries: &[usize]| {
        let mut slides = BTreeMap::<&str, Vec<usize>>::new();
        entries.iter().for_each(|&index| slides.entry(inventory.entries[index].base()).or_default().push(index));
        Vec::from_iter(slides)
    };
    let mut of_patient = by_name(inventory.of_patient(&row.id, is_patient));
    of_patient.retain(|(name, _)| !is_companion(name));
    let slides = by_name(inventory.of_slide(&row.id));
    match slides.len() {
        _ if is_patient && !of_patient.is_empty() => Ok(of_patient),
        0 => Ok(of_patient),
        1 => Ok(slides),
        _ => Err(Problem::new(format!("{}: `{}` fits more than one slide", row.place, row.id))
            .listing(slides.into_iter().map(|(name, _)| name))
            .hint("write the name exactly as its file has it")),
    }
}

/// A row's folder is ignored if it is stale, as in DSMIL's index. Where most rows' folders are right, a file of
/// that name in another folder is another slide.
fn respect_folders(matches: &mut [Match], entries: &[Entry]) {
    let folder = |path: &str| path.rsplit(['/', '\\']).nth(1).map(str::to_lowercase);
    let fits = |found: &Match| {
        let own = folder(&found.row.id).filter(|_| !found.entries.is_empty())?;
        Some(found.entries.iter().any(|&index| folder(&entries[index].name).as_ref() == Some(&own)))
    };
    let count = |fit: bool| matches.iter().filter(|found| fits(found) == Some(fit)).count();
    if count(true) > count(false) {
        matches.iter_mut().filter(|found| fits(found) == Some(false)).for_each(|found| found.entries.clear());
    }
}

/// Slides of one name in different folders are called by their paths. Two rows for one file are a fault.
fn tell_apart<'a>(matches: &mut Vec<Match<'a>>, entries: &'a [Entry], labels: &Labels, findings: &mut Findings) {
    let mut claimed = HashMap::<usize, &Labelled>::new();
    matches.retain(|found| {
        let taken = found.entries.iter().find_map(|&index| Some((index, claimed.insert(index, found.row)?)));
        let Some((index, first)) = taken else { return true };
        let (places, file) = (format!("{} and {}", first.place, found.row.place), entries[index].place());
        findings.problems.push(
            Problem::new(format!("{}: {places} both name {file}", labels.name)).hint("keep one row for each slide"),
        );
        false
    });
    let mut namesakes = HashMap::<&str, usize>::new();
    matches.iter().for_each(|found| *namesakes.entry(found.id).or_default() += 1);
    for found in matches.iter_mut().filter(|found| namesakes[found.id] > 1) {
        found.id = found.entries.first().map_or(&found.row.id, |&index| &entries[index].name);
    }
}

fn exclude(spec: &CohortSpec, matches: &mut Vec<Match>, findings: &mut Findings) {
    let Some(exclude) = &spec.exclude else { return };
    let roster = Roster::new(matches.iter().map(|found| (vec![found.id], found.patient())));
    let (ids, kinds): (Vec<String>, Vec<Ids>) = match exclude {
        Exclude::Ids(ids) => (ids.iter().map(|id| id.0.clone()).collect(), vec![Ids::Slides, Ids::Patients]),
        Exclude::File(path) => {
            let Some((ids, naming)) = findings.problems.collect(split_files::read_list(path, &|id| roster.knows(id)))
            else {
                return;
            };
            let kind = roster.kind_of(ids.iter().map(String::as_str), naming);
            (ids, vec![kind])
        }
    };
    let (mut excluded, mut unknown) = (HashSet::new(), Vec::new());
    for id in &ids {
        let found =
            kinds.iter().filter_map(|&kind| findings.problems.collect(roster.find(id, kind).map_err(Into::into)));
        match found.filter(|places| !places.is_empty()).collect::<Vec<_>>()[..] {
            [] => unknown.push(id),
            [slide, patient] if !patient.contains(&slide[0]) => {
                let problem = Problem::new(format!("`exclude`: `{id}` is both a slide and another slide's patient"));
                findings.problems.push(problem.hint("list them in a file, under the header `slide_id` or `case_id`"));
            }
            [places, ..] => excluded.extend(places.iter().map(|&place| matches[place].id)),
        }
    }
    let left_out: Vec<&str> =
        matches.extract_if(.., |found| excluded.contains(found.id)).map(|found| found.id).collect();
    if !left_out.is_empty() {
        findings
            .notes
            .push(Note::new(format!("Left out by `exclude`: {}", count(left_out.len(), "slide"))).listing(left_out));
    }
    if !unknown.is_empty() {
        findings.notes.push(Note::new("Named by `exclude`, but not in the cohort").listing(unknown));
    }
}

fn check_missing(
    matches: &mut Vec<Match>,
    inventory: &Inventory,
    used: &HashSet<usize>,
    labels: &Labels,
    findings: &mut Findings,
) {
    let missing = matches.iter().filter(|found| found.entries.is_empty());
    let missing: Vec<String> = missing.map(|found| format!("{} ({})", found.row.id, found.row.place)).collect();
    if missing.is_empty() {
        return;
    }
    let used_files: HashSet<_> = used.iter().map(|&index| &inventory.entries[index].path).collect();
    let unreadable = inventory.unreadable.iter().filter(|(path, _)| !used_files.contains(path));
    findings.problems.0.extend(unreadable.map(|(_, problem)| problem.clone()));

    let spare = inventory.others(used).first().map(|name| format!(", and `{name}` has features but no row"));
    let (noun, rule) = match labels.per_patient {
        true => (
            "labelled patient",
            "a patient's files are found by TCGA barcode, in a folder of that name, or through a second table of slides",
        ),
        false => ("labelled slide", "a file is named after its slide"),
    };
    let finding = Problem::new(format!("{} without a feature file", count(missing.len(), noun))).listing(missing);
    let remedy = format!("{rule}{}", spare.unwrap_or_default());
    if used.is_empty() {
        findings
            .problems
            .push(Problem { message: format!("{}: {}", labels.name, finding.message), ..finding }.hint(remedy));
    } else if findings.unless_allowed(Allow::Missing, &labels.name, finding, &remedy) {
        matches.retain(|found| !found.entries.is_empty());
    }
}
