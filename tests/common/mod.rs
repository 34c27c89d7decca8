#![allow(dead_code)] // Each test program uses its own part of this.

use std::{
    collections::HashMap,
    fs,
    path::PathBuf,
    process::{Command, Output},
};

use milbench_core::random::Key;
use npyz::WriterBuilder;
use rand::RngExt;
use tempfile::TempDir;

pub type Record = HashMap<String, String>;

/// A user's working directory.
pub struct Project(TempDir);

impl Project {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// `feats/` and `labels.csv`, for 32 synthetic slides: 16 patients, at centres 0 to 3.
    pub fn with_cohort() -> Self {
        let (project, mut rng) = (Self::empty(), Key::new(0).rng());
        let mut labels = String::from("slide_id,case_id,label,center\n");
        for slide in 0..32 {
            let tumor = slide / 2 % 2;
            let patches = [1, 4, 9, 20, 13][slide % 5];
            let values: Vec<f32> = (0..patches * 16).map(|_| rng.random::<f32>() + 0.1 * tumor as f32).collect();
            project.write_bag(&format!("feats/s{slide}.npy"), 16, &values);
            labels += &format!("s{slide},p{},{},{}\n", slide / 2, ["normal", "tumor"][tumor], slide / 8);
        }
        project.write("labels.csv", &labels);
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn write_bag(&self, name: &str, dim: usize, values: &[f32]) {
        let (mut bytes, shape) = (Vec::new(), [(values.len() / dim) as u64, dim as u64]);
        let mut writer = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(&mut bytes).begin_nd().unwrap();
        writer.extend(values.iter().copied()).unwrap();
        writer.finish().unwrap();
        self.write(name, bytes);
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn table(&self, name: &str) -> Vec<Record> {
        csv::Reader::from_reader(self.read(name).as_bytes()).deserialize().map(Result::unwrap).collect()
    }

    pub fn list(&self, folder: &str) -> Vec<String> {
        let mut names: Vec<_> = fs::read_dir(self.path(folder))
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// `milbench run`, with no variable set and no GPU to be seen. `args` are split at spaces.
    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_milbench"));
        command
            .current_dir(self.0.path())
            .env_clear()
            .env("CUDA_VISIBLE_DEVICES", "")
            .arg("run")
            .args(args.split_whitespace());
        command
    }

    /// Gives standard output and standard error.
    #[track_caller]
    pub fn expect(&self, status: i32, args: &str) -> (String, String) {
        finished(status, self.command(args).output().unwrap())
    }
}

#[track_caller]
pub fn finished(status: i32, output: Output) -> (String, String) {
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{stderr}");
    assert!(!stderr.contains("panicked") && !stderr.contains("a fault in milbench"), "{stderr}");
    (stdout, stderr)
}

pub fn number(record: &Record, column: &str) -> f64 {
    record[column].parse().unwrap_or_else(|_| panic!("{column} is no number in {record:?}"))
}
