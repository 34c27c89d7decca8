//! Joins labels to features, checks both, and deals the folds.

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
};

use milbench_core::{
    problem::{Problem, Problems, Result, count, list},
    spec::{Allow, CohortSpec, Grouping},
    split::{Fold, Member, make_folds},
    task::{Classification, Label},
};
use rayon::prelude::*;

use crate::{
    FeatureStore, StoredBag,
    discover::FeatureFiles,
    groups::Groups,
    labels::{Labelled, Labels},
    table::value_key,
};

#[derive(Debug, Clone)]
pub struct Slide {
    pub id: String,
    pub patient: String,
    pub label: Label,
    pub bag: StoredBag,
}

#[derive(Debug)]
pub struct Cohort {
    pub task: Classification,
    /// Sorted by id. Folds and runs name a slide by its place here.
    pub slides: Vec<Slide>,
    pub patients: usize,
    pub folds: Vec<Fold>,
    /// What a reader of the results should know, such as slides that were left out.
    pub notes: Vec<String>,
    /// Slides that have features but no row.
    pub unused_files: usize,
    /// Which column of the label table was read as what.
    pub columns: String,
    pub labels_checksum: String,
}

impl Cohort {
    /// Reads every bag that `store` does not hold yet, calling `progress(total)` once for each slide.
    pub fn load(spec: &CohortSpec, store: &FeatureStore, progress: &(dyn Fn(usize) + Sync)) -> Result<Self> {
        let (labels, files) = match (Labels::read(spec), FeatureFiles::scan(&spec.features)) {
            (Ok(labels), Ok(files)) => (labels, files),
            (labels, files) => {
                return Err(Problems([labels.err(), files.err()].into_iter().flatten().flat_map(|p| p.0).collect()));
            }
        };
        let Labels { classes, slides: rows, notes, columns, checksum } = labels;
        let mut findings = Findings { spec, problems: Problems::default(), notes };

        let (rows, paths): (Vec<_>, Vec<_>) = findings.pair_with_files(rows, &files).into_iter().unzip();
        let converted: Vec<_> = paths.par_iter().map(|path| (store.convert(path), progress(paths.len())).0).collect();
        let mut readable = Vec::new();
        for (&path, bag) in paths.iter().zip(converted) {
            match bag {
                Ok(bag) => readable.push((path, bag)),
                Err(error) => findings.problems.push(Problem::in_file(path, format!("{error:#}"))),
            }
        }
        findings.check_widths(&readable);
        std::mem::take(&mut findings.problems).or(())?;

        let bags: Vec<StoredBag> = readable.into_iter().map(|(_, bag)| bag).collect();
        let members = findings.group(&rows, &bags);
        findings.problems.or(())?;
        let folds = make_folds(&members, &classes, &spec.split)?;
        for (label, class) in classes.iter().enumerate() {
            if folds.iter().any(|fold| fold.test.iter().all(|&slide| rows[slide].label != label)) {
                let effect = if classes.len() == 2 { "is undefined" } else { "leaves that class out" };
                findings.notes.push(format!("A test set has no slide of class `{class}`, so its AUC {effect}."));
            }
        }
        let patients = rows.iter().map(|row| value_key(&row.patient)).collect::<HashSet<_>>().len();
        let slide = |(row, bag): (Labelled, _)| Slide { id: row.id, patient: row.patient, label: row.label, bag };
        Ok(Self {
            task: Classification { classes },
            unused_files: files.slides() - rows.len(),
            slides: rows.into_iter().zip(bags).map(slide).collect(),
            patients,
            folds,
            notes: findings.notes,
            columns,
            labels_checksum: checksum,
        })
    }

    /// Features per patch.
    pub fn dim(&self) -> usize {
        self.slides[0].bag.dim
    }
}

struct Findings<'a> {
    spec: &'a CohortSpec,
    problems: Problems,
    notes: Vec<String>,
}

