//! How a sweep uses the machine: workers, memory and precision.

mod common;

use std::{
    fs,
    process::{Command, Output, Stdio},
    thread::sleep,
    time::Duration,
};

use common::*;

const PREDICTIONS: &str = "results/mine/t/predictions.csv";

/// Runs `mine.yaml`, and kills up to `kills` workers in the middle of a long run.
fn killing(project: &Project, flags: &str, variables: &[(&str, &str)], kills: usize) -> Output {
    let mut command = project.milbench(&format!("run mine.yaml {OWN_COHORT} --name t --set split.folds=2 {flags}"));
    let mut parent =
        command.envs(variables.iter().copied()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // Only the long runs make a worker report this often. If none is seen, they end and the test fails.
    let is_training = |pid: &&str| {
        let io = fs::read_to_string(format!("/proc/{pid}/io")).unwrap_or_default();
        io.lines().filter_map(|line| line.strip_prefix("syscw: ")).any(|writes| writes.parse::<u32>().unwrap() > 12)
    };
    let mut left = kills;
    while left > 0 && parent.try_wait().unwrap().is_none() {
        let threads = fs::read_dir(format!("/proc/{}/task", parent.id())).unwrap().flatten();
        let children: String =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
        if let Some(pid) = children.split_whitespace().find(is_training) {
            Command::new("sh").args(["-c", &format!("kill -KILL {pid}")]).output().unwrap();
            left -= 1;
        }
        sleep(Duration::from_millis(20));
    }
    parent.wait_with_output().unwrap()
}

#[test]
fn a_killed_worker_costs_only_its_own_run() {
    let project = Project::with_cohort();
    project.write("mine.yaml", "methods: [{model: mean, train: {epochs: 1}}, {model: ilra, train: {epochs: 2000}}]");
    let (table, _) = finished(1, killing(&project, "--jobs 1", &[], usize::MAX));
    assert!(table.contains("ilra (2 of 2 runs failed)") && table.contains("most likely for lack of memory"), "{table}");
    assert_eq!(project.table("results/mine/t/summary.csv")[0]["runs"], "2");
}

/// With one worker the runs are lanes of it, as they are on a GPU.
#[test]
fn runs_that_are_killed_beside_others_are_tried_alone() {
    let one_worker: &[_] = &[("MILBENCH_ONE_WORKER", "1")];
    let predictions =
        [(&[][..], 0, 0), (&[], 1, 1), (one_worker, 0, 0), (one_worker, 1, 2)].map(|(variables, kills, retries)| {
            let project = Project::with_cohort();
            project.write("mine.yaml", "methods: [{model: transmil, train: {epochs: 50}}]");
            let (_, messages) = finished(0, killing(&project, "--jobs 2 --threads 1", variables, kills));
            assert_eq!(messages.matches("will be tried again alone").count(), retries, "{messages}");
            project.read(PREDICTIONS)
        });
    assert!(predictions.iter().all(|each| *each == predictions[0]));
}

#[test]
fn a_bag_of_400_000_patches_fails_only_the_runs_that_it_does_not_fit() {
    let project = Project::with_cohort();
    project.write_bag("feats/s3.npy", 16, &vec![0.5; 400_000 * 16]);
    project.write("mine.yaml", "train: {epochs: 1}\nmethods: [{model: abmil, options: {hidden: 4096}}, {model: max}]");
    // With a fixed test set and three folds, two of them train on it.
    let split = "--set split.folds=3 --set split.test.case_id=[p0,p7]";
    let run = format!("run mine.yaml {OWN_COHORT} {split} --jobs 1 --threads 1 --name t");
    let (table, _) = finished(1, project.limited("ulimit -d 4000000", &run).output().unwrap());
    assert!(table.contains("of 3 runs failed)") && table.contains("memory"), "{table}");
    assert_eq!(project.table("results/mine/t/summary.csv")[1]["runs"], "3");
}

#[test]
fn little_memory_means_fewer_jobs_and_the_same_predictions() {
    let [tight, roomy] = [("0.0001", "1 at a time"), ("64GB --jobs 2", "2 at a time")].map(|(memory, crew)| {
        let project = Project::with_cohort();
        project.write(
            "mine.yaml",
            "train: {epochs: 3}\nmethods: [{model: mean}, {model: dsmil, augment: {rankmix: true}}]",
        );
        let (_, messages) = project.expect(0, &format!("mine.yaml {OWN_COHORT} --name t --memory {memory}"));
        assert!(messages.contains(crew), "{messages}");
        project.read(PREDICTIONS)
    });
    assert!(tight == roomy);
}

#[test]
fn bf16_runs_are_runs_of_their_own_and_the_table_says_so() {
    let project = Project::with_cohort();
    let spec = |precision: &str| format!("train: {{epochs: 1{precision}}}\nmethods: [{{model: abmil}}]");
    for (precision, to_train) in [("", 4), (", precision: fp32", 0), (", precision: bf16", 4)] {
        project.write("mine.yaml", spec(precision));
        let (table, messages) = project.expect(0, &format!("mine.yaml {OWN_COHORT} --name t"));
        assert!(messages.contains(&format!(" {to_train} to train")), "{messages}");
        assert_eq!(table.contains("bfloat16"), precision.contains("bf16"), "{table}");
    }
}
