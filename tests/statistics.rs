//! Intervals, comparisons, groups, imported predictions, and running an experiment again from its provenance.

mod common;

use std::collections::BTreeMap;

use common::*;

const RESULTS: &str = "results/mine/lung";
const COHORT: &str =
    "dataset: {name: lung, features: feats, labels: labels.csv}\ntrain: {epochs: 3, best_epochs: 2, lr: 0.01}\n";

fn trained(rest: &str) -> (Project, String) {
    let project = Project::with_cohort();
    project.write("mine.yaml", format!("{COHORT}{rest}"));
    let (table, _) = project.expect(0, "mine.yaml");
    (project, table)
}

fn file(project: &Project, name: &str) -> Vec<Record> {
    project.table(&format!("{RESULTS}/{name}"))
}

#[test]
fn comparisons_are_of_the_tables_own_means_and_corrected_over_the_methods() {
    let (project, table) =
        trained("seeds: [0, 1]\nreference: MAX\nmethods: [{model: mean}, {model: max}, {model: abmil}]");
    let summary =
        BTreeMap::from_iter(file(&project, "summary.csv").into_iter().map(|row| (row["method"].clone(), row)));
    let comparisons = file(&project, "comparisons.csv");
    assert_eq!(comparisons.len(), 2 * 6);
    for row in &comparisons {
        let [mean, low, high] = ["mean", "low", "high"].map(|end| format!("{}_{end}", row["metric"]));
        let own = &summary[&row["method"]];
        assert!(number(own, &low) < number(own, &mean) && number(own, &mean) <= number(own, &high), "{own:?}");
        assert!((number(row, "difference") - number(own, &mean) + number(&summary["max"], &mean)).abs() < 1e-12);
        assert_eq!(number(row, "p") < 0.05, number(row, "low") * number(row, "high") > 0.0, "{row:?}");
        let family = comparisons.iter().filter(|other| other["metric"] == row["metric"]);
        let least = family.map(|other| number(other, "p")).fold(1.0, f64::min);
        assert_eq!(number(row, "p_holm"), (2.0 * least).max(number(row, "p")).min(1.0));
        assert_eq!([&row["reference"], &row["training_noise"]], ["max", "from seeds"]);
    }
    assert!(!summary["max"].contains_key("ece_low"));
    for said in [
        "## AUC on lung, against max",
        "mean over training seeds, on new patients from the same sites",
        "Only 16 patients",
    ] {
        assert!(table.contains(said), "{table}");
    }
    assert!(!table.contains("With one seed"), "{table}");
    assert_eq!(file(&project, "delong.csv").len(), 2 * 2 * 4);
    let (one_seed, _) = project.expect(0, "mine.yaml --set seeds=[1] --only mean --only abmil");
    assert!(one_seed.contains("against mean") && one_seed.contains("--set 'seeds=[0,1,2]'"), "{one_seed}");
    assert!(project.expect(2, "mine.yaml --set reference=abmyl").1.contains("did you mean `abmil`"));
}

