//! The paper's tables and figures, and the layouts that they use.

mod common;

use std::collections::BTreeSet;

use common::*;

/// Narrow and short, since only the plumbing is under test.
const QUICK: &str =
    "--set train.epochs=1 --set split.folds=2 --set timing=false --set options.hidden=16 --set width=16";

/// Cohorts that pass for the paper's, with synthetic bags.
fn stand_ins(project: &Project, cohorts: &[&str]) -> String {
    let file = |(index, cohort): (usize, &&str)| {
        let name = cohort.replace('/', "-");
        let keys =
            format!("name: {name}\npublished: {cohort}\nfeatures: feats\nlabels: labels.csv\nsplit: {{seed: {index}}}");
        project.write(&format!("{name}.yaml"), keys);
        format!("--dataset {name}.yaml ")
    };
    cohorts.iter().enumerate().map(file).collect()
}

fn cells(table: &str, row: &str) -> Vec<String> {
    let line = table
        .lines()
        .find(|line| line.starts_with(&format!("| {row} ")))
        .unwrap_or_else(|| panic!("no {row} in {table}"));
    line.split('|').skip(2).map(|cell| cell.trim().to_owned()).filter(|cell| !cell.is_empty()).collect()
}

#[test]
fn the_paper_is_one_sweep_with_a_row_for_every_published_figure() {
    let project = Project::with_cohort();
    let command = format!("paper {OWN_COHORT} {QUICK} --name t");
    let (tables, log) = project.expect(0, &command);
    assert_eq!(project.list("results").len(), 17);
    assert!(tables.contains("Pearson's correlation of ECE and NLL over 9 rows: r = ") && !tables.contains("ublished"));
    assert!(log.contains("to train, 0 reused") && project.expect(0, &command).1.contains(": 0 to train, "));
    for figure in 3..=6 {
        assert_eq!(
            project.list(&format!("plots/figure{figure}/t")),
            ["csv", "pdf", "png", "svg"].map(|kind| format!("training.{kind}"))
        );
    }

    project.write("published.csv", include_str!("../experiments/published/results.csv"));
    let published = project.table("published.csv");
    for table in 2..=13 {
        let theirs: BTreeSet<_> =
            published.iter().filter(|row| row["table"] == table.to_string()).map(|row| row["method"].clone()).collect();
        let ours =
            project.table(&format!("results/table{table}/t/summary.csv")).into_iter().map(|row| row["method"].clone());
        assert_eq!(ours.collect::<BTreeSet<_>>(), theirs, "table {table}");
    }
}

#[test]
fn table10_after_table5_trains_nothing_and_both_span_their_cohorts() {
    let project = Project::with_cohort();
    let cohorts = ["camelyon16/resnet50", "tcga-nsclc/resnet18", "tcga-nsclc/simclr"];
    let (table, _) = project.expect(0, &format!("table5 {} {QUICK} --name t", stand_ins(&project, &cohorts)));
    let (_, log) = project.expect(0, &format!("table10 {} {QUICK} --name t", stand_ins(&project, &cohorts[..2])));
    assert_eq!(log.matches(": 0 to train, 24 reused").count(), 2, "{log}");

    let joint = project.table("results/table5/t/summary.csv");
    let abmil: Vec<&Record> = joint.iter().filter(|row| row["method"] == "ABMIL").collect();
    let shown = |row: &Record, metric: &str| {
        format!("{:.3} ± {:.3}", number(row, &format!("{metric}_mean")), number(row, &format!("{metric}_std")))
    };
    assert_eq!(
        cells(&table, "ABMIL"),
        Vec::from_iter(abmil.iter().flat_map(|row| [shown(row, "auc"), shown(row, "nll")]))
    );
    assert_eq!(abmil[1]["auc_mean"], project.table("results/table5/tcga-nsclc-resnet18-t/summary.csv")[2]["auc_mean"]);
    assert_ne!(abmil[1]["nll_mean"], abmil[2]["nll_mean"]);

    assert!(table.contains("## tcga-nsclc-simclr beside the published Table 5"), "{table}");
    let beside = project.table("results/table5/t/published.csv");
    let row = beside.iter().find(|row| {
        row["cohort"] == "tcga-nsclc-resnet18" && row["method"] == "Slot-MIL + SubMix" && row["measure"] == "auc"
    });
    let row = row.unwrap();
    assert_eq!([&row["runs"], &row["failed"]], ["2", "0"]);
    assert_eq!(
        (beside.len(), number(row, "published_mean"), number(row, "difference")),
        (60, 0.931, number(row, "mean") - 0.931)
    );
}

#[test]
fn a_cohort_that_has_yet_to_be_obtained_is_left_out() {
    let project = Project::with_cohort();
    let datasets = "[camelyon16, {name: a, features: feats, labels: labels.csv}, {name: b, extends: ucsb-breast}]";
    let rest =
        "fallback: ucsb-breast\ntrain: {epochs: 2}\nfigures: [training]\nmethods: [{model: abmil}, {model: max}]";
    project.write("mine.yaml", format!("datasets: {datasets}\n{rest}"));
    let (table, log) = project.expect(0, "mine.yaml");
    assert!(
        log.contains("so this runs on a, b") && table.contains("Left out for want of features: camelyon16"),
        "{table}"
    );
    assert!(table.contains("b: Demonstration cohort") && project.list("results/mine") == ["a", "a+b", "b"], "{table}");
    let curves = project.table("plots/mine/a+b/training.csv");
    let series = |method: &str| {
        BTreeSet::from_iter(curves.iter().filter(|row| row["method"] == method).map(|row| row["series"].as_str()))
    };
    assert_eq!((series("abmil").len(), series("max")), (6, ["train_loss", "val_auc", "val_nll"].into()));
}

