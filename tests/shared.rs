//! Real cohorts, which may not be redistributed and so lie beside the repository in `../shared`.

mod common;

use std::{collections::BTreeSet, os::unix::fs::symlink, path::Path};

use common::*;

/// A project in which `shared` is the reference data.
fn project() -> Project {
    let (project, shared) = (Project::empty(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared"));
    symlink(shared.canonicalize().expect("these tests need ../shared"), project.path("shared")).unwrap();
    project
}

fn table4(cohort: &str, features: &str) -> String {
    format!(
        "table4 --features shared/data/{cohort}/{features} --labels shared/data/{cohort}/labels.csv --set timing=false --name t"
    )
}

#[test]
fn all_ten_rows_learn_lung_subtypes_from_pt_files() {
    let project = project();
    let (_, log) =
        project.expect(0, &format!("{} --set train.epochs=2 --set split.folds=2", table4("tcga_nsclc", "pt_files")));
    assert!(
        log.contains("958 slides of 862 patients; LUAD: 492, LUSC: 466 (positive). Bags have 1 to 179 patches"),
        "{log}"
    );
    let summary = project.table("results/table4/t/summary.csv");
    assert_eq!(summary.len(), 10);
    // Two epochs are too few for the slow starters, so only the best is held to a standard.
    assert!(summary.iter().all(|row| number(row, "nll_mean").is_finite()));
    assert!(summary.iter().any(|row| number(row, "auc_mean") > 0.85), "{summary:?}");
}

#[test]
fn three_and_four_classes_from_h5_and_npy_files() {
    for (cohort, features, counts) in [
        ("tcga_rcc", "h5_files", "905 slides of 866 patients; CCRCC: 498, CHRCC: 118, PRCC: 289."),
        ("tcga_multislide", "npy_files", "546 slides of 341 patients; ACC: 223, CHOL: 38, MESO: 81, PAAD: 204."),
    ] {
        let project = project();
        let (table, log) = project
            .expect(0, &format!("{} --only ABMIL --set train.epochs=8 --set train.lr=1e-3", table4(cohort, features)));
        assert!(log.contains(counts), "{log}");
        assert_eq!(table.contains("identical features") && table.contains("TCGA-HZ-8315"), cohort == "tcga_multislide");
        assert!(number(&project.table("results/table4/t/summary.csv")[0], "auc_mean") > 0.95);
    }
}

#[test]
fn clam_patch_files_are_explained() {
    let project = project();
    let ids = project.list("shared/data/clam_coords");
    project.write("labels.csv", format!("slide_id,label\n{},0\n{},1\n", ids[0], ids[1]));
    let (_, message) = project.expect(2, "table4 --features shared/data/clam_coords --labels labels.csv");
    assert_eq!(message.matches("coordinates but no features").count(), 2, "{message}");
}

/// The official labels, with made-up features.
#[test]
fn table4_uses_camelyon17_when_it_is_there_and_tests_on_the_unseen_centres() {
    let project = project();
    project.write("data/camelyon17/stage_labels.csv", project.read("shared/formats/camelyon17/stage_labels.csv"));
    for slide in 0..500 {
        project.write_bag(
            &format!("data/camelyon17/npy/patient_{:03}_node_{}.npy", slide / 5, slide % 5),
            2,
            &[slide as f32, 1.0],
        );
    }
    let (table, _) = project.expect(0, "table4 --only Meanpool --set train.epochs=1 --name t");
    let official = project.read("data/camelyon17/stage_labels.csv");
    let positive = official.matches(",micro").count() + official.matches(",macro").count();
    assert!(
        table.starts_with("# table4 on camelyon17")
            && table.contains(&format!("negative: {}, positive: {positive}", 500 - positive))
    );

    let splits = project.table("results/table4/t/splits.csv");
    assert_eq!(splits.len(), 5 * 500);
    let tested: BTreeSet<_> =
        splits.iter().filter(|row| row["role"] == "test").map(|row| row["patient_id"].clone()).collect();
    assert_eq!(tested, (40..60).chain(80..100).map(|patient| format!("patient_{patient:03}")).collect());
}
