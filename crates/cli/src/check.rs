//! `milbench check` and `milbench splits`: a cohort's counts, findings and folds, without training anything.

use std::process::ExitCode;

use anyhow::Result;
use milbench_core::{
    problem::{self, Problem, count},
    split::Fold,
};
use milbench_data::{Cohort, Purpose};
use milbench_report::{Slide, clam_files};

use crate::{
    BAD_INPUT,
    args::{CheckArgs, CohortArgs, SplitsArgs},
    census,
    cohort::ChosenCohort,
    files, print, say,
};

pub fn check(args: &CheckArgs) -> Result<ExitCode> {
    let chosen = choose(&args.cohort)?;
    let survey = chosen.survey(Purpose::Training, &args.cohort.store())?;
    if let Some(cohort) = &survey.cohort {
        let text =
            [census::overview(&chosen.name, cohort), census::tables(cohort, args.all), census::notes(cohort, args.all)];
        print(&text.join("\n"));
    }
    let problems = &survey.problems;
    if problems.0.is_empty() {
        say!("{} is ready to train on.", chosen.name);
        return Ok(ExitCode::SUCCESS);
    }
    let listed = if args.all { format!("{problems:#}") } else { problems.to_string() };
    say!("{listed}{} must be put right before {} can be trained on.", count(problems.0.len(), "error"), chosen.name);
    Ok(BAD_INPUT.into())
}

pub fn splits(args: &SplitsArgs) -> Result<ExitCode> {
    // An earlier export's tenth split would pass for one of these.
    files::check_new(&args.output)?;
    let chosen = choose(&args.cohort)?;
    let cohort = census::announced(&chosen.name, chosen.survey(Purpose::Training, &args.cohort.store())?)?;
    let (slides, folds) = by_slide(&cohort);
    files::write_all(&args.output, clam_files(&cohort.task, &slides, &folds)?)?;
    say!("Wrote {} and dataset.csv to {}.", count(folds.len(), "split"), args.output.display());
    Ok(ExitCode::SUCCESS)
}

fn choose(args: &CohortArgs) -> problem::Result<ChosenCohort> {
    let chosen = ChosenCohort::from_flags(args.cohort.as_deref(), &args.data, &args.data.overrides()?, &args.store())?;
    let hint = "give a cohort's file or built-in name, or --features and --labels";
    Ok(chosen.ok_or_else(|| Problem::new("no cohort is named").hint(hint))?)
}

/// CLAM knows only slides, so a patient's bag is taken apart again.
fn by_slide(cohort: &Cohort) -> (Vec<Slide>, Vec<Fold>) {
    let (mut slides, mut places) = (Vec::new(), Vec::new());
    for bag in &cohort.slides {
        places.push(slides.len()..slides.len() + bag.parts.len());
        slides.extend(bag.parts.iter().map(|id| Slide {
            id: id.clone(),
            patient: bag.patient.clone(),
            label: bag.label,
            ..Slide::default()
        }));
    }
    let parts = |bags: &[usize]| bags.iter().flat_map(|&bag| places[bag].clone()).collect();
    let folds = cohort.folds.iter().map(|fold| Fold {
        train: parts(&fold.train),
        val: parts(&fold.val),
        test: parts(&fold.test),
    });
    (slides, folds.collect())
}
