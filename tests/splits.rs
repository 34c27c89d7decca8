//! Splits that come from other tools, and go to them.

mod common;

use common::*;

const QUICK: &str =
    "table4 --features feats --labels labels.csv --only Meanpool --set train.epochs=1 --set timing=false";

/// Slides 0 to 19 train, 20 to 23 validate and the rest are tested. Those are whole patients of both classes.
fn role(slide: usize) -> usize {
    usize::from(slide >= 20) + usize::from(slide >= 24)
}

const ROLES: [&str; 3] = ["train", "val", "test"];

fn ragged(header: &str, cell: impl Fn(usize) -> String, blank: &str) -> String {
    let row = |row: usize| {
        let cells = [(0, 20), (20, 24), (24, 32)]
            .map(|(first, end)| if first + row < end { cell(first + row) } else { blank.into() });
        format!("{row},{}\n", cells.join(","))
    };
    format!("{header}\n{}", (0..20).map(row).collect::<String>())
}

fn by_slide(header: &str, row: impl Fn(usize) -> String) -> String {
    format!("{header}\n{}", (0..32).map(|slide| row(slide) + "\n").collect::<String>())
}

/// The folds that `splits` gives, as `milbench splits` writes the first in CLAM's boolean layout.
fn imported(project: &Project, splits: &str) -> String {
    let _ = std::fs::remove_dir_all(project.path("out"));
    project.call(0, &format!("splits {OWN_COHORT} --splits {splits} --output out"));
    project.read("out/splits_0_bool.csv")
}

#[test]
fn every_layout_of_one_split_gives_that_split() {
    let project = Project::with_cohort();
    let flags = |slide: usize| [0, 1, 2].map(|column| if column == role(slide) { "True" } else { "False" }).join(",");
    let boolean = by_slide(",train,val,test", |slide| format!("s{slide},{}", flags(slide)));
    let mut expected: Vec<&str> = boolean.lines().collect();
    expected.sort_unstable();
    for file in [
        boolean.clone(),
        ragged(",train,val,test", |slide| format!("s{slide}"), ""),
        ragged("Unnamed: 0,Train,Validation,Test", |slide| format!("s{slide}.svs"), "nan").replace(',', ";"),
        ragged(
            ",train,train_label,val,val_label,test,test_label",
            |slide| format!("s{slide},{}.0", slide / 2 % 2),
            ",",
        ),
        ragged(
            ",train_slide_path,train_label,val_slide_path,val_label,test_slide_path,test_label",
            |slide| format!("/x/s{slide}.pt,"),
            ",",
        ),
        by_slide("case_id\tslide_id\ttask\tfold_0", |slide| format!("p\ts{slide}\t0\t{}", ROLES[role(slide)]))
            + "p\tother\t0\t-1\n",
        by_slide("fold,slide_id,patient_id,role", |slide| format!("0,s{slide},p,{}", ROLES[role(slide)])),
        by_slide("patient,split", |slide| format!("P{},{}", slide / 2, ROLES[role(slide)])),
    ] {
        project.write("split.csv", &file);
        let written = imported(&project, "split.csv");
        let mut lines: Vec<&str> = written.lines().collect();
        lines.sort_unstable();
        assert_eq!(lines, expected, "{file}");
    }
}

#[test]
fn our_own_splits_come_back_unchanged_by_either_way() {
    let project = Project::with_cohort();
    std::fs::rename(project.path("feats/s0.npy"), project.path("feats/=1+1.npy")).unwrap();
    project.write("labels.csv", project.read("labels.csv").replace("s0,", "=1+1,"));
    for bag in ["slide", "patient"] {
        let run = |name: &str, flags: &str| {
            project.expect(0, &format!("{QUICK} --set bag={bag} --name {name} {flags}"));
            ["splits", "predictions"].map(|file| project.read(&format!("results/table4/{name}/{file}.csv")))
        };
        let dealt = "--set split.seed=5 --set split.repeats=3";
        let own = run("own", dealt);
        project.call(0, &format!("splits {OWN_COHORT} --set bag={bag} {dealt} --output {bag}"));
        assert_eq!(project.list(bag).len(), 3 * 12 + 1);
        assert!(run("csv", "--splits results/table4/own/splits.csv") == own);
        assert!(run("clam", &format!("--set split.files={bag}")) == own);
        assert!(run("default", "") != own);
    }
    assert!(project.call(2, &format!("splits {OWN_COHORT} --output slide")).1.contains("is not empty"));
    project.check(0, "--features feats --labels slide/dataset.csv", &["32 slides of 16 patients"]);
}