#[test]
fn kinds_of_inference_stand_side_by_side_and_share_their_weights() {
    let project = Project::with_cohort();
    let (table, log) = project.expect(0, &format!("table12 {OWN_COHORT} {QUICK} --name t"));
    assert!(log.contains("8 runs on") && cells(&table, "Slot-MIL + SubMix p=0.4").len() == 9, "{table}");
    assert_eq!(cells(&table, ""), ["Whole bags", "MC K=10", "MC K=100"]);
    let summary = project.table("results/table12/t/summary.csv");
    assert!(cells(&table, "Slot-MIL + Sub p=0.2")[8].starts_with(&format!("{:.3}", number(&summary[2], "nll_mean"))));
    assert_ne!(summary[1]["nll_mean"], summary[2]["nll_mean"]);
}

#[test]
fn figures_carry_their_font_and_their_numbers() {
    let project = Project::with_cohort();
    let method = "{name: 'A <b> {lr}', model: abmil, grid: {train.lr: [0.1, 0.001]}}";
    project.write(
        "mine.yaml",
        format!("train: {{epochs: 3, best_epochs: 1}}\nfigures: [ablation, training]\nmethods: [{method}]"),
    );
    project.expect(0, &format!("mine.yaml {OWN_COHORT} --name t"));
    let (svg, pdf) =
        (project.read("plots/mine/t/training.svg"), std::fs::read(project.path("plots/mine/t/training.pdf")).unwrap());
    assert!(svg.contains("@font-face") && svg.contains("A &lt;b&gt; 0.1") && svg.contains("Validation AUC"));
    assert!(pdf.starts_with(b"%PDF") && pdf.windows(9).any(|bytes| bytes == b"FontFile2"));

    let (summary, ablation) = (project.table("results/mine/t/summary.csv"), project.table("plots/mine/t/ablation.csv"));
    let point = ablation.iter().find(|row| row["value"] == "0.001" && row["metric"] == "nll").unwrap();
    assert_eq!([&point["mean"], &point["std"]], [&summary[1]["nll_mean"], &summary[1]["nll_std"]]);

    // TensorBoard's file has the epoch that was selected, as a tag and a 32-bit value.
    let run = &project.table("results/mine/t/runs.csv")[0];
    let events = project
        .snapshot("runs/tensorboard")
        .into_keys()
        .find(|file| file.to_string_lossy().contains(&run["run"][..8]))
        .unwrap();
    let scalar = [b"validation/nll\x15".as_slice(), &(number(run, "val_nll") as f32).to_le_bytes()].concat();
    assert!(std::fs::read(project.path("").join(events)).unwrap().windows(scalar.len()).any(|bytes| bytes == scalar));

    project.expect(0, &format!("mine.yaml {OWN_COHORT} --name t --set figures=[folds]"));
    assert_eq!(project.list("plots/mine/t").len(), 4, "figures of the earlier layout are removed");
}

#[test]
fn a_grid_past_the_limit_is_refused_with_its_size() {
    let (project, values) = (Project::with_cohort(), format!("{:?}", Vec::from_iter(1..=1000)));
    let grid =
        ["train.epochs", "train.cycles", "options.hidden", "width"].map(|key| format!("{key}: {values}")).join(", ");
    project.write("mine.yaml", format!("methods: [{{model: abmil, grid: {{{grid}}}}}]"));
    assert!(
        project.expect(2, &format!("mine.yaml {OWN_COHORT}")).1.contains("1000000000000 points; the limit is 10000")
    );
    project.write("mine.yaml", format!("seeds: {values}\nmethods: [{{model: abmil, grid: {{width: {values}}}}}]"));
    assert!(project.expect(2, &format!("mine.yaml {OWN_COHORT}")).1.contains("4000000 runs; the limit is 100000"));
}

#[test]
fn the_schemas_in_the_repository_are_current() {
    let schema = |kind: &str| Project::empty().call(0, &format!("schema {kind}")).0;
    assert!(schema("experiment") == include_str!("../experiments/schema/experiment.json"), "run `./just schema`");
    assert!(schema("cohort") == include_str!("../experiments/schema/cohort.json"), "run `./just schema`");
}

#[test]
fn methods_of_one_family_name_keep_their_own_lines() {
    let project = Project::with_cohort();
    let method = |letter: &str, model: &str| {
        format!("{{name: 'Sub {letter}={{subsample}}', model: {model}, grid: {{augment.subsample: [0.2, 0.5]}}}}")
    };
    project.write(
        "mine.yaml",
        format!("train: {{epochs: 1}}\nmethods: [{}, {}]", method("p", "mean"), method("q", "max")),
    );
    project.expect(0, &format!("mine.yaml {OWN_COHORT} --name t"));
    let lines =
        BTreeSet::from_iter(project.table("plots/mine/t/ablation.csv").into_iter().map(|row| row["line"].clone()));
    assert_eq!(lines, ["Sub", "Sub, as in Sub q=0.2"].map(String::from).into());
}
