//! `milbench run`, as a user calls it.

mod common;

use std::collections::{BTreeMap, BTreeSet};

use common::*;
use milbench_core::task::metrics::Metric;

const TABLE4_ROWS: [&str; 10] = [
    "Meanpool",
    "Maxpool",
    "ABMIL",
    "DSMIL",
    "TransMIL",
    "ILRA",
    "Slot-MIL",
    "DTFD-MIL",
    "Slot-MIL + RankMix",
    "Slot-MIL + SubMix",
];

#[test]
fn table4_falls_back_to_the_bundled_cohort_and_writes_everything() {
    let project = Project::empty();
    let (table, log) = project.expect(0, "table4 --set train.epochs=1 --set split.folds=2 --name try");
    assert!(log.contains("camelyon17 has no features in data/camelyon17, so this runs on ucsb-breast"), "{log}");
    assert!(table.contains("cannot rank methods") && table.contains("benign: 32, malignant: 26 (positive)"), "{table}");
    assert!(table.contains("Run with --set train.epochs=1 --set split.folds=2."), "{table}");
    assert_eq!(
        project.list("results/table4/try"),
        Vec::from_iter("comparisons.csv delong.csv predictions.csv provenance.json report.html runs.csv splits.csv summary.csv sweep.json table.md table.tex".split(' '))
    );
    let figures = ["folds", "forest", "reliability", "roc"]
        .map(|name| ["csv", "pdf", "png", "svg"].map(|format| format!("{name}.{format}")));
    assert_eq!(project.list("plots/table4/try"), figures.concat());
    assert_eq!(project.table("plots/table4/try/folds.csv").len(), 20);

    let summary = project.table("results/table4/try/summary.csv");
    assert_eq!(summary.iter().map(|row| &row["method"]).collect::<Vec<_>>(), TABLE4_ROWS);
    for row in &summary {
        assert!(table.contains(&format!("{:.3} ± {:.3}", number(row, "auc_mean"), number(row, "auc_std"))));
        assert!(["train_s", "infer_s", "macs", "macs_executed"].iter().all(|cost| number(row, cost) > 0.0));
    }
    // Mean pooling behind a stem of 708 × 128.
    assert_eq!(
        (number(&summary[0], "params"), number(&summary[0], "macs")),
        (709.0 * 128.0 + 258.0, 10_000.0 * 708.0 * 128.0 + 256.0)
    );
}

#[test]
fn predictions_are_the_same_whatever_jobs_is_and_whichever_methods_run() {
    let project = Project::with_cohort();
    let predictions = |name: &str, flags: &str| {
        project.expect(
            0,
            &format!(
                "table4 {OWN_COHORT} --set train.epochs=2 --set timing=false --name {name} --store {name} {flags}"
            ),
        );
        project.read(&format!("results/table4/{name}/predictions.csv"))
    };
    let alone = predictions("one", "--jobs 1");
    assert!(alone == predictions("three", "--jobs 3"));
    let only = predictions("only", "--only transmil");
    assert!(only.lines().skip(1).eq(alone.lines().filter(|line| line.starts_with("TransMIL,"))));
}

#[test]
fn test_labels_steer_nothing() {
    let project = Project::with_cohort();
    let run = || {
        let settings = "--set train.epochs=3 --set train.best_epochs=2 --set timing=false --set standardize=true";
        project.expect(
            0,
            &format!("table4 {OWN_COHORT} {settings} --set split.test.center=3 --set split.folds=3 --name t"),
        );
        std::fs::remove_dir_all(project.path("runs")).unwrap();
        let mut rows = project.table("results/table4/t/predictions.csv");
        let labels: Vec<_> = rows.iter_mut().map(|row| row.remove("label")).collect();
        (rows, project.read("results/table4/t/splits.csv"), labels)
    };
    let before = run();
    // Not a plain swap, so that the class counts change too.
    project.write(
        "labels.csv",
        project.read("labels.csv").replace("normal,3", "tumor,3").replace("p13,tumor", "p13,normal"),
    );
    let after = run();
    assert_eq!(before.0.len(), 10 * 3 * 2 * 8);
    assert!(before.0 == after.0 && before.1 == after.1 && before.2 != after.2);
}

