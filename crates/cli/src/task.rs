//! What a worker does for one run: trains what the store lacks, and tests it in each way that is asked for.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use milbench_core::{
    atomic::{self, Unwritable},
    run::RunSpec,
    spec::{MonteCarlo, Settings},
    store::{self, About, RunStore},
};
use milbench_nn::{Bags, Keeping, Next, SavedRun, Trainer};
use milbench_report::EventFile;
use serde::{Deserialize, Serialize};

use crate::worker::Answer;

/// With the epoch in which it falls due, a checkpoint is then never more than a minute or one epoch old.
const CHECKPOINT_SECONDS: f64 = 30.0;

#[derive(Serialize, Deserialize)]
pub struct Task {
    pub store: RunStore,
    pub id: String,
    pub pretraining: Option<String>,
    pub run: RunSpec,
    pub cohort: String,
    pub method: String,
    pub tests: Vec<(String, Option<MonteCarlo>)>,
    /// Whether stored predictions are not enough.
    pub with_weights: bool,
    /// Whether to wait for another command that has the run.
    pub wait: bool,
    /// Whether another task trains its first stage.
    pub follows: bool,
}

/// How far a task has got.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Reached {
    /// Of its [`effort`].
    pub share: f64,
    /// False if it got there by finding work in the store.
    pub by_working: bool,
}

/// What testing one selected epoch costs, in epochs of training. A step costs about three predictions.
fn test_cost(mc: Option<MonteCarlo>, test_share: f64) -> f64 {
    f64::from(mc.map_or(1, |mc| mc.samples)) * test_share / 3.0
}

/// A task's epochs of training, with its tests' worth of them. `test_share` is test slides over training slides.
pub fn effort(settings: &Settings, tests: &[(String, Option<MonteCarlo>)], test_share: f64, follows: bool) -> f64 {
    let epochs = settings.train.epochs.get();
    let testing: f64 = tests.iter().map(|&(_, mc)| test_cost(mc, test_share)).sum();
    f64::from(if follows { epochs } else { settings.total_epochs() })
        + testing * f64::from(settings.train.selected_epochs())
}

/// A run's folder for TensorBoard, under the store's.
pub fn board_folder(about: &About, id: &str) -> PathBuf {
    let safe = |name: &str| -> String {
        let keep = |c: char| if c.is_alphanumeric() || "+=-.".contains(c) { c } else { '_' };
        name.chars().map(keep).take(50).collect::<String>().trim_start_matches('.').to_owned()
    };
    let run = format!("seed{}-fold{}-{}", about.seed, about.fold, &id[..8]);
    [safe(&about.cohort), safe(&about.method), run].into_iter().collect()
}

impl Task {
    pub fn carry_out(&self, bags: &Bags, watch: &dyn Fn(Reached) -> Next) -> Result<Answer> {
        let (Self { store, id, run, .. }, folder) = (self, self.store.run(&self.id));
        let Some(_lock) = folder.lock(self.wait)? else { return Ok(Answer::Busy) };
        // A result that is stored never changes, so that tables agree with each other.
        let tests: Vec<_> = self.tests.iter().filter(|(test, _)| folder.read_test(test).is_none()).collect();
        let has_curve = folder.read_curve().is_some();
        let lacks_model = self.with_weights && !SavedRun::new(&run.settings, run.seed, run.fold, &folder).is_whole();
        if tests.is_empty() && has_curve && !lacks_model {
            return Ok(Answer::Stored);
        }
        let about = self.describe(id, self.method.clone())?;
        if let Some(first_stage) = &self.pretraining {
            self.describe(first_stage, format!("{}, first stage", self.method))?;
        }

        let seconds = std::env::var("MILBENCH_CHECKPOINT_SECONDS").ok().and_then(|seconds| seconds.parse().ok());
        let checkpoint_every = Duration::try_from_secs_f64(seconds.unwrap_or(CHECKPOINT_SECONDS)).unwrap_or_default();
        let keeping =
            Keeping { folder, pretraining: self.pretraining.as_ref().map(|id| store.run(id)), checkpoint_every };
        let (mut events, mut epochs) = (EventFile::new(store.tensorboard().join(board_folder(&about, id))), 0.0);
        let test_share = run.test.len() as f64 / run.train.len() as f64;
        let effort = effort(&run.settings, &self.tests, test_share, self.follows);
        let first_stage = f64::from(run.settings.total_epochs() - run.settings.train.epochs.get());
        let report = |epochs: f64, by_working| {
            watch(Reached {
                share: (epochs - if self.follows { first_stage } else { 0.0 }).max(0.0) / effort,
                by_working,
            })
        };
        let trainer = Trainer::new(bags, run)?;
        if let Some(file) = run.settings.file() {
            atomic::write(&keeping.folder.module(), &[&std::fs::read(file)?]).map_err(Unwritable::from)?;
        }
        if let Some(scaling) = &trainer.scaling {
            store::write(&keeping.folder.scaling(), scaling)?;
        }
        let trained = trainer.train(&keeping, &mut |status| {
            epochs = if status.is_pretraining { 0.0 } else { first_stage } + status.curve.len() as f64;
            if status.was_trained && !status.is_pretraining {
                // It is only for watching, so a run does not fail over it.
                let _ = events.catch_up(status.curve);
            }
            report(epochs, status.was_trained)
        })?;
        let Some(trained) = trained else { return Ok(Answer::Paused) };
        if !has_curve {
            store::write(&keeping.folder.curve(), &trained.curve)?;
        }
        for (test, mc) in tests {
            let record = trainer.test(&trained, *mc, &mut || {
                epochs += test_cost(*mc, test_share);
                report(epochs, true);
            })?;
            store::write(&keeping.folder.test(test), &record)?;
        }
        Ok(Answer::Stored)
    }

    /// The run's description, which is written if it has none.
    fn describe(&self, id: &str, method: String) -> Result<About> {
        let (path, run) = (self.store.run(id).about(), &self.run);
        if let Some(about) = store::read(&path) {
            return Ok(about);
        }
        let (settings, classes) = (run.settings.training(), run.task.classes.clone());
        let about = About { cohort: self.cohort.clone(), method, seed: run.seed, fold: run.fold, settings, classes };
        store::write(&path, &about)?;
        Ok(about)
    }
}
