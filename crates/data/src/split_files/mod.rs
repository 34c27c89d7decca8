//! Splits that were made elsewhere: CLAM's, TransMIL's, Patho-Bench's, STAMP's, torchmil's and our own.

mod tables;

use std::path::{Path, PathBuf};

use milbench_core::{
    problem::{Problem, Problems, Result, decode, read_bytes},
    spec::Text,
};
use serde::Deserialize;
pub use tables::is_split_header;

use crate::{
    labels::{PATIENT_HEADERS, SLIDE_HEADERS},
    table::{Clues, Table},
    values::is_blank,
};

const SPLIT_LIMIT: usize = 10_000;
const JSON_LIMIT_MB: u64 = 256;

const TRAIN: usize = 0;
const TEST: usize = 2;
const EXPECTED: &str =
    "a split has columns `train`, `val` and `test`; or a column of slides with `role`, or with `fold_0`, `fold_1`, …";

/// A slide or a patient as a split file names it.
#[derive(Debug, Clone)]
pub struct Listed {
    pub id: String,
    /// Some files repeat the label.
    pub label: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ids {
    Slides,
    Patients,
}

/// What a file says about its ids.
#[derive(Debug, Clone, Copy)]
pub enum Naming {
    Certain(Ids),
    Likely(Ids),
}

#[derive(Debug)]
pub struct Split {
    /// Its file, and its column or number if the file has several.
    pub name: String,
    pub naming: Naming,
    /// Training, validation and test.
    pub roles: [Vec<Listed>; 3],
    /// Whether it is one fold's turn at being held out.
    is_turn: bool,
}

impl Split {
    fn new(name: String, naming: Naming) -> Self {
        Self { name, naming, roles: Default::default(), is_turn: false }
    }

    /// Whether it names only test slides.
    pub fn is_test_list(&self) -> bool {
        self.roles[..TEST].iter().all(Vec::is_empty)
    }

    fn add(&mut self, role: usize, id: &str, label: Option<&String>) {
        self.roles[role].push(Listed { id: id.to_owned(), label: label.filter(|label| !is_blank(label)).cloned() });
    }
}

/// The splits in a file, or in the files of a folder in the order of their numbers.
pub fn read(path: &Path, is_slide: &dyn Fn(&str) -> bool) -> Result<Vec<Split>> {
    let splits = if path.is_dir() { read_folder(path, is_slide)? } else { read_file(path, is_slide, true)? };
    let splits = around_test_list(splits);
    match splits.len() {
        0 => Err(Problem::in_file(path, "holds no split").hint(EXPECTED).into()),
        1..=SPLIT_LIMIT => Ok(splits),
        count => Err(Problem::in_file(path, format!("holds {count} splits; the limit is {SPLIT_LIMIT}")).into()),
    }
}

/// The slides that a file lists, as DSMIL's `EX_ID.csv` does.
pub fn read_list(path: &Path, is_slide: &dyn Fn(&str) -> bool) -> Result<(Vec<String>, Naming)> {
    let table = Table::read(path, Clues { headers: &[SLIDE_HEADERS, PATIENT_HEADERS].concat(), is_slide })??;
    let (column, naming) = tables::id_column(&table, is_slide)?;
    Ok((table.column(column).filter(|id| !id.is_empty()).map(str::to_owned).collect(), naming))
}

fn read_folder(folder: &Path, is_slide: &dyn Fn(&str) -> bool) -> Result<Vec<Split>> {
    let entries =
        std::fs::read_dir(folder).map_err(|error| Problem::in_file(folder, format!("cannot be read: {error}")))?;
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_table = |path: &PathBuf| {
        let name = name(path);
        !name.starts_with(['.', '~']) && [".csv", ".tsv", ".xlsx", ".json"].iter().any(|kind| name.ends_with(kind))
    };
    let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).filter(is_table).collect();
    files.sort_by_cached_key(|path| (numbers_in(&name(path)), name(path)));
    // CLAM writes each split twice. The ragged file is the one that it reads.
    let is_copy =
        |path: &Path| files.iter().any(|other| name(path).replace("_bool.", ".") == name(other) && other != path);

    let (mut splits, mut problems) = (Vec::new(), Problems::default());
    for path in files.iter().filter(|path| !name(path).contains("_bool.") || !is_copy(path)) {
        splits.extend(problems.collect(read_file(path, is_slide, false)).unwrap_or_default());
    }
    problems.or(splits)
}

/// `splits_10` sorts after `splits_9`.
fn numbers_in(name: &str) -> Vec<u64> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

/// Nothing for a file that is no split. A plain list of slides is a test set only if the user `named` its file.
fn read_file(path: &Path, is_slide: &dyn Fn(&str) -> bool, named: bool) -> Result<Vec<Split>> {
    let file = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    // One of a folder's splits that is damaged must not pass for some other table.
    let must_be_one = named || file.starts_with("split") || file.starts_with("fold");
    if file.ends_with(".json") {
        return stamp(path, must_be_one);
    }
    // CLAM's class counts have a split's header.
    if path.with_extension("").to_string_lossy().ends_with("_descriptor") {
        return Ok(Vec::new());
    }
    let table = match Table::read(path, Clues { headers: &tables::headers(), is_slide })? {
        Ok(table) => table,
        Err(unrecognised) => return if must_be_one { Err(unrecognised.hint(EXPECTED).into()) } else { Ok(Vec::new()) },
    };
    let splits = tables::splits(&table, is_slide)?;
    match (splits.is_empty(), named) {
        (true, true) => {
            let (column, naming) = tables::id_column(&table, is_slide)?;
            let mut split = Split::new(table.name.clone(), naming);
            table.column(column).for_each(|id| split.add(TEST, id, None));
            Ok(vec![split])
        }
        (true, false) if must_be_one => Err(table.problem("holds no split").hint(EXPECTED).into()),
        _ => Ok(splits),
    }
}

/// Folds of training slides and a list of test slides, as ILRA has them: the fold that is held out validates.
fn around_test_list(mut splits: Vec<Split>) -> Vec<Split> {
    let Some(list) = splits.iter().position(Split::is_test_list) else { return splits };
    if splits.len() > 1 && splits.iter().filter(|split| split.is_turn).count() == splits.len() - 1 {
        let [.., test] = splits.remove(list).roles;
        for Split { roles: [_, val, held_out], .. } in &mut splits {
            *val = std::mem::replace(held_out, test.clone());
        }
    }
    splits
}

/// STAMP's `splits.json`.
fn stamp(path: &Path, must_be_one: bool) -> Result<Vec<Split>> {
    #[derive(Deserialize)]
    struct File {
        splits: Vec<Patients>,
    }
    #[derive(Deserialize)]
    struct Patients {
        train_patients: Vec<Text>,
        test_patients: Vec<Text>,
    }

    let text = decode(path, &read_bytes(path, JSON_LIMIT_MB)?)?;
    let file: File = match serde_json::from_str(&text) {
        Ok(file) => file,
        Err(_) if !must_be_one && !text.contains("train_patients") => return Ok(Vec::new()),
        Err(error) => return Err(Problem::in_file(path, format!("is not a splits.json of STAMP's: {error}")).into()),
    };
    let split = |(index, patients): (usize, Patients)| {
        let mut split = Split::new(format!("{}, split {index}", path.display()), Naming::Certain(Ids::Patients));
        patients.train_patients.iter().for_each(|patient| split.add(TRAIN, &patient.0, None));
        patients.test_patients.iter().for_each(|patient| split.add(TEST, &patient.0, None));
        split
    };
    Ok(file.splits.into_iter().enumerate().map(split).collect())
}
