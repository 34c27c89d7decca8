//! The command line.

mod models;
mod slides;
mod slurm;

use std::path::PathBuf;

use clap::{Parser, Subcommand, builder::RangedU64ValueParser};
use milbench_core::{
    problem::Result,
    spec::{CohortSpec, LabelFiles, Override},
};
use milbench_nn::device::Request;

pub use self::{
    models::{ExportArgs, ModelArgs, PredictArgs},
    slides::{ExtractArgs, HeatmapArgs, ImageArgs, ScaleArg, TissueArg},
    slurm::{ClusterArgs, Shard},
};
use crate::builtin::Kind;

/// Compare multiple-instance learning methods on whole-slide features, under one protocol.
#[derive(Parser)]
#[command(version)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Train an experiment's methods on every fold, print the table, and write results and plots.
    /// Stored runs are reused, and an interrupted command carries on.
    #[command(
        after_help = "Examples:\n  milbench run table4\n  milbench run table4 --features feats/ --labels labels.csv\n  \
                            milbench run mine.yaml --only ABMIL --set train.epochs=5"
    )]
    Run(Box<RunArgs>),
    /// Count a cohort's slides by class, site and fold, and report all that is wrong with it. `run` checks the same.
    #[command(
        after_help = "Examples:\n  milbench check ucsb-breast\n  milbench check --features feats/ --labels labels.csv"
    )]
    Check(CheckArgs),
    /// Look at features and labels, and write a commented cohort.yaml and experiment.yaml to edit.
    #[command(after_help = "Example:\n  milbench init --features feats/ --labels labels.csv")]
    Init(InitArgs),
    /// Write a cohort's folds in CLAM's layout, to train a model elsewhere on the same ones.
    Splits(SplitsArgs),
    /// Redraw tables and figures from stored runs, without the cohort's files.
    Report(ReportArgs),
    /// Predict other slides with a method's selected models from every fold, and score them if they have labels.
    #[command(
        after_help = "Example:\n  milbench predict results/table4/lung --method ABMIL --features new/ --labels new.csv --output new-abmil.csv"
    )]
    Predict(Box<PredictArgs>),
    /// Copy a method's selected models to a folder, from which `predict` works without the store.
    Export(ExportArgs),
    /// Draw where a method looked on each test slide, from a fold that did not train on it.
    #[command(
        after_help = "Example:\n  milbench heatmap results/table4/lung --method Slot-MIL --slides slides/ --output maps/"
    )]
    Heatmap(Box<HeatmapArgs>),
    /// Cut slides into tiles and encode them: a feature file for each slide. An interrupted command carries on.
    #[command(after_help = "Example:\n  milbench extract slides/ --encoder resnet18 --output feats/")]
    Extract(Box<ExtractArgs>),
    /// List the stored runs and their size, or clear them.
    Runs(RunsArgs),
    /// List the models and augmentations, with their options, defaults and sources.
    Methods,
    /// Print the JSON schema of a kind of spec, for an editor's completion.
    Schema {
        #[arg(value_enum, default_value = "experiment")]
        of: Kind,
    },
    /// Show the progress and the failures of the sweeps that `run --slurm` has submitted.
    Status(StatusArgs),
    /// Print a shell's completions, as for: source <(milbench completions bash)
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Version,
    /// Take runs on standard input. `run` starts these itself.
    #[command(hide = true)]
    Worker,
}

#[derive(clap::Args)]
pub struct RunArgs {
    /// An experiment: a YAML file, or a built-in name such as table4, or a provenance.json to run again.
    pub spec: String,
    /// The cohort to use instead of the experiment's: a YAML file, or a built-in name such as ucsb-breast. May be repeated.
    #[arg(long, value_name = "COHORT")]
    pub dataset: Vec<String>,
    #[command(flatten)]
    pub data: DataArgs,
    #[command(flatten)]
    pub images: ImageArgs,
    /// Run only this method, by its name in the table. May be repeated.
    #[arg(long, value_name = "METHOD")]
    pub only: Vec<String>,
    /// Where results/, plots/ and runs/ go [default: the working directory].
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// The results folder's name [default: the cohort's, with a suffix if flags changed the experiment].
    #[arg(long)]
    pub name: Option<String>,
    /// auto, cpu, cuda, or GPUs by number as in cuda:0,1.
    #[arg(long, default_value = "auto")]
    pub device: Request,
    /// Runs at once. It never changes a result [default: one for each core, as far as memory allows].
    #[arg(long, value_name = "N", value_parser = one_to_1024())]
    pub jobs: Option<usize>,
    /// Threads for each run. It can change the last digits [default: 1, or up to 4 if cores outnumber runs].
    #[arg(long, value_name = "N", value_parser = one_to_1024())]
    pub threads: Option<usize>,
    /// Gigabytes that bags and runs may take on each device [default: what is free, within cgroup and Slurm limits].
    #[arg(long, value_name = "GB", value_parser = gigabytes)]
    pub memory: Option<u64>,
    /// List what would be trained, what is reused and the disk that it will take, and stop. With --slurm, print the scripts too.
    #[arg(long)]
    pub dry_run: bool,
    /// Measure the seconds per epoch again, instead of reusing those of this program on this kind of machine.
    #[arg(long)]
    pub retime: bool,
    /// Also train the stored runs whose weights were cleared, which `predict` needs and tables do not.
    #[arg(long)]
    pub with_weights: bool,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("needed").arg("features").required(true))]
