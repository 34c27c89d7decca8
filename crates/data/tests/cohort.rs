//! Label tables as people save them, and how they are joined to features and folds.

use std::{fs, path::PathBuf};

use milbench_core::{
    problem::Result,
    spec::{CohortSpec, Document},
};
use milbench_data::{Cohort, FeatureStore};
use tempfile::TempDir;

struct Files(TempDir);

impl Files {
    /// A different bag for each id.
    fn new(ids: impl IntoIterator<Item = String>) -> Self {
        let files = Self(tempfile::tempdir().unwrap());
        fs::create_dir(files.path("features")).unwrap();
        let bag = fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/good/f4.npy")).unwrap();
        for (index, id) in ids.into_iter().enumerate() {
            let bytes = [&bag[..bag.len() - 4], &(index as f32).to_le_bytes()].concat();
            fs::write(files.path(&format!("features/{id}.npy")), bytes).unwrap();
        }
        files
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn load(&self, table: impl AsRef<[u8]>, yaml: &str) -> Result<Cohort> {
        fs::write(self.path("labels.csv"), table).unwrap();
        let spec = CohortSpec::load(&Document::new("cohort".into(), format!("features: f\nlabels: l\n{yaml}"))?, &[])?;
        let spec = CohortSpec { features: self.path("features"), labels: self.path("labels.csv"), ..spec };
        Cohort::load(&spec, &FeatureStore::open(self.0.path()).unwrap(), &|_| {})
    }
}

fn files() -> Files {
    Files::new((0..32).map(|slide| format!("s{slide}.v2")))
}

/// Sixteen patients with two slides each, at eight sites.
fn table() -> String {
    let row =
        |slide: usize| format!("s{slide}.v2,p{},{},{}\n", slide / 2, ["normal", "tumor"][slide / 2 % 2], slide / 4);
    format!("slide_id,case_id,label,site\n{}", (0..32).map(row).collect::<String>())
}

fn essence(cohort: Cohort) -> impl PartialEq + std::fmt::Debug {
    let slides: Vec<_> = cohort.slides.into_iter().map(|slide| (slide.id, slide.label, slide.bag)).collect();
    (cohort.task, slides, cohort.patients, cohort.folds)
}

fn never_parts(cohort: &Cohort, a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(|id| cohort.slides.iter().position(|slide| slide.id == id).unwrap());
    cohort
        .folds
        .iter()
        .flat_map(|fold| [&fold.train, &fold.val, &fold.test])
        .all(|role| role.contains(&a) == role.contains(&b))
}

#[test]
fn a_table_gives_the_same_cohort_however_it_was_saved() {
    let (files, clean) = (files(), table());
    let expected = essence(files.load(&clean, "").unwrap());
    let (header, rows) = clean.split_once('\n').unwrap();
    let texts = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        clean.replace(',', ";"),
        clean.replace(',', "\t"),
        clean.replace(',', " , "),
        clean.replace('\n', ",,\n\n,,,\n"),
        format!("Lung cohort, final\n\nexported today\n{clean}"),
        format!("Slide ID,Patient,LABEL,site\n{rows}"),
        format!("{header}\n{}", rows.lines().rev().collect::<Vec<_>>().join("\n")),
        format!("{clean}{clean}"),
        clean.replace(".v2", ".v2.SVS"),
        clean.replacen("tumor", "\"Tumor \"", 3).replacen("p4", "P4", 1),
        format!("{clean}s90,p90,NA,0\ns91,p91,,0\n"),
    ];
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(essence(files.load(&bytes, "").unwrap()), expected, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn classes_are_ordered_merged_and_named() {
    let files = files();
    let classes = |table: String, yaml| files.load(table, yaml).unwrap().task.classes;
    assert_eq!(
        classes(table().replace("normal", "10").replacen("tumor", "9.0", 5).replace("tumor", "9"), ""),
        ["9", "10"]
    );
    assert_eq!(classes(table().replace("normal", "0.000e+00").replace("tumor", "1.000e+00"), ""), ["0", "1"]);
    assert_eq!(
        classes(table().replacen("normal", "be\u{301}nin", 1).replace("normal", "bénin"), ""),
        ["bénin", "tumor"]
    );
    assert_eq!(classes(table(), "positive: Normal"), ["tumor", "normal"]);
    assert_eq!(classes(table().replacen("tumor", "itc", 2), "classes: {yes: tumor, no: [normal, itc]}"), ["yes", "no"]);
    assert_eq!(classes(table().replace("normal", "-").replace("tumor", "+"), ""), ["+", "-"]);
}

#[test]
fn rows_that_are_left_out_are_named() {
    let table = format!("{}gone,p99,tumor,0\n", table().replacen("normal", "", 1));
    let cohort = files().load(table, "allow: [missing]").unwrap();
    assert_eq!((cohort.slides.len(), cohort.unused_files), (31, 1));
    assert!(
        cohort.notes[0].contains("1 row (s0.v2)") && cohort.notes[1].contains("gone (line 34)"),
        "{:?}",
        cohort.notes
    );
}

#[test]
fn patients_sites_and_identical_bags_stay_together() {
    let files = files();
    let by_patient = files.load(table(), "").unwrap();
    assert!((0..16).all(|patient| never_parts(
        &by_patient,
        &format!("s{}.v2", 2 * patient),
        &format!("s{}.v2", 2 * patient + 1)
    )));
    assert!(!never_parts(&by_patient, "s0.v2", "s2.v2") && !never_parts(&by_patient, "s0.v2", "s31.v2"));
    assert!(never_parts(&files.load(table(), "split: {group: site}").unwrap(), "s0.v2", "s2.v2"));
    fs::copy(files.path("features/s0.v2.npy"), files.path("features/s31.v2.npy")).unwrap();
    assert!(never_parts(&files.load(table(), "").unwrap(), "s1.v2", "s30.v2"));
}

#[test]
fn tcga_barcodes_give_the_patient_when_no_column_does() {
    let id = |slide: usize| format!("TCGA-05-42{:02}-01Z-00-DX{}", slide / 2, slide % 2 + 1);
    let rows: String = (0..32).map(|slide| format!("{},{}\n", id(slide), slide / 2 % 2)).collect();
    let cohort = Files::new((0..32).map(id)).load(format!("slide_id,label\n{rows}"), "").unwrap();
    assert_eq!((cohort.patients, cohort.slides[1].patient.as_str()), (16, "TCGA-05-4200"));
}

#[test]
fn a_faulty_table_is_refused_with_the_place() {
    let files = files();
    let test_site = "split: {test: {site: 7}}";
    for (table, yaml, expected) in [
        (String::new(), "", "the table is empty"),
        ("slide_id,label\n".into(), "", "no labelled slide"),
        (table().replace("label", "lable"), "", "did you mean `lable`?"),
        (table().replace("site", "label"), "", "two columns are called `label`"),
        (table().replace("tumor", "normal"), "", "only the class `normal`"),
        (table().replacen("tumor", "tumour", 1), "", "class `tumour` has 1 patient, too few for 4 folds"),
        (
            table().replacen("tumor", "itc", 1),
            "classes: {a: normal, b: tumor}",
            "line 4: `classes` does not cover the label `itc`",
        ),
        (
            format!("{}\n\ns3.v2,p1,normal,0\n", table()).replace('\n', "\r\n"),
            "",
            "line 36: slide `s3.v2` contradicts its row on line 5",
        ),
        (table().replacen("p1,", ",", 1), "", "line 4: slide `s2.v2` has no patient"),
        (table().replacen("p1,", "Doe, J,", 1), "", "line 4: 5 cells under 4 headers"),
        (table().replacen("tumor,6", "tumor,\"6", 1), "", "line 28: a quote that is not closed"),
        (table().replacen("s7.v2", "s77", 1), "", "1 labelled slide without a feature file: s77 (line 9)"),
        (table(), "split: {test: {site: [7, 8]}}", "asks for `8` in column `site`, but no row has it"),
        (table().replace("p15", "p1"), test_site, "2 test slides with the same patient or features"),
    ] {
        let message = files.load(&table, yaml).unwrap_err().to_string();
        assert!(message.contains(expected), "{expected}: {message}");
    }
    assert!(files.load(b"slide_id,label\ns\xe9,1", "").unwrap_err().to_string().contains("is not UTF-8"));
    let allowed = files.load(table().replace("p15", "p1"), &format!("{test_site}\nallow: [leaks]")).unwrap();
    assert!(allowed.notes[0].starts_with("Leak, as allowed: 2 test slides"));
}

#[test]
fn two_files_for_one_slide_are_refused() {
    let files = files();
    fs::create_dir(files.path("features/old")).unwrap();
    fs::copy(files.path("features/s1.v2.npy"), files.path("features/old/s0.v2.npy")).unwrap();
    assert!(files.load(table(), "").unwrap_err().to_string().contains("more than one feature file for 1 slide"));
}
