//! `model: torchscript`. `fixtures/make_scripts.py` wrote the modules.

mod common;

use std::fs;

use common::*;

fn project(methods: &str) -> Project {
    let project = Project::with_cohort();
    project.write("specs/abmil.pt", include_bytes!("fixtures/abmil16.pt"));
    project.write("specs/normed.pt", include_bytes!("fixtures/normed.pt"));
    let cohort = "{name: lung, features: ../feats, labels: ../labels.csv, split: {folds: 2, test: {center: 3}}}";
    project.write(
        "specs/mine.yaml",
        format!("dataset: {cohort}\ntrain: {{epochs: 4, best_epochs: 1, lr: 0.01}}\nmethods: [{methods}]"),
    );
    project
}

const METHODS: &str = "
  {name: mixed, model: torchscript, options: {file: abmil.pt}, augment: {subsample: 0.5, slot_mixup: true}},
  {name: normed, model: torchscript, options: {file: normed.pt}},
  {name: sampled, model: torchscript, options: {file: abmil.pt}, augment: {subsample: 0.5, slot_mixup: true}, inference: {mc: 2}}";

#[test]
fn a_module_trains_repeatably_is_known_by_its_contents_and_leaves_with_its_export() {
    let (project, predictions) = (project(METHODS), "results/mine/lung/predictions.csv");
    assert!(project.expect(0, "specs/mine.yaml --jobs 2").0.contains("From a TorchScript file: mixed, normed"));
    let summary = project.table("results/mine/lung/summary.csv");
    assert_eq!(["params", "macs"].map(|column| summary[0][column].as_str()), ["4515", ""]);
    let runs = project.table("results/mine/lung/runs.csv");
    assert!(number(&runs[0], "entropy") > 0.0 && runs[2]["entropy"].is_empty());
    // Dropout draws from libtorch's one generator, which the threads of a GPU's worker share.
    finished(
        0,
        project.milbench("run specs/mine.yaml --out other --jobs 3").env("MILBENCH_ONE_WORKER", "1").output().unwrap(),
    );
    assert!(project.read(predictions) == project.read(&format!("other/{predictions}")));

    fs::rename(project.path("specs/normed.pt"), project.path("moved.pt")).unwrap();
    project.write("specs/mine.yaml", project.read("specs/mine.yaml").replace("normed.pt", "../moved.pt"));
    assert!(project.expect(0, "specs/mine.yaml").1.contains("0 to train"));
    assert!(project.expect(0, "results/mine/lung/provenance.json").1.contains("0 to train"));
    assert!(project.expect(0, "specs/mine.yaml --set options.file=specs/abmil.pt --dry-run").0.contains("2 to train"));

    // Batch norm's running means are those of the selected epoch, or a fresh module would predict otherwise.
    project.call(0, "export results/mine/lung --method normed --output model");
    fs::remove_file(project.path("moved.pt")).unwrap();
    fs::remove_dir_all(project.path("runs")).unwrap();
    project.call(0, "predict model --features feats/s27.npy --output p.csv");
    let tested =
        project.table(predictions).into_iter().filter(|row| row["method"] == "normed" && row["slide_id"] == "s27");
    assert!(
        (tested.map(|row| number(&row, "p_tumor")).sum::<f64>() / 2.0 - number(&project.table("p.csv")[0], "p_tumor"))
            .abs()
            < 1e-6
    );
    assert!(!project.read("model/model.json").contains("moved.pt"));
}

#[test]
fn a_module_that_does_not_fit_is_refused_before_the_sweep() {
    for (file, keys, cause) in [
        (&include_bytes!("fixtures/by-patch.pt")[..], "", "returns [37, 2], not the logits [2] or [1, 2]"),
        (include_bytes!("fixtures/counting.pt"), "", "state that could not be saved"),
        (include_bytes!("fixtures/shares.pt"), "", "returns probabilities"),
        (include_bytes!("fixtures/traced.pt"), "", "its dropout is the same"),
        (include_bytes!("fixtures/abmil192.pt"), "", "shapes cannot be multiplied (37x16 and 192x128)"),
        (
            include_bytes!("fixtures/normed.pt"),
            "augment: {slot_mixup: true}",
            "needs its methods `encode` and `classify`",
        ),
        (include_bytes!("fixtures/normed.pt"), "train: {precision: bf16}", "cannot reach into it"),
        (include_bytes!("fixtures/quarters.pt"), "", "no parameter to train"),
        (b"weights", "", "no TorchScript file"),
    ] {
        let project = project(&format!("{{model: mean}}, {{model: torchscript, options: {{file: mine.pt}}, {keys}}}"));
        project.write("specs/mine.pt", file);
        let (_, log) = project.expect(2, "specs/mine.yaml");
        assert!(log.contains(cause) && !project.path("runs/trained").exists(), "{log}");
    }
    assert!(project("{model: torchscript}").expect(2, "specs/mine.yaml").1.contains("needs its file"));
}
