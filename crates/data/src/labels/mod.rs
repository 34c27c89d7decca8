//! The labelled rows of a cohort's tables.

mod classes;
mod columns;
mod sources;

use std::collections::{BTreeMap, btree_map::Entry};

use classes::Classes;
use columns::{Columns, Role};
pub use columns::{LABEL_HEADERS, PATIENT_HEADERS, SLIDE_HEADERS};
use milbench_core::{
    problem::{Note, Problem, Result, count},
    spec::{BagOf, CohortSpec, Grouping},
    task::Label,
};
use sources::{Sources, Task};

use crate::{
    cohort::Labelling,
    inventory::Inventory,
    names::{Barcode, patient_in_name, slide_id},
    split_files::is_split_header,
    store::SLIDE_LIMIT,
    survey::Findings,
    table::{Row, Table},
    values::{is_blank, merge_cells, value_key},
};

#[derive(Debug, Clone, Default)]
pub struct Labelled {
    /// A slide, or a patient who stands for all their slides.
    pub id: String,
    /// Its line, and its file if there are several.
    pub place: String,
    pub patient: Option<String>,
    pub site: Option<String>,
    pub label: Label,
    pub in_fixed_test: bool,
    pub cells: Vec<String>,
}

pub struct Labels {
    /// The files, for messages.
    pub name: String,
    pub classes: Vec<String>,
    /// Sorted by id, so that the order of the rows cannot change a result.
    pub rows: Vec<Labelled>,
    /// Whether the table has a column of patients, and none of slides.
    pub per_patient: bool,
    pub labelling: Option<Labelling>,
}

impl Labels {
    /// A row for each slide that has features, where there is no table.
    pub fn blank(spec: &CohortSpec, inventory: &Inventory) -> Self {
        let row = |id: &str| Labelled { id: id.to_owned(), place: format!("`{id}`"), ..Labelled::default() };
        Self {
            name: spec.features.display().to_string(),
            classes: spec.classes.keys().map(|name| name.0.clone()).collect(),
            rows: inventory.others(&Default::default()).into_iter().map(row).collect(),
            per_patient: false,
            labelling: None,
        }
    }

    /// Faults in single rows go to `findings`, and the other rows are kept.
    pub fn read(spec: &CohortSpec, inventory: Option<&Inventory>, findings: &mut Findings) -> Result<Self> {
        let is_slide = &|name: &str| inventory.is_some_and(|inventory| inventory.knows(name));
        let mut table = Sources { spec, inventory, is_slide }.table(&mut findings.notes)?;
        for (name, rule) in &spec.derive {
            table.derive(&name.0, rule)?;
        }
        let mut kept = table.matching(&spec.keep, "where")?.into_iter();
        table.rows.retain(|_| kept.next() == Some(true));

        let task = Task::beside(spec, &table)?;
        let columns = Columns::find(spec, &table, task.as_ref().map(|task| task.task_col.as_str()), is_slide)?;
        advise(spec, &table, task.as_ref(), findings);
        let has_barcodes = || table.column(columns.slide).any(|slide| Barcode::of(slide).is_some());
        if spec.split.group == Grouping::Site && columns.site.is_none() && !has_barcodes() {
            Role::all(spec)[3].require(&table)?;
        }
        let in_fixed_test = if spec.split.test.is_empty() || spec.split.files.is_some() {
            vec![false; table.rows.len()]
        } else {
            table.matching(&spec.split.test, "split.test")?
        };

        // A label that `classes` lists is a label, even one that looks like a blank.
        let listed = |label: &str| {
            spec.classes.values().flat_map(|all| &all.0).any(|text| value_key(&text.0) == value_key(label))
        };
        let has_label = |row: &Row| !is_blank(&row.cells[columns.label]) || listed(&row.cells[columns.label]);
        let (labelled, unlabelled): (Vec<_>, Vec<_>) =
            table.rows.iter().zip(in_fixed_test).partition(|(row, _)| has_label(row));
        if labelled.is_empty() {
            return Err(table.problem(format!("no labelled slide in `{}`", table.header[columns.label])).into());
        }
        let classes =
            Classes::new(spec, &table.name, labelled.iter().map(|(row, _)| row.cells[columns.label].as_str()))?;
        let rows = Reader { spec, table: &table, columns: &columns, classes: &classes }.rows(&labelled, findings);
        if rows.len() > SLIDE_LIMIT {
            return Err(table.problem(format!("{} slides; the limit is {SLIDE_LIMIT}", rows.len())).into());
        }

        let is_astray = |row: &Row| {
            row.cells[columns.slide].is_empty() && row.cells.iter().filter(|cell| !cell.is_empty()).count() > 1
        };
        let is_one_file = spec.labels.as_ref().is_none_or(|labels| labels.paths().len() == 1);
        if let Some((row, _)) = unlabelled.iter().find(|(row, _)| !is_one_file && is_astray(row)) {
            let problem = row.problem(format!("has no slide in `{}`", table.header[columns.slide]));
            findings.problems.push(problem.hint("tables that are read as one need the same headers"));
        }
        let left_out = unlabelled.iter().map(|(row, _)| slide_id(&row.cells[columns.slide]));
        let left_out: Vec<&str> = left_out.filter(|id| !id.is_empty() && !rows.contains_key(*id)).collect();
        if !left_out.is_empty() {
            let note = Note::new(format!("Left out for want of a label: {}", count(left_out.len(), "row")));
            findings.notes.push(note.listing(left_out));
        }
        let named =
            |class: &String| task.as_ref().filter(|_| spec.classes.is_empty())?.class_name(class).map(str::to_owned);
        Ok(Self {
            classes: classes.names.iter().map(|class| named(class).unwrap_or_else(|| class.clone())).collect(),
            rows: rows.into_values().collect(),
            per_patient: columns.patient == Some(columns.slide),
            labelling: Some(Labelling {
                columns: columns.describe(&table),
                roles: columns.roles(&table),
                covers: classes.covers,
                checksum: table.checksum,
                header: table.header,
            }),
            name: table.name,
        })
    }
}

