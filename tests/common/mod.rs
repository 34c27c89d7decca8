#![allow(dead_code)] // Each test program uses its own part of this.

pub mod slides;

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::PathBuf,
    process::{Command, Output},
    time::SystemTime,
};

use milbench_core::random::Key;
use npyz::WriterBuilder;
use rand::RngExt;
use tempfile::TempDir;

pub type Record = HashMap<String, String>;

pub const OWN_COHORT: &str = "--features feats --labels labels.csv";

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

    /// One synthetic cohort as each toolkit lays it out, in `in/`. See `fixtures/make_layouts.py`.
    pub fn with_layouts() -> Self {
        let (project, archive) = (Self::empty(), std::io::Cursor::new(include_bytes!("../fixtures/layouts.zip")));
        zip::ZipArchive::new(archive).unwrap().extract(project.path("in")).unwrap();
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

    /// The program, with no variable set and no GPU to be seen. `args` are split at spaces.
    pub fn milbench(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_milbench"));
        command.args(args.split_whitespace());
        self.isolated(command)
    }

    /// The program, after a line of shell such as `ulimit -f 8`.
    pub fn limited(&self, limit: &str, args: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("{limit}; exec \"$0\" \"$@\""), env!("CARGO_BIN_EXE_milbench")]);
        command.args(args.split_whitespace());
        self.isolated(command)
    }

    fn isolated(&self, mut command: Command) -> Command {
        command.current_dir(self.0.path()).env_clear().env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    /// Gives standard output and standard error.
    #[track_caller]
    pub fn call(&self, status: i32, args: &str) -> (String, String) {
        finished(status, self.milbench(args).output().unwrap())
    }

    /// The same, for `milbench run`.
    #[track_caller]
    pub fn expect(&self, status: i32, args: &str) -> (String, String) {
        self.call(status, &format!("run {args}"))
    }

    /// All that `milbench check` prints, which must have each of `parts`. Runs of spaces count as one.
    #[track_caller]
    pub fn check(&self, status: i32, args: &str, parts: &[&str]) -> String {
        let (report, errors) = self.call(status, &format!("check {args}"));
        let all = (report + &errors).split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        parts.iter().for_each(|part| assert!(all.contains(part), "check {args}: no `{part}` in\n{all}"));
        all
    }

    /// Each file's size and time, by its path.
    pub fn snapshot(&self, folder: &str) -> BTreeMap<PathBuf, (u64, SystemTime)> {
        let mut files = BTreeMap::new();
        for name in self.list(folder) {
            let (name, about) = (format!("{folder}/{name}"), self.path(folder).join(&name).metadata().unwrap());
            if about.is_dir() {
                files.extend(self.snapshot(&name));
            } else {
                files.insert(name.into(), (about.len(), about.modified().unwrap()));
            }
        }
        files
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
