//! Sweeps that share their runs, resume, and are redrawn from the store.

mod common;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, Stdio},
    thread::sleep,
    time::{Duration, SystemTime},
};

use common::*;
use milbench_core::random::Key;
use rand::RngExt;

const RESULTS: &str = "results/mine/lung";

fn project(methods: &str) -> Project {
    let project = Project::with_cohort();
    set_methods(&project, methods);
    project
}

fn set_methods(project: &Project, methods: &str) {
    let dataset = "{name: lung, features: feats, labels: labels.csv, split: {folds: 3, test: {center: 3}}}";
    project.write("mine.yaml", format!("dataset: {dataset}\ntrain: {{epochs: 3}}\nmethods: [{methods}]"));
}

/// When each run's file of this name was written.
fn stored(project: &Project, file: &str) -> BTreeMap<String, SystemTime> {
    let runs = fs::read_dir(project.path("runs/trained")).into_iter().flatten().flatten();
    let written = |run: fs::DirEntry| {
        Some((run.file_name().into_string().ok()?, run.path().join(file).metadata().ok()?.modified().ok()?))
    };
    runs.filter_map(written).collect()
}

/// Runs the command, and gives the number of runs whose weights it wrote.
#[track_caller]
fn trained_by(project: &Project, args: &str, announced: &str) -> usize {
    let before = stored(project, "weights.safetensors");
    let (_, log) = project.expect(0, args);
    assert!(log.contains(announced), "{log}");
    stored(project, "weights.safetensors").iter().filter(|&(run, written)| before.get(run) != Some(written)).count()
}

fn predictions(project: &Project) -> String {
    project.read(&format!("{RESULTS}/predictions.csv"))
}

#[test]
fn only_what_is_new_is_trained() {
    let project = project("{model: abmil, grid: {augment.subsample: [0.2, 0.4]}}");
    assert_eq!(trained_by(&project, "mine.yaml", "6 to train, 0 reused"), 6);
    let first = predictions(&project);
    assert_eq!(trained_by(&project, "mine.yaml", "0 to train, 6 reused"), 0);
    assert!(predictions(&project) == first);

    set_methods(&project, "{model: abmil, grid: {augment.subsample: [0.2, 0.3, 0.4]}}");
    assert_eq!(trained_by(&project, "mine.yaml", "3 to train, 6 reused"), 3);
    // Another name, and defaults that are spelled out, are the same run.
    set_methods(
        &project,
        "{name: B, model: abmil, options: {hidden: 128}, augment: {subsample: true}, train: {lr: 0.0001}}",
    );
    assert_eq!(trained_by(&project, "mine.yaml --set table.metrics=[ece] --set figures=[training]", "3 reused"), 0);
    assert_eq!(trained_by(&project, "mine.yaml --set inference.mc=5", "0 to train, 3 to test from stored weights"), 0);
    for change in [
        "seeds=[1]",
        "train.epochs=4",
        "train.best_epochs=1",
        "standardize=true",
        "width=8",
        "split.seed=1",
        "positive=normal",
    ] {
        assert_eq!(trained_by(&project, &format!("mine.yaml --set {change}"), "3 to train"), 3, "{change}");
    }
    let copy = Command::new("cp").args(["-r", "feats", "moved"]).current_dir(project.path("")).status().unwrap();
    let moved = "mine.yaml --features moved --labels labels.csv --set split.folds=3 --set split.test.center=3";
    assert!(copy.success() && trained_by(&project, moved, "3 reused") == 0);
}

#[test]
fn a_changed_file_or_label_retrains_what_depends_on_it() {
    let project = project("{model: mean}");
    project.expect(0, "mine.yaml");
    let summary = || project.read(&format!("{RESULTS}/summary.csv"));
    let relabel = |from: &str, to: &str| project.write("labels.csv", project.read("labels.csv").replace(from, to));
    let first = summary();

    // Slides 24 to 31 are only tested.
    relabel("s31,p15,tumor", "s31,p15,normal");
    assert_eq!(trained_by(&project, "mine.yaml", "3 reused"), 0);
    let (relabelled, before) = (summary(), predictions(&project));
    assert_ne!(relabelled, first);
    project.write_bag("feats/s30.npy", 16, &[0.5; 32]);
    assert_eq!(trained_by(&project, "mine.yaml", "0 to train, 3 to test"), 0);
    let changed: BTreeSet<_> = before
        .lines()
        .zip(predictions(&project).lines())
        .filter(|(a, b)| a != b)
        .map(|(a, _)| a.split(',').nth(5))
        .collect();
    assert_eq!(changed, [Some("s30")].into());

    project.write_bag("feats/s3.npy", 16, &[0.25; 32]);
    assert_eq!(trained_by(&project, "mine.yaml", "3 to train"), 3);
    relabel("s0,p0,normal", "s0,p0,tumor");
    assert_eq!(trained_by(&project, "mine.yaml", "3 to train"), 3);
}

