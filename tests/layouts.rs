//! One cohort as each toolkit writes it, and the store that converts it.

mod common;

use std::{fs, os::unix::process::ExitStatusExt};

use common::*;
use milbench_core::spec::{CohortSpec, Document};
use milbench_data::{
    FeatureStore, Survey,
    formats::{Anchor, Geometry, Unit},
};

const LAYOUTS: &str = "clam clam/h5_files clam/pt_files trident trident-pt stamp stamp-old uni2 slideflow torchmil dsmil \
                       dtfd-slides dtfd-2 dtfd-3 dtfd-4 dtfd-5 npz safetensors acmil.h5 all.h5 all.npz all.pt \
                       all.safetensors classic.csv";

#[test]
fn the_same_bags_in_each_layout_give_identical_predictions() {
    let project = Project::with_layouts();
    project.write("mine.yaml", "train: {epochs: 2}\nmethods: [{model: abmil, augment: {subsample: 0.5}}]");
    let with_own_labels = [
        "clam --labels in/labels.xlsx",
        "dsmil --labels in/dsmil/index.csv",
        "stamp --labels in/stamp/clini.xlsx --labels in/stamp/slide.csv",
        "torchmil --labels in/torchmil/patches_512/labels",
        "acmil.h5",
        "classic.csv",
        "classic.csv --labels in/classic.csv",
    ];
    let cohorts = LAYOUTS.split_whitespace().map(|layout| format!("{layout} --labels in/labels.csv"));
    let (before, mut expected) = (project.snapshot("in"), None);
    for cohort in cohorts.chain(with_own_labels.map(String::from)) {
        let (_, log) = project
            .expect(0, &format!("mine.yaml --features in/{cohort} --set split.folds=2 --jobs 1 --threads 1 --name t"));
        fs::remove_dir_all(project.path("runs/trained")).unwrap();
        let predictions = project.read("results/mine/t/predictions.csv");
        assert!(predictions == *expected.get_or_insert(predictions.clone()), "{cohort}");
        assert!(log.contains("12 slides of 12 patients") && !log.contains("Not used"), "{cohort}: {log}");
    }
    assert_eq!(project.snapshot("in"), before, "users' files are never written to");
}

#[test]
fn coordinates_and_tile_sizes_are_kept() {
    let project = Project::with_layouts();
    let pixels = |size| Geometry { size, ..Geometry::default() };
    let micrometres = Geometry { unit: Unit::Micrometres, ..pixels(Some(256.0)) };
    for (layout, geometry, seventh) in [
        ("clam", pixels(Some(512.0)), [512.0, 1024.0]),
        ("trident", pixels(Some(512.0)), [512.0, 1024.0]),
        ("stamp", micrometres, [256.0, 512.0]),
        ("stamp-old", micrometres, [256.0, 512.0]),
        ("slideflow", Geometry { anchor: Anchor::Centre, ..pixels(None) }, [768.0, 1280.0]),
    ]
    .into_iter()
    .chain(
        "uni2 torchmil dtfd-2 dtfd-slides npz safetensors acmil.h5"
            .split(' ')
            .map(|layout| (layout, pixels(None), [512.0, 1024.0])),
    ) {
        let yaml =
            format!("{{features: {:?}, labels: {:?}}}", project.path("in").join(layout), project.path("in/labels.csv"));
        let spec = CohortSpec::load(&Document::new("cohort".into(), yaml).unwrap(), &[]).unwrap();
        let cohort = Survey::take(
            &spec,
            milbench_data::Purpose::Training,
            &FeatureStore::open(&project.path("runs")).unwrap(),
            &|_| {},
        )
        .passed()
        .unwrap();
        assert!(
            cohort.slides.iter().all(|slide| slide.features.tiles.as_ref().unwrap().geometry == geometry),
            "{layout}"
        );
        let positions = cohort.slides[2].features.tiles.as_ref().unwrap().read().unwrap().positions;
        assert_eq!((positions.len(), positions[6]), (40, seventh), "{layout}");
    }
}

