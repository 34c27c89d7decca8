//! The flags of the commands that use trained models.

use std::path::PathBuf;

use milbench_nn::device::Request;

use super::one_to_1024;

#[derive(clap::Args)]
pub struct ModelArgs {
    /// A folder that `run` or `export` has written.
    pub results: PathBuf,
    /// The row's name in the table. It may be left out if there is only one.
    #[arg(long, value_name = "NAME")]
    pub method: Option<String>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("slides").args(["features", "dataset"]).required(true).multiple(true))]
pub struct PredictArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The slides as a cohort: a YAML file or a built-in name. Its `split` plays no part.
    #[arg(long, value_name = "COHORT")]
    pub dataset: Option<String>,
    /// One slide's feature file, a folder of them, or one file with all.
    #[arg(long, value_name = "PATH")]
    pub features: Option<PathBuf>,
    /// A label table, as for `run`. Its slides are then the ones that are predicted, and they are scored.
    #[arg(long, value_name = "FILE")]
    pub labels: Vec<PathBuf>,
    /// Change how the slides are read, as in columns.label=grade or 'allow=[leaks]'. May be repeated.
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// The predictions. Any metrics go beside them, in FILE.metrics.csv.
    #[arg(long, value_name = "FILE.csv")]
    pub output: PathBuf,
    /// Another row, or another exported folder, to test the method against. Slides that either saw in training are left out.
    #[arg(long, value_name = "NAME")]
    pub reference: Option<String>,
    /// Use only each run's N best epochs, which is faster [default: all that were selected].
    #[arg(long, value_name = "N", value_parser = one_to_1024())]
    pub epochs: Option<usize>,
    /// auto, cpu, cuda, or a GPU by number as in cuda:1.
    #[arg(long, default_value = "auto")]
    pub device: Request,
    /// The store that has the runs, and that keeps the converted features [default: that of the results].
    #[arg(long, value_name = "DIR")]
    pub store: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ExportArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// A new or empty folder.
    #[arg(long, value_name = "DIR")]
    pub output: PathBuf,
    /// The store that has the runs [default: the one that the results were written from].
    #[arg(long, value_name = "DIR")]
    pub store: Option<PathBuf>,
}