#[test]
fn a_sweep_that_is_killed_twenty_times_gives_the_same_predictions() {
    let methods = "{model: abmil, train: {epochs: 60}, grid: {augment.rankmix.alpha: [0.5, 1]}, select: validation}, \
                   {model: slot-mil, options: {hidden: 16, slots: 4}, train: {epochs: 60}, inference: {mc: 4}, \
                    augment: {subsample: 0.5, slot_mixup: true}}, \
                   {model: dtfd, train: {epochs: 60}}";
    let (unbroken, project, mut rng) = (project(methods), project(methods), Key::new(0).rng());
    unbroken.expect(0, "mine.yaml");
    let (mut left_a_checkpoint, state) =
        (0, || ["checkpoint.safetensors", "weights.safetensors"].map(|file| stored(&project, file)));
    for _ in 0..20 {
        let mut command = project.milbench("run mine.yaml");
        command.env("MILBENCH_CHECKPOINT_SECONDS", "0").process_group(0).stdout(Stdio::null()).stderr(Stdio::null());
        let (mut sweep, mut seen) = (command.spawn().unwrap(), state());
        for _ in 0..rng.random_range(1..15) {
            while state() == seen && sweep.try_wait().unwrap().is_none() {
                sleep(Duration::from_millis(1));
            }
            seen = state();
        }
        sleep(Duration::from_micros(rng.random_range(0..10_000)));
        // Ctrl-C, a kill of every process, or a kill of the command alone.
        let (signal, group) = [("INT", "-"), ("KILL", "-"), ("KILL", "")][rng.random_range(0..3)];
        Command::new("sh").args(["-c", &format!("kill -s {signal} -- {group}{}", sweep.id())]).status().unwrap();
        assert!(sweep.wait().unwrap().signal().is_some(), "the sweep should still have been running");
        left_a_checkpoint += usize::from(!state()[0].is_empty());
    }
    project.expect(0, "mine.yaml");
    assert!(left_a_checkpoint >= 10 && predictions(&project) == predictions(&unbroken));
    assert!(project.snapshot("runs/trained").keys().all(|file| !file.to_string_lossy().contains(".partial")));
}

#[test]
fn a_full_disk_stops_the_sweep_and_the_same_command_carries_on() {
    let methods = "{model: abmil, options: {hidden: 2048}, train: {epochs: 30}}, {model: mean}";
    let (project, unbroken) = (project(methods), project(methods));
    // Files of up to 1.5 MB: checkpoints fit at first, and outgrow that as they gain selected epochs.
    let mut command = project.limited("trap '' XFSZ; ulimit -f 3000", "run mine.yaml --jobs 1");
    let (table, log) = finished(1, command.env("MILBENCH_CHECKPOINT_SECONDS", "0").output().unwrap());
    assert!(
        table.contains("abmil (3 of 3 runs failed)") && table.contains("the store cannot be written to"),
        "{table}"
    );
    assert!(table.contains("not started") && log.matches("Training failed").count() == 1, "{log}");
    assert_eq!(stored(&project, "checkpoint.safetensors").len(), 1);
    assert!(project.call(1, &format!("report {RESULTS}")).0.contains("abmil (3 of 3 runs failed)"));
    [&project, &unbroken].iter().for_each(|project| drop(project.expect(0, "mine.yaml")));
    assert!(predictions(&project) == predictions(&unbroken));
}

