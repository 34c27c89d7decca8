//! Feature files as PyTorch, NumPy and h5py write them (see `make_fixtures.py`), and the store that converts them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use milbench_core::random::Key;
use milbench_data::{
    FeatureStore, Scaling,
    formats::{self, Contents, Rows, Sink},
};
use rand::RngExt;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn good_files() -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> = fs::read_dir(fixture("good")).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    assert!(files.len() >= 56);
    files
}

#[derive(Debug, Default, PartialEq)]
struct Matrix {
    patches: usize,
    dim: usize,
    values: Vec<f32>,
}

impl Sink for Matrix {
    fn reserve(&mut self, _: u64) {}

    fn write(&mut self, rows: &[u8]) -> anyhow::Result<()> {
        self.values.extend(rows.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)));
        Ok(())
    }
}

fn read(path: &Path) -> anyhow::Result<Matrix> {
    let Contents::One(formats::Bag { features: Some(features), .. }) = formats::open(path)? else {
        anyhow::bail!("no one bag")
    };
    let mut matrix = Matrix::default();
    let (shape, _) = Rows::copy(features, &mut matrix)?;
    Ok(Matrix { patches: shape.patches, dim: shape.dim, ..matrix })
}

fn has_extension(file: &Path, extensions: &[&str]) -> bool {
    extensions.iter().any(|&extension| file.extension().is_some_and(|own| own == extension))
}

fn the_bag() -> Matrix {
    Matrix { patches: 70, dim: 3, values: (-100..110).map(|value| value as f32 / 4.0).collect() }
}

#[test]
fn every_layout_and_type_gives_the_same_bag() {
    for file in good_files() {
        assert_eq!(read(&file).map_err(|error| format!("{error:#}")), Ok(the_bag()), "{}", file.display());
    }
}

#[test]
fn a_file_that_is_no_bag_is_refused_with_the_reason() {
    let folder = tempfile::tempdir().unwrap();
    let store = FeatureStore::open(folder.path()).unwrap();
    for (file, reason) in [
        ("object.pt", "holds a Python object (\"datetime.date\")"),
        ("frame.pkl", "holds a Python object (\"pandas."),
        ("titan.pkl", "one vector for each slide"),
        ("empty.h5", "is empty (shape [0])"),
        ("header.csv", "is empty"),
        ("label.csv", "do not look like features: label"),
        ("target.csv", "do not look like features: target"),
        ("with-mean.pt", "several kinds of array"),
        ("gap.csv", "line 35, cell 2: `` is not a number"),
        ("interrupted.h5", "70 rows of features but 64 coordinates"),
        ("misnamed.h5", "no array called `features` or `feats`, only: coords, vectors"),
        ("integers.pt", "features are floating-point"),
        ("expanded.pt", "claims more values than it holds"),
        ("empty.pt", "is empty (shape [0, 3])"),
        ("vector.npy", "has shape [3]"),
        ("object.npy", "features are floating-point"),
        ("overflow.npy", "inf at row 1, column 0"),
        ("nan.h5", "NaN at row 33, column 1 (counting from 0); values that are not finite: 2"),
        ("huge.h5", "the limits are"),
    ] {
        let message = format!("{:#}", store.convert(&fixture(&format!("bad/{file}"))).unwrap_err());
        assert!(message.contains(reason), "{file}: {message}");
    }
    assert_eq!(fs::read_dir(folder.path().join("features")).unwrap().count(), 0);
}

#[test]
fn a_file_that_is_cut_short_never_gives_other_values() {
    let folder = tempfile::tempdir().unwrap();
    // Nothing in a CSV file says how long it was.
    for file in good_files().into_iter().filter(|file| !has_extension(file, &["csv"])) {
        let (bytes, copy) = (fs::read(&file).unwrap(), folder.path().join(file.file_name().unwrap()));
        for length in (0..bytes.len()).step_by(bytes.len() / 23).chain([bytes.len() - 1]) {
            fs::write(&copy, &bytes[..length]).unwrap();
            assert!(read(&copy).ok().is_none_or(|bag| bag == the_bag()), "{} at {length}", file.display());
        }
    }
}

#[test]
fn damage_to_a_pt_file_is_noticed() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Key::new(0).rng());
    let (bytes, copy) = (fs::read(fixture("good/dict.pt")).unwrap(), folder.path().join("bag.pt"));
    for _ in 0..2000 {
        let mut damaged = bytes.clone();
        damaged[rng.random_range(..bytes.len())] = rng.random();
        fs::write(&copy, damaged).unwrap();
        assert!(read(&copy).ok().is_none_or(|bag| bag == the_bag()));
    }
}