#[test]
fn the_summary_follows_from_the_predictions_and_the_choice_from_validation() {
    let project = Project::with_cohort();
    project.write("specs/lung.yaml", "features: ../feats\nlabels: ../labels.csv\ndefaults: {epochs: 12}");
    let method = "{name: A, model: abmil, grid: {train.lr: [1e-2, 1e-4, 3e-3]}, select: validation}";
    project.write("specs/mine.yaml", format!("dataset: lung.yaml\nseeds: [3, 4]\nmethods: [{method}]"));
    project.expect(0, "specs/mine.yaml");

    let mut runs = BTreeMap::<_, BTreeMap<_, (Vec<_>, Vec<_>)>>::new();
    for row in project.table("results/mine/lung/predictions.csv") {
        let run = runs.entry(["seed", "fold", "variant"].map(|key| row[key].clone())).or_default();
        let (labels, predictions) = run.entry(row["epoch"].clone()).or_default();
        labels.push(usize::from(row["label"] == "tumor"));
        predictions.push(vec![number(&row, "p_normal"), number(&row, "p_tumor")]);
    }
    assert!(runs.len() == 8 && runs.values().all(|epochs| epochs.len() == 10));
    let summary = &project.table("results/mine/lung/summary.csv")[0];
    for metric in Metric::ALL {
        let score = |epochs: &BTreeMap<_, (Vec<_>, Vec<_>)>| {
            epochs.values().map(|(y, p)| metric.score(y, p).unwrap()).sum::<f64>() / 10.0
        };
        let mean = runs.values().map(score).sum::<f64>() / 8.0;
        let sd = (runs.values().map(|run| (score(run) - mean).powi(2)).sum::<f64>() / 7.0).sqrt();
        assert!((number(summary, &format!("{}_mean", metric.key())) - mean).abs() < 1e-12);
        assert!((number(summary, &format!("{}_std", metric.key())) - sd).abs() < 1e-12);
    }
    assert_eq!(summary["train_s"], "");

    for variants in project.table("results/mine/lung/runs.csv").chunks(3) {
        let chosen = variants.iter().find(|variant| variant["chosen"] == "true").unwrap();
        let merit = |variant: &Record| (number(variant, "val_auc"), -number(variant, "val_nll"));
        assert!(variants.iter().all(|variant| merit(variant) <= merit(chosen)));
        assert!(runs.contains_key(&["seed", "fold", "variant"].map(|key| chosen[key].clone())));
    }
    let splits = project.table("results/mine/lung/splits.csv");
    let roles: BTreeSet<_> = splits.iter().map(|row| (&row["fold"], &row["patient_id"], &row["role"])).collect();
    assert_eq!((splits.len(), roles.len()), (4 * 32, 4 * 16), "each patient has one role in a fold");
}

#[test]
fn a_trial_never_replaces_the_real_table() {
    let project = Project::with_cohort();
    project.write(
        "mine.yaml",
        "dataset: {name: lung, features: feats, labels: labels.csv}\ntrain: {epochs: 1}\nmethods: [{model: mean}]",
    );
    project.expect(0, "mine.yaml");
    let real = project.read("results/mine/lung/table.md");
    for flags in ["--set train.epochs=2", "--only mean", "--set train.epochs=2"] {
        project.expect(0, &format!("mine.yaml {flags}"));
    }
    project.expect(2, "mine.yaml --set train.epochs=2 --name lung");
    project.expect(2, &format!("mine.yaml {OWN_COHORT} --name lung"));
    project.expect(2, "mine.yaml --dataset ucsb-breast --name lung");
    project.write(
        "old/mine.yaml",
        project.read("mine.yaml").replace("feats", "../feats").replace("labels.csv", "../labels.csv"),
    );
    project.expect(2, "old/mine.yaml");
    assert_eq!(project.list("results/mine").len(), 3);
    assert_eq!(project.read("results/mine/lung/table.md"), real);

    project.write("other/lung.yaml", "features: ../feats\nlabels: ../labels.csv");
    assert!(project.expect(2, "mine.yaml --dataset other/lung.yaml").1.contains("another cohort, from mine.yaml"));
    project.expect(0, "./mine.yaml");
    project.expect(0, "mine.yaml --dataset ucsb-breast");
    assert!(project.expect(2, "old/mine.yaml --dataset ucsb-breast").1.contains("another experiment, from mine.yaml"));
    let (table, _) = project.expect(0, "mine.yaml --set augment.subsample=0.5");
    assert!(table.contains("That adds an augmentation to mean."), "{table}");
}

