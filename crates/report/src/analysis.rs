//! Each row's intervals and its comparison with the reference, overall and by group.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use milbench_core::task::{Label, Prediction, metrics::Metric};
use milbench_stats::{Difference, Interval, Noise, RESAMPLES, Run, Sample, TestSet, delong, holm};
use rayon::prelude::*;

use crate::{Results, RowResults, results::Spread};

pub const WITH_INTERVALS: [Metric; 6] = [Metric::Acc, Metric::Auc, Metric::Nll, Metric::Bacc, Metric::F1, Metric::Ap];

/// In the order of [`Metric::ALL`].
type Estimates = [Estimate; Metric::ALL.len()];

#[derive(Clone, Default)]
pub struct Analysis {
    rows: Vec<Estimates>,
    /// Column by column, the largest first.
    pub groups: Vec<Group>,
    /// Those who are tested in any fold.
    pub patients: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub mean: Option<f64>,
    /// Those that the mean is of.
    pub runs: usize,
    pub interval: Option<Interval>,
    pub noise: Option<Noise>,
    pub comparison: Option<Comparison>,
}

#[derive(Clone, Copy)]
pub struct Comparison {
    pub difference: Difference,
    /// Over the rows, for this metric.
    pub p_holm: f64,
    pub noise: Noise,
}

/// The test slides that have one value in a column.
#[derive(Clone)]
pub struct Group {
    pub column: String,
    pub value: String,
    pub slides: usize,
    pub patients: usize,
    pub rows: Vec<Estimates>,
}

impl Analysis {
    pub fn of(&self, row: usize, metric: Metric) -> &Estimate {
        &self.rows[row][metric as usize]
    }
}

impl Estimate {
    fn new(Spread { mean, runs, .. }: Spread, sample: Option<&Sample>) -> Self {
        let interval = sample.map(|sample| sample.interval(RESAMPLES));
        Self { mean, runs, interval, noise: sample.map(Sample::noise), comparison: None }
    }
}

/// Our own runs draw everything anew in each fold. Another program may well start every fold from the same weights.
fn sample(row: &RowResults, runs: &[Run], tests: &[TestSet], metric: Metric) -> Option<Sample> {
    Sample::new(metric, tests, runs, row.imported.is_some())
}

/// A row that lacks runs was scored on other slides, or only where training went well.
pub fn is_compared(results: &Results, row: usize) -> bool {
    row != results.reference && [row, results.reference].iter().all(|&row| results.rows[row].failed() == 0)
}

pub fn of(results: &Results) -> Analysis {
    let (tests, reference) = (results.fold_tests(), &results.rows[results.reference]);
    let by_metric = Metric::ALL.into_par_iter().map(|metric| {
        let reference = sample(reference, &reference.runs(), &tests, metric);
        let each = results.rows.par_iter().enumerate().map(|(place, row)| {
            let own = sample(row, &row.runs(), &tests, metric);
            let pair = own.as_ref().zip(reference.as_ref()).filter(|_| is_compared(results, place));
            (Estimate::new(row.spread(metric), own.as_ref()), pair.and_then(|(own, reference)| own.less(reference)))
        });
        let each: Vec<_> = each.collect();
        let adjusted = holm(&Vec::from_iter(each.iter().map(|(_, tested)| tested.map(|(difference, _)| difference.p))));
        let compared = each.into_iter().zip(adjusted).map(|((estimate, tested), p_holm)| Estimate {
            comparison: tested.zip(p_holm).map(|((difference, noise), p_holm)| Comparison {
                difference,
                p_holm,
                noise,
            }),
            ..estimate
        });
        Vec::from_iter(compared)
    });
    let by_metric: Vec<_> = by_metric.collect();
    Analysis {
        rows: (0..results.rows.len()).map(|row| std::array::from_fn(|metric| by_metric[metric][row])).collect(),
        groups: results.by.iter().flat_map(|(column, values)| groups(results, column, values)).collect(),
        patients: tests[0].cohort,
    }
}

