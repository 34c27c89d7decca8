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

/// A different small bag for each slide.
fn make_up_features(project: &Project, folder: &str, slides: impl IntoIterator<Item = String>) {
    for (index, slide) in slides.into_iter().enumerate() {
        project.write_bag(&format!("{folder}/{slide}.npy"), 2, &[index as f32, 1.0]);
    }
}

fn camelyon17_slides() -> impl Iterator<Item = String> {
    (0..500).map(|slide| format!("patient_{:03}_node_{}", slide / 5, slide % 5))
}

/// A column of a file in `formats/`, less its header, any folder and any extension.
fn ids(project: &Project, file: &str, column: usize) -> Vec<String> {
    let id = |line: &str| {
        let name = line.split([',', '\t']).nth(column).unwrap().rsplit('/').next().unwrap();
        [".csv", ".tif", ".svs"].iter().fold(name, |name, extension| name.trim_end_matches(extension)).to_owned()
    };
    project.read(&format!("shared/formats/{file}")).lines().skip(1).map(id).collect()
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
        log.contains("958 slides of 862 patients; LUAD: 492, LUSC: 466 (positive).")
            && log.contains("Bags have 1 to 179 patches"),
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
    assert!(message.contains("coordinates but no features for 2 slides"), "{message}");
}

/// The official labels, with made-up features.
#[test]
fn table4_uses_camelyon17_when_it_is_there_and_tests_on_the_unseen_centres() {
    let project = project();
    project.write("data/camelyon17/stage_labels.csv", project.read("shared/formats/camelyon17/stage_labels.csv"));
    make_up_features(&project, "data/camelyon17/npy", camelyon17_slides());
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

#[test]
fn the_published_lung_splits_leak_and_the_site_gives_the_label_away() {
    let (project, data) = (project(), "shared/data/tcga_nsclc");
    let cohort = format!("--features {data}/pt_files --labels {data}/labels.csv --splits {data}/splits");
    let leak = "94 of 864 test slides (over 10 splits) have the same patient or features as a training slide";
    project.check(2, &cohort, &[leak, "each of the 66 sites has one class", "name 75 slides without a label"]);
    let flags = "--set allow=[leaks] --only Meanpool --set train.epochs=1 --name t";
    let (table, _) = project.expect(0, &format!("table4 {cohort} {flags}"));
    assert!(table.contains(&format!("Leak, as allowed: {leak}")), "{table}");
    assert_eq!(project.table("results/table4/t/predictions.csv").len(), 864);

    let original = format!("--features {data} --labels {data}/labels_original.csv --set columns.label=oncotree_code");
    project.check(
        0,
        &format!("{original} --set allow=[missing]"),
        &["958 slides of 862 patients; LUAD: 492, LUSC: 466"],
    );
    let kidney =
        "--features shared/data/tcga_rcc --labels shared/data/tcga_rcc/labels.csv --splits shared/data/tcga_rcc/splits";
    project.check(2, kidney, &["40 of 865 test slides"]);
}

#[test]
fn the_duplicate_pair_is_found() {
    let cohort = "--features shared/data/tcga_multislide --labels shared/data/tcga_multislide/labels.csv";
    project().check(0, cohort, &["identical features", "TCGA-HZ-8315-01Z-00-DX1.", "= TCGA-HZ-8315-01Z-00-DX2."]);
}

#[test]
fn classic_tables_carry_their_own_labels() {
    let project = project();
    for (file, counts, sizes) in [
        ("musk1/musk1", "0: 45, 1: 47", "2 to 40"),
        ("musk2/musk2", "0: 63, 1: 39", "1 to 1,044"),
        ("elephant/elephant", "0: 100, 1: 100", "2 to 13"),
        ("fox/fox", "0: 100, 1: 100", "2 to 13"),
        ("tiger/tiger", "0: 100, 1: 100", "1 to 13"),
        ("ucsb_breast/ucsb_breast_cancer", "0: 32, 1: 26", "21 to 40"),
    ] {
        project.check(0, &format!("--features shared/data/{file}.csv"), &[counts, sizes]);
    }
    let images = "--features shared/data/ucsb_breast_images --labels shared/data/ucsb_breast_images/labels.csv";
    project.check(0, images, &["tiles of 64 level-0 pixels (58 bags)"]);
}

#[test]
fn camelyon16_from_its_reference_and_from_dsmil_and_transmil_files() {
    let project = project();
    let slides = ids(&project, "camelyon16/reference.csv", 0);
    for (cohort, omitted) in [("camelyon16", &["test_114", "test_124"][..]), ("camelyon16-simclr", &[])] {
        project.write(&format!("data/{cohort}/reference.csv"), project.read("shared/formats/camelyon16/reference.csv"));
        make_up_features(
            &project,
            &format!("data/{cohort}"),
            slides.iter().filter(|id| !omitted.contains(&id.as_str())).cloned(),
        );
    }
    project.check(0, "camelyon16", &["normal: 238, tumor: 159 (positive)", "| 4 test | 127 |"]);
    project.check(0, "camelyon16-simclr", &["normal: 239, tumor: 160 (positive)", "| 4 test | 129 | 129 | 80 | 49 |"]);
    let sizes = ["| 0 train | 216 |", "| 0 val | 54 |", "| 0 test | 129 |"];
    project.check(0, "camelyon16-simclr --splits shared/formats/camelyon16/transmil_fold0.csv", &sizes);
    project.check(
        0,
        "--features data/camelyon16-simclr --labels shared/formats/camelyon16/dsmil_index.csv",
        &["0: 239, 1: 160"],
    );
}

#[test]
fn camelyon17_in_four_classes_and_under_its_newer_name() {
    let project = project();
    make_up_features(&project, "data/camelyon17", camelyon17_slides());
    let official = project.read("shared/formats/camelyon17/stage_labels.csv");
    let centre = |line: &str| {
        line.get(8..11).and_then(|number| number.parse::<u32>().ok()).map_or("center".into(), |n| (n / 20).to_string())
    };
    project.write(
        "data/camelyon17/stages.csv",
        official.lines().map(|line| format!("{line},{}\n", centre(line))).collect::<String>(),
    );
    project.check(
        0,
        "camelyon17-4class",
        &["500 slides of 100 patients; negative: 323, itc: 35, micro: 57, macro: 85", "| 4 test | 200 | 40 |"],
    );
    project.check(2, "camelyon17 --set classes.negative=negative", &["does not cover the label `itc` (35 rows)"]);
    project.write("data/camelyon17/stage_labels.csv", official);
    project.check(2, "camelyon17", &["fits more than one file: stage_labels.csv, stages.csv"]);
}

#[test]
fn tcga_lung_from_manifests_and_from_slideflow_and_stamp_tables() {
    let project = project();
    for class in ["LUAD", "LUSC"] {
        let manifest = format!("tcga/gdc_manifest_{class}.txt");
        project.write(
            &format!("data/tcga-nsclc/gdc_manifest.2023-10-03-TCGA-{class}.txt"),
            project.read(&format!("shared/formats/{manifest}")),
        );
    }
    let slides = ["LUAD", "LUSC"].map(|class| ids(&project, &format!("tcga/gdc_manifest_{class}.txt"), 1));
    make_up_features(&project, "data/tcga-nsclc/npy", slides.concat());
    project.check(
        0,
        "tcga-nsclc",
        &["1053 slides of 956 patients; LUAD: 541, LUSC: 512", "The site determines the label"],
    );

    let labels = |files: &str| format!("--features data/tcga-nsclc --labels {}", files.replace('@', "shared/formats/"));
    project.check(
        0,
        &labels("@slideflow/lung_labels.csv"),
        &["941 slides of 941 patients; adenocarcinoma: ", "labels from `subtype`"],
    );
    let stamp = labels("@stamp/TCGA-LUAD-DX_CLINI.xlsx --labels @stamp/TCGA-LUAD-DX_SLIDE.csv");
    project.check(2, &stamp, &["--set columns.label=NAME"]);
    project.check(
        0,
        &format!("{stamp} --set columns.label=EGFR_anymut"),
        &["534 slides of 471 patients; MUT: 75, WT: 459", "want of a label: 7 rows"],
    );
}

#[test]
fn tcga_lung_from_dsmils_index_and_lists() {
    let project = project();
    project.write("data/tcga-nsclc-simclr/TCGA.csv", project.read("shared/formats/tcga/dsmil_index.csv"));
    make_up_features(&project, "data/tcga-nsclc-simclr/tcga_lung_data_feats", ids(&project, "tcga/dsmil_index.csv", 0));
    project.check(0, "tcga-nsclc-simclr", &["LUAD: 534, LUSC: 512"]);
    project.check(
        0,
        "tcga-nsclc-simclr --set exclude=shared/formats/tcga/dsmil_EX_ID.csv",
        &["Left out by `exclude`: 4 slides"],
    );
    project.check(2, "tcga-nsclc-simclr --splits shared/formats/tcga/dsmil_TEST_ID.csv", &["17 of 21"]);
}

#[test]
fn clams_table_and_both_its_split_layouts() {
    let project = project();
    make_up_features(&project, "feats", ids(&project, "clam/tumor_vs_normal_dummy_clean.csv", 1));
    let cohort = "--features feats --labels shared/formats/clam/tumor_vs_normal_dummy_clean.csv";
    project.check(
        2,
        &format!("{cohort} --set bag=patient"),
        &["500 slides of 450 patients", "26 patients with slides of different classes"],
    );
    project.check(2, &format!("{cohort} --splits shared/formats/clam/splits_0_descriptor.csv"), &["holds no split"]);
    for (index, splits) in ["splits_0.csv", "splits_0_bool.csv", ""].iter().enumerate() {
        project.call(0, &format!("splits {cohort} --splits shared/formats/clam/{splits} --output {index}"));
        assert_eq!(project.list(&index.to_string()).len(), 4);
        assert_eq!(
            project.read(&format!("{index}/splits_0_descriptor.csv")),
            project.read("shared/formats/clam/splits_0_descriptor.csv")
        );
    }
}

#[test]
fn a_patho_bench_task_is_its_own_labels_and_splits() {
    let (project, table) = (project(), "shared/formats/patho-bench/k=all.tsv");
    make_up_features(&project, "feats", ids(&project, "patho-bench/k=all.tsv", 1));
    let cohort = format!("--features feats --labels {table}");
    project.check(
        0,
        &cohort,
        &["245 slides of 103 patients; wildtype: ", "own split, in `fold_0`, is not used", "bag=patient"],
    );
    project.call(0, &format!("splits {cohort} --splits {table} --set bag=patient --output out"));
    for fold in [2, 10, 49] {
        let roles =
            ids(&project, "patho-bench/k=all.tsv", 3 + fold).into_iter().zip(ids(&project, "patho-bench/k=all.tsv", 1));
        let expected: BTreeSet<String> = roles.filter(|(role, _)| role == "test").map(|(_, slide)| slide).collect();
        let written = project.table(&format!("out/splits_{fold}.csv")).into_iter().map(|row| row["test"].clone());
        assert_eq!(written.filter(|slide| !slide.is_empty()).collect::<BTreeSet<_>>(), expected);
    }
}

#[test]
fn a_slide_vector_is_no_bag() {
    let project = project();
    project.write("labels.csv", "slide_id,label\ntest-wsi,0\nother,1\n");
    project.check(
        2,
        "--features shared/formats/slide2vec --labels labels.csv",
        &["has shape [1280], one vector for the whole slide"],
    );
}

/// The shared features are timm's for the same tiles, as float16. The weights are downloaded.
#[test]
fn slides_become_timms_features_a_table_and_heatmaps() {
    let project = project();
    let folder = "shared/data/ucsb_breast_images";
    project.on_slides(
        0,
        &format!("extract {folder}/slides --encoder resnet18 --level 0 --tile 64 --tissue none --output feats"),
    );
    assert_eq!(project.list("feats").len(), 58);
    for name in project.list("feats") {
        let [(our_tiles, ours), (their_tiles, theirs)] =
            ["feats", &format!("{folder}/h5_files")].map(|place| project.features(&format!("{place}/{name}")));
        assert_eq!(ours.len(), theirs.len());
        for (corner, ours) in our_tiles.positions.iter().zip(ours) {
            let theirs = &theirs[their_tiles.positions.iter().position(|other| other == corner).unwrap()];
            let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| f64::from(a * b)).sum::<f64>();
            let [across, own, other] = [dot(&ours, theirs), dot(&ours, &ours), dot(theirs, theirs)];
            assert!(across / (own * other).sqrt() > 0.9999 && (own / other - 1.0).abs() < 0.01, "{name} at {corner:?}");
        }
    }
    project.expect(0, &format!("table4 --features feats --labels {folder}/labels.csv --only ABMIL --set train.epochs=30 --set train.lr=1e-3 --name t"));
    assert!(number(&project.table("results/table4/t/summary.csv")[0], "auc_mean") > 0.85);
    project.on_slides(0, &format!("heatmap results/table4/t --slides {folder}/slides --output maps"));
    assert_eq!([project.list("maps/top").len(), project.png("maps/ytma10_010704_benign1.png").size[0]], [58, 896]);
}