#[test]
fn a_failed_run_shows_in_the_table_and_the_rest_finish() {
    let project = Project::with_cohort();
    project.write("mine.yaml", "train: {epochs: 2}\nmethods: [{model: dsmil, train: {lr: 1e30}}, {model: mean}]");
    let (table, _) = project.expect(1, &format!("mine.yaml {OWN_COHORT} --name t"));
    assert!(table.contains("dsmil (4 of 4 runs failed)") && table.contains("the training loss became NaN"), "{table}");
    let summary = project.table("results/mine/t/summary.csv");
    assert_eq!(["runs", "failed", "auc_mean"].map(|key| summary[0][key].as_str()), ["0", "4", ""]);
    assert_eq!(["runs", "failed"].map(|key| summary[1][key].as_str()), ["4", "0"]);
}

#[test]
fn a_model_that_has_not_left_its_plateau_is_pointed_out() {
    let project = Project::with_cohort();
    // Slots that are one number wide are all alike after their LayerNorm, so every class gets the same logit.
    let stuck = "{model: slot-mil, options: {hidden: 1, heads: 1, normalize: patches}}";
    project.write("mine.yaml", format!("train: {{epochs: 2}}\nmethods: [{stuck}, {{model: max}}]"));
    let (table, _) = project.expect(0, &format!("mine.yaml {OWN_COHORT}"));
    assert!(table.contains("slot-mil: 8 of the 8 selected epochs give every slide even odds"), "{table}");
    assert_eq!(table.matches("stalled").count(), 1, "{table}");
}

#[test]
fn an_undefined_auc_is_shown_as_undefined() {
    let project = Project::with_cohort();
    let flags = "--only Meanpool --set train.epochs=1 --set split.test.case_id=[p0,p2] --name t";
    let (table, _) = project.expect(0, &format!("table4 {OWN_COHORT} {flags}"));
    assert!(table.contains("n/a") && table.contains("no slide of class `tumor`, so its AUC is undefined"), "{table}");
    assert_eq!(project.table("results/table4/t/summary.csv")[0]["auc_mean"], "");
}

#[test]
fn users_text_stays_text() {
    let project = Project::with_cohort();
    std::fs::rename(project.path("feats/s0.npy"), project.path("feats/=1+1.npy")).unwrap();
    project.write("labels.csv", project.read("labels.csv").replace("s0,", "=1+1,"));
    project.write("mine.yaml", "train: {epochs: 1}\nmethods: [{name: '@a_b | <b>&', model: mean}]");
    project.expect(0, &format!("mine.yaml {OWN_COHORT} --name t"));
    assert!(project.table("results/mine/t/splits.csv").iter().any(|row| row["slide_id"] == "'=1+1"));
    assert_eq!(project.table("results/mine/t/summary.csv")[0]["method"], "'@a_b | <b>&");
    assert!(project.read("results/mine/t/table.md").contains(r"@a\_b \| \<b\>\&"));
    assert!(project.read("plots/mine/t/folds.svg").contains("@a_b | &lt;b&gt;&amp;"));
}

#[test]
fn every_method_runs_on_bags_of_one_and_four_patches() {
    let project = Project::with_cohort();
    for slide in 0..32 {
        project.write_bag(
            &format!("feats/s{slide}.npy"),
            16,
            &Vec::from_iter((0..[16, 64][slide % 2]).map(|at| ((at + slide) as f32).sin())),
        );
    }
    let settings = "--set defaults.pseudo_bags=8 --set defaults.slots=16 --set defaults.subsample=0.1";
    project.expect(
        0,
        &format!("table4 {OWN_COHORT} {settings} --set train.epochs=2 --set timing=false --set split.folds=2 --name t"),
    );
    assert!(project.table("results/table4/t/summary.csv").iter().all(|row| number(row, "nll_mean").is_finite()));
}
