//! Folds in CLAM's layout, so that a PyTorch model can be trained on the same ones.

use anyhow::Result;
use milbench_core::{split::Fold, task::Classification};

use crate::{
    File, Slide,
    sheet::{Sheet, names},
};

/// CLAM's label table, and its three files for each fold.
pub fn clam_files(task: &Classification, slides: &[Slide], folds: &[Fold]) -> Result<Vec<File>> {
    let mut labels = Sheet::new(names("case_id slide_id label"))?;
    for slide in slides {
        labels.text(&slide.patient)?.text(&slide.id)?.text(&task.classes[slide.label])?.end_row()?;
    }
    let mut files = vec![("dataset.csv".to_owned(), labels.finish()?)];
    for (index, fold) in folds.iter().enumerate() {
        files.push((format!("splits_{index}.csv"), ragged(slides, fold)?));
        files.push((format!("splits_{index}_bool.csv"), boolean(slides, fold)?));
        files.push((format!("splits_{index}_descriptor.csv"), class_counts(task, slides, fold)?));
    }
    Ok(files)
}

/// The first column has no name.
fn split_sheet() -> Result<Sheet> {
    Sheet::new(names(" train val test"))
}

fn ragged(slides: &[Slide], fold: &Fold) -> Result<Vec<u8>> {
    let mut sheet = split_sheet()?;
    for row in 0..fold.train.len().max(fold.val.len()).max(fold.test.len()) {
        sheet.number(row)?;
        for (_, members) in fold.roles() {
            sheet.text(members.get(row).map_or("", |&slide| &slides[slide].id))?;
        }
        sheet.end_row()?;
    }
    sheet.finish()
}

fn boolean(slides: &[Slide], fold: &Fold) -> Result<Vec<u8>> {
    let mut sheet = split_sheet()?;
    for (role, members) in fold.roles() {
        for &slide in members {
            sheet.text(&slides[slide].id)?;
            for (column, _) in fold.roles() {
                sheet.text(if column == role { "True" } else { "False" })?;
            }
            sheet.end_row()?;
        }
    }
    sheet.finish()
}

fn class_counts(task: &Classification, slides: &[Slide], fold: &Fold) -> Result<Vec<u8>> {
    let mut sheet = split_sheet()?;
    for (label, class) in task.classes.iter().enumerate() {
        sheet.text(class)?;
        for (_, members) in fold.roles() {
            sheet.number(members.iter().filter(|&&slide| slides[slide].label == label).count())?;
        }
        sheet.end_row()?;
    }
    sheet.finish()
}