#[test]
fn splits_without_validation_slides_get_them_from_training() {
    let project = Project::with_cohort();
    let patients = |range: std::ops::Range<usize>| range.map(|patient| format!("p{patient}")).collect::<Vec<_>>();
    let split = |train, test| serde_json::json!({"train_patients": patients(train), "test_patients": patients(test)});
    project.write("splits.json", serde_json::json!({"splits": [split(0..12, 12..16), split(4..16, 0..4)]}).to_string());
    let sizes = ["| 1 train | 20 | 10 | 10 | 10 |", "| 1 val | 4 | 2 | 2 | 2 |", "| 1 test | 8 | 4 | 4 | 4 |"];
    project.check(0, &format!("{OWN_COHORT} --splits splits.json"), &sizes);
    project.write("centres.csv", project.read("labels.csv").replace("center", "fold"));
    project.check(0, &format!("{OWN_COHORT} --splits centres.csv"), &sizes);

    // One split, or a list, is a fixed test set.
    project.call(0, &format!("splits {OWN_COHORT} --set split.test.center=3 --output fixed"));
    project.write(
        "torchmil.csv",
        by_slide("bag_name,split", |slide| format!("s{slide},{}", if slide < 24 { "train" } else { "test" })),
    );
    project.write("list.txt", (24..32).map(|slide| format!("s{slide}\n")).collect::<String>());
    for file in ["torchmil.csv", "list.txt"] {
        assert_eq!(imported(&project, file), project.read("fixed/splits_0_bool.csv"));
        assert_eq!(project.list("out").len(), 3 * 5 + 1);
    }
}

#[test]
fn numbered_slides_match_their_float_form_if_only_one_fits() {
    let project = Project::with_cohort();
    for slide in 0..32 {
        std::fs::rename(
            project.path(&format!("feats/s{slide}.npy")),
            project.path(&format!("feats/{}.npy", 100 + slide)),
        )
        .unwrap();
    }
    project.write("labels.csv", by_slide("slide_id,label", |slide| format!("{},{}", 100 + slide, slide / 2 % 2)));
    project.write(
        "split.csv",
        ragged(",train,val,test", |slide| format!("{}{}", 100 + slide, [".0", ""][usize::from(slide < 20)]), ""),
    );
    assert!(imported(&project, "split.csv").ends_with("\n131,False,False,True\n"));
    project.write_bag("feats/0131.npy", 16, &[0.0; 16]);
    project.write("labels.csv", project.read("labels.csv") + "0131,0\n");
    project.check(2, &format!("{OWN_COHORT} --splits split.csv"), &["`131.0` fits more than one slide: 0131, 131"]);
}

#[test]
fn a_leak_is_refused_with_its_count_unless_it_is_allowed() {
    let project = Project::with_cohort();
    let split = |swap: [usize; 2]| {
        let swapped = |slide| swap.iter().position(|&one| one == slide).map_or(slide, |at| swap[1 - at]);
        project.write("split.csv", ragged(",train,val,test", |slide| format!("s{}", swapped(slide)), ""));
    };
    let (cohort, leak) =
        (format!("{OWN_COHORT} --splits split.csv"), "2 of 8 test slides have the same patient or features as a");
    split([20, 24]);
    project.check(2, &cohort, &[&format!("{leak} validation slide: s20, s25")]);
    split([0, 20]);
    project.check(0, &cohort, &["flattered by 2 validation slides"]);
    split([0, 24]);
    project.check(2, &cohort, &[&format!("{leak} training slide: s0, s25"), "allow=[leaks]"]);
    project.expect(2, &format!("{QUICK} --splits split.csv"));
    let (table, _) = project.expect(0, &format!("{QUICK} --splits split.csv --set allow=[leaks]"));
    assert!(table.contains(&format!("Leak, as allowed: {leak}")), "{table}");

    split([0, 0]);
    std::fs::copy(project.path("feats/s2.npy"), project.path("feats/s31.npy")).unwrap();
    project.check(2, &cohort, &[leak, "s2 = s31"]);
}

