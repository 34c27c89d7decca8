//! What the intervals make of patients, folds and seeds. `benches/coverage` measures how often they are right.

use milbench_core::{
    random::Key,
    task::{Prediction, metrics::Metric},
};
use milbench_stats::{Noise, Run, Sample, TestSet};
use rand::RngExt;

const SLIDES: usize = 200;

/// Odd slides are positive. `skill` is what their score gains.
fn model(noise: u64, skill: f64) -> Vec<Prediction> {
    let mut rng = Key::new(noise).rng();
    let mut positive = |slide: usize| (rng.random::<f64>() + skill * (slide % 2) as f64 + 0.01) / (1.02 + skill);
    (0..SLIDES).map(&mut positive).map(|p| vec![1.0 - p, p]).collect()
}

/// From each run's seed, fold and model, all on one test set in which each patient has `copies` equal slides.
fn sample(metric: Metric, runs: &[(u64, usize, Vec<Prediction>)], copies: usize, seeds_span_folds: bool) -> Sample {
    let slides = || (0..SLIDES * copies).map(|slide| slide % SLIDES);
    let tests = TestSet::all((0..4).map(|_| slides().map(|slide| (slide % 2, slide)).collect()));
    let models =
        Vec::from_iter(runs.iter().map(|(.., model)| Vec::from_iter(slides().map(|slide| model[slide].clone()))));
    let runs = Vec::from_iter(runs.iter().zip(&models).map(|(&(seed, fold, _), model)| Run {
        seed,
        fold,
        models: vec![model],
    }));
    Sample::new(metric, &tests, &runs, seeds_span_folds).unwrap()
}

fn width(sample: &Sample) -> f64 {
    let interval = sample.interval(2000);
    interval.high - interval.low
}

fn grid(seeds: u64, model: impl Fn(u64, usize) -> Vec<Prediction>) -> Vec<(u64, usize, Vec<Prediction>)> {
    (0..seeds)
        .flat_map(|seed| (0..4).map(move |fold| (seed, fold)))
        .map(|(seed, fold)| (seed, fold, model(seed, fold)))
        .collect()
}

#[test]
fn more_slides_of_a_patient_or_more_folds_on_one_test_set_are_no_more_evidence() {
    for metric in [Metric::Acc, Metric::Auc, Metric::Nll, Metric::Bacc, Metric::F1, Metric::Ap] {
        let one = [(0, 0, model(0, 0.4))];
        let alone = width(&sample(metric, &one, 1, false));
        assert!((width(&sample(metric, &one, 3, false)) / alone - 1.0).abs() < 1e-9, "{metric}");
        assert!(
            (width(&sample(metric, &grid(3, |_, _| model(0, 0.4)), 1, false)) / alone - 1.0).abs() < 1e-6,
            "{metric}"
        );
    }
}

#[test]
fn seeds_that_disagree_widen_the_interval_but_folds_that_do_are_given() {
    let skill = |step: usize| model(0, [0.2, 0.6, 0.2, 0.6][step]);
    let steady = width(&sample(Metric::Auc, &grid(2, |_, fold| skill(fold)), 1, false));
    let by_seed = grid(2, |seed, _| skill(seed as usize));
    let [independent, shared] = [false, true].map(|span| width(&sample(Metric::Auc, &by_seed, 1, span)));
    assert!(independent > 2.0 * steady && shared > 2.0 * independent, "{steady} {independent} {shared}");
    // With one seed, the folds' differences cannot be told from those of seeds.
    let one_seed = sample(Metric::Auc, &grid(1, |_, fold| skill(fold)), 1, false);
    assert!(one_seed.noise() == Noise::Folds && width(&one_seed) > 2.0 * steady);
}

#[test]
fn pairing_finds_a_gap_that_the_separate_intervals_hide() {
    let [worse, better] = [0.4, 0.43].map(|skill| sample(Metric::Auc, &grid(3, |_, _| model(0, skill)), 1, false));
    let (difference, noise) = better.less(&worse).unwrap();
    assert!(difference.p < 0.001 && noise == Noise::Seeds && difference.value < width(&worse) / 4.0);
    let (nothing, _) = worse.less(&worse).unwrap();
    assert_eq!((nothing.value, nothing.p), (0.0, 1.0));
}

#[test]
fn methods_on_different_folds_are_not_compared() {
    let runs = grid(1, |_, fold| model(fold as u64, 0.4));
    assert!(sample(Metric::Auc, &runs[..3], 1, false).less(&sample(Metric::Auc, &runs, 1, false)).is_none());
}

#[test]
fn a_perfect_score_is_no_certainty() {
    let perfect = sample(Metric::Acc, &[(0, 0, model(0, 5.0))], 1, false).interval(0);
    // Clopper and Pearson's, for 200 of 200.
    assert!((perfect.low - 0.98172).abs() < 1e-5 && perfect.high == 1.0, "{perfect:?}");
}
