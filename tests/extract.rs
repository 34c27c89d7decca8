//! `milbench extract`, on made-up slides. `shared.rs` has the real ones, and the ResNets against timm.

mod common;

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use common::{slides::slide, *};

/// Each colour's mean in each quarter of a tile, from 0 to 1.
const EXTRACT: &str = "extract slides --encoder quarters.pt --mean 0,0,0 --std 1,1,1 --tile 32 --output feats";
const PINK: [u8; 3] = [220, 130, 190];

fn project() -> Project {
    let project = Project::empty();
    project.write("quarters.pt", include_bytes!("fixtures/quarters.pt"));
    project
}

fn pink() -> Vec<u8> {
    slide([128, 96], Some(0.5), &[1], |_, _| PINK)
}

#[test]
fn tiles_cover_the_same_micrometres_whatever_the_scanner() {
    let project = project();
    // Red counts micrometres across, and green down.
    let scanners = [
        ("20x", 0.5, &[1][..], 32.0),
        ("40x", 0.25, &[1, 4], 64.0),
        ("level", 0.243, &[1, 2], 64.0),
        ("odd", 0.226, &[1, 2], 70.0),
    ];
    for (name, mpp, levels, _) in scanners {
        let size = [300.0, 100.0].map(|micrometres: f64| (micrometres / mpp) as usize / 4 * 4);
        project.write(
            &format!("slides/{name}.svs"),
            slide(size, Some(mpp), levels, |x, y| [(x as f64 * mpp * 0.8) as u8, (y as f64 * mpp) as u8, 9]),
        );
    }
    project.on_slides(0, &format!("{EXTRACT} --tissue none --batch 7"));
    for (name, mpp, _, side) in scanners {
        let (tiles, rows) = project.features(&format!("feats/{name}.h5"));
        assert_eq!(tiles.geometry.size, Some(side), "{name}");
        let size = [300.0, 100.0].map(|micrometres: f64| ((micrometres / mpp) as usize / 4 * 4) as f64);
        assert_eq!(
            rows.len() as f64,
            size.iter().map(|extent| (extent / side - 0.1).ceil()).product::<f64>(),
            "{name}"
        );
        let is_whole = |([x, y], _): &([f64; 2], _)| x + side <= size[0] && y + side <= size[1];
        for ([x, y], row) in tiles.positions.into_iter().zip(rows).filter(is_whole) {
            let expected = [
                0.8 * mpp * (x + side / 4.0),
                0.8 * mpp * (x + 0.75 * side),
                mpp * (y + side / 4.0),
                mpp * (y + 0.75 * side),
                9.5,
            ];
            let found = [0, 1, 4, 6, 8].map(|feature| 255.0 * f64::from(row[feature]) + 0.5);
            assert!(
                found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1.0),
                "{name} at {x}, {y}: {found:?} against {expected:?}"
            );
        }
    }
}

#[test]
fn tissue_is_told_from_tinted_glass_and_from_black_padding() {
    let project = project();
    let colour = |x, y| match (x / 32, y / 32) {
        (2..=4, 1..=2) => PINK,
        (7.., _) => [2, 0, 3],
        _ => [238, 224, 240],
    };
    project.write("slides/a.svs", slide([320, 128], Some(0.5), &[1], colour));
    project.on_slides(0, EXTRACT);
    let expected = [32.0, 64.0].map(|y| [64.0, 96.0, 128.0].map(|x| [x, y]));
    assert_eq!(project.features("feats/a.h5").0.positions, expected.concat());
    let mask = project.png("feats/masks/a.png");
    assert!(mask.size == [320, 128] && mask.pixels[40 * 320 + 70] == PINK && mask.pixels[0][0] < 150);
}

#[test]
fn tissue_at_the_slides_edge_is_kept_and_padded_with_white() {
    let project = project();
    project.write("slides/a.svs", slide([48, 34], Some(0.5), &[1], |_, _| PINK));
    project.on_slides(0, EXTRACT);
    let (tiles, rows) = project.features("feats/a.h5");
    assert_eq!(tiles.positions, [[0.0, 0.0], [32.0, 0.0]]);
    assert_eq!([4, 5].map(|feature| (255.0 * rows[1][feature]).round() as u8), [PINK[1], 255]);
}