/// Every reader that is written here. `MILBENCH_FUZZ_ROUNDS` makes it run longer.
#[test]
fn no_damage_makes_a_reader_panic_or_invent_values() {
    let rounds = std::env::var("MILBENCH_FUZZ_ROUNDS").map_or(500, |rounds| rounds.parse().unwrap());
    let (folder, mut rng, mut survived) = (tempfile::tempdir().unwrap(), Key::new(1).rng(), 0);
    for file in good_files().into_iter().filter(|file| !has_extension(file, &["h5"])) {
        let (bytes, copy) = (fs::read(&file).unwrap(), folder.path().join(file.file_name().unwrap()));
        for _ in 0..rounds {
            let mut damaged = bytes.clone();
            for _ in 0..rng.random_range(1..4) {
                // Half the changes fall where the headers are.
                let reach = if rng.random() { damaged.len() - 8 } else { 300 };
                let (at, from) = (rng.random_range(..reach), rng.random_range(..bytes.len() - 8));
                match rng.random_range(0..5) {
                    0 => damaged[at] = rng.random(),
                    1 => damaged[at] ^= 1 << rng.random_range(0..8),
                    2 => damaged[at..at + 8].fill(0xff),
                    3 => drop(damaged.remove(at)),
                    _ => drop(damaged.splice(at..at, bytes[from..from + 8].iter().copied())),
                }
            }
            fs::write(&copy, &damaged).unwrap();
            if has_extension(&file, &["csv"]) {
                let refusal = formats::open_instance_table(&copy).err().map(|error| error.to_string());
                assert!(refusal.is_none_or(|reason| !reason.is_empty()));
            }
            match read(&copy) {
                Ok(bag) => {
                    assert!(
                        bag.values.len() <= damaged.len().max(210) && bag.values.iter().all(|value| value.is_finite())
                    );
                    survived += 1;
                }
                Err(error) => assert!(!error.to_string().contains("gave up"), "{}: {damaged:?}", file.display()),
            }
        }
    }
    assert!(survived > rounds, "damage to the values alone should leave a file readable");
}

#[test]
fn the_store_converts_once_and_notices_changes() {
    let folder = tempfile::tempdir().unwrap();
    let (store, source) = (FeatureStore::open(folder.path()).unwrap(), folder.path().join("bag.npy"));
    let stored_file = || fs::read_dir(folder.path().join("features")).unwrap().next().unwrap().unwrap().path();
    let inode = || std::os::unix::fs::MetadataExt::ino(&stored_file().metadata().unwrap());
    let mut bytes = fs::read(fixture("good/f4.npy")).unwrap();
    fs::write(&source, &bytes).unwrap();
    let (first, first_inode) = (store.convert(&source).unwrap().bag.unwrap(), inode());
    let mapped = first.map().unwrap();
    assert_eq!((store.convert(&source).unwrap().bag.unwrap(), inode()), (first.clone(), first_inode));

    // The same size, and an older time, as `cp -p` of another version leaves it.
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&source, &bytes).unwrap();
    fs::File::options().write(true).open(&source).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let second = store.convert(&source).unwrap().bag.unwrap();
    assert_ne!(second.map().unwrap().values(), the_bag().values);
    assert_eq!(mapped.values(), the_bag().values, "a run in flight keeps the bag that it started with");
    assert!(first.map().is_err(), "a run that starts later must not get other values than were checked");

    fs::write(stored_file(), "cut short").unwrap();
    assert_eq!(store.convert(&source).unwrap().bag.unwrap(), second);
}

#[test]
fn scaling_has_the_mean_and_deviation_of_all_patches() {
    let folder = tempfile::tempdir().unwrap();
    let bag = FeatureStore::open(folder.path())
        .unwrap()
        .convert(&fixture("good/f4.npy"))
        .unwrap()
        .bag
        .unwrap()
        .map()
        .unwrap();
    let scaling = Scaling::fit(&[&bag, &bag]);
    assert_eq!(scaling.mean, [0.875, 1.125, 1.375]);
    // 70 values in steps of 0.75.
    let sd = 0.75 * ((70.0f32 * 70.0 - 1.0) / 12.0).sqrt();
    assert!(scaling.inverse_sd.iter().all(|inverse| (inverse * sd - 1.0).abs() < 1e-6));
}
