//! How often intervals cover the truth, and how often methods are called different, on simulated cohorts.
//!
//! Arguments: the number of replicates, then words that a design's line must contain.

mod world;

use milbench_core::{
    random::{Key, Rng},
    task::{Prediction, metrics::Metric},
};
use milbench_stats::{Run, Sample, TestSet};
use rand::RngExt;
use rayon::prelude::*;
use world::{Method, Slide, World};

const METRICS: [Metric; 6] = [Metric::Acc, Metric::Auc, Metric::Nll, Metric::Bacc, Metric::F1, Metric::Ap];
/// The first of them, which are also tested between equal methods.
const TESTED: usize = 3;
/// Fewer than a table's, for time. They only place the quantiles of NLL.
const RESAMPLES: usize = 1000;
const FOLDS: usize = 4;
const BASELINE: Method = Method { view: 0, gain: 0.0 };

const USUAL: World = World { shares: &[0.6, 0.4], signal: 1.13, unrest: 1.0, most_slides: 1, seeds_span_folds: false };
const WORLDS: [(&str, World); 7] = [
    ("usual", USUAL),
    ("1 to 4 slides a patient", World { most_slides: 4, ..USUAL }),
    ("restless training", World { unrest: 3.0, ..USUAL }),
    ("the same, imported", World { unrest: 3.0, seeds_span_folds: true, ..USUAL }),
    ("easy task", World { signal: 1.9, ..USUAL }),
    ("15% positive", World { shares: &[0.85, 0.15], ..USUAL }),
    ("three classes", World { shares: &[0.4, 0.3, 0.3], signal: 1.4, ..USUAL }),
];

#[derive(Clone, Copy, PartialEq)]
enum Testing {
    Rotating,
    /// All folds share the test set.
    Fixed,
}

struct Design {
    world: usize,
    testing: Testing,
    /// Those who are tested.
    patients: usize,
    seeds: u64,
}

fn designs() -> Vec<Design> {
    let sizes = [(50, 3), (100, 3), (300, 3), (1000, 3), (100, 2), (100, 1), (300, 1)].map(|size| (0, size));
    let others = (1..WORLDS.len()).map(|world| (world, (200, 3)));
    let both = |(world, (patients, seeds))| {
        [Testing::Fixed, Testing::Rotating].map(|testing| Design { world, testing, patients, seeds })
    };
    sizes.into_iter().chain(others).flat_map(both).collect()
}

/// What a world's methods really score.
struct Truth {
    baseline: Vec<f64>,
    better: Vec<Method>,
}

impl Design {
    fn line(&self) -> String {
        let testing = if self.testing == Testing::Fixed { "fixed" } else { "rotating" };
        format!("| {} | {testing} | {} | {} |", WORLDS[self.world].0, self.patients, self.seeds)
    }

