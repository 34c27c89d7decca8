//! Label tables as people save them, and how they are joined to features and folds.

use std::{fs, path::PathBuf};

use milbench_core::{
    problem::Result,
    spec::{CohortSpec, Document, LabelFiles},
};
use milbench_data::{Cohort, FeatureStore, Survey, count_patients};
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
        let spec = CohortSpec {
            features: self.path("features"),
            labels: Some(LabelFiles::One(self.path("labels.csv"))),
            ..spec
        };
        Survey::take(
            &spec,
            milbench_data::Purpose::Training,
            &FeatureStore::open(self.0.path().join("runs").as_path()).unwrap(),
            &|_| {},
        )
        .passed()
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
    let patients = count_patients(&cohort.slides);
    let slides: Vec<_> = cohort.slides.into_iter().map(|slide| (slide.id, slide.label, slide.features.bag)).collect();
    (cohort.task, slides, patients, cohort.folds)
}

fn notes(cohort: &Cohort) -> String {
    cohort.notes.iter().map(|note| note.render("note", true)).collect()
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
        format!("Patient, by site\n{clean}"),
        clean.replace("slide_id", "WSI").replace("label", "Diagnosis"),
        clean.replace("\ns", "\nC:\\slides\\S"),
        clean
            .lines()
            .zip(-1..)
            .map(|(line, index)| format!("{},{line}\n", if index < 0 { "".into() } else { index.to_string() }))
            .collect(),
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
    assert_eq!((cohort.slides.len(), cohort.unused.len()), (31, 1));
    assert!(notes(&cohort).contains("1 row: s0.v2") && notes(&cohort).contains("gone (line 34)"), "{}", notes(&cohort));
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
    assert_eq!((count_patients(&cohort.slides), cohort.slides[1].patient.as_str()), (16, "TCGA-05-4200"));
}

#[test]
fn a_faulty_table_is_refused_with_the_place() {
    let files = files();
    let test_site = "split: {test: {site: 7}}";
    for (table, yaml, expected) in [
        (String::new(), "", "the table is empty"),
        ("slide_id,label\n".into(), "", "no labelled slide"),
        (table().replace("label,site", "grade,stage"), "", "--set columns.label=NAME, from: grade, stage"),
        (table(), "columns: {label: lable}", "did you mean `label`?"),
        (table().split_once('\n').unwrap().1.replace('s', "x,s"), "", "without a header, columns are numbered from 1"),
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
        (
            table().replacen("tumor,6", "tumor,\"6", 1).replace("s30", "\ns30"),
            "",
            "line 28: a quote that is not closed",
        ),
        (table().replacen("s7.v2", "s77", 1), "", "1 labelled slide without a feature file: s77 (line 9)"),
        (table(), "split: {test: {site: [7, 8]}}", "asks for `8` in column `site`, but no row has it"),
        (table().replace("p15", "p1"), test_site, "2 of 4 test slides have the same patient or features"),
    ] {
        let message = files.load(&table, yaml).unwrap_err().to_string();
        assert!(message.contains(expected), "{expected}: {message}");
    }
    assert!(files.load(b"slide_id,label\ns\xe9,1", "").unwrap_err().to_string().contains("is not UTF-8"));
    let allowed = files.load(table().replace("p15", "p1"), &format!("{test_site}\nallow: [leaks]")).unwrap();
    assert!(notes(&allowed).contains("Leak, as allowed: 2 of 4 test slides"));
}

#[test]
fn two_files_for_one_slide_are_one_bag_or_an_error() {
    let files = files();
    let alone = essence(files.load(table(), "").unwrap());
    fs::create_dir(files.path("features/z")).unwrap();
    fs::copy(files.path("features/s0.v2.npy"), files.path("features/z/s0.v2.npy")).unwrap();
    assert_eq!(essence(files.load(table(), "").unwrap()), alone);
    fs::copy(files.path("features/s1.v2.npy"), files.path("features/z/s0.v2.npy")).unwrap();
    assert!(files.load(table(), "").unwrap_err().to_string().contains("more than one feature file for 1 slide"));
}

