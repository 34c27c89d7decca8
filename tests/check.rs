//! `milbench check`, and cohort files.

mod common;

use std::collections::BTreeSet;

use common::*;

#[test]
fn a_sound_cohort_is_counted_by_class_site_and_fold() {
    let project = Project::with_cohort();
    let expected = [
        "32 slides of 16 patients; normal: 16, tumor: 16 (positive)",
        "Bags have 1 to 20 patches (median 9) of 16 features",
        "| tumor | 16 | 8 |",
        "| Site | Slides | Patients | normal | tumor |",
        "| 3 | 8 | 4 | 4 | 4 |",
        "| 3 test | 8 | 4 | 4 | 4 |",
        "is ready to train on",
    ];
    project.check(0, OWN_COHORT, &expected);
    project.check(0, "ucsb-breast", &["benign: 32, malignant: 26"]);
    project.check(2, "", &["no cohort is named"]);
    assert_eq!(project.list(""), ["feats", "labels.csv", "runs"]);
}

#[test]
fn missing_slides_are_listed_and_extra_files_counted() {
    let project = Project::with_cohort();
    let absent: String = (0..20).map(|slide| format!("gone{slide:02},p0,normal,0\n")).collect();
    project.write("labels.csv", project.read("labels.csv").replace("s31,p15,tumor,3\n", &absent));
    let expected = [
        "20 labelled slides without a feature file: gone00 (line 33)",
        "Not used: the features of 1 slide",
        "| 3 test |",
    ];
    assert!(!project.check(2, OWN_COHORT, &expected).contains("gone19"));
    project.check(2, &format!("{OWN_COHORT} --all"), &["gone19 (line 52)", "without a labelled row: s31"]);
    let (table, _) =
        project.expect(0, &format!("table4 {OWN_COHORT} --only Meanpool --set train.epochs=1 --set allow=[missing]"));
    assert!(table.contains("Left out, as allowed: 20 labelled slides"), "{table}");
}

#[test]
fn a_cohort_extends_another_and_each_keeps_its_own_paths() {
    let project = Project::with_cohort();
    project.write("a/base.yaml", "name: base\nfeatures: ../feats\nlabels: ../lab*.csv\nsplit: {test: {center: 3}}");
    project.write("b/c/mine.yaml", "extends: ../../a/base.yaml\nsplit: {folds: 2}\nexclude: out.txt");
    project.write("b/c/out.txt", "s0\ns1\n");
    let report = project.check(0, "b/c/mine.yaml", &["mine: 30 slides", "| 1 test | 8 |"]);
    assert!(!report.contains("| 2 test"));
    project.write("a/base.yaml", "features: ../feats\nlables: x");
    project.check(2, "b/c/mine.yaml", &["base.yaml, line 2", "did you mean `labels`?"]);
    project.write("a/base.yaml", "extends: base.yaml");
    project.check(2, "b/c/mine.yaml", &["extends itself"]);
}

#[test]
fn the_papers_cohorts_say_how_to_get_them() {
    let project = Project::empty();
    for cohort in "camelyon16 camelyon16-simclr camelyon17 camelyon17-4class tcga-nsclc tcga-nsclc-simclr".split(' ') {
        project.check(
            2,
            cohort,
            &[&format!("data/{}: no such folder", cohort.replace("-4class", "")), "docs/cohorts.md"],
        );
    }
}

#[test]
fn a_name_that_looks_like_a_path_or_markup_stays_a_name() {
    let project = Project::empty();
    let names = ["../x", "<b>", "a_b & 5%", "=1+1", "\u{1b}[2J", "/etc/y", "-", "é"];
    let rows: String =
        names.iter().enumerate().map(|(index, name)| format!("{},{name},{index},1\n", index % 2)).collect();
    project.write("deep/all.csv", rows);
    project.write("mine.yaml", "train: {epochs: 1}\nmethods: [{name: ../m, model: mean}]");
    project.expect(0, "mine.yaml --features deep/all.csv --set split.folds=2 --name t");
    let written: BTreeSet<_> =
        project.table("results/mine/t/splits.csv").iter().map(|row| row["slide_id"].replace('\'', "")).collect();
    assert_eq!(written, names.map(String::from).into());
    assert_eq!(project.list(""), ["deep", "mine.yaml", "plots", "results", "runs"]);
    project.write("labels.csv", "slide_id,label\n<b>,0\n=1+1,1\n");
    assert!(!project.check(2, "--features deep/all.csv --labels labels.csv --all", &["../x"]).contains('\u{1b}'));
}

#[test]
fn tables_that_are_read_as_one_lose_no_row() {
    let project = Project::with_cohort();
    let table = project.read("labels.csv");
    let (upper, lower) = table.split_at(table.find("s20,").unwrap());
    project.write("a.csv", upper);
    project.write("b.csv", format!("Slide ID,Case ID,Label,Center\n{lower}"));
    project.check(0, "--features feats --labels a.csv --labels b.csv", &["32 slides of 16 patients"]);
    project.write("b.csv", lower);
    project.check(
        2,
        "--features feats --labels a.csv --labels b.csv",
        &["b.csv, line 1: has no slide", "the same headers"],
    );
    Project::with_layouts().check(
        2,
        "--features in/clam --labels in/two-sheets.xlsx",
        &["the sheet Test has the same header"],
    );
}

#[test]
fn a_bag_that_ends_in_zeros_is_pointed_out() {
    let project = Project::with_cohort();
    project.write_bag("feats/s3.npy", 16, &Vec::from_iter((0..80).map(|at| f32::from(at == 17))));
    project.check(0, OWN_COHORT, &["all zeros", "feats/s3.npy (3 of 5)"]);
}
