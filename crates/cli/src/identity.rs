//! The names of runs. A name is a checksum of all that determines the run, so equal runs are trained once.

use std::os::unix::fs::MetadataExt;

use milbench_core::{checksum, spec::Settings};
use milbench_data::Cohort;
use milbench_nn::device::Device;
use serde::Serialize;
use serde_json::{Value, json};

pub fn digest(content: &impl Serialize) -> String {
    checksum::of(&[&serde_json::to_vec(content).expect("plain data")])
}

/// What a fold gives a run.
pub struct FoldDigest {
    training: String,
    /// Without the labels, which only the tables use.
    test: String,
}

impl FoldDigest {
    pub fn all(cohort: &Cohort) -> Vec<Self> {
        let bags = |slides: &[usize]| {
            let slides = slides.iter().map(|&slide| &cohort.slides[slide]);
            Vec::from_iter(slides.map(|slide| (&slide.id, &slide.features.bag.checksum, slide.features.bag.dim)))
        };
        let labelled =
            |slides: &[usize]| (bags(slides), Vec::from_iter(slides.iter().map(|&slide| cohort.slides[slide].label)));
        let folds = cohort.folds.iter().enumerate().map(|(index, fold)| Self {
            // The fold's number seeds its random streams.
            training: digest(&(index, cohort.task.outputs(), labelled(&fold.train), labelled(&fold.val))),
            test: digest(&bags(&fold.test)),
        });
        folds.collect()
    }
}

/// What a method gives a run.
pub struct MethodDigest {
    training: String,
    pretraining: Option<String>,
    inference: String,
}

impl MethodDigest {
    pub fn of(settings: &Settings) -> Self {
        let stage = |stage: &str, settings: Settings| {
            let versions = [milbench_nn::VERSION, milbench_nn::models::version(&settings.model)];
            let mut settings = json!(settings);
            settings["inference"].take();
            // Its checksum stands for it.
            settings["options"].get_mut("file").map(Value::take);
            digest(&(stage, versions, canonical(settings)))
        };
        Self {
            training: stage("training", settings.clone()),
            pretraining: settings.pretraining().map(|settings| stage("pretraining", settings)),
            inference: digest(&settings.monte_carlo()),
        }
    }

    pub fn run(&self, fold: &FoldDigest, seed: u64) -> String {
        digest(&(&self.training, &fold.training, seed))
    }

    pub fn pretraining(&self, fold: &FoldDigest, seed: u64) -> Option<String> {
        Some(digest(&(self.pretraining.as_ref()?, &fold.training, seed)))
    }

    /// Within a run's folder.
    pub fn test(&self, fold: &FoldDigest) -> String {
        digest(&(&self.inference, &fold.test))[..16].to_owned()
    }
}

/// With sorted keys and without what is unset, so that a new setting which is off renames no run.
fn canonical(value: Value) -> Value {
    let Value::Object(mut entries) = value else { return value };
    entries.sort_keys();
    entries.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key, canonical(value))).collect()
}

/// All that a measurement of time depends on, besides the run.
pub fn machine(device: Device, threads: usize) -> String {
    let program = std::env::current_exe().and_then(std::fs::metadata).map(|about| (about.size(), about.mtime())).ok();
    let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let gpus = std::fs::read_dir("/proc/driver/nvidia/gpus").into_iter().flatten().flatten();
    let gpus: String = gpus.filter_map(|gpu| std::fs::read_to_string(gpu.path().join("information")).ok()).collect();
    let models = processors
        .lines()
        .chain(gpus.lines())
        .filter(|line| line.starts_with("model name") || line.starts_with("Model"));
    digest(&(program, models.collect::<std::collections::BTreeSet<_>>(), device, threads))
}