#[test]
fn a_table_without_a_header_gives_the_same_cohort() {
    let files = files();
    let rows: String = (0..33).rev().map(|slide| format!("s{slide}.v2,{}\n", ["case", "control"][slide % 2])).collect();
    let load = |table: &str, yaml: &str| essence(files.load(table, &format!("allow: [missing]\n{yaml}")).unwrap());
    let expected = load(&format!("slide_id,label\n{rows}"), "");
    let present = rows.split_once('\n').unwrap().1;
    for table in [
        present,
        &format!("0,1\n{rows}"),
        &format!("wsi,group\n{rows}"),
        &format!("Labels\n\n{present}"),
        &present.replace('\n', ",x\n"),
    ] {
        assert_eq!(load(table, ""), expected, "{table}");
    }
    assert_eq!(load(&present.replace(".v2,", ".v2;x;"), "columns: {label: 3}"), expected);
    let first_is_missing = files.load(rows.replace("case", "0").replace("control", "1"), "").unwrap_err();
    assert!(first_is_missing.to_string().contains("s32.v2 (line 1)"));
}

#[test]
fn ids_that_look_like_numbers_stay_text() {
    let files =
        Files::new((0..16).map(|slide| format!("{slide:03}")).chain(["1e3".into(), "1.10".into(), "1.1".into()]));
    let rows: String = (0..16).map(|slide| format!("{slide:03},{}\n", slide % 2)).collect();
    let cohort = files.load(format!("{}1e3,0\n1.10,1\n1.1,0", rows.replace("007,", "7.0,")), "").unwrap();
    let ids: Vec<&str> = cohort.slides.iter().map(|slide| slide.id.as_str()).collect();
    assert_eq!((ids[7], &ids[16..]), ("007", &["1.1", "1.10", "1e3"][..]));
    fs::copy(files.path("features/1e3.npy"), files.path("features/07.npy")).unwrap();
    assert!(
        files
            .load(rows.replace("007,", "7.0,"), "")
            .unwrap_err()
            .to_string()
            .contains("fits more than one slide: 007, 07")
    );
}

fn barcode(slide: usize) -> String {
    format!("TCGA-{:02}-42{:02}-{}1Z-00-DX{}", slide / 4, slide / 2, usize::from(slide == 5), [1, 10][slide % 2])
}

#[test]
fn a_row_for_each_patient_labels_all_their_slides() {
    let files =
        Files::new((0..32).map(|slide| format!("{}.90f67fdf-dff9-46ca-af71-0978d7c221{slide:02}", barcode(slide))));
    let rows =
        |id: fn(usize) -> String| (0..32).map(|slide| format!("{},{}\n", id(slide), slide / 2 % 2)).collect::<String>();
    let expected = essence(files.load(format!("slide_id,label\n{}", rows(barcode)), "").unwrap());
    let patients = rows(|slide| barcode(slide)[..12].to_owned());
    for header in ["", "PATIENT,isMSIH\n"] {
        let cohort = files.load(format!("{header}{patients}"), "").unwrap();
        assert!(notes(&cohort).contains("1 slide of normal tissue"), "{}", notes(&cohort));
        assert_eq!(essence(cohort), expected);
    }

    // CLAM's users often copy the slide into `case_id`.
    let copied = files
        .load(format!("case_id,slide_id,label\n{}", rows(|slide| format!("{0},{0}", barcode(slide)))), "")
        .unwrap();
    assert!(copied.slides.chunks(2).all(|pair| never_parts(&copied, &pair[0].id, &pair[1].id)));
    let by_site = files.load(&patients, "split: {group: site}").unwrap();
    assert!(by_site.slides.chunks(4).all(|site| never_parts(&by_site, &site[0].id, &site[3].id)));
}

#[test]
fn slides_in_folders_are_told_apart_by_their_paths() {
    let files = files();
    for slide in 0..32 {
        let path = files.path(&format!("features/p{}/{}.npy", slide / 2, ["left", "right"][slide % 2]));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::rename(files.path(&format!("features/s{slide}.v2.npy")), path).unwrap();
    }
    let patients: String = (0..16).map(|patient| format!("p{patient},{}\n", patient % 2)).collect();
    let cohort = files.load(format!("patient,label\n{patients}"), "").unwrap();
    assert_eq!((cohort.slides.len(), cohort.slides[1].id.as_str()), (32, "p0/right"));
    let paths: String = (0..16).map(|p| format!("p{p},p{p}/left.h5,{0}\np{p},p{p}/right.h5,{0}\n", p % 2)).collect();
    assert_eq!(essence(files.load(format!("PATIENT,FILENAME,label\n{paths}"), "").unwrap()), essence(cohort));
}

