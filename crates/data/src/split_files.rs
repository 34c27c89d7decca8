//! Splits that were made elsewhere: CLAM's, TransMIL's, Patho-Bench's, STAMP's, torchmil's and our own.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use milbench_core::{
    problem::{Problem, Problems, Result, decode, read_bytes},
    spec::Text,
};
use serde::Deserialize;

use crate::{
    labels::{PATIENT_HEADERS, SLIDE_HEADERS},
    table::{Clues, Row, Table},
    values::{header_key, is_blank, value_key},
};

const SPLIT_LIMIT: usize = 10_000;
const JSON_LIMIT_MB: u64 = 256;

/// For training, validation and test, the words that mean it.
const ROLES: [&[&str]; 3] = [&["train", "training"], &["val", "valid", "validation"], &["test", "testing"]];
const ROLE_HEADERS: &[&str] = &["role", "split", "mode", "set", "subset"];
const EXPECTED: &str =
    "a split has columns `train`, `val` and `test`; or a column of slides with `role`, or with `fold_0`, `fold_1`, …";

/// A slide or a patient as a split file names it.
#[derive(Debug, Clone)]
pub struct Listed {
    pub id: String,
    /// Some files repeat the label.
    pub label: Option<String>,
}

#[derive(Debug, Default)]
pub struct Split {
    /// Its file, and its column or number if the file has several.
    pub name: String,
    /// Training, validation and test.
    pub roles: [Vec<Listed>; 3],
    /// Whether the file lists only a test set, so that all other slides train.
    pub only_test: bool,
}

impl Split {
    fn named(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    fn add(&mut self, role: usize, id: &str, label: Option<&String>) {
        self.roles[role].push(Listed { id: id.to_owned(), label: label.filter(|label| !is_blank(label)).cloned() });
    }
}

/// `fold_12`.
fn fold_number(header: &str) -> Option<u64> {
    header_key(header).strip_prefix("fold")?.parse().ok()
}

pub fn is_split_header(header: &str) -> bool {
    fold_number(header).is_some() || ["fold", "split", "role"].contains(&header_key(header).as_str())
}

/// The splits in a file, or in the files of a folder in the order of their numbers.
pub fn read(path: &Path, is_slide: &dyn Fn(&str) -> bool) -> Result<Vec<Split>> {
    let splits = if path.is_dir() { read_folder(path, is_slide)? } else { read_file(path, is_slide, true)? };
    match splits.len() {
        0 => Err(Problem::in_file(path, "holds no split").hint(EXPECTED).into()),
        1..=SPLIT_LIMIT => Ok(splits),
        count => Err(Problem::in_file(path, format!("holds {count} splits; the limit is {SPLIT_LIMIT}")).into()),
    }
}

/// The slides that a file lists, as DSMIL's `EX_ID.csv` does.
pub fn read_list(path: &Path, is_slide: &dyn Fn(&str) -> bool) -> Result<Vec<String>> {
    let table = Table::read(path, Clues { headers: &[SLIDE_HEADERS, PATIENT_HEADERS].concat(), is_slide })??;
    let column = id_column(&table, is_slide)?;
    Ok(table.column(column).filter(|id| !id.is_empty()).map(str::to_owned).collect())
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
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        return stamp(path, named);
    }
    // CLAM's class counts have a split's header.
    if path.with_extension("").to_string_lossy().ends_with("_descriptor") {
        return Ok(Vec::new());
    }
    let paths = ["train_slide_path", "val_slide_path", "test_slide_path"];
    let headers =
        [ROLES[0], ROLES[1], ROLES[2], &paths, &["role", "split", "fold"], SLIDE_HEADERS, PATIENT_HEADERS].concat();
    let table = match Table::read(path, Clues { headers: &headers, is_slide })? {
        Ok(table) => table,
        Err(unrecognised) => return if named { Err(unrecognised.hint(EXPECTED).into()) } else { Ok(Vec::new()) },
    };
    let role_column = |words: &[&str]| {
        let names = words
            .iter()
            .flat_map(|word| ["", "_slide_path", "_slide", "_id", "_ids"].map(|tail| format!("{word}{tail}")));
        table.find(&names.collect::<Vec<_>>().iter().map(String::as_str).collect::<Vec<_>>())
    };
    let columns = [role_column(ROLES[0])?, role_column(ROLES[1])?, role_column(ROLES[2])?];
    let mut numbered: Vec<_> =
        table.header.iter().enumerate().filter_map(|(at, name)| Some((fold_number(name)?, at))).collect();
    numbered.sort_unstable();
    let (fold, role) = (table.find(&["fold"])?, table.find(ROLE_HEADERS)?);

