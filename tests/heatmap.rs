//! `milbench heatmap` and Figure 7, on synthetic bags whose lesion is known.

mod common;

use common::{slides::slide, *};
use milbench_core::random::Key;
use milbench_data::{Attribute, FeatureFile};
use rand::RngExt;

const HEATMAP: &str = "heatmap results/mine/lung --method abmil";
/// The slide is 768 × 512 pixels of 0.5 µm, and its lesion lies from here to there.
const LESION: [[f64; 2]; 2] = [[512.0, 128.0], [640.0, 256.0]];
const DIM: usize = 8;
const SQUARE: &str = "[[512,128],[640,128],[640,256],[512,256],[512,128]]";

/// Top left corners, and features that are higher in the lesion.
fn bag(side: usize, step: usize, has_lesion: bool, seed: u64) -> (Vec<[f64; 2]>, Vec<f32>) {
    let corners =
        (0..=512 - side).step_by(step).flat_map(|y| (0..=768 - side).step_by(step).map(move |x| [x as f64, y as f64]));
    let (corners, mut rng) = (Vec::from_iter(corners), Key::new(seed).rng());
    let is_inside = |corner: &[f64; 2]| {
        (0..2).all(|axis| corner[axis] >= LESION[0][axis] && corner[axis] + side as f64 <= LESION[1][axis])
    };
    // Slides differ more than their lesions move their means, so that a model has to attend.
    let level = rng.random::<f32>();
    let row = |corner| {
        [f32::from(has_lesion && is_inside(corner)) * 3.0 + level; DIM]
            .map(|signal| signal + 0.05 * rng.random::<f32>())
    };
    let values = corners.iter().flat_map(row).collect();
    (corners, values)
}