#[test]
fn a_patients_slides_can_form_one_bag() {
    let files = files();
    let (slides, patients) =
        (files.load(table(), "").unwrap().slides, files.load(table(), "bag: patient").unwrap().slides);
    let values = |slide: &milbench_data::Slide| slide.features.bag.map().unwrap().values().to_vec();
    assert_eq!((patients.len(), patients[0].id.as_str()), (16, "p0"));
    assert_eq!(values(&patients[0]), [values(&slides[0]), values(&slides[1])].concat());
    let mixed = files.load(table().replacen("tumor", "normal", 1), "bag: patient").unwrap_err();
    assert!(mixed.to_string().contains("1 patient with slides of different classes: p1"));
}

#[test]
fn slides_and_patients_can_be_excluded() {
    let cohort =
        files().load(format!("{}gone,p99,tumor,0\n", table()), "exclude: [s0.v2.svs, p15, gone, typo]").unwrap();
    assert_eq!((cohort.slides.len(), cohort.unused.len()), (29, 0));
    assert!(
        notes(&cohort).contains("4 slides: gone, s0.v2, s30.v2, s31.v2")
            && notes(&cohort).contains("not in the cohort: typo")
    );
}

#[test]
fn a_site_that_gives_the_label_away_is_reported() {
    let files = files();
    let row = |slide: usize| format!("s{slide}.v2,{},{}\n", slide % 2, slide % 4);
    let confounded = format!("slide_id,label,site\n{}", (0..32).map(row).collect::<String>());
    let said = notes(&files.load(confounded, "").unwrap());
    assert!(
        said.contains("each of the 4 sites has one class")
            && said.contains("AUC of 1.000")
            && said.contains("`split.group: site`"),
        "{said}"
    );
    let said = notes(&files.load(table(), "split: {group: site}").unwrap());
    assert!(said.contains("AUC of 0.500") && !said.contains("determines") && !said.contains("hint"), "{said}");
}

#[test]
fn numbers_do_not_stand_in_for_each_other() {
    let files = Files::new((0..32).map(|slide| slide.to_string()));
    let counted: String = (0..32).map(|row| format!("{row},{},{}\n", 31 - row, row % 2)).collect();
    let refusal = files.load(format!("id,wsi,label\n{counted}"), "").unwrap_err().to_string();
    assert!(refusal.contains("both `id` and `wsi` could be the slides"), "{refusal}");
    assert_eq!(files.load(format!(",wsi,label\n{counted}"), "").unwrap().slides[0].label, 1);

    for slide in 0..32 {
        fs::create_dir_all(files.path(&format!("features/{}", slide / 2))).unwrap();
        fs::rename(
            files.path(&format!("features/{slide}.npy")),
            files.path(&format!("features/{}/{slide}.npy", slide / 2)),
        )
        .unwrap();
    }
    let patients: String = (0..16).map(|patient| format!("{patient},{}\n", patient % 2)).collect();
    let slides = files.load(format!("patient,label\n{patients}"), "").unwrap().slides;
    assert!(
        slides.len() == 32
            && slides.iter().all(|slide| slide.patient == (slide.id.parse::<u32>().unwrap() / 2).to_string())
    );
    let paths: String = (0..32).map(|slide| format!("{}/{slide}.npy,{}\n", slide / 2, slide % 2)).collect();
    let elsewhere = files.load(paths.replace("3/7.npy", "4/7.npy"), "").unwrap_err().to_string();
    assert!(elsewhere.contains("without a feature file: 4/7"), "{elsewhere}");
}

#[test]
fn patients_are_the_widest_grouping_that_the_table_or_the_names_give() {
    let rows = |patient: fn(usize) -> usize| {
        let rows: String =
            (0..32).map(|slide| format!("s{slide}.v2,c{},p{},{}\n", slide / 2, patient(slide), slide % 2)).collect();
        format!("slide_id,case_id,patient_id,label\n{rows}")
    };
    assert_eq!(count_patients(&files().load(rows(|slide| slide / 4), "").unwrap().slides), 8);
    assert!(
        files().load(rows(|slide| slide / 3), "").unwrap_err().to_string().contains("group the slides differently")
    );

    let node = |slide: usize| format!("patient_{:03}_node_{}", slide / 2, slide % 2);
    let table: String = (0..32).map(|slide| format!("{}.tif,{}\n", node(slide), slide % 2)).collect();
    assert_eq!(
        count_patients(&Files::new((0..32).map(node)).load(format!("patient,stage\n{table}"), "").unwrap().slides),
        16
    );
}
