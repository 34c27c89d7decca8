//! What a plan will train, what it reuses, and the disk that it will take.

use std::{
    collections::{HashMap, HashSet},
    ffi::CString,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use indicatif::DecimalBytes;
use milbench_core::{
    problem::{count, plain},
    spec::Settings,
    store::RunStore,
};
use milbench_nn::network::Network;
use milbench_report::Grid;

use crate::{
    identity::digest,
    plan::{Needs, Plan, Run},
};

/// Bytes that a run's records take: for each epoch, with TensorBoard's; for each probability; and besides.
const RECORD_BYTES: [u64; 3] = [620, 21, 3000];

pub struct Forecast<'a> {
    plan: &'a Plan<'a>,
    store: &'a RunStore,
    /// By the network's layout.
    parameters: HashMap<String, u64>,
}

impl<'a> Forecast<'a> {
    pub fn new(plan: &'a Plan, store: &'a RunStore) -> Self {
        Self { plan, store, parameters: HashMap::new() }
    }

    fn weight_bytes(&mut self, settings: &Settings) -> u64 {
        let layout = digest(&(&settings.model, &settings.options, settings.width, settings.augment.rankmix.is_some()));
        let count = || Network::count_parameters(settings, self.plan.shape(settings)).unwrap_or(0) as u64;
        4 * *self.parameters.entry(layout).or_insert_with(count)
    }

    /// What these runs will add to the store.
    pub fn bytes<'r>(&mut self, runs: impl IntoIterator<Item = &'r Run<'r>>) -> u64 {
        let (mut bytes, mut pretrained, cohort) = (0, HashSet::new(), self.plan.cohort);
        for run in runs.into_iter().filter(|run| run.needs != Needs::Nothing) {
            let epochs = u64::from(run.settings.train.epochs.get());
            let selected = u64::from(run.settings.train.selected_epochs());
            let probabilities = (run.tests.len() * cohort.folds[run.fold].test.len() * cohort.task.outputs()) as u64;
            bytes += selected * probabilities * RECORD_BYTES[1];
            if run.needs == Needs::Training {
                let first_stage = run
                    .pretraining
                    .as_ref()
                    .filter(|id| pretrained.insert(*id) && !self.store.run(id).weights().exists());
                let copies = selected + u64::from(first_stage.is_some());
                bytes += copies * self.weight_bytes(run.settings) + epochs * RECORD_BYTES[0] + RECORD_BYTES[2];
            }
        }
        bytes
    }

    /// `48 runs on ucsb-breast: 36 to train, 12 reused. They will take about 2.10 GB.`
    pub fn summary(&mut self) -> String {
        let (plan, bytes) = (self.plan, self.bytes(&self.plan.runs));
        let [training, testing, reused] =
            [Needs::Training, Needs::Testing, Needs::Nothing].map(|needs| plan.count(needs));
        let testing = if testing > 0 { format!(", {testing} to test from stored weights") } else { String::new() };
        let disk = match free_bytes(&self.store.0) {
            _ if bytes == 0 => String::new(),
            Some(free) if free < bytes => format!(
                " They need about {}, but only {} is free: `milbench runs clear --weights` makes room, and the same command then carries on.",
                DecimalBytes(bytes),
                DecimalBytes(free)
            ),
            _ => format!(" They will take about {}.", DecimalBytes(bytes)),
        };
        format!(
            "{} on {}: {training} to train{testing}, {reused} reused.{disk}",
            count(plan.runs.len(), "run"),
            plan.chosen.name
        )
    }

    /// A table for each experiment.
    pub fn by_row(&mut self) -> String {
        let (plan, mut text) = (self.plan, String::new());
        for (_, part, table) in &plan.tables {
            let mut grid = Grid::new(["Method", "Runs", "To train", "To test", "Reused", "Disk"]);
            for row in &table.rows {
                let runs = plan.runs_of(row.outcomes());
                let needing = |needs| runs.iter().filter(|run| run.needs == needs).count().to_string();
                let [training, testing, reused] = [Needs::Training, Needs::Testing, Needs::Nothing].map(needing);
                let disk = DecimalBytes(self.bytes(runs.iter().copied())).to_string();
                grid.push([row.name.clone(), runs.len().to_string(), training, testing, reused, disk]);
            }
            text += &format!("# {}\n\n{}\n", part.folder.display(), grid.aligned(plain));
        }
        text
    }
}

fn free_bytes(folder: &Path) -> Option<u64> {
    let path = CString::new(folder.as_os_str().as_bytes()).ok()?;
    // SAFETY: the path ends in a NUL, and all zeros are a valid `statvfs` for the call to fill.
    unsafe {
        let mut about: libc::statvfs = std::mem::zeroed();
        (libc::statvfs(path.as_ptr(), &mut about) == 0).then(|| about.f_bavail.saturating_mul(about.f_frsize))
    }
}
