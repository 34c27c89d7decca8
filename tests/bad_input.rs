//! Bad input stops the program before it trains, with status 2 and a message that names the place.

mod common;

use common::*;

const TABLE4: &str = "table4 --features feats --labels labels.csv";

#[track_caller]
fn refused(project: &Project, args: &str, expected: &[&str]) {
    let (table, message) = project.expect(2, args);
    assert!(expected.iter().all(|part| message.contains(part)), "{args}: {message}");
    assert!(table.is_empty() && !project.path("results").exists(), "{args}");
}

#[test]
fn a_mistyped_key() {
    let project = Project::with_cohort();
    project.write("mine.yaml", "dataset: ucsb-breast\nmethods:\n  - model: slot-mil\n    options: {slotz: 4}\n");
    refused(&project, "mine.yaml", &["mine.yaml, line 4", "unknown key `slotz`", "did you mean `slots`?"]);
    project.write("lung.yaml", "features: feats\nlabels: labels.csv\nstandardise: true\n");
    refused(&project, "table4 --dataset lung.yaml", &["lung.yaml, line 3", "did you mean `standardize`?"]);
}

#[test]
fn a_wrong_flag() {
    let project = Project::with_cohort();
    for (flags, expected) in [
        ("--set train.epoch=5", "did you mean `epochs`?"),
        ("--only SlotMIL", "did you mean `Slot-MIL`?"),
        ("--set options.heads=7", "method `Slot-MIL`: `normalize: hybrid` needs an even number of heads"),
        ("--set width=12", "method `TransMIL`: 8 heads cannot share a width of 12"),
        ("--name ../x", "cannot name a folder"),
        ("--jobs 0", "--jobs"),
        ("--out labels.csv", "labels.csv: cannot be written to"),
        ("--device gpu", "expected auto, cpu, cuda"),
        ("--device cuda", "libtorch sees 0 GPUs"),
        ("--device cuda:0,1,0", "a GPU is named twice"),
        ("--memory lots", "expected gigabytes"),
    ] {
        refused(&project, &format!("{TABLE4} {flags}"), &[expected]);
    }
    refused(&project, "table4 --features feats", &["feats: holds no labels", "--labels"]);
    refused(&project, "table4 --labels labels.csv", &["--labels needs --features"]);
}

#[test]
fn a_missing_file() {
    let project = Project::with_cohort();
    refused(&project, "tabel4", &["tabel4: no such file", "did you mean `table4`?"]);
    refused(
        &project,
        "table4 --features nowhere --labels none.csv",
        &["nowhere: no such folder", "none.csv: cannot be read"],
    );
    project.write(
        "mine.yaml",
        "dataset: {features: faets, labels: labels.csv}\nfallback: ucsb-breast\nmethods: [{model: mean}]",
    );
    refused(&project, "mine.yaml", &["faets: no such folder"]);
    refused(&project, "table4 --dataset camelyon17", &["data/camelyon17: no such folder", "grand-challenge.org"]);
}

#[test]
fn every_faulty_bag_is_named_in_one_pass() {
    let project = Project::with_cohort();
    let with =
        |index: usize, value: f32| (0..48).map(|at| if at == index { value } else { at as f32 }).collect::<Vec<_>>();
    project.write_bag("feats/s1.npy", 16, &with(35, f32::NAN));
    project.write_bag("feats/s2.npy", 16, &with(16, f32::NEG_INFINITY));
    project.write_bag("feats/s3.npy", 24, &with(0, 0.0));
    project.write_bag("feats/s4.npy", 16, &[]);
    project.write("feats/s5.npy", "");
    std::fs::remove_file(project.path("feats/s6.npy")).unwrap();
    project.write(
        "labels.csv",
        project.read("labels.csv").replace("s9,p4,normal", "s9,,normal").replace("s31,p15,tumor", "s31,p15,tumour"),
    );
    let expected = [
        "labels.csv, line 11: slide `s9` has no patient",
        "class `tumour` has 1 patient, too few for 4 folds",
        "feats/s1.npy: NaN at row 2, column 3",
        "feats/s2.npy: -inf at row 1, column 0",
        "24 features per patch, where most slides have 16, in 1 file: feats/s3.npy",
        "feats/s4.npy: is empty",
        "feats/s5.npy: is not a NumPy array file",
        "without a feature file: s6 (line 8)",
    ];
    refused(&project, TABLE4, &expected);
}
