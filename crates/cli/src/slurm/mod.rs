//! Batch scripts that repeat this command on a cluster's nodes, and Slurm's own commands.

pub mod packing;
pub mod status;
pub mod sweep;

use std::{
    ffi::OsStr,
    io::Write,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::SystemTime,
};

use anyhow::{Context, Result, bail};
use milbench_core::problem::{Problem, Problems};
use milbench_nn::device::Request;

use crate::{args::ClusterArgs, files, print};

/// Below Slurm's default MaxArraySize.
pub const TASK_LIMIT: usize = 1000;
const CPUS_PER_GPU: usize = 8;

/// What each task is given.
#[derive(Clone, Copy)]
pub struct Resources {
    pub gpus: usize,
    pub cpus: usize,
    pub memory: Option<u64>,
}

impl Resources {
    pub fn new(cluster: &ClusterArgs, device: &Request, threads: usize, memory: Option<u64>) -> Self {
        let gpus = cluster.gpus.unwrap_or(if let Request::Cuda(gpus) = device { gpus.len() } else { 0 });
        Self { gpus, cpus: cluster.cpus.unwrap_or((CPUS_PER_GPU * gpus).max(threads)), memory }
    }
}

impl ClusterArgs {
    /// In a job, the GPUs that it was given: a node that shows none fails the task, and does not train on its CPU.
    pub fn device(&self, asked: &Request) -> Request {
        match Resources::new(self, asked, 1, None).gpus {
            _ if self.submission.is_none() => asked.clone(),
            0 => Request::Cpu,
            gpus => Request::Cuda((0..gpus).collect()),
        }
    }
}

/// The scripts and logs of one submission.
pub struct Batch<'a> {
    pub cluster: &'a ClusterArgs,
    pub resources: Resources,
    pub folder: PathBuf,
    pub only_prints: bool,
}

fn quoted(word: impl AsRef<OsStr>) -> Result<Vec<u8>> {
    Ok(shlex::bytes::try_quote(word.as_ref().as_bytes())?.into_owned())
}

impl<'a> Batch<'a> {
    /// In a new folder under `home`, whose name sorts by time.
    pub fn new(cluster: &'a ClusterArgs, resources: Resources, home: &Path) -> Result<Self> {
        if cluster.shard.is_some() {
            return Err(Problems::from(Problem::new("--slurm makes its own shards, so --shard does not apply")).into());
        }
        let folder = files::absolute(&home.join(SystemTime::UNIX_EPOCH.elapsed()?.as_micros().to_string()));
        Ok(Self { cluster, resources, folder, only_prints: cluster.print_script })
    }

    /// An array of `tasks`, each with its shard; or else one job.
    fn script(&self, name: &str, tasks: Option<usize>) -> Result<Vec<u8>> {
        let (ClusterArgs { partition, account, time, array_limit, sbatch, .. }, Resources { gpus, cpus, memory }) =
            (self.cluster, &self.resources);
        let limit = array_limit.map(|limit| format!("%{limit}")).unwrap_or_default();
        let options = [
            ("job-name", Some(format!("milbench-{name}"))),
            ("array", tasks.map(|tasks| format!("1-{tasks}{limit}"))),
            ("output", Some(format!("{name}{}.log", if tasks.is_some() { "-%a" } else { "" }))),
            ("open-mode", Some("append".into())),
            ("partition", partition.clone()),
            ("account", account.clone()),
            ("time", time.clone()),
            ("nodes", Some("1".into())),
            ("cpus-per-task", Some(cpus.to_string())),
            ("gres", (*gpus > 0).then(|| format!("gpu:{gpus}"))),
            ("mem", memory.map(|bytes| format!("{}M", bytes.div_ceil(1 << 20)))),
        ];
        let options = options.into_iter().filter_map(|(key, value)| Some(format!("--{key}={}", value?)));
        let options = options.chain(["--requeue".to_owned()]).chain(sbatch.iter().cloned());
        let mut script =
            format!("#!/bin/sh\n{}\ncd ", String::from_iter(options.map(|option| format!("#SBATCH {option}\n"))))
                .into_bytes();
        script.extend(quoted(std::env::current_dir()?)?);
        script.extend(b" || exit\n");
        // A cluster need not pass the environment on.
        for (variable, value) in ["MILBENCH_STORE", "MILBENCH_CACHE", "MILBENCH_OPENSLIDE", "LD_LIBRARY_PATH"]
            .iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?)))
        {
            script.extend([format!("export {variable}=").into_bytes(), quoted(value)?, b"\n".into()].concat());
        }
        // The flags that are added go first, since the user's may end in `--` and a path.
        let mut words = std::env::args_os().skip(1).map(quoted).collect::<Result<Vec<_>>>()?;
        let shard = tasks.map(|tasks| format!("--shard \"$SLURM_ARRAY_TASK_ID/{tasks}\"").into_bytes());
        words.splice(1..1, [b"--submission".into(), quoted(&self.folder)?].into_iter().chain(shard));
        script.extend(
            [b"exec ".into(), quoted(std::env::current_exe()?)?, b" ".into(), words.join(&b' '), b"\n".into()].concat(),
        );
        Ok(script)
    }

    /// Saves the script, and submits it to start once the jobs `after` have ended in any way. `None` if it is only printed.
    pub fn submit(&self, name: &str, tasks: Option<usize>, after: &[String]) -> Result<Option<String>> {
        let (script, file) = (self.script(name, tasks)?, format!("{name}.sh"));
        files::write_all(&self.folder, vec![(file.clone(), script.clone())])?;
        if self.only_prints {
            // The heading keeps sbatch from taking two scripts for one.
            print(&format!("# {file}\n{}\n", String::from_utf8_lossy(&script)));
            return Ok(None);
        }
        let dependency = (!after.is_empty()).then(|| format!("--dependency=afterany:{}", after.join(":")));
        let answer =
            call(Command::new("sbatch").arg("--parsable").args(dependency).arg(file).current_dir(&self.folder));
        let answer = answer.map_err(|error| {
            Problems::from(Problem::new(format!("{error:#}")).hint("--print-script shows what was to be submitted"))
        })?;
        // A site's plug-ins may print before it, and a federation adds `;cluster`.
        let id = answer.lines().last().and_then(|line| line.split(';').next()).filter(|id| id.parse::<u64>().is_ok());
        Ok(Some(id.with_context(|| format!("sbatch answered `{}`", answer.trim()))?.to_owned()))
    }
}

fn call(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("{name} cannot be run"))?;
    if !output.status.success() {
        bail!("{name} refuses: {}", String::from_utf8_lossy(&output.stderr).trim());
    }
    let _ = std::io::stderr().write_all(&output.stderr);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// A job or an array's task that is waiting or running.
pub struct Queued {
    pub job: String,
    pub task: Option<usize>,
    pub is_running: bool,
}

/// This user's.
pub fn queue() -> Result<Vec<Queued>> {
    let lines = call(Command::new("squeue").args(["--me", "--all", "--noheader", "--array", "--format=%F %K %T"]))?;
    let queued = |line: &str| {
        let [job, task, state] = Vec::from_iter(line.split_whitespace())[..] else { return None };
        (state != "COMPLETING").then(|| Queued {
            job: job.to_owned(),
            task: task.parse().ok(),
            is_running: state == "RUNNING",
        })
    };
    Ok(lines.lines().filter_map(queued).collect())
}
