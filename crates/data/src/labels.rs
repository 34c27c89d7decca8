//! The labelled slides of a table.

use std::collections::{BTreeMap, btree_map::Entry};

use milbench_core::{
    problem::{Problem, Problems, Result, count, list, read_text},
    spec::{CohortSpec, Grouping, Text},
    task::Label,
};

use crate::{
    classes::Classes,
    discover::slide_id,
    table::{Row, Table, is_blank, value_key},
};

const LIMIT_MB: u64 = 256;
/// Every bag is a memory mapping, and Linux gives a process 65,530.
const SLIDE_LIMIT: usize = 60_000;

const SLIDE_HEADERS: &[&str] = &["slide_id", "slide", "slide_name", "filename", "image_id", "image"];
const LABEL_HEADERS: &[&str] = &["label", "class", "target"];
const PATIENT_HEADERS: &[&str] = &["case_id", "patient_id", "patient", "case", "subject_id", "subject"];
const SITE_HEADERS: &[&str] = &["site", "center", "centre"];

#[derive(Debug)]
pub struct Labelled {
    pub id: String,
    pub line: u64,
    pub patient: String,
    /// Read only when the folds are grouped by site.
    pub site: Option<String>,
    pub label: Label,
    pub in_fixed_test: bool,
}

#[derive(Debug)]
pub struct Labels {
    pub classes: Vec<String>,
    /// Sorted by id, so that the order of the rows cannot change a result.
    pub slides: Vec<Labelled>,
    pub notes: Vec<String>,
    /// Which column was read as what, for the user to confirm.
    pub columns: String,
    pub checksum: String,
}

impl Labels {
    pub fn read(spec: &CohortSpec) -> Result<Self> {
        let text = read_text(&spec.labels, LIMIT_MB)?;
        let table = kept_rows(spec, &text)?;
        let columns = Columns::find(spec, &table)?;
        let in_fixed_test = if spec.split.test.is_empty() {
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
            return Err(Problem::in_file(
                &table.path,
                format!("no labelled slide in `{}`", table.header[columns.label]),
            )
            .into());
        }
        let classes = Classes::new(spec, labelled.iter().map(|(row, _)| row.cells[columns.label].as_str()))?;

        let (mut slides, mut problems) = (BTreeMap::<String, Labelled>::new(), Problems::default());
        for (row, in_fixed_test) in labelled {
            match columns.read(&table, row, &classes, in_fixed_test) {
                Ok(slide) => match slides.entry(slide.id.clone()) {
                    Entry::Vacant(place) => drop(place.insert(slide)),
                    Entry::Occupied(first) if first.get().agrees_with(&slide) => {}
                    Entry::Occupied(first) => {
                        let message = format!("slide `{}` contradicts its row on line {}", slide.id, first.get().line);
                        problems.push(table.problem(row, message));
                    }
                },
                Err(problem) => problems.push(problem),
            }
        }
        if slides.len() > SLIDE_LIMIT {
            problems
                .push(Problem::in_file(&table.path, format!("{} slides; the limit is {SLIDE_LIMIT}", slides.len())));
        }

        let mut notes = Vec::new();
        let left_out = unlabelled.iter().map(|(row, _)| slide_id(&row.cells[columns.slide]));
        let left_out: Vec<&str> = left_out.filter(|id| !slides.contains_key(*id)).collect();
        if !left_out.is_empty() {
            notes.push(format!(
                "Left out for want of a label: {} ({}).",
                count(left_out.len(), "row"),
                list(&left_out)
            ));
        }
        if columns.patient.is_none() {
            let from_barcodes = slides.values().any(|slide| slide.patient != slide.id);
            let reading = if from_barcodes {
                "patients are read from the TCGA barcodes"
            } else {
                "each slide counts as its own patient"
            };
            notes.push(format!("The labels have no patient column, so {reading}."));
        }
        let checksum = blake3::hash(text.as_bytes()).to_string();
        problems.or(Self {
            classes: classes.names,
            slides: slides.into_values().collect(),
            notes,
            columns: columns.describe(&table),
            checksum,
        })
    }
}