fn write_h5(
    project: &Project,
    name: &str,
    (corners, values): &(Vec<[f64; 2]>, Vec<f32>),
    attributes: &[(&'static str, i64)],
) {
    let attributes = attributes.iter().map(|&(name, value)| (name, Attribute::Whole(value))).collect();
    let file = FeatureFile::create(&project.path(name), corners, DIM, [Vec::new(), attributes]).unwrap();
    file.write(0, values).unwrap();
    file.finish().unwrap();
}

/// Odd slides have the lesion, and the last four are a fixed test set if `split` says so.
fn project(methods: &str, cohort: &str) -> Project {
    let (project, mut labels) = (Project::empty(), String::from("slide_id,case_id,label,part\n"));
    for slide in 0..24 {
        write_h5(
            &project,
            &format!("feats/s{slide}.h5"),
            &bag(64, 64, slide % 2 == 1, slide),
            &[("patch_size_level0", 64)],
        );
        labels += &format!(
            "s{slide},p{}-{},{},{}\n",
            slide / 4,
            slide % 2,
            ["normal", "tumor"][slide as usize % 2],
            slide / 20
        );
    }
    project.write("labels.csv", labels);
    project.write(
        "mine.yaml",
        format!("dataset: {{name: lung, features: feats, labels: labels.csv, {cohort}}}\nmethods: [{methods}]"),
    );
    project.expect(0, "mine.yaml");
    project
}

const ABMIL: &str = "{model: abmil, train: {epochs: 50, lr: 0.003}}";

fn image() -> Vec<u8> {
    slide([768, 512], Some(0.5), &[1, 4], |_, _| [240, 200, 220])
}

fn geojson(geometry: &str, properties: &str) -> String {
    format!(r#"{{"type":"Feature","geometry":{geometry},"properties":{{{properties}}}}}"#)
}

fn polygon(rings: &str) -> String {
    format!(r#"{{"type":"Polygon","coordinates":[{rings}]}}"#)
}

#[test]
fn the_hot_spot_lands_on_the_lesion_in_every_convention() {
    let project = project(ABMIL, "");
    let moved = |(corners, values): (Vec<[f64; 2]>, Vec<f32>), change: fn(f64) -> f64| {
        (corners.iter().map(|corner| corner.map(change)).collect(), values)
    };
    write_h5(&project, "new/trident.h5", &bag(64, 64, true, 50), &[("patch_size_level0", 64), ("patch_size", 64)]);
    write_h5(&project, "new/trident40.h5", &bag(128, 128, true, 51), &[("patch_size_level0", 128), ("patch_size", 64)]);
    write_h5(&project, "new/overlapping.h5", &bag(64, 32, true, 52), &[("patch_size_level0", 64)]);
    write_h5(&project, "new/clam.h5", &bag(64, 64, true, 53), &[]);
    write_h5(&project, "new/stamp.h5", &moved(bag(64, 64, true, 54), |pixels| pixels / 2.0), &[("tile_size_um", 32)]);
    let (centres, values): (Vec<_>, _) = moved(bag(64, 64, true, 55), |corner| corner + 32.0);
    project.write_bag("new/slideflow.npy", DIM, &values);
    project.write_bag(
        "new/slideflow.index.npy",
        2,
        &Vec::from_iter(centres.as_flattened().iter().map(|&place| place as f32)),
    );
    let names = project
        .list("new")
        .into_iter()
        .filter(|name| !name.contains("index"))
        .map(|name| name.split('.').next().unwrap().to_owned());
    let names = Vec::from_iter(names);
    for name in &names {
        project.write(&format!("slides/{name}.svs"), image());
        project.write(&format!("outlines/{name}.geojson"), geojson(&polygon(SQUARE), ""));
    }

    for (output, flags) in [("over", "--slides slides"), ("blank", "--mpp 0.5")] {
        project.on_slides(0, &format!("{HEATMAP} --features new --output {output} {flags}"));
        for name in &names {
            let picture = project.png(&format!("{output}/{name}.png"));
            let side = number(&project.table(&format!("{output}/{name}.csv"))[0], "size");
            let scale = picture.size[0] as f64 / if output == "over" { 768.0 } else { 768.0 + side };
            // Over the slide the coldest colour is near white, and the blank canvas is grey.
            let hot = (0..picture.pixels.len())
                .filter(|&at| picture.pixels[at][0] < 150)
                .map(|at| [at % picture.size[0], at / picture.size[0]]);
            let hot = Vec::from_iter(hot);
            for axis in 0..2 {
                let middle = hot.iter().map(|at| at[axis] as f64 + 0.5).sum::<f64>() / hot.len() as f64 / scale;
                assert!((middle - LESION[0][axis] - 64.0).abs() < 4.0, "{output}/{name}: {middle}");
            }
        }
    }
    let (text, _) =
        project.on_slides(0, &format!("{HEATMAP} --features new --output over --slides slides --annotations outlines"));
    assert!(text.contains("Patch-level AUC"), "{text}");
    for row in project.table("over/heatmaps.csv").iter().filter(|row| row["slide_id"] != "overlapping") {
        let tiles = if row["slide_id"] == "trident40" { "1" } else { "4" };
        assert_eq!([&row["patch_auc"], &row["lesion_patches"], &row["role"]], ["1", tiles, "unseen"], "{row:?}");
    }
    let tiles: serde_json::Value = serde_json::from_str(&project.read("over/stamp.geojson")).unwrap();
    assert_eq!(
        tiles["features"][1]["geometry"]["coordinates"],
        serde_json::json!([[[64, 0], [128, 0], [128, 64], [64, 64], [64, 0]]])
    );
    assert!(
        (tiles["features"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tile| tile["properties"]["measurements"]["score"].as_f64().unwrap())
            .sum::<f64>()
            - 1.0)
            .abs()
            < 1e-5
    );
    assert_eq!(project.list("over/top").len(), 6);

    write_h5(&project, "half/clam.h5", &bag(64, 64, true, 53), &[("level0_width", 384), ("level0_height", 256)]);
    let (_, log) = project.on_slides(1, &format!("{HEATMAP} --features half --output half-maps --slides slides"));
    assert!(log.contains("from a slide of 384 × 256 pixels"), "{log}");

    // Nothing is invented where the resolution or the coordinates are unknown.
    project.write_bag("new/plain.npy", DIM, &bag(64, 64, true, 56).1);
    let (_, log) = project.on_slides(0, &format!("{HEATMAP} --features new --output over"));
    assert!(
        log.contains("no resolution from the slide or --mpp") && !project.path("over/stamp.geojson").exists(),
        "{log}"
    );
    assert!(project.read("over/plain.csv").starts_with("row,score\n0,") && !project.path("over/plain.png").exists());
}

#[test]
fn outlines_are_read_from_asap_and_qupath_with_their_cut_outs() {
    let project = project(ABMIL, "");
    let asap = |group: &str, points: &[(&str, &str)]| {
        let points = points
            .iter()
            .enumerate()
            .rev()
            .map(|(order, (x, y))| format!(r#"<Coordinate Order="{order}" X="{x}" Y="{y}"/>"#));
        format!(
            r#"<Annotation Type="Polygon" PartOfGroup="{group}"><Coordinates>{}</Coordinates></Annotation>"#,
            String::from_iter(points)
        )
    };
    let (outer, inner) = (
        [("0", "0"), ("256,5", "0"), ("256.5", "192"), ("0", "192")],
        [("64", "64"), ("192", "64"), ("192", "128"), ("64", "128")],
    );
    let xml = |body: String| {
        format!(
            "\u{feff}<?xml version=\"1.0\"?>\r\n<ASAP_Annotations><Annotations>{body}</Annotations></ASAP_Annotations>"
        )
    };
    let (big, hole) = ("[[0,0],[256,0],[256,192],[0,192]]", "[[64,64],[192,64],[192,128],[64,128]]");
    let class = |name: &str| format!(r#""objectType":"annotation","classification":{{"name":"{name}"}}"#);
    let several = format!(r#"{{"type":"MultiPolygon","coordinates":[[{big},{hole}],[{SQUARE}]]}}"#);
    let others = [
        geojson(&polygon(big), &class("Tumor")),
        geojson(&polygon(SQUARE), &class("Stroma")),
        geojson(&polygon(SQUARE), r#""objectType":"cell""#),
    ];
    // A bow tie, whose two halves wind in opposite ways.
    let crossed = polygon("[[0,0],[256,250],[256,0],[0,250]]");
    let files = [
        ("s1.xml", xml(asap("_2", &inner) + &asap("_0", &outer)), "10"),
        ("s3.xml", xml(asap("metastases", &outer) + &asap("normal", &inner)), "10"),
        ("s5.geojson", format!("[{}]", geojson(&several, &class("Tumor"))), "14"),
        ("s7.svs.json", format!(r#"{{"type":"FeatureCollection","features":[{}]}}"#, others.join(",")), "12"),
        ("s9.geojson", geojson(&crossed, ""), "8"),
        ("s11.xml", xml(asap("G4", &outer)), ""),
        ("s15.xml", xml(asap("Tumor", &inner) + &asap("Normal", &outer)), "2"),
        ("s17.xml", xml(asap("Tumor", &inner) + &asap("Tumor-free margin", &outer) + &asap("None", &outer)), "2"),
        ("s19.geojson", geojson(&polygon("[[1,1],[9,1],[9,9]]"), ""), "0"),
    ];
    files.iter().for_each(|(name, text, _)| project.write(&format!("outlines/{name}"), text));
    project.write("outlines/s13.xml", "<ASAP_Annotations><Annotations>");
    let command = format!("{HEATMAP} --annotations outlines --output maps");
    let (_, log) = project.on_slides(1, &command);
    for said in [
        "`G4` are not taken for lesions, unless --lesion names it: s11",
        "without a class are not taken for lesions: s17",
        "no patch-level AUC: s19",
        "No outlines in",
        "s13.xml: is not valid XML",
        "`Stroma` are not taken for lesions",
        "Wrote 23 slides",
    ] {
        assert!(log.contains(said), "no `{said}` in {log}");
    }
    for (name, _, tiles) in files {
        let found = project
            .table("maps/heatmaps.csv")
            .into_iter()
            .find(|row| name.starts_with(&format!("{}.", row["slide_id"])));
        assert_eq!(found.unwrap()["lesion_patches"], tiles, "{name}");
    }
    let drawn = project.png("maps/s1.png").pixels;
    assert!(drawn.contains(&[0, 200, 60]) && drawn.contains(&[240, 150, 0]));
    project.on_slides(0, &format!("{command} --slide s11.svs --lesion g4"));
    let maps = project.table("maps/heatmaps.csv");
    assert!(maps[0]["lesion_patches"] == "12" && maps.len() == 23);
}

#[test]
fn every_model_is_mapped_by_a_fold_that_did_not_train_on_the_slide() {
    let project = project(
        "{name: '{model}', grid: {model: [mean, max, abmil, dsmil, transmil, ilra, slot-mil, dtfd]}, train: {epochs: 1}}",
        "split: {folds: 2, test: {part: 1}}",
    );
    let (splits, predictions) =
        (project.table("results/mine/lung/splits.csv"), project.table("results/mine/lung/predictions.csv"));
    for row in project.table("results/mine/lung/summary.csv") {
        let method = &row["method"];
        project.on_slides(
            0,
            &format!("heatmap results/mine/lung --method {method} --slide s21 --slide s0 --slide s5 --output maps"),
        );
        let maps = project.table("maps/heatmaps.csv");
        for (map, role) in maps.iter().zip(["test", "val", "val"]) {
            assert!(splits.iter().any(|row| [&row["fold"], &row["slide_id"], &row["role"]] == [&map["fold"], &map["slide_id"], role]), "{map:?}");
        }
        let tested = predictions
            .iter()
            .find(|row| [&row["method"], &row["slide_id"], &row["fold"]] == [method, "s21", "0"])
            .unwrap();
        assert!((number(tested, "p_tumor") - number(&maps[0], "p_tumor")).abs() < 1e-6, "{method}");
        let tiles = project.table("maps/s21.csv");
        assert!(
            tiles.len() == 96 && (tiles.iter().map(|tile| number(tile, "score")).sum::<f64>() - 1.0).abs() < 1e-5,
            "{method}"
        );
        assert_eq!(project.path("maps/slots/s21.png").exists(), method == "slot-mil");
        for tile in tiles.iter().filter(|_| method == "slot-mil") {
            assert!(
                ((0..16).map(|slot| number(tile, &format!("slot_{slot}"))).sum::<f64>() / 16.0 - number(tile, "score"))
                    .abs()
                    < 1e-6
            );
        }
    }
    let trained = &splits.iter().find(|row| row["role"] == "train").unwrap()["slide_id"];
    assert!(
        project
            .on_slides(2, &format!("{HEATMAP} --slide {trained} --fold 0 --output maps"))
            .1
            .contains("that fold trained on")
    );
    assert!(project.on_slides(2, &format!("{HEATMAP} --output feats")).1.contains("is not empty"));
    project.write("slides/s20.svs", slide([300, 300], None, &[1], |_, _| [200; 3]));
    assert!(
        project
            .on_slides(1, &format!("{HEATMAP} --slides slides --output maps"))
            .1
            .contains("s20: its tiles reach beyond its image")
    );
}

#[test]
fn a_patients_bag_is_drawn_slide_by_slide() {
    let project = project("{model: abmil, train: {epochs: 1}}", "bag: patient, split: {folds: 2}");
    project.on_slides(0, &format!("{HEATMAP} --slide s1 --slide s3 --output maps"));
    let scores = ["s1", "s3"].map(|name| project.table(&format!("maps/{name}.csv"))).concat();
    assert!(scores.len() == 192 && (scores.iter().map(|tile| number(tile, "score")).sum::<f64>() - 1.0).abs() < 1e-5);
}

#[test]
fn figure7_runs_on_bundled_bags_and_refuses_a_cohort_without_coordinates() {
    let project = Project::empty();
    let (table, _) = project.expect(0, "figure7 --set train.epochs=1 --name t");
    assert!(table.contains("Synthetic bags"), "{table}");
    let maps = project.table("plots/figure7/t/heatmaps.csv");
    assert!(maps.len() == 6 && maps.iter().all(|map| map["role"] == "test" && number(map, "lesion_patches") > 0.0));
    assert_eq!(project.read("plots/figure7/t/heatmaps.svg").matches("<image").count(), 9);
    project.call(0, "report results/figure7/t");
    assert!(
        project.list("plots/figure7/t").len() == 4
            && project.read("results/figure7/t/report.html").contains("The figure heatmaps")
    );
    assert!(project.expect(2, "figure7 --dataset ucsb-breast").1.contains("needs coordinates"));
}
