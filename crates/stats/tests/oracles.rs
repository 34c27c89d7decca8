//! Metrics and tests against scikit-learn, SciPy and pROC. `make_cases.py` wrote their answers.

use std::collections::HashMap;

use milbench_core::task::{Label, Prediction, metrics::Metric, ranking::Ranking};
use milbench_stats::{Difference, Run, Sample, TestSet, delong, holm, influence};
use serde::Deserialize;

#[derive(Deserialize)]
struct Case {
    labels: Vec<Label>,
    patients: Vec<usize>,
    models: [Vec<Prediction>; 2],
    scores: HashMap<String, f64>,
    delong: [f64; 4],
    paired_nll: Option<[f64; 4]>,
}

fn cases() -> Vec<Case> {
    serde_json::from_str(include_str!("cases.json")).unwrap()
}

impl Case {
    fn tests(&self) -> Vec<TestSet> {
        TestSet::all([self.labels.iter().copied().zip(self.patients.iter().copied()).collect()])
    }
}

#[track_caller]
fn assert_same(found: Difference, expected: [f64; 4]) {
    let found = [found.value, found.interval.low, found.interval.high, found.p];
    assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-9), "{found:?} against {expected:?}");
}

#[test]
fn metrics_are_scikit_learns() {
    for case in cases() {
        for metric in Metric::ALL.into_iter().filter(|&metric| metric != Metric::Ece) {
            let found = metric.score(&case.labels, &case.models[0]).unwrap();
            assert!((found - case.scores[metric.key()]).abs() < 1e-12, "{metric}");
        }
    }
}

#[test]
fn delong_is_procs_and_with_several_slides_a_patient_obuchowskis() {
    for case in cases() {
        assert_same(delong(&case.tests()[0], [&case.models[0], &case.models[1]], 1).unwrap().1, case.delong);
    }
}

#[test]
fn two_single_models_nll_gets_scipys_paired_t_test() {
    let cases = Vec::from_iter(cases().into_iter().filter_map(|case| Some((case.paired_nll?, case))));
    assert_eq!(cases.len(), 5);
    for (expected, case) in cases {
        let sample = |model: &Vec<Prediction>| {
            Sample::new(Metric::Nll, &case.tests(), &[Run { seed: 0, fold: 0, models: vec![model] }], false).unwrap()
        };
        assert_same(sample(&case.models[0]).less(&sample(&case.models[1])).unwrap().0, expected);
    }
}

#[test]
fn holm_is_rs() {
    // p.adjust(c(0.01, NA, 0.04, 0.03, 0.005, 0.6, 0.7), "holm")
    let adjusted = holm(&[Some(0.01), None, Some(0.04), Some(0.03), Some(0.005), Some(0.6), Some(0.7)]);
    let rounded = Vec::from_iter(adjusted.into_iter().map(|p| p.map(|p| (p * 1e9).round() / 1e9)));
    assert_eq!(rounded, [Some(0.05), None, Some(0.12), Some(0.12), Some(0.03), Some(1.0), Some(1.0)]);
}

#[test]
fn a_slides_influence_is_what_one_more_copy_of_it_changes() {
    const COPIES: usize = 300;
    for Case { labels, models: [model, _], .. } in cases() {
        for metric in Metric::ALL.into_iter().filter(|&metric| metric != Metric::Ece) {
            let influence = influence(metric, &labels, &model).unwrap();
            let largest = influence.iter().fold(0f64, |largest, own| largest.max(own.abs()));
            for slide in (0..labels.len()).step_by(4) {
                let slides = || (0..COPIES * labels.len()).map(|copy| copy % labels.len()).chain([slide]);
                let more = metric.score(
                    &Vec::from_iter(slides().map(|each| labels[each])),
                    &Vec::from_iter(slides().map(|each| model[each].clone())),
                );
                let change = (more.unwrap() - metric.score(&labels, &model).unwrap()) * COPIES as f64;
                assert!(
                    (change - influence[slide]).abs() < 0.01 * largest + 1e-9,
                    "{metric}: {change} against {}",
                    influence[slide]
                );
            }
        }
    }
}

#[test]
fn the_area_under_the_drawn_roc_curve_is_the_auc() {
    for case in cases() {
        let ranking = Ranking::new(&case.labels, &case.models[0], 1).unwrap();
        let curve = ranking.roc(100);
        assert!((curve.iter().sum::<f64>() / 100.0 - ranking.auc()).abs() < 1e-12);
        assert!(curve.is_sorted_by(|a, b| *a <= b + 1e-12) && curve[99] <= 1.0 + 1e-12);
    }
}
