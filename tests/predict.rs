//! `milbench predict` and `milbench export`.

mod common;

use std::fs;

use common::*;

const PREDICT: &str = "predict results/mine/lung";

/// Trained on centres 0 to 2, with `normal` as the positive class. `new/` and `new.csv` are centre 3, its fixed test set.
fn project(methods: &str) -> Project {
    let project = Project::with_cohort();
    let cohort = "{name: lung, features: feats, labels: labels.csv, standardize: true, positive: normal, split: {folds: 3, test: {center: 3}}}";
    project.write(
        "mine.yaml",
        format!("dataset: {cohort}\ntrain: {{epochs: 3, best_epochs: 2, lr: 0.01}}\nmethods: [{methods}]"),
    );
    project.expect(0, "mine.yaml");
    for slide in 24..32 {
        project.write(&format!("new/s{slide}.npy"), fs::read(project.path(&format!("feats/s{slide}.npy"))).unwrap());
    }
    let labels = project.read("labels.csv");
    project.write("new.csv", Vec::from_iter(labels.lines().filter(|line| line.ends_with(['r', '3']))).join("\n"));
    project
}

#[test]
fn the_ensemble_is_the_mean_of_the_tables_models_from_the_store_and_from_an_export() {
    let project =
        project("{model: abmil}, {model: dtfd}, {name: mc, model: max, augment: {subsample: 0.5}, inference: {mc: 3}}");
    let tested = project.table("results/mine/lung/predictions.csv");
    for method in ["abmil", "dtfd", "mc"] {
        project.call(0, &format!("{PREDICT} --method {method} --features new --output {method}.csv"));
        assert!(project.read(&format!("{method}.csv")).starts_with("slide_id,predicted,p_tumor,p_normal\n"));
        let rows = project.table(&format!("{method}.csv"));
        assert_eq!(rows.len(), 8);
        for row in rows {
            let own = tested.iter().filter(|other| other["method"] == method && other["slide_id"] == row["slide_id"]);
            let mean = own.map(|other| number(other, "p_tumor")).sum::<f64>() / 6.0;
            assert!((number(&row, "p_tumor") - mean).abs() < 1e-6, "{method}: {row:?} against {mean}");
            assert_eq!(row["predicted"], if mean > 0.5 { "tumor" } else { "normal" });
        }
    }
    project.call(0, "export results/mine/lung --method ABMIL --output model");
    project.call(2, "export results/mine/lung --method ABMIL --output model");
    assert!(!project.read("model/model.json").contains("\"p1\""));
    ["runs", "results", "feats"].iter().for_each(|folder| fs::remove_dir_all(project.path(folder)).unwrap());
    project.call(0, "predict model --features new --output exported.csv");
    assert_eq!(project.read("exported.csv"), project.read("abmil.csv"));
    project.call(0, "predict model --features new/s24.npy --output one.csv");
    assert!(project.read("abmil.csv").starts_with(&project.read("one.csv")) && project.table("one.csv").len() == 1);
    assert!(!project.path("runs").exists());

    project.write("model/seed0-fold1/weights.safetensors", "cut short");
    assert!(project.call(1, "predict model --features new --output one.csv").1.contains("is damaged"));
}

