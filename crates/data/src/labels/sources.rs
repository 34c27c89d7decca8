//! One table of labels from what a cohort names: tables, a list for each class, a folder, or the feature file itself.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use milbench_core::{
    problem::{Note, Problem, Problems, Result, count},
    spec::{CohortSpec, Document, LabelFiles, Text, parse},
};
use rayon::prelude::*;
use serde::Deserialize;

use super::columns::Role;
use crate::{
    formats,
    inventory::Inventory,
    names::slide_id,
    split_files::is_split_header,
    table::{Clues, Row, Table},
    values::{header_key, value_key},
};

pub struct Sources<'a> {
    pub spec: &'a CohortSpec,
    pub inventory: Option<&'a Inventory>,
    pub is_slide: &'a dyn Fn(&str) -> bool,
}

impl Sources<'_> {
    pub fn table(&self, notes: &mut Vec<Note>) -> Result<Table> {
        let is_the_features = |path: &Path| {
            path.canonicalize().ok().is_some_and(|path| self.spec.features.canonicalize().ok() == Some(path))
        };
        match &self.spec.labels {
            Some(LabelFiles::One(path)) if is_the_features(path) && path.is_file() => self.embedded(),
            None => self.embedded(),
            Some(LabelFiles::One(path)) if path.is_dir() => label_folder(path),
            Some(LabelFiles::One(path)) => self.read(path),
            Some(LabelFiles::Several(paths)) => self.combine(all(paths.iter().map(|path| self.read(path)))?, notes),
            Some(LabelFiles::ByClass(paths)) => {
                Ok(stack(all(paths.iter().map(|(class, path)| self.class_list(class, path)))?))
            }
        }
    }

    fn read(&self, path: &Path) -> Result<Table> {
        let headers = Role::all(self.spec).map(Role::headers).concat();
        let hint = "start the table with `slide_id,case_id,label`, and name slides as their feature files are named";
        Ok(Table::read(path, Clues { headers: &headers, is_slide: self.is_slide })?
            .map_err(|problem| problem.hint(hint))?)
    }

    fn class_list(&self, class: &Text, path: &Path) -> Result<Table> {
        let mut table = self.read(path)?;
        let [slide, label, ..] = Role::all(self.spec);
        if slide.in_table(&table)?.is_none()
            && let Some(column) = table.column_of_slides(self.is_slide, None, None)?
        {
            slide.headers()[0].clone_into(&mut table.header[column]);
        }
        table.add_column(label.headers()[0], |_| class.0.clone());
        Ok(table)
    }

    /// Tables of slides go one under the other, and a table of patients, as STAMP has, goes beside them.
    fn combine(&self, tables: Vec<Table>, notes: &mut Vec<Note>) -> Result<Table> {
        let [slide, _, patient, _] = Role::all(self.spec);
        let has = |role: Role, table: &Table| role.in_table(table).is_ok_and(|column| column.is_some());
        let (of_patients, of_slides): (Vec<_>, Vec<_>) =
            tables.into_iter().partition(|table| has(patient, table) && !has(slide, table));
        if of_patients.is_empty() || of_slides.is_empty() {
            return Ok(stack(of_slides.into_iter().chain(of_patients).collect()));
        }
        let (slides, patients) = (stack(of_slides), stack(of_patients));
        let keys = (patient.require(&slides)?, patient.require(&patients)?);
        Ok(join(slides, patients, keys, notes))
    }

    /// The classic table's first column, or ACMIL's attribute `label`.
    fn embedded(&self) -> Result<Table> {
        let Some(inventory) = self.inventory else { return Err(Problems::default()) };
        let members = inventory.entries.iter().filter_map(|entry| Some((entry, entry.member.as_ref()?)));
        let labelled: Vec<_> =
            members.map(|(entry, bag)| (entry, bag.as_ref().ok().and_then(|bag| bag.label.clone()))).collect();
        if labelled.iter().all(|(_, label)| label.is_none()) {
            let hint = "give a table with --labels, or with `labels` in the cohort's file";
            return Err(Problem::in_file(&self.spec.features, "holds no labels").hint(hint).into());
        }
        // A faulty bag is reported as such, and not left out as if it had no label.
        let faults = inventory.entries.iter().filter_map(|entry| Some((entry, entry.member.as_ref()?.as_ref().err()?)));
        Problems(faults.map(|(entry, fault)| Problem::new(format!("{}: {fault}", entry.place()))).collect()).or(())?;
        let rows =
            labelled.into_iter().map(|(entry, label)| (entry.place(), entry.name.clone(), label.unwrap_or_default()));
        Ok(two_columns(&self.spec.features, rows.collect()))
    }
}

fn all(tables: impl Iterator<Item = Result<Table>>) -> Result<Vec<Table>> {
    let mut problems = Problems::default();
    let tables = tables.filter_map(|table| problems.collect(table)).collect();
    problems.or(tables)
}