impl Labelled {
    fn agrees_with(&self, other: &Self) -> bool {
        let facts = |slide: &Self| (slide.label, value_key(&slide.patient), slide.site.clone(), slide.in_fixed_test);
        facts(self) == facts(other)
    }
}

/// The table with its derived columns, less the rows that `where` leaves out.
fn kept_rows(spec: &CohortSpec, text: &str) -> Result<Table> {
    let mut table = Table::parse(&spec.labels, text, &headers(&spec.columns.slide, SLIDE_HEADERS))?;
    for (name, rule) in &spec.derive {
        table.derive(&name.0, rule)?;
    }
    let mut kept = table.matching(&spec.keep, "where")?.into_iter();
    table.rows.retain(|_| kept.next() == Some(true));
    Ok(table)
}

fn headers<'a>(given: &'a Option<Text>, usual: &[&'a str]) -> Vec<&'a str> {
    given.as_ref().map_or_else(|| usual.to_vec(), |name| vec![&name.0])
}

struct Columns {
    slide: usize,
    label: usize,
    patient: Option<usize>,
    site: Option<usize>,
}

impl Columns {
    fn find(spec: &CohortSpec, table: &Table) -> Result<Self> {
        let given = &spec.columns;
        Ok(Self {
            slide: table.require(&headers(&given.slide, SLIDE_HEADERS), "columns.slide")?,
            label: table.require(&headers(&given.label, LABEL_HEADERS), "columns.label")?,
            patient: match &given.patient {
                Some(name) => Some(table.require(&[&name.0], "columns.patient")?),
                None => table.find(PATIENT_HEADERS)?,
            },
            site: match spec.split.group {
                Grouping::Site => Some(table.require(&headers(&given.site, SITE_HEADERS), "columns.site")?),
                Grouping::Patient => None,
            },
        })
    }

    fn describe(&self, table: &Table) -> String {
        let roles = [
            ("slides", Some(self.slide)),
            ("labels", Some(self.label)),
            ("patients", self.patient),
            ("sites", self.site),
        ];
        let read =
            roles.into_iter().filter_map(|(role, column)| Some(format!("{role} from `{}`", table.header[column?])));
        read.collect::<Vec<_>>().join(", ")
    }

    fn read(
        &self,
        table: &Table,
        row: &Row,
        classes: &Classes,
        in_fixed_test: bool,
    ) -> std::result::Result<Labelled, Problem> {
        let id = slide_id(&row.cells[self.slide]);
        if id.is_empty() {
            return Err(table.problem(row, "a label without a slide"));
        }
        let group = |column: usize, what: &str| match row.cells[column].as_str() {
            cell if is_blank(cell) => Err(table
                .problem(row, format!("slide `{id}` has no {what}"))
                .hint(format!("fill it in: the folds keep a {what}'s slides together"))),
            cell => Ok(cell),
        };
        let label = &row.cells[self.label];
        let uncovered = || {
            table
                .problem(row, format!("`classes` does not cover the label `{label}`"))
                .hint("list it there, or leave it out with `where`")
        };
        Ok(Labelled {
            id: id.to_owned(),
            line: row.line,
            patient: self
                .patient
                .map_or(Ok(tcga_patient(id).unwrap_or(id)), |column| group(column, "patient"))?
                .to_owned(),
            site: self.site.map(|column| group(column, "site").map(value_key)).transpose()?,
            label: classes.of(label).ok_or_else(uncovered)?,
            in_fixed_test,
        })
    }
}

/// `TCGA-49-4488` of `TCGA-49-4488-01Z-00-DX1`.
fn tcga_patient(slide: &str) -> Option<&str> {
    slide.get(..12).filter(|patient| patient.starts_with("TCGA-") && patient.as_bytes()[7] == b'-')
}
