//! The ways in which a table can hold splits.

use std::collections::{BTreeMap, HashSet};

use milbench_core::problem::Result;

use super::{Ids, Naming, Split, TEST, TRAIN, numbers_in};
use crate::{
    labels::{PATIENT_HEADERS, SLIDE_HEADERS},
    table::{Row, Table},
    values::{header_key, is_blank, value_key},
};

/// For training, validation and test, the words that mean it.
const ROLES: [&[&str]; 3] = [&["train", "training"], &["val", "valid", "validation"], &["test", "testing"]];
/// Every slide is in every turn, so a column of row numbers must not make thousands.
const TURN_LIMIT: usize = 100;

pub fn headers() -> Vec<&'static str> {
    let others = ["train_slide_path", "val_slide_path", "test_slide_path", "role", "split", "fold"];
    [ROLES[0], ROLES[1], ROLES[2], &others, SLIDE_HEADERS, PATIENT_HEADERS].concat()
}

/// `fold_12`.
fn fold_number(header: &str) -> Option<u64> {
    header_key(header).strip_prefix("fold")?.parse().ok()
}

pub fn is_split_header(header: &str) -> bool {
    fold_number(header).is_some() || ["fold", "split", "role"].contains(&header_key(header).as_str())
}

fn role_of(cell: &str) -> Option<usize> {
    ROLES.iter().position(|words| words.contains(&value_key(cell).as_str()))
}

/// None if the table is only a list of slides.
pub fn splits(table: &Table, is_slide: &dyn Fn(&str) -> bool) -> Result<Vec<Split>> {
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
    if columns[TRAIN].is_some() {
        return Ok(vec![by_role(table, columns, is_slide)?]);
    }
    let has_roles = |&column: &usize| table.column(column).any(|cell| role_of(cell).is_some());
    let role = table.find(&["role", "split"])?.or_else(|| (0..table.header.len()).find(has_roles));
    let fold = table.find(&["fold"])?.filter(|&fold| Some(fold) != role);
    if numbered.is_empty() && role.or(fold).is_none() {
        return Ok(Vec::new());
    }

    let (slide, naming) = id_column(table, is_slide)?;
    let (reader, rows) = (Reader { table, slide, naming }, Vec::from_iter(&table.rows));
    let name = |column: usize| format!("{}, `{}`", table.name, table.header[column]);
    let lists_each_once = table.column(slide).collect::<HashSet<_>>().len() == rows.len();
    match (role, fold) {
        _ if !numbered.is_empty() => {
            numbered.into_iter().map(|(_, column)| reader.with_roles(name(column), &rows, column)).collect()
        }
        (None, Some(fold)) => reader.in_turn(&rows, fold),
        (Some(role), Some(fold)) if !lists_each_once => {
            reader.by_fold(&rows, fold).into_iter().map(|(name, rows)| reader.with_roles(name, &rows, role)).collect()
        }
        // A test set, and folds of the other slides.
        (Some(role), Some(fold)) => {
            let whole = reader.with_roles(table.name.clone(), &rows, role)?;
            let training: Vec<&Row> =
                rows.iter().copied().filter(|row| role_of(&row.cells[role]) == Some(TRAIN)).collect();
            let turns = reader.in_turn(&training, fold)?;
            let [_, val, test] = &whole.roles;
            if !val.is_empty() || turns.len() < 2 {
                return Ok(vec![whole]);
            }
            let list = Split { roles: [Vec::new(), Vec::new(), test.clone()], ..whole };
            Ok(turns.into_iter().chain([list]).collect())
        }
        (role, _) => role.into_iter().map(|role| reader.with_roles(table.name.clone(), &rows, role)).collect(),
    }
}

pub fn id_column(table: &Table, is_slide: &dyn Fn(&str) -> bool) -> Result<(usize, Naming)> {
    Ok(match (table.find(SLIDE_HEADERS)?, table.find(PATIENT_HEADERS)?) {
        // As in the splits.csv of bags that are patients.
        (Some(slide), Some(patient)) if table.column(slide).eq(table.column(patient)) => {
            (slide, Naming::Likely(Ids::Patients))
        }
        (Some(slide), _) => (slide, Naming::Likely(Ids::Slides)),
        (None, patient) => match table.column_of_slides(is_slide, patient, None)?.or(patient) {
            Some(column) if Some(column) == patient => (column, Naming::Certain(Ids::Patients)),
            Some(column) => (column, Naming::Likely(Ids::Slides)),
            None => return Err(table.problem("no column names a slide or a patient of this cohort").into()),
        },
    })
}

/// A column for each role, holding either its slides or, beside a column of slides, `True` and `False`.
fn by_role(table: &Table, columns: [Option<usize>; 3], is_slide: &dyn Fn(&str) -> bool) -> Result<Split> {
    let mut split = Split::new(table.name.clone(), Naming::Likely(Ids::Slides));
    let flag =
        |cell: &str| ["false", "true", "0", "1"].iter().position(|word| value_key(cell) == *word).map(|at| at % 2 == 1);
    let is_boolean = columns.iter().flatten().all(|&column| table.column(column).all(|cell| flag(cell).is_some()));
    let slide = match is_boolean {
        true if table.is_unnamed(0) && table.header.len() <= 4 => Some(0),
        true => {
            let (column, naming) = id_column(table, is_slide)?;
            split.naming = naming;
            Some(column)
        }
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

fn is_unused(cell: &str) -> bool {
    is_blank(cell) || value_key(cell) == "-1"
}

/// For a table with a row for each slide, or for each slide in each fold.
struct Reader<'a> {
    table: &'a Table,
    slide: usize,
    naming: Naming,
}

impl Reader<'_> {
    /// The rows of each value of the `fold` column, in numeric order.
    fn by_fold<'r>(&self, rows: &[&'r Row], fold: usize) -> Vec<(String, Vec<&'r Row>)> {
        let mut folds = BTreeMap::<_, Vec<&Row>>::new();
        for row in rows.iter().filter(|row| !is_unused(&row.cells[fold])) {
            let name = value_key(&row.cells[fold]);
            folds.entry((numbers_in(&name), name)).or_default().push(row);
        }
        folds.into_iter().map(|((_, name), rows)| (format!("{}, fold {name}", self.table.name), rows)).collect()
    }

    fn with_roles(&self, name: String, rows: &[&Row], column: usize) -> Result<Split> {
        let mut split = Split::new(name, self.naming);
        for row in rows.iter().filter(|row| !is_unused(&row.cells[column])) {
            let (word, hint) = (&row.cells[column], "write `train`, `val` or `test`, or `-1` to leave it out");
            let role = role_of(word).ok_or_else(|| row.problem(format!("`{word}` is no role")).hint(hint))?;
            split.add(role, &row.cells[self.slide], None);
        }
        Ok(split)
    }

    /// The column gives the fold in which each slide is held out.
    fn in_turn(&self, rows: &[&Row], fold: usize) -> Result<Vec<Split>> {
        let folds = self.by_fold(rows, fold);
        if folds.len() > TURN_LIMIT {
            return Err(self.table.problem(format!("has {} folds; the limit is {TURN_LIMIT}", folds.len())).into());
        }
        let turn = |(held_out, (name, _)): (usize, &(String, _))| {
            let mut split = Split { is_turn: true, ..Split::new(name.clone(), self.naming) };
            for (fold, (_, rows)) in folds.iter().enumerate() {
                rows.iter().for_each(|row| {
                    split.add(if fold == held_out { TEST } else { TRAIN }, &row.cells[self.slide], None)
                });
            }
            split
        };
        Ok(folds.iter().enumerate().map(turn).collect())
    }
}
