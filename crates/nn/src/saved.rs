//! A finished run's models, put to work on other slides.

use std::path::PathBuf;

use anyhow::{Context, Result};
use milbench_core::{
    run::RunSpec,
    spec::Settings,
    store::{self, RunFolder},
    task::{Classification, Prediction, mean_predictions},
};
use serde::{Deserialize, Serialize};

use crate::{Bags, Trained, Trainer};

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedRun {
    pub settings: Settings,
    pub seed: u64,
    pub fold: usize,
    /// With its weights, and any scaling and module.
    #[serde(skip)]
    pub folder: PathBuf,
}

/// What one model makes of one whole bag.
pub struct Explained {
    pub epoch: u32,
    pub prediction: Prediction,
    pub scores: Vec<f32>,
    /// For each slot, if it has any.
    pub slots: Vec<Vec<f32>>,
}

impl SavedRun {
    pub fn new(settings: &Settings, seed: u64, fold: usize, folder: &RunFolder) -> Self {
        let mut settings = settings.clone();
        // An export must not name the folders of the machine that it came from.
        settings.move_file("".as_ref());
        Self { settings, seed, fold, folder: folder.0.clone() }
    }

    pub fn is_whole(&self) -> bool {
        self.files().iter().all(|file| file.exists())
    }

    /// Those that it needs.
    pub fn files(&self) -> Vec<PathBuf> {
        let folder = RunFolder(self.folder.clone());
        [folder.weights()]
            .into_iter()
            .chain(self.settings.standardize.then(|| folder.scaling()))
            .chain(self.settings.file().map(|_| folder.module()))
            .collect()
    }

    /// The mean over its best `epochs`, for every bag. A slide that it was tested on gets the probabilities of that test.
    pub fn predict(&self, task: &Classification, bags: &Bags, epochs: usize) -> Result<Vec<Prediction>> {
        let each = self.each_epoch(task, bags, epochs, |trainer, _| match self.settings.monte_carlo() {
            Some(mc) => trainer.predict_sampled(&trainer.run.test, mc),
            None => Ok(trainer.predict(&trainer.run.test, false)?.0),
        })?;
        Ok(mean_predictions(&each))
    }

    /// By its best epoch, for the first bag.
    pub fn explain(&self, task: &Classification, bags: &Bags) -> Result<Explained> {
        let mut each = self.each_epoch(task, bags, 1, |trainer, epoch| {
            trainer.explain(0).map(|(prediction, scores, slots)| Explained { epoch, prediction, scores, slots })
        })?;
        Ok(each.remove(0))
    }

    fn each_epoch<T>(
        &self,
        task: &Classification,
        bags: &Bags,
        epochs: usize,
        work: impl Fn(&Trainer, u32) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (Self { mut settings, seed, fold, folder }, task) = (self.clone(), task.clone());
        settings.move_file(&RunFolder(folder.clone()).module());
        let run = RunSpec {
            settings,
            task,
            seed,
            fold,
            train: Vec::new(),
            val: Vec::new(),
            test: (0..bags.count()).collect(),
        };
        let (folder, damaged) = (RunFolder(folder), |path: PathBuf| format!("{} is damaged", path.display()));
        let scaling =
            run.settings.standardize.then(|| store::read(&folder.scaling()).with_context(|| damaged(folder.scaling())));
        let trainer = Trainer::with_scaling(bags, &run, scaling.transpose()?)?;
        let parameters = &trainer.network.parameters;
        let trained = Trained::load(&folder.weights(), parameters, bags.device.tch())
            .with_context(|| damaged(folder.weights()))?;
        let at = |epoch: &crate::weights::Selected| {
            parameters.restore(&epoch.weights);
            work(&trainer, epoch.epoch)
        };
        trained.selected.iter().take(epochs).map(at).collect()
    }
}