#[test]
fn two_commands_share_one_store() {
    let methods = "{model: abmil, train: {epochs: 40}, grid: {augment.rankmix.alpha: [0.5, 1]}}";
    let (project, alone) = (project(methods), project(methods));
    let start = |name: &str| {
        let mut command = project.milbench(&format!("run mine.yaml --name {name}"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    [start("a"), start("b")].into_iter().for_each(|command| drop(finished(0, command.wait_with_output().unwrap())));
    alone.expect(0, "mine.yaml");
    assert!(
        ["a", "b"]
            .iter()
            .all(|name| project.read(&format!("results/mine/{name}/predictions.csv")) == predictions(&alone))
    );
    assert_eq!(project.list("runs/trained"), alone.list("runs/trained"));
}

#[test]
fn a_run_that_another_command_has_is_left_to_it() {
    let project = project("{model: mean}");
    project.expect(0, "mine.yaml");
    let (runs, expected) = (project.list("runs/trained"), predictions(&project));
    fs::rename(project.path("runs/trained"), project.path("elsewhere")).unwrap();
    project.write(&format!("runs/trained/{}/lock", runs[0]), "");
    let lock = fs::File::open(project.path(&format!("runs/trained/{}/lock", runs[0]))).unwrap();
    lock.lock().unwrap();

    let mut command =
        project.milbench("run mine.yaml --jobs 1").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while stored(&project, "curve.json").len() < 2 {
        assert!(command.try_wait().unwrap().is_none());
        sleep(Duration::from_millis(10));
    }
    for file in project.list(&format!("elsewhere/{}", runs[0])).iter().filter(|file| file.ends_with(".json")) {
        project
            .write(&format!("runs/trained/{}/{file}", runs[0]), project.read(&format!("elsewhere/{}/{file}", runs[0])));
    }
    drop(lock);
    finished(0, command.wait_with_output().unwrap());
    assert!(predictions(&project) == expected && !stored(&project, "weights.safetensors").contains_key(&runs[0]));
}

#[test]
fn a_report_needs_neither_the_cohort_nor_weights() {
    let project = project("{model: abmil, grid: {train.lr: [0.01, 0.1]}}");
    let (table, _) = project.expect(0, "mine.yaml --set figures=[folds,ablation,training] --set timing=true --name t");
    let contents = || {
        ["results", "plots"].map(|kind| {
            Vec::from_iter(
                project.snapshot(kind).into_keys().map(|file| (fs::read(project.path("").join(&file)).unwrap(), file)),
            )
        })
    };
    let first = contents();
    assert_eq!(first[1].len(), 12);
    project.call(0, "runs clear --weights --features --yes");
    assert!(stored(&project, "weights.safetensors").is_empty() && project.list("runs/features").is_empty());
    assert_eq!(
        trained_by(
            &project,
            "mine.yaml --set figures=[folds,ablation,training] --set timing=true --name t",
            "6 reused"
        ),
        0
    );
    assert!(contents() == first);

    ["feats", "plots"].iter().for_each(|folder| fs::remove_dir_all(project.path(folder)).unwrap());
    fs::remove_file(project.path("results/mine/t/predictions.csv")).unwrap();
    assert_eq!(project.call(0, "report results/mine/t").0, table);
    assert!(contents() == first);

    fs::rename(project.path("runs"), project.path("moved")).unwrap();
    assert!(project.call(2, "report results/mine/t").1.contains("lacks 6 runs") && contents() == first);
    project.call(0, "report results/mine/t --store moved");
    assert!(project.call(2, "report results").1.contains("has no sweep.json"));
}

#[test]
fn unused_runs_are_listed_and_cleared() {
    let project = project("{name: A, model: abmil, augment: {rankmix: true}}");
    project.expect(0, "mine.yaml");
    project.expect(0, "mine.yaml --set train.lr=0.1 --name trial");
    let listed = |flags: &str| project.call(0, &format!("runs {flags}")).0;
    assert!(
        listed("").contains("12 runs take") && listed("").contains("mine/trial") && !listed("").contains("nothing")
    );
    assert_eq!(listed("list --each").matches("seed 0, fold 2").count(), 4);

    fs::remove_dir_all(project.path("results/mine/trial")).unwrap();
    assert!(listed("list").contains("nothing"));
    assert!(project.call(0, "runs clear --unused").1.contains("Would delete 6 unused runs"));
    project.call(2, "runs clear --yes");
    assert_eq!(project.list("runs/trained").len(), 12);
    project.call(0, "runs clear --unused --yes");
    assert_eq!((project.list("runs/trained").len(), project.snapshot("runs/tensorboard").len()), (6, 3));
    assert_eq!(trained_by(&project, "mine.yaml", "3 reused"), 0);

    // A new kind of inference does need the weights, and gets the same ones.
    let before = predictions(&project);
    project.call(0, "runs clear --weights --yes");
    set_methods(
        &project,
        "{name: A, model: abmil, augment: {rankmix: true}, inference: {subsample: 0.5}, grid: {inference.mc: [0, 2]}}",
    );
    assert_eq!(trained_by(&project, "mine.yaml", "3 to train"), 6);
    assert!(
        predictions(&project).contains("\nA MC K=2,")
            && !project.read(&format!("{RESULTS}/table.md")).contains("trained again")
    );
    assert!(predictions(&project).replace("mc=0", "").starts_with(&before));
}

#[test]
fn a_dry_run_foretells_the_disk_and_trains_nothing() {
    let project = project(
        "{name: A, model: abmil, grid: {options.hidden: [512, 1024]}}, {name: B, model: dsmil, augment: {rankmix: true}}",
    );
    project.expect(0, "mine.yaml --only B");
    let before = project.snapshot("runs/trained");
    let (plan, _) = project.expect(0, "mine.yaml --dry-run");
    assert!(project.snapshot("runs/trained") == before && !project.path(RESULTS).exists());
    let row = |name: &str| {
        Vec::from_iter(plan.lines().find(|line| line.contains(name)).unwrap().split('|').skip(2).take(4).map(str::trim))
    };
    assert_eq!([row("hidden=512"), row("| B ")], [["3", "3", "0", "0"], ["3", "0", "0", "3"]]);

    let foretold: f64 = plan.split("take about ").nth(1).unwrap().split(" MB").next().unwrap().parse().unwrap();
    project.expect(0, "mine.yaml");
    let added: u64 = project
        .snapshot("runs/trained")
        .iter()
        .filter(|(file, _)| !before.contains_key(*file))
        .map(|(_, about)| about.0)
        .sum();
    assert!((added as f64 / 1e6 / foretold - 1.0).abs() < 0.05, "{added} against {foretold} MB");
}

/// `fixtures/format-1.zip` is a project as it was left by the first version of the store.
#[test]
fn a_store_of_format_1_is_redrawn_reused_and_tested_anew() {
    let project = Project::empty();
    zip::ZipArchive::new(std::io::Cursor::new(include_bytes!("fixtures/format-1.zip")))
        .unwrap()
        .extract(project.path(""))
        .unwrap();
    let written = predictions(&project);
    project.call(0, &format!("report {RESULTS}"));
    assert!(predictions(&project) == written);
    assert_eq!(trained_by(&project, "mine.yaml --set inference.mc=2", "0 to train, 2 to test"), 0);

    // A run with seed 1 was interrupted. A mark in its first epoch's loss shows that it goes on and does not start again.
    let run = format!("runs/trained/{}", stored(&project, "checkpoint.safetensors").into_keys().next().unwrap());
    let mut bytes = fs::read(project.path(&format!("{run}/checkpoint.safetensors"))).unwrap();
    let key = br#"train_loss\":"#;
    let loss = bytes.windows(key.len()).position(|window| window == key).unwrap() + key.len();
    bytes[loss] = b'9';
    project.write(&format!("{run}/checkpoint.safetensors"), bytes);
    project.expect(0, "mine.yaml --set seeds=[1]");
    assert!(project.read(&format!("{run}/curve.json")).contains(r#"[{"train_loss":9."#));
}

#[test]
fn runs_stay_in_use_when_folders_move_or_only_a_joint_table_names_them() {
    let project = project("{model: mean}");
    project.write("b.yaml", "features: feats\nlabels: labels.csv\nsplit: {folds: 2}");
    project.expect(0, "mine.yaml --dataset b.yaml --dataset ucsb-breast --out p");
    project.expect(0, "mine.yaml --out q --store p/runs");
    let unused = |store: &str| project.call(0, &format!("runs clear --unused --store {store}")).1;
    fs::remove_dir_all(project.path("p/results/mine/b")).unwrap();
    fs::rename(project.path("p/results/mine/b+ucsb-breast"), project.path("p/results/mine/final")).unwrap();
    assert!(unused("p/runs").contains("0 unused runs"));
    project.write("p/results/mine/final/folds.csv", "the user's own");
    project.call(0, "report p/results/mine/final");
    assert_eq!(project.read("p/results/mine/final/folds.csv"), "the user's own");
    fs::rename(project.path("p/runs"), project.path("feats/.elsewhere")).unwrap();
    assert!(unused("feats/.elsewhere").contains("0 unused runs"));
    fs::remove_dir_all(project.path("q")).unwrap();
    assert!(unused("feats/.elsewhere").contains("3 unused runs"));
}

#[test]
fn a_damaged_record_is_made_again_from_the_weights() {
    let project = project("{model: abmil, augment: {subsample: 0.5}, grid: {inference.mc: [2, 0]}}");
    let command = "mine.yaml --set figures=[training] --name t";
    project.expect(0, command);
    let (curves, run) = (project.read("plots/mine/t/training.csv"), project.list("runs/trained").remove(0));
    assert!(curves.contains("test_attention_at_rank"));
    for file in project
        .list(&format!("runs/trained/{run}"))
        .iter()
        .filter(|file| file.ends_with(".json") && *file != "run.json")
    {
        project.write(&format!("runs/trained/{run}/{file}"), "{\"format\":1,");
        assert_eq!(trained_by(&project, command, "1 to test"), 0);
        assert!(project.read("plots/mine/t/training.csv") == curves);
    }
}