/// Points out what the table says about splitting and scoring that the cohort does not follow.
fn advise(spec: &CohortSpec, table: &Table, task: Option<&Task>, findings: &mut Findings) {
    let split_column = table.header.iter().find(|name| is_split_header(name));
    if let Some(name) = split_column.filter(|_| spec.split.files.is_none() && spec.split.test.is_empty()) {
        let note = Note::new(format!("The label table's own split, in `{name}`, is not used"));
        findings.notes.push(note.hint("to use it, name that table with --splits"));
    }
    if task.is_some_and(|task| task.sample_col.as_deref() == Some("case_id")) && spec.bag == BagOf::Slide {
        let note = Note::new("Slides are scored, where this Patho-Bench task scores patients");
        findings.notes.push(note.hint("to score patients, add --set bag=patient"));
    }
}

struct Reader<'a> {
    spec: &'a CohortSpec,
    table: &'a Table,
    columns: &'a Columns,
    classes: &'a Classes,
}

impl Reader<'_> {
    fn rows(&self, labelled: &[(&Row, bool)], findings: &mut Findings) -> BTreeMap<String, Labelled> {
        let (mut slides, mut uncovered) = (BTreeMap::<String, Labelled>::new(), BTreeMap::<String, Vec<&Row>>::new());
        for &(row, in_fixed_test) in labelled {
            let label = &row.cells[self.columns.label];
            let Some(label) = self.classes.of(label) else {
                uncovered.entry(value_key(label)).or_default().push(row);
                continue;
            };
            match self.row(row, label, in_fixed_test).map(|slide| (slides.entry(slide.id.clone()), slide)) {
                Ok((Entry::Vacant(place), slide)) => drop(place.insert(slide)),
                Ok((Entry::Occupied(first), slide)) if first.get().agrees_with(&slide) => {
                    merge_cells(&mut first.into_mut().cells, &slide.cells)
                }
                Ok((Entry::Occupied(first), slide)) => {
                    let problem =
                        row.problem(format!("slide `{}` contradicts its row on {}", slide.id, first.get().place));
                    findings.problems.push(problem.hint("correct or delete one of the two"));
                }
                Err(problem) => findings.problems.push(problem),
            }
        }
        for rows in uncovered.into_values() {
            let (label, all) = (&rows[0].cells[self.columns.label], count(rows.len(), "row"));
            let problem = rows[0].problem(format!("`classes` does not cover the label `{label}` ({all})"));
            findings.problems.push(problem.hint("list it there, or leave it out with `where`"));
        }
        slides
    }

    fn row(&self, row: &Row, label: Label, in_fixed_test: bool) -> std::result::Result<Labelled, Problem> {
        let id = slide_id(&row.cells[self.columns.slide]);
        if id.is_empty() {
            return Err(row.problem("a label without a slide").hint("name the slide, or delete the row"));
        }
        let cell = |column: Option<usize>| Some(row.cells[column?].as_str()).filter(|cell| !is_blank(cell));
        let lacking = |what: &str| {
            let hint = format!("fill it in: the folds keep a {what}'s slides together");
            Err(row.problem(format!("slide `{id}` has no {what}")).hint(hint))
        };
        let barcode = Barcode::of(id);
        let patient = match self.columns.patient {
            Some(column) if column == self.columns.slide => Some(patient_in_name(id).unwrap_or(id)),
            column => cell(column),
        };
        if self.columns.patient.is_some() && patient.is_none() {
            return lacking("patient");
        }
        let site =
            if self.columns.site.is_some() { cell(self.columns.site) } else { barcode.as_ref().map(Barcode::site) };
        if self.spec.split.group == Grouping::Site && site.is_none() {
            return lacking("site");
        }
        Ok(Labelled {
            id: id.to_owned(),
            place: self.table.short(&row.place).to_owned(),
            patient: patient.map(str::to_owned),
            site: site.map(str::to_owned),
            label,
            in_fixed_test,
            cells: row.cells.clone(),
        })
    }
}

impl Labelled {
    fn agrees_with(&self, other: &Self) -> bool {
        let key = |cell: &Option<String>| cell.as_deref().map(value_key);
        let facts = |slide: &Self| (slide.label, key(&slide.patient), key(&slide.site), slide.in_fixed_test);
        facts(self) == facts(other)
    }
}
