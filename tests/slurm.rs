//! `--slurm`, against a real Slurm of one node that the test starts on loopback.

mod common;

use std::{
    fs,
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use common::*;

const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

struct Cluster {
    home: Project,
    daemons: Vec<Child>,
}

#[track_caller]
fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(180), "waited in vain until {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

impl Cluster {
    fn start() -> Self {
        let mut cluster = Self { home: Project::empty(), daemons: Vec::new() };
        let (home, user, host) =
            (cluster.home.path("").display().to_string(), cluster.ask("id -un"), cluster.ask("hostname -s"));
        let [control, node] =
            [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|port| port.local_addr().unwrap().port());
        let settings = format!(
            "ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmctldPort={control}\nSlurmdPort={node}\nSlurmUser={user}\nSlurmdUser={user}\n\
             CommunicationParameters=NoInAddrAny,NoCtldInAddrAny\nAuthInfo=socket={home}/socket\nProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\n\
             SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\nSchedulerParameters=batch_sched_delay=0,sched_interval=1\n\
             SlurmdParameters=config_overrides\nStateSaveLocation={home}/state\nSlurmdSpoolDir={home}/spool\nSlurmctldPidFile={home}/control.pid\n\
             SlurmdPidFile={home}/node.pid\nMailProg=/bin/true\nNodeName={host} NodeAddr=127.0.0.1 CPUs=2\nPartitionName=short Nodes=ALL Default=YES\n"
        );
        cluster.home.write("slurm.conf", settings);
        cluster.home.write("key", Vec::from_iter((0..64).map(|byte| byte ^ control as u8)));
        fs::set_permissions(cluster.home.path("key"), fs::Permissions::from_mode(0o600)).unwrap();
        ["state", "spool"].iter().for_each(|folder| fs::create_dir(cluster.home.path(folder)).unwrap());
        let munge = format!(
            "munged --foreground --force --socket={home}/socket --key-file={home}/key --pid-file={home}/munge.pid --seed-file={home}/seed"
        );
        for line in [&munge, "slurmctld -D", "slurmd -D"] {
            let daemon = cluster.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
            cluster
                .daemons
                .push(daemon.unwrap_or_else(|error| panic!("`{line}` is needed; .ci/run names its package: {error}")));
            wait_until("munge listens", || cluster.home.path("socket").exists());
        }
        wait_until("the node is up", || cluster.ask("sinfo --noheader --format=%T") == "idle");
        cluster
    }

    fn reaching(&self, mut command: Command) -> Command {
        command.env("PATH", PATH).env("SLURM_CONF", self.home.path("slurm.conf"));
        command
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = self.reaching(Command::new(words.next().unwrap()));
        command.args(words);
        command
    }

    fn ask(&self, line: &str) -> String {
        String::from_utf8(self.command(line).output().unwrap().stdout).unwrap().trim().to_owned()
    }

    #[track_caller]
    fn milbench(&self, project: &Project, status: i32, args: &str) -> (String, String) {
        finished(status, self.reaching(project.with_tools(args)).output().unwrap())
    }

    fn drain(&self) {
        wait_until("the queue is empty", || self.ask("squeue --noheader").is_empty());
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.ask("scancel --partition=short");
        for daemon in self.daemons.iter_mut().rev() {
            let _ = (daemon.kill(), daemon.wait());
        }
    }
}

fn job(log: &str) -> &str {
    log.split("Submitted job ").nth(1).unwrap().split(' ').next().unwrap()
}

const SPEC: &str = "dataset: {name: lung, features: feats, labels: labels.csv, split: {folds: 2}}
methods:
  - {name: \"it's $(slow)\", model: ilra, train: {epochs: 120}}
  - {model: abmil, train: {epochs: 3}, augment: {rankmix: true}, grid: {augment.rankmix.alpha: [0.5, 1]}, select: validation}";

#[test]
fn a_sweep_gives_a_local_runs_predictions_after_a_cancelled_task_and_extraction_is_spread_too() {
    let (cluster, project) = (Cluster::start(), Project::with_cohort());
    project.write("it's;$x.yaml", format!("name: mine\n{SPEC}"));
    project.expect(0, "it's;$x.yaml --out local");
    let predictions = |out: &str| project.read(&format!("{out}/results/mine/lung/predictions.csv"));
    let submit = "run it's;$x.yaml --slurm --tasks 3 --array-limit 2 --partition short --time 10";
    assert!(cluster.milbench(&project, 2, &submit.replace("short", "long")).1.contains("invalid partition"));

    let submitted =
        cluster.reaching(project.milbench(submit)).env("MILBENCH_CHECKPOINT_SECONDS", "0.2").output().unwrap();
    let (_, log) = finished(0, submitted);
    assert!(log.contains("with 6 runs in 3 tasks"), "{log}");
    // The jobs work from what was submitted.
    project.write("it's;$x.yaml", "edited meanwhile");
    let unfinished = || {
        let runs = fs::read_dir(project.path("runs/trained")).into_iter().flatten().flatten();
        runs.filter(|run| run.path().join("checkpoint.safetensors").exists()).count()
    };
    wait_until("both slow runs are under way", || unfinished() == 2);
    cluster.ask(&format!("scancel {}_1", job(&log)));
    cluster.drain();
    assert!(project.read("results/mine/lung/table.md").contains("its Slurm task ended before it did"));
    let (status, _) = cluster.milbench(&project, 0, "status");
    assert!(
        status.contains("it's $(slow), seed 0, fold 0: its task ended first (train-1.log)") && unfinished() == 1,
        "{status}"
    );

    project.write("it's;$x.yaml", format!("name: mine\n{SPEC}"));
    let (_, log) = cluster.milbench(&project, 0, &format!("{submit} --sbatch=--hold"));
    assert!(log.contains("with 1 run in 1 task"), "{log}");
    assert!(cluster.milbench(&project, 0, submit).1.contains("left to earlier jobs"));
    cluster.ask(&format!("scontrol release {},{}", job(&log), job(&log).parse::<u32>().unwrap() + 1));
    cluster.drain();
    assert!(predictions(".") == predictions("local") && unfinished() == 0);

    let (_, log) = cluster.milbench(&project, 0, &format!("{submit} --set seeds=[1] --sbatch=--hold"));
    project.write("labels.csv", project.read("labels.csv").replace("p0,normal", "p0,tumor"));
    cluster.ask(&format!("scontrol release {},{}", job(&log), job(&log).parse::<u32>().unwrap() + 1));
    cluster.drain();
    assert!(cluster.milbench(&project, 0, "status").0.contains("have changed since the submission"));

    project.write("quarters.pt", include_bytes!("fixtures/quarters.pt"));
    (0..3).for_each(|slide| {
        project.write(&format!("slides/{slide}.svs"), slides::slide([224, 224], Some(0.5), &[1], |_, _| [200, 90, 170]))
    });
    let extract = "extract slides --encoder quarters.pt --output new --slurm --tasks 2";
    let (_, log) = cluster.milbench(&project, 0, &format!("{extract} --sbatch=--hold"));
    cluster.milbench(&project, 0, extract);
    assert!(cluster.ask("squeue --noheader --format=%E").contains(&format!("afterany:{}", job(&log))));
    cluster.ask(&format!("scontrol release {}", job(&log)));
    cluster.drain();
    assert_eq!(project.list("new"), ["0.h5", "1.h5", "2.h5", "masks", "slurm"]);
}
