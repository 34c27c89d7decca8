//! The flags that spread a command over a cluster.

use std::{path::PathBuf, str::FromStr};

use super::one_to_1024;

#[derive(clap::Args)]
#[command(next_help_heading = "On a cluster")]
pub struct ClusterArgs {
    /// Do only the Ith of N parts of the work, counting from 1.
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Submit the unfinished work as a Slurm job array.
    #[arg(long)]
    pub slurm: bool,
    /// With --slurm: print the scripts instead of submitting them.
    #[arg(long, requires = "slurm")]
    pub print_script: bool,
    #[arg(long, value_name = "NAME", requires = "slurm", value_parser = word)]
    pub partition: Option<String>,
    #[arg(long, value_name = "NAME", requires = "slurm", value_parser = word)]
    pub account: Option<String>,
    /// Each task's limit, as sbatch takes it: 4:00:00.
    #[arg(long, value_name = "TIME", requires = "slurm", value_parser = word)]
    pub time: Option<String>,
    /// For each task [default: none, or those of --device].
    #[arg(long, value_name = "N", requires = "slurm", value_parser = one_to_1024())]
    pub gpus: Option<usize>,
    /// For each task [default: 8 for each GPU, or else --threads].
    #[arg(long, value_name = "N", requires = "slurm", value_parser = one_to_1024())]
    pub cpus: Option<usize>,
    /// The most tasks that run at once.
    #[arg(long, value_name = "N", requires = "slurm", value_parser = one_to_1024())]
    pub array_limit: Option<usize>,
    /// The array's size [default: as many as have ten minutes' work, or ten slides, each].
    #[arg(long, value_name = "N", requires = "slurm", value_parser = one_to_1024())]
    pub tasks: Option<usize>,
    /// Any other option of sbatch's, as in --sbatch=--qos=long. May be repeated.
    #[arg(long, value_name = "OPTION", requires = "slurm", allow_hyphen_values = true, value_parser = option)]
    pub sbatch: Vec<String>,
    /// The folder of the submission that this command is a job of.
    #[arg(long, hide = true)]
    pub submission: Option<PathBuf>,
}

impl ClusterArgs {
    /// A job repeats its submission's flags, `--slurm` among them.
    pub fn submits(&self) -> bool {
        self.slurm && self.submission.is_none()
    }
}

/// They become lines of a script.
fn word(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,:=/@+%&|*[]".contains(c));
    is_plain.then(|| text.to_owned()).ok_or("expected no spaces or quotes")
}

fn option(text: &str) -> Result<String, &'static str> {
    word(text)
        .ok()
        .filter(|text| text.starts_with("--"))
        .ok_or("expected --name or --name=value, without spaces or quotes")
}

/// One of several equal parts of the work.
#[derive(Clone, Copy)]
pub struct Shard {
    /// From 1.
    pub number: usize,
    pub count: usize,
}

impl Shard {
    pub fn has(self, place: usize) -> bool {
        place % self.count + 1 == self.number
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('/').and_then(|(number, count)| {
            Some(Self { number: number.trim().parse().ok()?, count: count.trim().parse().ok()? })
        });
        parts.filter(|shard| (1..=shard.count).contains(&shard.number)).ok_or("expected I/N, with I from 1 to N")
    }
}