impl Findings<'_> {
    fn pair_with_files<'f>(&mut self, rows: Vec<Labelled>, files: &'f FeatureFiles) -> Vec<(Labelled, &'f Path)> {
        let (mut paired, mut missing, mut ambiguous) = (BTreeMap::new(), Vec::new(), Vec::new());
        for row in rows {
            match files.of(&row.id) {
                None => missing.push(format!("{} (line {})", row.id, row.line)),
                Some((id, [path])) => {
                    let line = row.line;
                    if let Some((twin, _)) = paired.insert(id, (Labelled { id: id.to_owned(), ..row }, path.as_path()))
                    {
                        let message = format!("lines {} and {line} both name {}", twin.line, path.display());
                        self.problems.push(Problem::in_file(&self.spec.labels, message));
                    }
                }
                Some((_, paths)) => ambiguous.push(paths),
            }
        }
        if let Some(paths) = ambiguous.first() {
            let paths: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
            let message = format!(
                "more than one feature file for {}, such as {}",
                count(ambiguous.len(), "slide"),
                paths.join(" and ")
            );
            self.problems.push(Problem::new(message).hint("point the features at the one subfolder to use"));
        }
        if !missing.is_empty() {
            let finding =
                format!("{} without a feature file: {}", count(missing.len(), "labelled slide"), list(&missing));
            if self.spec.allow.contains(&Allow::Missing) && !paired.is_empty() {
                self.notes.push(format!("Left out, as allowed: {finding}."));
            } else {
                let hint = format!(
                    "a file is named after its slide, as {} is; to go on without these slides, add --set 'allow=[missing]'",
                    files.example()
                );
                self.problems.push(Problem::in_file(&self.spec.labels, finding).hint(hint));
            }
        }
        paired.into_values().collect()
    }

    fn check_widths(&mut self, bags: &[(&Path, StoredBag)]) {
        let mut counts = BTreeMap::<usize, usize>::new();
        for (_, bag) in bags {
            *counts.entry(bag.dim).or_default() += 1;
        }
        let Some((usual, _)) = counts.into_iter().max_by_key(|&(_, count)| count) else { return };
        for (path, bag) in bags.iter().filter(|(_, bag)| bag.dim != usual) {
            let message = format!("{} features per patch, where most slides have {usual}", bag.dim);
            self.problems.push(Problem::in_file(path, message).hint("extract every slide with the same encoder"));
        }
    }

    fn group(&mut self, rows: &[Labelled], bags: &[StoredBag]) -> Vec<Member> {
        let mut groups = Groups::new(rows.len());
        groups.join_by(bags.iter().map(|bag| &bag.checksum));
        let twins = (0..rows.len()).map(|slide| (groups.of(slide), slide)).filter(|(first, slide)| first != slide);
        let twins: Vec<String> = twins.map(|(a, b)| format!("{} = {}", rows[a].id, rows[b].id)).collect();
        if !twins.is_empty() {
            self.notes
                .push(format!("Slides with identical features are dealt to the folds together: {}.", list(&twins)));
        }
        groups.join_by(rows.iter().map(|row| value_key(&row.patient)));
        if !self.spec.split.test.is_empty() {
            self.check_fixed_test(rows, &mut groups);
        }
        if self.spec.split.group == Grouping::Site {
            groups.join_by(rows.iter().map(|row| &row.site));
        }
        let member = |(slide, row): (usize, &Labelled)| Member {
            label: row.label,
            group: groups.of(slide),
            in_fixed_test: row.in_fixed_test,
        };
        rows.iter().enumerate().map(member).collect()
    }

    fn check_fixed_test(&mut self, rows: &[Labelled], groups: &mut Groups) {
        let (test, rest): (Vec<usize>, Vec<usize>) = (0..rows.len()).partition(|&slide| rows[slide].in_fixed_test);
        if test.is_empty() {
            self.problems
                .push(Problem::in_file(&self.spec.labels, "`split.test` matches no slide with a label and features"));
        }
        let trained: HashSet<usize> = rest.into_iter().map(|slide| groups.of(slide)).collect();
        let leaking = test.into_iter().filter(|&slide| trained.contains(&groups.of(slide)));
        let leaking: Vec<&str> = leaking.map(|slide| rows[slide].id.as_str()).collect();
        if leaking.is_empty() {
            return;
        }
        let finding = format!(
            "{} with the same patient or features as a slide outside the test set: {}",
            count(leaking.len(), "test slide"),
            list(&leaking)
        );
        if self.spec.allow.contains(&Allow::Leaks) {
            self.notes.push(format!("Leak, as allowed: {finding}."));
        } else {
            let hint = "move each patient to one side, or accept the leak with --set 'allow=[leaks]'";
            self.problems.push(Problem::in_file(&self.spec.labels, finding).hint(hint));
        }
    }
}
