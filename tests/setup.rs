//! Getting started, and sweeps for other machines: `init`, `--version`, completions, shards and Slurm's scripts.

mod common;

use common::*;

#[test]
fn init_writes_files_that_run_as_the_flags_would_and_replaces_nothing() {
    let project = Project::with_cohort();
    project.write(
        "labels.csv",
        project.read("labels.csv").replace("tumor", "no: #1").replace("normal", "007").replace("label", "Grade"),
    );
    let init = format!("init {OWN_COHORT} --output study --set exclude=[s0]");
    project.call(0, &init);
    assert!(
        project.read("study/cohort.yaml").contains("or site, which tests"),
        "{}",
        project.read("study/cohort.yaml")
    );
    let quick = "--only ABMIL --set train.epochs=1 --name";
    project.expect(0, &format!("study/experiment.yaml {quick} a"));
    project.expect(0, &format!("study/experiment.yaml {OWN_COHORT} --set exclude=[s0] {quick} b"));
    assert!(
        project.read("results/experiment/a/predictions.csv") == project.read("results/experiment/b/predictions.csv")
    );
    assert!(project.call(2, &init).1.contains("cohort.yaml: exists"));

    project.write_bag("feats/s0.npy", 16, &[500.0; 16]);
    std::fs::remove_file(project.path("feats/s9.npy")).unwrap();
    assert!(project.call(0, &format!("init {OWN_COHORT}")).1.contains("Put 1 error right"));
    assert!(project.read("cohort.yaml").contains("\nstandardize: true"));
    project.write("cohort.yaml", project.read("cohort.yaml").replace("# allow", "allow"));
    project.check(0, "cohort.yaml", &["Left out, as allowed"]);
}

#[test]
fn the_version_names_libtorch_and_the_devices_and_shells_get_completions() {
    let project = Project::empty();
    let (version, _) = project.call(0, "--version");
    assert!(version.contains("libtorch: 2.11.0 in /") && version.contains("Devices: cpu ("), "{version}");
    project.write("completions", project.call(0, "completions bash").0);
    let script = "source ./completions; COMP_WORDS=(milbench run --array); COMP_CWORD=2; _milbench milbench --array run; echo ${COMPREPLY[*]}";
    let completed =
        std::process::Command::new("bash").args(["-c", script]).current_dir(project.path("")).output().unwrap();
    assert_eq!(finished(0, completed).0, "--array-limit\n");
}

const SPEC: &str = "dataset: {name: lung, features: feats, labels: labels.csv}\ntrain: {epochs: 2}
methods: [{model: mean}, {model: abmil, augment: {rankmix: true}, grid: {augment.rankmix.alpha: [0.5, 1]}}]";

#[test]
fn shards_in_any_order_train_every_run_once() {
    let project = Project::with_cohort();
    project.write("mine.yaml", SPEC);
    project.expect(0, "mine.yaml --out whole");
    let mut sizes = 0;
    for shard in [3, 1, 2] {
        let (_, log) = project.expect(0, &format!("mine.yaml --shard {shard}/3"));
        sizes += log.split("This shard has ").nth(1).unwrap().split(' ').next().unwrap().parse::<usize>().unwrap();
    }
    assert!(sizes == 12 && !project.path("results").exists());
    assert!(project.expect(0, "mine.yaml").1.contains("0 to train"));
    assert!(
        project.read("results/mine/lung/predictions.csv") == project.read("whole/results/mine/lung/predictions.csv")
    );
    project.expect(2, "mine.yaml --shard 0/3");
}

#[test]
fn slurms_scripts_can_be_printed_and_run_by_hand() {
    let project = Project::with_cohort();
    project.write("mine.yaml", SPEC);
    let (scripts, _) = project
        .expect(0, "mine.yaml --slurm --print-script --gpus 2 --account lab --array-limit 4 --tasks 5 --memory 8");
    for option in ["--array=1-5%4", "--account=lab", "--gres=gpu:2", "--cpus-per-task=16", "--mem=7630M"] {
        assert!(scripts.contains(&format!("#SBATCH {option}\n")), "{scripts}");
    }
    let run = |status: i32, script: &str| {
        let mut shell = std::process::Command::new("/bin/sh");
        finished(
            status,
            shell
                .args(["-c", script])
                .env_clear()
                .env("SLURM_ARRAY_TASK_ID", "1")
                .env("CUDA_VISIBLE_DEVICES", "")
                .output()
                .unwrap(),
        )
    };
    assert!(run(2, &scripts).1.contains("libtorch sees 0 GPUs"));

    // Short runs share a task.
    let (scripts, log) = project.expect(0, "mine.yaml --slurm --print-script --name $(x);'y");
    assert!(log.contains("12 runs would take 1 task") && !project.path("runs/trained").exists(), "{log}");
    scripts.split("#!/bin/sh").for_each(|script| drop(run(0, script)));
    assert_eq!(project.table("results/mine/$(x);'y/summary.csv")[2]["runs"], "4");
    project.expect(2, "mine.yaml --slurm --partition a;b");
}