#[test]
fn a_row_with_failed_runs_is_not_compared() {
    let project = Project::with_cohort();
    project.write("mine.yaml", format!("{COHORT}methods: [{{model: mean}}, {{model: max}}]"));
    project.expect(0, "mine.yaml");
    // One run of `max` is made to have failed.
    let run = file(&project, "runs.csv").pop().unwrap()["run"].clone();
    std::fs::remove_dir_all(project.path(&format!("runs/trained/{run}"))).unwrap();
    let manifest = project.read(&format!("{RESULTS}/sweep.json"));
    let (before, after) = manifest.rsplit_once(r#""failure":null"#).unwrap();
    project.write(&format!("{RESULTS}/sweep.json"), format!(r#"{before}"failure":"no memory"{after}"#));
    let (table, _) = project.call(1, &format!("report {RESULTS}"));
    assert!(table.contains("Not compared, since runs failed on one side: max."), "{table}");
    assert!(file(&project, "comparisons.csv").is_empty());
}

#[test]
fn each_slide_of_a_group_counts_alike_whichever_fold_tests_it() {
    let project = Project::with_cohort();
    let stain = |(line, row): (usize, &str)| {
        format!("{row},{}\n", if line == 0 { "Stain" } else { ["HE", "he ", "IHC", "NA"][line % 4] })
    };
    project.write("labels.csv", String::from_iter(project.read("labels.csv").lines().enumerate().map(stain)));
    project.write("mine.yaml", format!("{COHORT}table: {{by: [stain, site]}}\nmethods: [{{model: mean}}]"));
    let (table, _) = project.expect(0, "mine.yaml");
    assert!(table.contains("AUC on lung, by stain") && table.contains("(blank) (8 slides)"), "{table}");

    let is_ihc = |row: &&Record| row["slide_id"][1..].parse::<usize>().unwrap() % 4 == 1;
    let predictions = file(&project, "predictions.csv");
    let losses = predictions.iter().filter(is_ihc).map(|row| -number(row, &format!("p_{}", row["label"])).ln());
    let expected = losses.sum::<f64>() / (8.0 * 2.0);
    let groups = file(&project, "by_group.csv");
    let found = groups.iter().find(|row| row["value"] == "IHC" && row["metric"] == "nll").unwrap();
    assert!((number(found, "mean") - expected).abs() < 1e-12 && found["slides"] == "8", "{found:?}");
    assert_eq!(groups.len(), (3 + 4) * 7);
    assert!(project.expect(2, "mine.yaml --set table.by=[stian]").1.contains("did you mean `Stain`"));
}

const IMPORTING: &str = "methods: [{name: Own, model: abmil}, {name: Theirs, predictions: theirs.csv}]";

/// The columns that suffice, for one epoch of each fold.
fn least_columns(project: &Project) -> Vec<String> {
    let (predictions, mut first) = (file(project, "predictions.csv"), BTreeMap::new());
    let rows = predictions.iter().filter(|row| *first.entry(&row["fold"]).or_insert(&row["epoch"]) == &row["epoch"]);
    let rows = rows.map(|row| ["fold", "slide_id", "p_normal", "p_tumor"].map(|column| row[column].as_str()).join(","));
    ["fold,slide_id,p_normal,p_tumor".to_owned()].into_iter().chain(rows).collect()
}

#[test]
fn our_own_predictions_come_back_with_the_same_results() {
    let (project, _) = trained("methods: [{name: '=Own', model: abmil}, {model: mean}]");
    project.write("theirs.csv", project.read(&format!("{RESULTS}/predictions.csv")));
    project.write("mine.yaml", format!("{COHORT}{IMPORTING}"));
    assert!(project.expect(2, "mine.yaml").1.contains("has no `Theirs` in a column `method`"));
    project.write("mine.yaml", project.read("mine.yaml").replace("theirs.csv", "{file: theirs.csv, method: '=Own'}"));
    assert!(project.expect(0, "mine.yaml").0.contains("selected elsewhere: Theirs (theirs.csv, 1 seed)"));

    std::fs::remove_file(project.path("theirs.csv")).unwrap();
    project.call(0, &format!("report {RESULTS}"));
    let summary = file(&project, "summary.csv");
    for column in ["runs", "acc_mean", "auc_mean", "auc_std", "auc_low", "nll_high", "ece_mean"] {
        assert!((number(&summary[0], column) - number(&summary[1], column)).abs() < 1e-12, "{column}");
    }
    assert_eq!(summary[1]["params"], "");
    assert!(
        file(&project, "comparisons.csv")
            .iter()
            .all(|row| number(row, "difference").abs() < 1e-12 && row["p"] == "1.0")
    );
    let predict = format!("predict {RESULTS} --method Theirs --features feats --output p.csv");
    assert!(project.call(2, &predict).1.contains("was trained elsewhere"));
}

#[test]
fn imported_predictions_are_read_as_people_save_them_or_refused_with_the_cause() {
    let (project, _) = trained("methods: [{name: Own, model: abmil}]");
    let lines = least_columns(&project);
    let clean = lines.join("\n");
    project.write("mine.yaml", format!("{COHORT}methods: [{{predictions: theirs.csv}}]"));
    let auc_and_nll = |text: &str| {
        project.write("theirs.csv", text);
        project.expect(0, "mine.yaml");
        ["auc_mean", "nll_mean"].map(|column| format!("{:.9}", number(&file(&project, "summary.csv")[0], column)))
    };
    let expected = auc_and_nll(&clean);
    let reversed = Vec::from_iter(lines[..1].iter().chain(lines[1..].iter().rev()).cloned()).join("\r\n");
    let one_column = lines
        .iter()
        .map(|line| Vec::from_iter(line.split(',')))
        .map(|cells| format!("{},{},{}\n", cells[0], cells[1], cells[3]));
    for text in [
        clean.replace(',', ";").replace('.', ","),
        format!("\u{feff}Results\n{reversed}"),
        one_column.collect(),
        clean.replace("p_tumor", "P_Tumor"),
    ] {
        assert_eq!(auc_and_nll(&text), expected, "{text}");
    }

    let (first, with) = (&lines[1], |line: &str| format!("{clean}\n{line}"));
    let slide = first.split(',').nth(1).unwrap();
    let labelled =
        lines.iter().map(|line| format!("{line},{}\n", if line.starts_with("fold") { "label" } else { "tumor" }));
    for (text, cause) in [
        (clean.replace(&format!("{first}\n"), ""), format!("fold 0 lacks 1 test slide: {slide}")),
        (lines[..lines.len() - 8].join("\n"), "lacks 1 run: fold 3".into()),
        (with(&format!("1,{slide},0.5,0.5")), "is no test slide of fold 1".into()),
        (with(&format!("4,{slide},0.5,0.5")), "none of the folds 0 to 3".into()),
        (with(&format!("0,{slide},0.5,0.5")), "has another prediction".into()),
        (with("0,other,0.5,0.5"), "the cohort has no slide `other`".into()),
        (with(&format!("0,{slide},-1.2,3.1")), "`-1.2` in `p_normal` is no probability".into()),
        (with(&format!("0,{slide},NaN,0.5")), "is no probability".into()),
        (with(&format!("0,{slide},0.9,0.8")), "sum to 1.700".into()),
        (clean.replace("p_normal,p_tumor", "p_0,p_1"), "no column `p_normal`".into()),
        (clean.replace("p_normal", "p_benign"), "no column `p_normal`".into()),
        (labelled.collect(), "has the label `tumor`, but `normal` in the cohort".into()),
        (lines[0].clone(), "has no rows".into()),
    ] {
        project.write("theirs.csv", text);
        let (_, errors) = project.expect(2, "mine.yaml");
        assert!(errors.contains(&cause), "no `{cause}` in {errors}");
    }
    project.write("mine.yaml", format!("{COHORT}methods: [{{predictions: theirs.csv, model: mean}}]"));
    assert!(project.expect(2, "mine.yaml").1.contains("has no effect on a row of `predictions`"));
}

#[test]
fn provenance_runs_the_experiment_again_without_its_spec() {
    let (project, _) = trained("methods: [{name: Own, model: abmil}]");
    project.write("theirs.csv", least_columns(&project).join("\n"));
    let grid = "{model: slot-mil, options: {hidden: 16}, augment: {subsample: true}, grid: {options.slots: [2, 3]}, select: validation}";
    project.write("mine.yaml", format!("{COHORT}reference: Theirs\n{}, {grid}]", IMPORTING.trim_end_matches(']')));
    project.expect(0, "mine.yaml --set seeds=[5] --name first");
    std::fs::remove_file(project.path("mine.yaml")).unwrap();
    let (record, read) = ("results/mine/first/provenance.json", |folder: &str| {
        ["predictions.csv", "comparisons.csv", "table.md"].map(|name| project.read(&format!("{folder}/{name}")))
    });
    assert!(project.expect(0, &format!("{record} --out new")).1.contains("12 to train"));
    assert!(read("new/results/mine/first") == read("results/mine/first"));
    assert!(project.expect(0, record).1.contains("0 to train"));
    assert!(read("results/mine/first-again") == read("results/mine/first"));

    project.expect(0, &format!("{record} --only Own"));
    assert!(read("results/mine/first-again") == read("results/mine/first"));

    std::fs::rename(project.path("feats"), project.path("moved")).unwrap();
    project.write("labels.csv", project.read("labels.csv").replace('\n', "\r\n"));
    project.expect(0, &format!("{record} --features moved"));
    project.write_bag("moved/s3.npy", 16, &[0.5; 16]);
    assert!(
        project
            .expect(2, &format!("{record} --features moved"))
            .1
            .contains("changed since the experiment was run: features")
    );
    project.expect(2, &format!("{record} --set train.epochs=1"));
}

#[test]
fn provenance_names_the_bundled_cohort_by_no_path_of_this_machine() {
    let project = Project::empty();
    project.expect(0, "table4 --only Meanpool --set train.epochs=1 --name t");
    project.write("sent.json", project.read("results/table4/t/provenance.json"));
    project.expect(0, "sent.json --out new");
    assert!(
        project.read("new/results/table4/ucsb-breast-again/predictions.csv")
            == project.read("results/table4/t/predictions.csv")
    );
}