    /// For each column of the table, whether it happened; `None` where no interval is given.
    fn replicate(&self, truth: &Truth, rng: &mut Rng) -> Vec<Option<bool>> {
        let world = WORLDS[self.world].1;
        let slides = world.slides(self.patients + if self.testing == Testing::Fixed { 50 } else { 0 }, rng);
        // Patients are dealt to the folds class by class.
        let mut order = Vec::from_iter(slides.iter().map(|slide| (slide.label, slide.patient)));
        order.sort();
        order.dedup();
        let turn = |slide: &Slide| order.partition_point(|&other| other < (slide.label, slide.patient)) % FOLDS;
        let folds = Vec::from_iter((0..FOLDS).map(|fold| {
            let is_tested = |slide: &&Slide| match self.testing {
                Testing::Fixed => slide.patient < self.patients,
                Testing::Rotating => turn(slide) == fold,
            };
            let (test, mut training): (Vec<_>, Vec<_>) = slides.iter().partition(is_tested);
            training.retain(|slide| turn(slide) != fold);
            (world.leaning(&training), test)
        }));
        let tests =
            TestSet::all(folds.iter().map(|(_, test)| test.iter().map(|slide| (slide.label, slide.patient)).collect()));

        let mut samples = |method: Method, first_seed: u64, metrics: &[Metric]| {
            let luck = Key::new(rng.random());
            let keys = (first_seed..first_seed + self.seeds).flat_map(|seed| (0..FOLDS).map(move |fold| (seed, fold)));
            let predicted: Vec<(_, Vec<Vec<Prediction>>)> = keys
                .map(|(seed, fold)| {
                    ((seed, fold), world.run(method, (fold, luck.child(seed)), &folds[fold].0, &folds[fold].1, rng))
                })
                .collect();
            let runs = predicted.iter().map(|&((seed, fold), ref models)| Run {
                seed,
                fold,
                models: models.iter().map(Vec::as_slice).collect(),
            });
            let runs = Vec::from_iter(runs);
            Vec::from_iter(metrics.iter().map(|&metric| Sample::new(metric, &tests, &runs, world.seeds_span_folds)))
        };
        let baseline = samples(BASELINE, 0, &METRICS);
        let covers = |(sample, truth): (&Option<Sample>, &f64)| {
            sample
                .as_ref()
                .map(|sample| sample.interval(RESAMPLES))
                .map(|interval| (interval.low..=interval.high).contains(truth))
        };
        let differs =
            |own: &Option<Sample>, baseline: &Option<Sample>| Some(own.as_ref()?.less(baseline.as_ref()?)?.0.p < 0.05);
        let mut outcomes = Vec::from_iter(baseline.iter().zip(&truth.baseline).map(covers));
        for (method, first_seed) in [(Method { view: 1, ..BASELINE }, 0), (BASELINE, 100)] {
            let own = samples(method, first_seed, &METRICS[..TESTED]);
            outcomes.extend(own.iter().zip(&baseline).map(|(own, baseline)| differs(own, baseline)));
        }
        outcomes
            .extend(truth.better.iter().map(|&method| differs(&samples(method, 0, &[Metric::Auc])[0], &baseline[1])));
        outcomes
    }
}

fn main() {
    let mut args = std::env::args().skip(1).filter(|arg| arg != "--bench");
    let replicates: usize = args.next().map_or(5000, |count| count.parse().expect("a number of replicates"));
    let words = Vec::from_iter(args);
    println!(
        "| World | Test set | Patients | Seeds | ACC | AUC | NLL | BACC | F1 | AP | Equal: ACC, AUC, NLL | Reseeded: ACC, AUC, NLL | Power: 0.02, 0.05 |"
    );
    println!("|---|---|{}", "--:|".repeat(11));
    let mut truths = Vec::from_iter(WORLDS.iter().map(|_| None));
    for design in designs().into_iter().filter(|design| words.iter().all(|word| design.line().contains(word))) {
        let (name, world) = WORLDS[design.world];
        let truth = truths[design.world].get_or_insert_with(|| {
            let baseline = world.truth(BASELINE, &METRICS, 20_000);
            eprintln!("{name}: the true ACC, AUC and NLL are {:.3?}", &baseline[..TESTED]);
            let gaps = [0.02, 0.05].into_iter().filter(|gap| baseline[1] + gap < 0.995);
            Truth { better: gaps.map(|gap| world.better_by(gap)).collect(), baseline }
        });
        let replicate = |index| design.replicate(truth, &mut Key::new(2).child(design.line()).child(index).rng());
        let outcomes: Vec<_> = (0..replicates).into_par_iter().map(replicate).collect();
        let percent = |column: usize| {
            let made = Vec::from_iter(outcomes.iter().filter_map(|outcomes| outcomes[column]));
            format!("{:.1}", 100.0 * made.iter().filter(|&&happened| happened).count() as f64 / made.len() as f64)
        };
        let cells = Vec::from_iter((0..outcomes[0].len()).map(percent));
        let (coverage, tests) = cells.split_at(METRICS.len());
        let tests = Vec::from_iter(tests.chunks(TESTED).map(|cells| cells.join(", ")));
        println!("{} {} | {} |", design.line(), coverage.join(" | "), tests.join(" | "));
    }
}
