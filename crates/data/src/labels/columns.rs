//! Which column of a label table holds what.

use std::collections::HashSet;

use milbench_core::{
    problem::{Result, list},
    spec::{CohortSpec, Text},
};

use crate::{split_files::is_split_header, table::Table};

pub const SLIDE_HEADERS: &[&str] =
    &["slide_id", "slide", "slide_name", "filename", "image_id", "image", "slide_path", "bag_name", "bag_id"];
pub const PATIENT_HEADERS: &[&str] = &["case_id", "patient_id", "patient", "case", "subject_id", "subject"];
pub const LABEL_HEADERS: &[&str] = &["label", "class", "target"];
const SITE_HEADERS: &[&str] = &["site", "center", "centre"];

/// A column's role: its key in a cohort, the header that the cohort gives it, and the usual ones.
#[derive(Clone, Copy)]
pub struct Role<'a>(&'static str, &'a Option<Text>, &'static [&'static str]);

impl<'a> Role<'a> {
    /// Slide, label, patient and site.
    pub fn all(spec: &'a CohortSpec) -> [Self; 4] {
        let given = &spec.columns;
        [
            Self("columns.slide", &given.slide, SLIDE_HEADERS),
            Self("columns.label", &given.label, LABEL_HEADERS),
            Self("columns.patient", &given.patient, PATIENT_HEADERS),
            Self("columns.site", &given.site, SITE_HEADERS),
        ]
    }

    pub fn headers(self) -> Vec<&'a str> {
        self.1.as_ref().map_or_else(|| self.2.to_vec(), |name| vec![&name.0])
    }

    pub fn in_table(self, table: &Table) -> Result<Option<usize>> {
        table.find(&self.headers())
    }

    pub fn require(self, table: &Table) -> Result<usize> {
        table.require(&self.headers(), self.0)
    }

    /// A header that the cohort names must be there.
    fn find(self, table: &Table) -> Result<Option<usize>> {
        if self.1.is_some() { self.require(table).map(Some) } else { self.in_table(table) }
    }
}

pub struct Columns {
    /// The patients' column, in a table that has no other.
    pub slide: usize,
    pub label: usize,
    pub patient: Option<usize>,
    pub site: Option<usize>,
}

impl Columns {
    /// `task` is the label's header according to a file beside the table.
    pub fn find(spec: &CohortSpec, table: &Table, task: Option<&str>, is_slide: &dyn Fn(&str) -> bool) -> Result<Self> {
        let [slide_role, label_role, patient, site] = Role::all(spec);
        let patient = if spec.columns.patient.is_some() { patient.find(table)? } else { widest_patients(table)? };
        let site = site.find(table)?;
        let label = match task.filter(|_| spec.columns.label.is_none()) {
            Some(task) => Some(table.require(&[task], "columns.label")?),
            None => label_role.find(table)?,
        };
        let slide = match slide_role.find(table)? {
            Some(slide) => slide,
            None => table
                .column_of_slides(is_slide, patient, label)?
                .or(patient)
                .map_or_else(|| slide_role.require(table), Ok)?,
        };

        let is_derived = |column: usize| spec.derive.keys().any(|name| name.0 == table.header[column]);
        let is_free = |&column: &usize| {
            let is_taken = [Some(slide), patient, site].contains(&Some(column));
            let is_empty = table.column(column).all(str::is_empty);
            !(is_taken
                || is_empty
                || is_derived(column)
                || table.is_unnamed(column)
                || is_split_header(&table.header[column]))
        };
        let label = match (label, &(0..table.header.len()).filter(is_free).collect::<Vec<_>>()[..]) {
            (Some(label), _) | (None, &[label]) => label,
            (None, &[1, ..]) if !table.has_header && slide == 0 => 1,
            (None, free) => {
                let free: Vec<&str> = free.iter().map(|&column| table.header[column].as_str()).collect();
                let numbered = if table.has_header { "" } else { "; without a header, columns are numbered from 1" };
                let hint = format!("name it, as in --set columns.label=NAME, from: {}{numbered}", list(&free));
                let hint =
                    if free.is_empty() { "add one, or give the table that has the labels too".into() } else { hint };
                return Err(table.problem("no column is called `label`").hint(hint).into());
            }
        };
        Ok(Self { slide, label, patient, site })
    }

    /// Those that have a header to be named by.
    pub fn roles(&self, table: &Table) -> Vec<(&'static str, String)> {
        let slide = Some(self.slide).filter(|&slide| self.patient != Some(slide));
        let roles = [("slide", slide), ("label", Some(self.label)), ("patient", self.patient), ("site", self.site)];
        let named = |column: &usize| table.has_header && !table.is_unnamed(*column);
        roles
            .into_iter()
            .filter_map(|(role, column)| Some((role, table.header[column.filter(named)?].clone())))
            .collect()
    }

    pub fn describe(&self, table: &Table) -> String {
        let slide = Some(self.slide).filter(|&slide| self.patient != Some(slide));
        let roles = [("slides", slide), ("labels", Some(self.label)), ("patients", self.patient), ("sites", self.site)];
        let name = |column: usize| match &table.header[column] {
            header if table.has_header && !header.is_empty() => format!("`{header}`"),
            _ => format!("column {}", column + 1),
        };
        let read = roles.into_iter().filter_map(|(role, column)| Some(format!("{role} from {}", name(column?))));
        read.collect::<Vec<_>>().join(", ")
    }
}

/// Of `case_id` and `patient_id`, the one that keeps more slides together: a patient can have several cases.
fn widest_patients(table: &Table) -> Result<Option<usize>> {
    let mut columns: Vec<usize> =
        PATIENT_HEADERS.iter().filter_map(|name| table.find(&[name]).transpose()).collect::<Result<_>>()?;
    // One with two values is a label, such as `case` and `control`.
    if columns.iter().any(|&column| table.distinct(column).len() > 2) {
        columns.retain(|&column| table.distinct(column).len() > 2);
    }
    let Some(widest) = columns.iter().copied().min_by_key(|&column| table.distinct(column).len()) else {
        return Ok(None);
    };
    let crosses = |&other: &usize| {
        table.column(other).zip(table.column(widest)).collect::<HashSet<_>>().len() > table.distinct(other).len()
    };
    match columns.into_iter().find(crosses) {
        Some(other) => {
            let problem = table.problem(format!(
                "`{}` and `{}` group the slides differently",
                table.header[widest], table.header[other]
            ));
            Err(problem.hint("name the patients' column in `columns.patient`").into())
        }
        None => Ok(Some(widest)),
    }
}