fn groups(results: &Results, column: &str, values: &[String]) -> Vec<Group> {
    // For each value and fold, the places in that fold's test set.
    let mut members = BTreeMap::<&String, Vec<Vec<usize>>>::new();
    for (index, fold) in results.folds.iter().enumerate() {
        for (place, &slide) in fold.test.iter().enumerate() {
            members.entry(&values[slide]).or_insert_with(|| vec![Vec::new(); results.folds.len()])[index].push(place);
        }
    }
    // A fold may have a single slide of a group, so folds with different test sets are taken together.
    let is_pooled = !results.has_fixed_test();
    let group = |(value, places): (&String, Vec<Vec<usize>>)| {
        let slides = results
            .folds
            .iter()
            .zip(&places)
            .map(|(fold, places)| places.iter().map(|&place| fold.test[place]).collect());
        let slides: Vec<Vec<usize>> = slides.collect();
        let tests = if is_pooled { results.test_sets([&slides.concat()]) } else { results.test_sets(&slides) };
        let estimates = |row: &RowResults| {
            let runs = cut(row, &places);
            estimate(row, &if is_pooled { pool(runs, places.len()) } else { runs }, &tests)
        };
        Group {
            column: column.to_owned(),
            value: value.clone(),
            slides: BTreeSet::from_iter(slides.iter().flatten()).len(),
            patients: tests[0].cohort,
            rows: results.rows.par_iter().map(estimates).collect(),
        }
    };
    let mut groups: Vec<Group> = members.into_par_iter().map(group).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.slides));
    groups
}

/// Each model's predictions, by seed and fold.
type Parts = BTreeMap<(u64, usize), Vec<Vec<Prediction>>>;

fn cut(row: &RowResults, places: &[Vec<usize>]) -> Parts {
    let part = |Run { seed, fold, models }| {
        let of_model = |model: &[Prediction]| places[fold].iter().map(|&place| model[place].clone()).collect();
        ((seed, fold), models.into_iter().map(of_model).collect())
    };
    row.runs().into_iter().map(part).collect()
}

/// One run for each seed that has all the folds: their best epochs joined, their second best, and so on.
/// A fold that has fewer repeats them.
fn pool(parts: Parts, folds: usize) -> Parts {
    let parts = Vec::from_iter(parts);
    let seeds = parts.chunk_by(|a, b| a.0.0 == b.0.0).filter(|runs| runs.len() == folds).map(|runs| {
        let ranks = runs.iter().map(|(_, models)| models.len()).max().unwrap_or(0);
        let joined =
            |rank: usize| runs.iter().flat_map(|(_, models)| models[rank * models.len() / ranks].clone()).collect();
        ((runs[0].0.0, 0), (0..ranks).map(joined).collect())
    });
    seeds.collect()
}

fn estimate(row: &RowResults, parts: &Parts, tests: &[TestSet]) -> Estimates {
    let runs = parts.iter().map(|(&(seed, fold), models)| Run {
        seed,
        fold,
        models: models.iter().map(Vec::as_slice).collect(),
    });
    let runs = Vec::from_iter(runs);
    Metric::ALL.map(|metric| {
        let scores: Option<Vec<f64>> = runs.iter().map(|run| tests[run.fold].score(metric, &run.models)).collect();
        Estimate::new(Spread::of(&scores.unwrap_or_default()), sample(row, &runs, tests, metric).as_ref())
    })
}

/// DeLong's test of one run's first model against that of the reference's run with the same seed and fold.
pub struct SingleModels {
    pub row: usize,
    pub seed: u64,
    pub fold: usize,
    pub class: Label,
    /// The row's, then the reference's.
    pub epochs: [Option<u32>; 2],
    pub aucs: [f64; 2],
    pub difference: Difference,
    /// Over the rows and classes, for this seed and fold.
    pub p_holm: f64,
}

pub fn single_models(results: &Results) -> Vec<SingleModels> {
    let (tests, classes) = (results.fold_tests(), results.task.outputs());
    let references = results.rows[results.reference].tested().into_iter();
    let references: HashMap<_, _> = references.map(|tested| ((tested.run.seed, tested.run.fold), tested)).collect();
    let of_row = |row: usize| {
        let mut made = Vec::new();
        for own in results.rows[row].tested() {
            let Run { seed, fold, .. } = own.run;
            let Some(reference) = references.get(&(seed, fold)) else { continue };
            made.extend((usize::from(classes == 2)..classes).filter_map(|class| {
                let (aucs, difference) = delong(&tests[fold], [&own, reference].map(|each| each.run.models[0]), class)?;
                let epochs = [own.epochs[0], reference.epochs[0]];
                Some(SingleModels { row, seed, fold, class, epochs, aucs, difference, p_holm: difference.p })
            }));
        }
        made
    };
    let rows = (0..results.rows.len()).into_par_iter().filter(|&row| row != results.reference);
    let mut made: Vec<SingleModels> = rows.flat_map_iter(of_row).collect();
    made.sort_by_key(|test| (test.seed, test.fold));
    for family in made.chunk_by_mut(|a, b| (a.seed, a.fold) == (b.seed, b.fold)) {
        let adjusted = holm(&Vec::from_iter(family.iter().map(|test| Some(test.difference.p))));
        family.iter_mut().zip(adjusted.into_iter().flatten()).for_each(|(test, p)| test.p_holm = p);
    }
    made
}
