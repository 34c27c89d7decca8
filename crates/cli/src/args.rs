//! The command line.

use std::path::PathBuf;

use clap::{Parser, Subcommand, builder::RangedU64ValueParser};
use milbench_nn::device::Request;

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
    #[command(
        after_help = "Examples:\n  milbench run table4\n  milbench run table4 --features feats/ --labels labels.csv\n  \
                            milbench run mine.yaml --only ABMIL --set train.epochs=5"
    )]
    Run(Box<RunArgs>),
    /// Take runs on standard input. `run` starts these itself.
    #[command(hide = true)]
    Worker,
}

#[derive(clap::Args)]
pub struct RunArgs {
    /// An experiment: a YAML file, or a built-in name such as table4.
    pub spec: String,
    /// The cohort to use instead of the experiment's: a YAML file, or a built-in name such as ucsb-breast.
    #[arg(long, value_name = "COHORT")]
    pub dataset: Option<String>,
    /// A folder of .pt, .h5 or .npy files, one per slide. With --labels it makes a new cohort, or changes --dataset.
    #[arg(long, value_name = "FOLDER")]
    pub features: Option<PathBuf>,
    /// A CSV with slide_id, label and, if patients have several slides, case_id.
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// Change a setting, as in train.epochs=5 or split.folds=3. May be repeated.
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Run only this method, by its name in the table. May be repeated.
    #[arg(long, value_name = "METHOD")]
    pub only: Vec<String>,
    /// Where results/, plots/ and runs/ go [default: the working directory].
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// The results folder's name [default: the cohort's, with a suffix if flags changed the experiment].
    #[arg(long)]
    pub name: Option<String>,
    /// Where converted features are kept [default: runs/ under --out].
    #[arg(long, value_name = "DIR", env = "MILBENCH_STORE")]
    pub store: Option<PathBuf>,
    /// auto, cpu, cuda, or GPUs by number as in cuda:0,1.
    #[arg(long, default_value = "auto")]
    pub device: Request,
    /// Runs at once. It never changes a result [default: as many as the cores allow; two on each GPU].
    #[arg(long, value_name = "N", value_parser = one_to_1024())]
    pub jobs: Option<usize>,
    /// Threads for each run. It can change the last digits [default: 1, or up to 4 if cores outnumber runs].
    #[arg(long, value_name = "N", value_parser = one_to_1024())]
    pub threads: Option<usize>,
}

fn one_to_1024() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1024)
}

impl RunArgs {
    pub fn out(&self) -> PathBuf {
        self.out.clone().unwrap_or_default()
    }

    pub fn store(&self) -> PathBuf {
        self.store.clone().unwrap_or_else(|| self.out().join("runs"))
    }
}
