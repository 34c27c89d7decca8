//! Made-up patients and models, whose true results are known.
//!
//! A class's logit is its signal plus noise of the patient, of the slide, and of each run and epoch on that slide.
//! Runs also differ in strength, confidence and bias. Every model has overfitted: it leans on useless features, in the
//! direction that its own training slides suggest, so that rotating folds depend on each other as real ones do.
//! How far it leans is fixed, so the truth does not depend on the training set.

use milbench_core::{
    random::{Key, Rng},
    task::{Classification, Label, Prediction, metrics::Metric},
};
use rand::RngExt;
use rand_distr::StandardNormal;
use rayon::prelude::*;

const USELESS_FEATURES: usize = 8;
const EPOCHS: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub struct World {
    pub shares: &'static [f64],
    /// What the right class's logit gains, in standard deviations of the noise.
    pub signal: f64,
    /// Scales the noise of training.
    pub unrest: f64,
    pub most_slides: usize,
    /// Whether a seed is as lucky in one fold as in the others, as may be so for imported predictions.
    pub seeds_span_folds: bool,
}

pub struct Slide {
    pub patient: usize,
    pub label: Label,
    /// For each of two methods and each class. The two correlate at 0.8.
    noise: [Vec<f64>; 2],
    useless: Vec<[f64; USELESS_FEATURES]>,
}

/// For each class.
pub struct Leaning(Vec<[f64; USELESS_FEATURES]>);

#[derive(Clone, Copy)]
pub struct Method {
    /// Which of a slide's two noises it sees.
    pub view: usize,
    pub gain: f64,
}

fn normal(rng: &mut Rng) -> f64 {
    rng.sample(StandardNormal)
}

impl World {
    pub fn slides(&self, patients: usize, rng: &mut Rng) -> Vec<Slide> {
        let mut slides = Vec::new();
        let draw = |rng: &mut Rng| Vec::from_iter(self.shares.iter().map(|_| [0; 3].map(|_| normal(rng))));
        for patient in 0..patients {
            let lot: f64 = rng.random();
            let label = (1..self.shares.len()).filter(|&class| self.shares[..class].iter().sum::<f64>() < lot).count();
            let own = draw(rng);
            for _ in 0..rng.random_range(1..=self.most_slides) {
                let parts = draw(rng);
                let part = |class: usize, part: usize| 0.8 * own[class][part] + 0.6 * parts[class][part];
                let view = |view| {
                    Vec::from_iter((0..own.len()).map(|class| (2.0 * part(class, 0) + part(class, view)) / 5f64.sqrt()))
                };
                let useless = self.shares.iter().map(|_| [0; USELESS_FEATURES].map(|_| normal(rng))).collect();
                slides.push(Slide { patient, label, noise: [view(1), view(2)], useless });
            }
        }
        slides
    }

    pub fn leaning(&self, training: &[&Slide]) -> Leaning {
        let direction = |(class, share): (usize, &f64)| {
            let pull = |slide: &Slide, feature: usize| {
                (f64::from(slide.label == class) - share) * slide.useless[class][feature]
            };
            let sums: [f64; USELESS_FEATURES] =
                std::array::from_fn(|feature| training.iter().map(|slide| pull(slide, feature)).sum());
            let length = sums.iter().map(|sum| sum * sum).sum::<f64>().sqrt();
            sums.map(|sum| sum / length)
        };
        Leaning(self.shares.iter().enumerate().map(direction).collect())
    }

    /// One run's predictions at each of its epochs. Even folds have trained a little better than odd ones.
    pub fn run(
        &self,
        method: Method,
        (fold, luck): (usize, Key),
        leaning: &Leaning,
        test: &[&Slide],
        rng: &mut Rng,
    ) -> Vec<Vec<Prediction>> {
        let task = Classification { classes: Vec::new() };
        let luck = &mut if self.seeds_span_folds { luck } else { luck.child(fold) }.rng();
        let signal = (self.signal + method.gain) * ([1.04, 0.96][fold % 2] + 0.06 * self.unrest * normal(luck));
        // Half as confident again as a calibrated model, which gives NLL its long tail.
        let confidence = 1.5 * self.signal * (0.15 * self.unrest * normal(luck)).exp();
        let bias = Vec::from_iter(self.shares.iter().map(|share| share.ln() + 0.3 * self.unrest * normal(luck)));
        let mut epochs = vec![Vec::new(); EPOCHS];
        for slide in test {
            let logits = Vec::from_iter(bias.iter().enumerate().map(|(class, bias)| {
                let leant: f64 = leaning.0[class].iter().zip(slide.useless[class]).map(|(weight, x)| weight * x).sum();
                let noise = 0.9 * slide.noise[method.view][class] + 0.3 * leant + 0.3 * normal(rng);
                bias + confidence * (signal * f64::from(slide.label == class) + noise)
            }));
            for epoch in &mut epochs {
                epoch.push(
                    task.predict(&Vec::from_iter(logits.iter().map(|logit| logit + 0.1 * confidence * normal(rng)))),
                );
            }
        }
        epochs
    }

    /// The mean of each metric over `runs` runs, each tested on 1,000 patients of its own.
    pub fn truth(&self, method: Method, metrics: &[Metric], runs: usize) -> Vec<f64> {
        let scores = |run: usize| {
            let mut rng = Key::new(1).child(run).rng();
            let slides = self.slides(1010, &mut rng);
            let (training, test): (Vec<_>, Vec<_>) = slides.iter().partition(|slide| slide.patient < 10);
            let labels = Vec::from_iter(test.iter().map(|slide| slide.label));
            let epochs = self.run(method, (run, Key::new(rng.random())), &self.leaning(&training), &test, &mut rng);
            Vec::from_iter(
                metrics.iter().map(|metric| metric.score(&labels, &epochs[0]).expect("all classes are there")),
            )
        };
        let all: Vec<Vec<f64>> = (0..runs).into_par_iter().map(scores).collect();
        (0..metrics.len()).map(|metric| all.iter().map(|run| run[metric]).sum::<f64>() / runs as f64).collect()
    }

    /// The method that sees other noise and is better by `gap` in AUC.
    pub fn better_by(&self, gap: f64) -> Method {
        let auc = |gain| self.truth(Method { view: 1, gain }, &[Metric::Auc], 200)[0];
        let (target, mut gain) = (auc(0.0) + gap, 0.0);
        for _ in 0..4 {
            let here = auc(gain);
            gain += 0.05 * (target - here) / (auc(gain + 0.05) - here);
        }
        Method { view: 1, gain }
    }
}