    if columns[0].is_some() {
        Ok(vec![by_role(&table, columns, is_slide)?])
    } else if !numbered.is_empty() {
        let slide = id_column(&table, is_slide)?;
        let name = |column: usize| format!("{}, `{}`", table.name, table.header[column]);
        numbered.into_iter().map(|(_, column)| with_roles(name(column), &table.rows, slide, column)).collect()
    } else if let Some(role) = role {
        let slide = id_column(&table, is_slide)?;
        by_fold(&table, fold).into_iter().map(|(name, rows)| with_roles(name, rows, slide, role)).collect()
    } else if fold.is_some() {
        Ok(held_out_in_turn(by_fold(&table, fold), id_column(&table, is_slide)?))
    } else if named {
        let mut split = Split { only_test: true, ..Split::named(table.name.clone()) };
        table.column(id_column(&table, is_slide)?).for_each(|id| split.add(2, id, None));
        Ok(vec![split])
    } else {
        Ok(Vec::new())
    }
}

fn id_column(table: &Table, is_slide: &dyn Fn(&str) -> bool) -> Result<usize> {
    let column = table.find(SLIDE_HEADERS)?.or_else(|| table.column_of_slides(is_slide));
    Ok(column.ok_or_else(|| table.problem("no column names a slide or a patient of this cohort"))?)
}

/// A column for each role, holding either its slides or, beside a column of slides, `True` and `False`.
fn by_role(table: &Table, columns: [Option<usize>; 3], is_slide: &dyn Fn(&str) -> bool) -> Result<Split> {
    let mut split = Split::named(table.name.clone());
    let flag =
        |cell: &str| ["false", "true", "0", "1"].iter().position(|word| value_key(cell) == *word).map(|at| at % 2 == 1);
    let is_boolean = columns.iter().flatten().all(|&column| table.column(column).all(|cell| flag(cell).is_some()));
    let slide = match is_boolean {
        true if table.is_unnamed(0) && table.header.len() <= 4 => Some(0),
        true => Some(id_column(table, is_slide)?),
        false => None,
    };
    for (role, column) in columns.into_iter().enumerate().filter_map(|(role, column)| Some((role, column?))) {
        let label = table.find(&[&format!("{}_label", ROLES[role][0])])?;
        for Row { cells, .. } in &table.rows {
            match slide {
                Some(slide) if flag(&cells[column]) == Some(true) => split.add(role, &cells[slide], None),
                None if !is_blank(&cells[column]) => split.add(role, &cells[column], label.map(|label| &cells[label])),
                _ => {}
            }
        }
    }
    Ok(split)
}

/// The rows of each value of the `fold` column, in numeric order; or all the rows.
fn by_fold(table: &Table, fold: Option<usize>) -> Vec<(String, Vec<&Row>)> {
    let Some(fold) = fold else { return vec![(table.name.clone(), table.rows.iter().collect())] };
    let mut folds = BTreeMap::<_, Vec<&Row>>::new();
    for row in table.rows.iter().filter(|row| !is_unused(&row.cells[fold])) {
        let name = value_key(&row.cells[fold]);
        folds.entry((numbers_in(&name), name)).or_default().push(row);
    }
    folds.into_iter().map(|((_, name), rows)| (format!("{}, fold {name}", table.name), rows)).collect()
}

fn is_unused(cell: &str) -> bool {
    is_blank(cell) || value_key(cell) == "-1"
}

fn with_roles<'a>(name: String, rows: impl IntoIterator<Item = &'a Row>, slide: usize, role: usize) -> Result<Split> {
    let mut split = Split::named(name);
    for row in rows.into_iter().filter(|row| !is_unused(&row.cells[role])) {
        let word = value_key(&row.cells[role]);
        let role = ROLES.iter().position(|words| words.contains(&word.as_str()));
        let unknown = || {
            row.problem(format!("`{word}` is no role")).hint("write `train`, `val` or `test`, or `-1` to leave it out")
        };
        split.add(role.ok_or_else(unknown)?, &row.cells[slide], None);
    }
    Ok(split)
}

/// A column `fold` alone gives the fold in which each slide is tested.
fn held_out_in_turn(folds: Vec<(String, Vec<&Row>)>, slide: usize) -> Vec<Split> {
    let split = |(tested, (name, _)): (usize, &(String, _))| {
        let mut split = Split::named(name.clone());
        for (fold, (_, rows)) in folds.iter().enumerate() {
            rows.iter().for_each(|row| split.add(if fold == tested { 2 } else { 0 }, &row.cells[slide], None));
        }
        split
    };
    // Every slide is in every split, so a column of row numbers must not make thousands.
    if folds.len() > 100 { Vec::new() } else { folds.iter().enumerate().map(split).collect() }
}

/// STAMP's `splits.json`.
fn stamp(path: &Path, named: bool) -> Result<Vec<Split>> {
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
        Err(_) if !named && !text.contains("train_patients") => return Ok(Vec::new()),
        Err(error) => return Err(Problem::in_file(path, format!("is not a splits.json of STAMP's: {error}")).into()),
    };
    let split = |(index, patients): (usize, Patients)| {
        let mut split = Split::named(format!("{}, split {index}", path.display()));
        patients.train_patients.iter().for_each(|patient| split.add(0, &patient.0, None));
        patients.test_patients.iter().for_each(|patient| split.add(2, &patient.0, None));
        split
    };
    Ok(file.splits.into_iter().enumerate().map(split).collect())
}