#[test]
fn files_that_do_not_belong_together_are_explained() {
    let project = Project::with_layouts();
    let check = |features: &str, part: &str| {
        project.check(2, &format!("--features in/{features} --labels in/labels.csv"), &[part])
    };
    let copy = |from: &str, to: &str| fs::copy(project.path("in").join(from), project.path("in").join(to)).unwrap();
    check("clam/patches", "coordinates but no features for 12 slides");
    check("trident/20x_256px_0px_overlap/patches", "coordinates but no features for 12 slides");
    check("trident/20x_256px_0px_overlap/slide_features_titan", "one vector for the whole slide");
    check("clam/pt_files/s_00.pt", "holds one slide, not a cohort");

    copy("clam/h5_files/s_03.h5", "clam/h5_files/s_02.h5");
    check("clam", "in/clam/h5_files/s_02.h5 (9 × 8) and in/clam/pt_files/s_02.pt (40 × 8)");
    fs::remove_file(project.path("in/clam/pt_files/s_02.pt")).unwrap();
    check("clam", "has only the first 9 of the 40 patches in in/clam/patches/s_02.h5");

    let other = fs::read(project.path("in/stamp/batch0/s_00.h5")).unwrap();
    let at = other.windows(6).position(|bytes| bytes == b"uni_v2").unwrap();
    project.write("in/stamp/batch0/s_00.h5", [&other[..at], b"conch1", &other[at + 6..]].concat());
    check("stamp", "the encoder `conch1`, where most slides have `uni_v2`, in 1 file");

    let pickle = fs::read(project.path("in/dtfd-4/mDATA_test.pkl")).unwrap();
    project.write("in/dtfd-4/mDATA_test.pkl", &pickle[..pickle.len() - 100]);
    check("dtfd-4", "mDATA_test.pkl: has a pickle that is cut short");
    project.write("in/classic.csv", project.read("in/classic.csv").replacen("1,s_01,", "0,s_01,", 1));
    check("classic.csv", "bag `s_01` has the label `1` here and `0` above");
}

#[test]
fn files_are_parsed_once_and_a_change_is_noticed() {
    let project = Project::with_layouts();
    project.write("mine.yaml", "train: {epochs: 20}\nmethods: [{model: mean}]");
    for (features, file, changed) in [("dsmil", "dsmil/0-class/s_02.csv", 1), ("classic.csv", "classic.csv", 13)] {
        let run = || {
            project.expect(0, &format!("mine.yaml --features in/{features} --labels in/labels.csv --name t"));
            (project.snapshot("runs/features"), project.read("results/mine/t/predictions.csv"))
        };
        let (first, file) = (run(), format!("in/{file}"));
        assert!(run() == first);
        project.write(&file, project.read(&file).replacen(".5", ".7", 1));
        let (store, predictions) = run();
        assert_eq!(store.iter().filter(|&(path, about)| first.0.get(path) != Some(about)).count(), changed);
        assert_ne!(predictions, first.1);
    }
}

/// A limit on file size stands in for a full disk. Unless its signal is ignored, it kills the program in mid-write.
#[test]
fn an_interrupted_conversion_leaves_nothing_that_is_trusted() {
    const SIGXFSZ: i32 = 25;
    let project = Project::with_layouts();
    project.write("mine.yaml", "train: {epochs: 1}\nmethods: [{model: mean}]");
    for features in ["clam", "dtfd-4"] {
        let run = |store: &str| {
            format!("run mine.yaml --features in/{features} --labels in/labels.csv --name t --store {store}")
        };
        let predictions =
            |store: &str| (project.call(0, &run(store)), project.read("results/mine/t/predictions.csv")).1;
        let expected = predictions("whole");

        let killed = project.limited("ulimit -c 0; ulimit -f 1", &run("killed")).output().unwrap();
        assert_eq!(killed.status.signal(), Some(SIGXFSZ));
        assert!(project.list("killed/features").iter().any(|name| name.starts_with(".partial")));
        assert!(predictions("killed") == expected);

        let (_, message) = finished(2, project.limited("trap '' XFSZ; ulimit -f 1", &run("full")).output().unwrap());
        assert_eq!(message.matches("error: ").count(), 1, "{message}");
        assert!(message.contains("full: cannot be written to") && message.contains("free some space"), "{message}");
        assert!(project.list("full/features").iter().all(|name| !name.starts_with(".partial")));
        assert!(predictions("full") == expected);
    }

    for draft in project.list("killed/features").iter().filter(|name| name.starts_with(".partial")) {
        fs::File::open(project.path("killed/features").join(draft))
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
    }
    project.check(0, "--features in/acmil.h5 --store killed", &[]);
    assert!(project.list("killed/features").iter().all(|name| !name.starts_with(".partial")));
}