#[test]
fn both_aperio_slides_are_extracted_alike_with_and_without_the_kernels() {
    let project = project();
    let extract = "extract shared/data/slides --encoder resnet50 --magnification 5";
    assert!(project.on_slides(1, &format!("{extract} --output feats")).1.contains("TS1.svs: records no resolution"));
    project.on_slides(0, &format!("{extract} --mpp 0.5 --output feats"));
    finished(
        0,
        project
            .with_tools(&format!("{extract} --mpp 0.5 --output plain"))
            .env("MILBENCH_KERNELS", "off")
            .output()
            .unwrap(),
    );
    for name in ["CMU-1-Small-Region.h5", "TCGA-CR-7395-01A-01-TS1.h5"] {
        let [(tiles, ours), (_, plain)] =
            ["feats", "plain"].map(|folder| project.features(&format!("{folder}/{name}")));
        assert!(tiles.geometry.size == Some(896.0) && ours[0].len() == 1024 && ours.len() > 2);
        assert!(
            ours.concat()
                .iter()
                .zip(plain.concat())
                .all(|(ours, plain)| (ours - plain).abs() < 1e-3 * (1.0 + plain.abs()))
        );
    }
}

#[test]
fn camelyons_own_outlines_are_read() {
    let project = project();
    let outlines =
        milbench_slide::Outlines::read(&project.path("shared/formats/asap/patient_004_node_4.xml"), &[], [0.0; 2])
            .unwrap();
    assert_eq!(outlines.contain(&[[12770.0, 88980.0], [12600.0, 88780.0]]), [true, false]);
}

#[test]
fn abmil_from_pytorch_scores_as_the_built_in_one_does() {
    let project = project();
    project.write("abmil.pt", include_bytes!("fixtures/abmil192.pt"));
    project.write("mine.yaml", "train: {epochs: 8, best_epochs: 3}\nmethods: [{model: abmil}, {model: torchscript, options: {file: abmil.pt}}]");
    project.expect(
        0,
        "mine.yaml --features shared/data/tcga_nsclc/pt_files --labels shared/data/tcga_nsclc/labels.csv --name t",
    );
    let [own, theirs] = [0, 1].map(|row| number(&project.table("results/mine/t/summary.csv")[row], "auc_mean"));
    assert!(own > 0.85 && (own - theirs).abs() < 0.02, "{own} against {theirs}");
}
