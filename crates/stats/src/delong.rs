//! DeLong's test of two single models' AUCs, in Obuchowski's (1997) form for patients with several slides.
//! With one slide a patient the two are the same.

use milbench_core::task::{Label, Prediction, ranking::Ranking};

use crate::{Difference, Interval, TestSet, influence::of_auc};

/// Both AUCs of `class` against the rest, and the first less the second. `None` unless each side has two patients.
pub fn delong(test: &TestSet, models: [&[Prediction]; 2], class: Label) -> Option<([f64; 2], Difference)> {
    let [first, second] = models.map(|model| Ranking::new(&test.labels, model, class));
    let (first, second) = (first?, second?);
    let gaps = of_auc(&first).into_iter().zip(of_auc(&second)).map(|(first, second)| first - second);
    // Each patient's sums over their negative and their positive slides.
    let mut sums = vec![[None::<f64>; 2]; test.cohort];
    for ((gap, &patient), &label) in gaps.zip(&test.patients).zip(&test.labels) {
        *sums[patient][usize::from(label == class)].get_or_insert(0.0) += gap;
    }
    let unbiased = |patients: usize, sum: f64| (patients > 1).then(|| sum * patients as f64 / (patients - 1) as f64);
    let side = |side: usize| {
        let own = || sums.iter().filter_map(|sums| sums[side]);
        unbiased(own().count(), own().map(|sum| sum * sum).sum())
    };
    let across =
        unbiased(test.everyone, sums.iter().filter_map(|&[negative, positive]| Some(negative? * positive?)).sum());
    let (aucs, variance) = ([first.auc(), second.auc()], side(0)? + side(1)? + 2.0 * across?);
    let value = aucs[0] - aucs[1];
    match variance > 1e-24 {
        true => Some((aucs, Difference::new(value, variance.sqrt(), f64::INFINITY))),
        false => {
            (value == 0.0).then_some((aucs, Difference { value, interval: Interval { low: 0.0, high: 0.0 }, p: 1.0 }))
        }
    }
}