#[test]
fn bad_slides_are_named_and_the_rest_finish_and_are_not_made_twice() {
    let project = project();
    let mut holed = slide([128, 96], Some(0.5), &[1, 2], |_, _| PINK);
    // The second tile's offset, which is the start of the list that follows the last tile.
    holed[8 + 4 * 3 * 64 * 64 + 4..][..4].copy_from_slice(&u32::MAX.to_le_bytes());
    for (name, bytes) in [
        ("good.svs", pink()),
        ("deep/=1+1 & b.SVS", pink()),
        ("._good.svs", Vec::new()),
        ("cut.svs", pink()[..5000].to_vec()),
        ("holed.svs", holed),
        ("blank.svs", slide([128, 96], Some(0.5), &[1], |_, _| [244; 3])),
        ("unscaled.svs", slide([128, 96], None, &[1], |_, _| PINK)),
        ("coarse.svs", slide([128, 96], Some(1.0), &[1], |_, _| PINK)),
        ("tiny.svs", slide([20, 96], Some(0.5), &[1], |_, _| PINK)),
    ] {
        project.write(&format!("slides/{name}"), bytes);
    }
    let (_, log) = project.on_slides(1, EXTRACT);
    for cause in [
        "holed.svs: is damaged",
        "cut.svs: is damaged",
        "blank.svs: shows no tissue",
        "unscaled.svs: records no resolution",
        "coarse.svs: was scanned at 10.0×",
        "tiny.svs: is smaller",
    ] {
        assert!(log.contains(cause), "no `{cause}` in {log}");
    }
    assert_eq!(project.list("feats"), ["=1+1 & b.h5", "good.h5", "masks"]);
    let first = project.snapshot("feats")[std::path::Path::new("feats/good.h5")];

    project.write("feats/=1+1 & b.h5", &fs::read(project.path("feats/good.h5")).unwrap()[..900]);
    let (_, log) = project.on_slides(1, &format!("{EXTRACT} --mpp 0.5"));
    assert!(log.contains("1 done before") && log.contains("Wrote 2 files") && log.contains("h5.damaged"), "{log}");
    assert_eq!(project.snapshot("feats")[std::path::Path::new("feats/good.h5")], first);
    // Another slide of that name.
    project.write("slides/good.svs", slide([64, 64], Some(0.5), &[1], |_, _| PINK));
    assert!(project.on_slides(2, EXTRACT).1.contains("from other slides of the same names: good.h5"));
    project.write("slides/good.svs", pink());
    for other in ["--mpp 0.25", "--tissue none", "--level 0"] {
        assert!(project.on_slides(2, &format!("{EXTRACT} {other}")).1.contains("that were not made with"), "{other}");
    }
    // It fails among the tiles, when its file has been begun.
    project
        .on_slides(2, &EXTRACT.replace("slides", "slides/holed.svs --tissue none --batch 1").replace("feats", "other"));
    assert!(project.list("other").is_empty());
}

#[test]
fn shards_make_the_whole_and_a_cohort_of_two_encoders_is_refused() {
    let project = project();
    (0..5).for_each(|place| project.write(&format!("slides/s{place}.svs"), pink()));
    project.on_slides(0, &format!("{EXTRACT} --shard 1/2"));
    assert_eq!(project.list("feats"), ["masks", "s0.h5", "s2.h5", "s4.h5"]);
    let (other_weights, other_scale) = (EXTRACT.replace("--std 1,1,1", ""), format!("{EXTRACT} --magnification 10"));
    assert!(project.on_slides(2, &format!("{other_weights} --shard 2/2")).1.contains("that were not made with"));
    project.on_slides(0, &other_weights.replace("slides", "slides/s1.svs").replace("feats", "feats/a"));
    project.on_slides(0, &other_scale.replace("slides", "slides/s3.svs").replace("feats", "feats/b"));
    project.write("labels.csv", "slide_id,label\ns0.svs,a\ns1.svs,b\ns2.svs,a\ns3.svs,b\ns4.svs,a");
    project.check(2, OWN_COHORT, &["the encoder `quarters (", "32 px at 10×", "feats/a/s1.h5", "feats/b/s3.h5"]);
}

#[test]
fn what_cannot_work_is_refused_before_any_slide() {
    let project = project();
    project.write("slides/a.svs", pink());
    project.write("tokens.pt", include_bytes!("fixtures/tokens.pt"));
    project.write("training.pt", include_bytes!("fixtures/training.pt"));
    project.write("text/model.safetensors", "not weights");
    for (flags, cause) in [
        ("slides --encoder tokens.pt", "returns [3, 3, 50176] for 3 tiles"),
        ("slides --encoder training.pt", "call .eval() before tracing"),
        ("slides --encoder slides/a.svs", "no TorchScript file"),
        ("slides --encoder resnet19", "did you mean `resnet18`"),
        ("slides --encoder resnet18 --weights text", "no safetensors file"),
        ("slides --encoder resnet18 --weights ../nowhere/x", "no such file or folder"),
        ("text --encoder quarters.pt", "holds no slide"),
    ] {
        let (_, log) = project.on_slides(2, &format!("extract {flags} --output feats"));
        assert!(log.contains(cause) && !project.path("feats").exists(), "{log}");
    }
    project.write("slides/again/a.tif", pink());
    assert!(project.on_slides(2, EXTRACT).1.contains("would both be a.h5"));
    fs::remove_file(project.path("slides/again/a.tif")).unwrap();
    let (_, log) = finished(2, project.milbench(EXTRACT).env("MILBENCH_OPENSLIDE", "/nowhere.so").output().unwrap());
    assert!(log.contains("OpenSlide cannot be loaded"), "{log}");
}

#[test]
fn a_download_that_is_no_weights_is_not_kept() {
    let (project, hub) = (project(), TcpListener::bind("127.0.0.1:0").unwrap());
    project.write("slides/a.svs", pink());
    let mut command = project.with_tools("extract slides --encoder resnet18 --weights made/up --output feats");
    command
        .env("HF_ENDPOINT", format!("http://{}", hub.local_addr().unwrap()))
        .env("NO_PROXY", "127.0.0.1")
        .env_remove("HF_HUB_OFFLINE");
    let server = thread::spawn(move || {
        let (mut stream, _) = hub.accept().unwrap();
        let request =
            Vec::from_iter(BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nPlease log in").unwrap();
        request[0].clone()
    });
    let (_, log) = finished(2, command.output().unwrap());
    assert_eq!(server.join().unwrap(), "GET /made/up/resolve/main/model.safetensors HTTP/1.1");
    let folder = log.split(" into ").nth(1).unwrap().split(".\n").next().unwrap();
    assert!(log.contains("no whole safetensors file") && !std::path::Path::new(folder).exists(), "{log}");
}