#[test]
fn labels_give_metrics_from_which_what_training_saw_is_left_out() {
    let project = project("{model: abmil}, {model: mean}");
    let command =
        format!("{PREDICT} --method abmil --reference mean --features new --labels new.csv --output out/p.csv");
    let (table, _) = project.call(0, &command);
    assert!(
        table.contains("8 bags of 4 patients; tumor: 4, normal: 4 (positive)") && table.contains("DeLong"),
        "{table}"
    );
    let clean = project.read("out/p.metrics.csv");
    let right = project.table("out/p.csv").iter().filter(|row| row["predicted"] == row["label"]).count();
    let metrics = project.table("out/p.metrics.csv");
    assert_eq!(number(&metrics[0], "value"), right as f64 / 8.0);
    assert!(number(&metrics[2], "low") < number(&metrics[2], "value") && metrics[3]["low"].is_empty());

    project.write("new/copy.npy", fs::read(project.path("feats/s2.npy")).unwrap());
    project.write_bag("new/S5.npy", 16, &[0.1; 32]);
    project.write_bag("new/recut.npy", 16, &[0.2; 32]);
    project.write("new.csv", project.read("new.csv") + "\ncopy,q1,tumor,3\nS5,q2,Normal,3\nrecut,P7,tumor,3");
    let (_, log) = project.call(0, &command);
    for said in [
        "the features of a training slide: copy",
        "the name of a training slide: S5",
        "a patient who was in training: recut (P7)",
    ] {
        assert!(log.contains(said), "{log}");
    }
    assert_eq!(project.read("out/p.metrics.csv"), clean);
    assert_eq!(project.table("out/p.csv").iter().filter(|row| !row["in_training"].is_empty()).count(), 3);
    assert!(project.call(0, &format!("{command} --set allow=[leaks]")).0.contains("Leak, as allowed"));
    assert_eq!(project.table("out/p.metrics.csv")[0]["slides"], "11");
    project.call(0, &format!("{PREDICT} --method abmil --features new --output out/p.csv"));
    assert_eq!(project.list("out"), ["p.csv"]);
}

#[test]
fn one_class_is_enough_and_other_names_for_the_classes_can_be_explained() {
    let project = project("{model: mean}");
    project.write("new.csv", "slide_id,label\ns26,1\ns27,1\ns30,1");
    let command = format!("{PREDICT} --features new --labels new.csv --output p.csv");
    assert!(project.call(2, &command).1.contains("does not cover the label `1`"));
    project.call(0, &format!("{command} --set classes.tumor=1"));
    let metrics = project.table("p.metrics.csv");
    assert!(metrics[1]["value"].is_empty() && project.table("p.csv").iter().all(|row| row["label"] == "tumor"));
    assert!(
        project.call(2, &format!("{command} --set classes.cancer=1")).1.contains("which the model does not predict")
    );
}

#[test]
fn what_cannot_be_predicted_is_refused_and_nothing_is_lost() {
    let project = project("{model: mean}, {model: max}");
    project.write_bag("wide/a.npy", 17, &[0.0; 34]);
    let labels = project.read("new.csv");
    for (flags, cause) in [
        ("--method max --features wide --output p.csv", "17 features per patch, but max was trained on 16"),
        ("--features new --output p.csv", "the choices are mean, max"),
        ("--method maxx --features new --output p.csv", "did you mean `max`"),
        ("--method max --features new --labels new.csv --output new.csv", "is no earlier output"),
        ("--method max --features new --output p.csv --set standardize=false", "was settled"),
    ] {
        let (_, errors) = project.call(2, &format!("{PREDICT} {flags}"));
        assert!(errors.contains(cause), "{errors}");
    }
    assert!(project.read("new.csv") == labels && !project.path("p.csv").exists());

    let command = format!("{PREDICT} --method max --features new --output p.csv");
    project.call(0, &command);
    let before = project.read("p.csv");
    project.call(0, "runs clear --weights --yes");
    assert!(project.call(2, &command).1.contains("--with-weights"));
    assert!(project.expect(0, "mine.yaml --with-weights").1.contains("6 to train"));
    project.call(0, &command);
    assert_eq!(project.read("p.csv"), before);
}

#[test]
fn a_patients_bag_is_known_by_any_of_its_slides_and_one_csv_is_one_slide() {
    let project = project("{model: mean}");
    project.write("a.csv", format!("{}0.5\n", "0.1,".repeat(15)).repeat(3));
    project.call(0, &format!("{PREDICT} --features a.csv --output p.csv"));
    assert_eq!(project.table("p.csv")[0]["slide_id"], "a");

    project.expect(0, "mine.yaml --set bag=patient --set where.center=[0,1,3] --name patients");
    project.write("new/copy.npy", fs::read(project.path("feats/s3.npy")).unwrap());
    project.write("new.csv", project.read("new.csv") + "\ncopy,p12,normal,3");
    let (table, log) = project.call(0, "predict results/mine/patients --features new --labels new.csv --output p.csv");
    assert!(log.contains("1 patient with the features of a training slide: p12"), "{log}");
    assert!(table.contains("In training on lung: Only the rows in which `center` is 0 or 1 or 3"), "{table}");
}