/// torchmil's `labels/`, which has a `.npy` file for each slide.
fn label_folder(folder: &Path) -> Result<Table> {
    let files =
        std::fs::read_dir(folder).map_err(|error| Problem::in_file(folder, format!("cannot be read: {error}")))?;
    let named = files.flatten().map(|file| (file.file_name().to_string_lossy().into_owned(), file.path()));
    let mut files: Vec<_> = named.filter(|(name, _)| name.ends_with(".npy") && !name.starts_with('.')).collect();
    files.sort();
    let read = |(name, path): &(String, std::path::PathBuf)| match formats::read_numbers(path).as_deref() {
        Ok([label]) => Ok((path.display().to_string(), slide_id(name).to_owned(), label.to_string())),
        Ok(_) => Err(Problem::in_file(path, "does not hold one label").hint("use `labels/`, not `patch_labels/`")),
        Err(error) => Err(Problem::in_file(path, format!("{error:#}"))),
    };
    let rows: std::result::Result<Vec<_>, Problem> = files.par_iter().map(read).collect();
    if files.is_empty() {
        return Err(Problem::in_file(folder, "is a folder, and has no .npy file of a slide's label")
            .hint("name the label table")
            .into());
    }
    Ok(two_columns(folder, rows?))
}

/// From each slide's place, name and label.
fn two_columns(source: &Path, labels: Vec<(String, String, String)>) -> Table {
    let text: String = labels.iter().map(|(_, slide, label)| format!("{slide}\t{label}\n")).collect();
    Table {
        name: source.display().to_string(),
        header: vec!["slide_id".into(), "label".into()],
        has_header: true,
        rows: labels.into_iter().map(|(place, slide, label)| Row { place, cells: vec![slide, label] }).collect(),
        checksum: blake3::hash(text.as_bytes()).to_string(),
    }
}

/// Columns of the same name line up.
fn stack(tables: Vec<Table>) -> Table {
    let stacked = tables.into_iter().reduce(|mut upper, lower| {
        let mut places = Vec::new();
        for name in &lower.header {
            let place = upper.header.iter().position(|own| header_key(own) == header_key(name));
            places.push(place.unwrap_or_else(|| upper.add_column(name, |_| String::new())));
        }
        for Row { place, cells } in lower.rows {
            let mut row = Row { place, cells: vec![String::new(); upper.header.len()] };
            places.iter().zip(cells).for_each(|(&column, cell)| row.cells[column] = cell);
            upper.rows.push(row);
        }
        named_after_both(upper, &lower.name, &lower.checksum)
    });
    stacked.expect("a cohort's `labels` names at least one file")
}

fn named_after_both(table: Table, name: &str, checksum: &str) -> Table {
    Table { name: format!("{} and {name}", table.name), checksum: format!("{} {checksum}", table.checksum), ..table }
}

/// Gives each slide its patient's columns. A patient with several rows makes several, which must then agree.
fn join(mut slides: Table, mut patients: Table, (left, right): (usize, usize), notes: &mut Vec<Note>) -> Table {
    let mut by_patient = HashMap::<String, Vec<&Row>>::new();
    patients.rows.iter().for_each(|row| by_patient.entry(value_key(&row.cells[right])).or_default().push(row));
    by_patient.remove("");
    let with_slides: HashSet<String> = slides.column(left).map(value_key).collect();
    let without =
        patients.column(right).filter(|patient| !patient.is_empty() && !with_slides.contains(&value_key(patient)));
    let without: Vec<&str> = without.collect();
    if !without.is_empty() {
        notes.push(
            Note::new(format!("Left out for want of a slide: {}", count(without.len(), "patient"))).listing(without),
        );
    }

    let width = slides.header.len() + patients.header.len();
    let joined = |slide: Row| match by_patient.get(&value_key(&slide.cells[left])) {
        None => vec![Row {
            cells: slide.cells.into_iter().chain(std::iter::repeat(String::new())).take(width).collect(),
            ..slide
        }],
        Some(rows) => Vec::from_iter(rows.iter().map(|patient| Row {
            place: format!("{} with {}", slide.place, patient.place),
            cells: [&slide.cells[..], &patient.cells].concat(),
        })),
    };
    slides.rows = std::mem::take(&mut slides.rows).into_iter().flat_map(joined).collect();
    patients.header[right].clear();
    slides.header.append(&mut patients.header);
    named_after_both(slides, &patients.name, &patients.checksum)
}

/// The `config.yaml` that Patho-Bench puts beside each table.
#[derive(Deserialize)]
pub struct Task {
    pub task_col: String,
    task_type: String,
    #[serde(default)]
    label_dict: HashMap<Text, Text>,
    pub sample_col: Option<String>,
}

impl Task {
    pub fn beside(spec: &CohortSpec, table: &Table) -> Result<Option<Self>> {
        let Some(LabelFiles::One(path)) = &spec.labels else { return Ok(None) };
        let path = path.with_file_name("config.yaml");
        let config = table.header.iter().any(|name| is_split_header(name)).then(|| Document::read(&path).ok());
        let task = config.flatten().and_then(|config| parse::<Self>(&config.value).ok());
        match task.filter(|task| spec.columns.label.as_ref().is_none_or(|label| label.0 == task.task_col)) {
            Some(task) if task.task_type != "classification" => Err(Problem::in_file(
                &path,
                format!("describes a {} task; only classification can be run", task.task_type),
            )
            .into()),
            task => Ok(task),
        }
    }

    pub fn class_name(&self, label: &str) -> Option<&str> {
        self.label_dict
            .iter()
            .find(|(number, _)| value_key(&number.0) == value_key(label))
            .map(|(_, name)| name.0.as_str())
    }
}
