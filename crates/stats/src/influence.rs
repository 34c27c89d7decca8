//! How much each slide moves a metric: the derivative with respect to the weight that the slide is counted with.

use milbench_core::task::{
    Label, Prediction,
    metrics::{Metric, Tally, log_loss, predicted_class},
    ranking::Ranking,
};

/// They sum to 0. `None` where the metric is undefined, and for ECE, whose bias is as large as its spread.
pub fn influence(metric: Metric, labels: &[Label], predictions: &[Prediction]) -> Option<Vec<f64>> {
    let slides = || labels.iter().copied().zip(predictions);
    let verdicts = || slides().map(|(label, prediction)| (label, predicted_class(prediction)));
    let tallies = || Tally::by_class(labels, predictions).into_iter().enumerate();
    predictions.first()?;
    match metric {
        Metric::Ece => None,
        Metric::Acc => Some(of_mean(verdicts().map(|(label, predicted)| f64::from(label == predicted)).collect())),
        Metric::Nll => Some(of_mean(slides().map(|(label, prediction)| log_loss(label, prediction)).collect())),
        Metric::Auc => average(Ranking::by_class(labels, predictions).map(|ranking| of_auc(&ranking))),
        Metric::Ap => average(Ranking::by_class(labels, predictions).map(|ranking| of_precision(&ranking))),
        Metric::Bacc => average(tallies().filter_map(|(class, tally)| {
            let recall = tally.recall()?;
            let own = |(label, predicted)| f64::from(label == class) * (f64::from(predicted == class) - recall);
            Some(verdicts().map(|verdict| own(verdict) / tally.labelled).collect())
        })),
        Metric::F1 => average(tallies().filter_map(|(class, tally)| {
            let f1 = tally.f1()?;
            let own = |[label, predicted]: [f64; 2]| 2.0 * label * predicted - f1 * (label + predicted);
            let sides = verdicts().map(|(label, predicted)| [label, predicted].map(|side| f64::from(side == class)));
            Some(sides.map(|sides| own(sides) / (tally.labelled + tally.predicted)).collect())
        })),
    }
}

fn of_mean(values: Vec<f64>) -> Vec<f64> {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    values.into_iter().map(|value| (value - mean) / count).collect()
}

pub(crate) fn average(mut influences: impl Iterator<Item = Vec<f64>>) -> Option<Vec<f64>> {
    let (mut total, mut count) = (influences.next()?, 1.0);
    for influence in influences {
        total.iter_mut().zip(influence).for_each(|(total, own)| *total += own);
        count += 1.0;
    }
    Some(total.into_iter().map(|total| total / count).collect())
}

/// DeLong's placements, centred and divided by the size of their class.
pub(crate) fn of_auc(ranking: &Ranking) -> Vec<f64> {
    let (auc, Ranking { positives, negatives, .. }) = (ranking.auc(), ranking);
    let mut influence = vec![0.0; (positives + negatives) as usize];
    for tie in ranking.ties() {
        let above = tie.above();
        let own = [(above[0] / positives - auc) / negatives, (1.0 - above[1] / negatives - auc) / positives];
        tie.slides.iter().for_each(|&(_, is_positive, slide)| influence[slide] = own[usize::from(is_positive)]);
    }
    influence
}

/// A positive slide adds a precision to the mean, and any slide changes the precisions at and below its rank.
fn of_precision(ranking: &Ranking) -> Vec<f64> {
    let (mean, ties) = (ranking.average_precision(), Vec::from_iter(ranking.ties()));
    let mut influence = vec![0.0; (ranking.positives + ranking.negatives) as usize];
    let (mut gain, mut loss) = (0.0, 0.0);
    for tie in ties.iter().rev() {
        let weight = tie.here[0] / (tie.so_far[0] + tie.so_far[1]);
        (gain, loss) = (gain + weight, loss + weight * tie.precision());
        for &(_, is_positive, slide) in tie.slides {
            influence[slide] = (f64::from(is_positive) * (tie.precision() - mean + gain) - loss) / ranking.positives;
        }
    }
    influence
}