#[test]
fn a_faulty_split_is_named() {
    let project = Project::with_cohort();
    let labelled = |slide: usize| format!("s{slide},{}", usize::from(slide == 4) + slide / 2 % 2);
    for (status, file, expected) in [
        (2, ragged(",train,val,test", |slide| format!("x{slide}"), ""), "no training slide is in the cohort"),
        (2, by_slide("slide_id,split", |slide| format!("s{slide},holdout")), "line 2: `holdout` is no role"),
        (2, "train,val,test\ns0,s4,s8\ns2,,\n".into(), "no validation slide of class `tumor`"),
        (0, "train,val,test\ns0,s4,s8\ns2,s6,x\n".into(), "In none of the splits: 27 slides"),
        (0, ragged(",train,train_label,val,val_label,test,test_label", labelled, ","), "s4 (normal here, 1 there)"),
    ] {
        project.write("split.csv", file);
        project.check(status, &format!("{OWN_COHORT} --splits split.csv"), &[expected]);
    }
}

#[test]
fn numbered_patients_are_not_taken_for_numbered_slides() {
    let project = Project::with_cohort();
    for slide in 0..32 {
        std::fs::rename(project.path(&format!("feats/s{slide}.npy")), project.path(&format!("feats/{slide}.npy")))
            .unwrap();
    }
    project.write(
        "labels.csv",
        by_slide("slide_id,case_id,label", |slide| format!("{slide},{},{}", 31 - slide, slide % 2)),
    );
    project.write("split.csv", by_slide("case_id,partition", |patient| format!("{patient},{}", ROLES[role(patient)])));
    let fold = serde_json::json!({"train_patients": Vec::from_iter(0..24), "test_patients": Vec::from_iter(24..32)});
    project.write("splits.json", serde_json::json!({"splits": [fold]}).to_string());
    for file in ["split.csv", "splits.json"] {
        assert!(imported(&project, file).ends_with("\n6,False,False,True\n7,False,False,True\n"), "{file}");
    }
    project.write("out.csv", "case_id\n3\n");
    project.check(0, &format!("{OWN_COHORT} --set exclude=out.csv"), &["1 slide: 28"]);
    project.check(2, &format!("{OWN_COHORT} --set exclude=[3]"), &["both a slide and another slide's patient"]);
}

#[test]
fn a_test_set_beside_a_column_of_folds_makes_the_folds_validate() {
    let project = Project::with_cohort();
    let all = by_slide("image_id,mode,fold", |slide| {
        format!("s{slide},{},{}", if slide < 24 { "train" } else { "test" }, slide / 8)
    });
    project.write("one.csv", &all);
    project.write(
        "ilra/train.csv",
        all.lines().take(25).collect::<Vec<_>>().join("\n").replace(",train", "").replace(",mode", ""),
    );
    project.write(
        "ilra/test.csv",
        format!("image_id,mode\n{}", (24..32).map(|slide| format!("s{slide},test\n")).collect::<String>()),
    );
    for splits in ["one.csv", "ilra"] {
        project.check(
            0,
            &format!("{OWN_COHORT} --splits {splits}"),
            &["3 splits", "| 2 train | 16 |", "| 2 val | 8 |", "| 2 test | 8 |"],
        );
    }
    project.write("ilra/splits_2.csv", "");
    project.check(2, &format!("{OWN_COHORT} --splits ilra"), &["splits_2.csv"]);
}
