//! How well the site alone predicts the label. A model that recognises a site's staining gets that much for free.

use std::collections::{HashMap, HashSet};

use milbench_core::{
    problem::Note,
    spec::{CohortSpec, Grouping},
    split::Fold,
    task::{Label, Prediction, metrics::auc},
};

use super::Candidate;

/// From here on, grouping by site is advised.
const CONFOUNDED_AUC: f64 = 0.7;

pub fn confounding(spec: &CohortSpec, slides: &[Candidate], folds: &[Fold], classes: usize) -> Option<Note> {
    let sites: Vec<Option<String>> = slides.iter().map(Candidate::site_key).collect();
    let pairs: HashSet<(&String, Label)> =
        sites.iter().zip(slides).filter_map(|(site, slide)| Some((site.as_ref()?, slide.label))).collect();
    let count = pairs.iter().map(|&(site, _)| site).collect::<HashSet<_>>().len();
    if count < 2 {
        return None;
    }
    let determined = (pairs.len() == count)
        .then(|| format!("The site determines the label: each of the {count} sites has one class"));
    let scores: Vec<f64> = folds.iter().filter_map(|fold| score(fold, slides, &sites, classes)).collect();
    let mean = (!scores.is_empty()).then(|| scores.iter().sum::<f64>() / scores.len() as f64);
    let scored = mean.map(|mean| format!("Guessing from the site alone scores a test AUC of {mean:.3} on these folds"));

    let is_confounded = mean.map_or(determined.is_some(), |mean| mean >= CONFOUNDED_AUC);
    let note = Note::new(determined.into_iter().chain(scored).reduce(|first, second| format!("{first}. {second}"))?);
    Some(match (is_confounded, &spec.split.files) {
        (true, None) if spec.split.group != Grouping::Site => {
            note.hint("to test on unseen sites, use `split.group: site`")
        }
        (true, Some(_)) => note.hint("to test on unseen sites, use `split.group: site` in place of `split.files`"),
        _ => note,
    })
}

/// Predicts each site's class shares among the training slides, or the overall shares for a site that has none.
fn score(fold: &Fold, slides: &[Candidate], sites: &[Option<String>], classes: usize) -> Option<f64> {
    let mut counts = HashMap::<Option<&String>, Vec<f64>>::new();
    for &slide in &fold.train {
        for key in sites[slide].iter().map(Some).chain([None]) {
            counts.entry(key).or_insert_with(|| vec![0.0; classes])[slides[slide].label] += 1.0;
        }
    }
    let predict = |&slide: &usize| -> Option<Prediction> {
        let counts = counts.get(&sites[slide].as_ref()).or(counts.get(&None))?;
        Some(counts.iter().map(|count| count / counts.iter().sum::<f64>()).collect())
    };
    let labels: Vec<Label> = fold.test.iter().map(|&slide| slides[slide].label).collect();
    auc(&labels, &fold.test.iter().map(predict).collect::<Option<Vec<_>>>()?)
}