pub struct InitArgs {
    #[command(flatten)]
    pub data: DataArgs,
    /// Where the two files go.
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub output: PathBuf,
}

#[derive(clap::Args)]
pub struct StatusArgs {
    #[arg(long, value_name = "DIR", env = "MILBENCH_STORE", default_value = "runs")]
    pub store: PathBuf,
}

#[derive(clap::Args)]
pub struct ReportArgs {
    /// Folders that `run` has written, such as results/table4/ucsb-breast.
    #[arg(required = true)]
    pub results: Vec<PathBuf>,
    /// The store that has their runs [default: the one that they were written from].
    #[arg(long, value_name = "DIR")]
    pub store: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct RunsArgs {
    #[command(subcommand)]
    pub action: Option<RunsAction>,
    #[arg(long, value_name = "DIR", env = "MILBENCH_STORE", default_value = "runs", global = true)]
    pub store: PathBuf,
}

#[derive(Subcommand)]
pub enum RunsAction {
    /// A row for each method, with its size and the tables that use it. This is the default.
    List {
        /// A row for each run.
        #[arg(long)]
        each: bool,
    },
    /// Free disk space. Without --yes, only say how much.
    Clear(ClearArgs),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct ClearArgs {
    /// The runs that no existing results folder and no unfinished sweep uses.
    #[arg(long, group = "what")]
    pub unused: bool,
    /// With --unused: also the runs that only an unfinished sweep wants.
    #[arg(long, requires = "unused")]
    pub unfinished: bool,
    /// Only weights, which no table needs: those of every run or, with --unused, of the unused ones.
    #[arg(long, group = "what")]
    pub weights: bool,
    /// The converted features. They are converted again when needed, and no run is lost.
    #[arg(long, group = "what")]
    pub features: bool,
    /// Delete.
    #[arg(long)]
    pub yes: bool,
}

/// Where a cohort's data are, and what to change.
#[derive(clap::Args, Default)]
pub struct DataArgs {
    /// A folder with a feature file for each slide, or one file with all. It makes a new cohort, or changes the named one.
    #[arg(long, value_name = "PATH")]
    pub features: Option<PathBuf>,
    /// A CSV, TSV or xlsx table with slide_id, label and, if patients have several slides, case_id. Repeat it for STAMP's two tables.
    #[arg(long, value_name = "FILE")]
    pub labels: Vec<PathBuf>,
    /// Splits to use instead of dealing folds: CLAM's, TransMIL's, Patho-Bench's, STAMP's, or a splits.csv.
    #[arg(long, value_name = "PATH")]
    pub splits: Option<PathBuf>,
    /// Change a setting, as in train.epochs=5 or split.folds=3. May be repeated.
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Where runs and converted features are kept [default: runs/].
    #[arg(long, value_name = "DIR", env = "MILBENCH_STORE")]
    pub store: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct CohortArgs {
    /// A YAML file, or a built-in name such as camelyon16.
    pub cohort: Option<String>,
    #[command(flatten)]
    pub data: DataArgs,
}

#[derive(clap::Args)]
pub struct CheckArgs {
    #[command(flatten)]
    pub cohort: CohortArgs,
    /// Cut no list or table short.
    #[arg(long)]
    pub all: bool,
}

#[derive(clap::Args)]
pub struct SplitsArgs {
    #[command(flatten)]
    pub cohort: CohortArgs,
    /// A new or empty folder.
    #[arg(long, value_name = "DIR")]
    pub output: PathBuf,
}

impl DataArgs {
    pub fn overrides(&self) -> Result<Vec<Override>> {
        self.set.iter().map(|text| Override::new(text)).collect()
    }

    /// Each flag that gives a path, with the cohort's key that it replaces.
    pub fn paths(&self) -> impl Iterator<Item = (&'static str, &'static str, &PathBuf)> {
        let features = self.features.iter().map(|path| ("--features", "features", path));
        let labels = self.labels.iter().map(|path| ("--labels", "labels", path));
        features.chain(labels).chain(self.splits.iter().map(|path| ("--splits", "split.files", path)))
    }

    pub fn replace_paths(&self, spec: &mut CohortSpec) {
        self.features.iter().for_each(|path| spec.features.clone_from(path));
        spec.split.files = self.splits.clone().or(spec.split.files.take());
        match &self.labels[..] {
            [] => {}
            [one] => spec.labels = Some(LabelFiles::One(one.clone())),
            several => spec.labels = Some(LabelFiles::Several(several.to_vec())),
        }
    }

    pub fn gives(&self, key: &str) -> bool {
        self.paths().any(|(_, replaced, _)| replaced == key)
    }
}

impl CohortArgs {
    pub fn store(&self) -> PathBuf {
        self.data.store.clone().unwrap_or_else(|| "runs".into())
    }
}

fn one_to_1024() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1024)
}

/// As bytes.
fn gigabytes(text: &str) -> std::result::Result<u64, &'static str> {
    let number = text.to_lowercase().trim_end_matches('b').trim_end_matches('g').trim().parse::<f64>().ok();
    number.filter(|&number| number > 0.0).map(|number| (number * 1e9) as u64).ok_or("expected gigabytes, as in 16")
}

impl RunArgs {
    pub fn out(&self) -> PathBuf {
        self.out.clone().unwrap_or_default()
    }

    pub fn store(&self) -> PathBuf {
        self.data.store.clone().unwrap_or_else(|| self.out().join("runs"))
    }
}
