//! The run store: a folder for each run, named by all that determines it.
//!
//! Every file is complete in itself and appears by a rename, so a reader needs no lock and a kill leaves nothing
//! half-written. Locks only keep two commands from doing the same work.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    atomic::{self, Unwritable},
    run::{Curve, RunRecord},
    spec::Settings,
};

/// Of every file of a run, and of the file from which a table is redrawn.
pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    content: T,
}

pub fn to_json(content: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned { format: FORMAT, content }).expect("records are plain data")
}

/// `None` if it is damaged, or of a later format.
pub fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_slice::<Versioned<T>>(bytes).ok().filter(|file| file.format == FORMAT).map(|file| file.content)
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    from_json(&fs::read(path).ok()?)
}

pub fn write(path: &Path, content: &impl Serialize) -> Result<(), Unwritable> {
    Ok(atomic::write(path, &[&to_json(content)])?)
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunStore(pub PathBuf);

impl RunStore {
    pub fn run(&self, id: &str) -> RunFolder {
        RunFolder(self.0.join("trained").join(id))
    }

    pub fn ids(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.join("trained")).into_iter().flatten().flatten();
        let is_id = |name: &String| crate::checksum::is_one(name);
        entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(is_id).collect()
    }

    /// A measurement of size or time, which holds for one build of the program on one kind of machine.
    pub fn cost(&self, id: &str) -> PathBuf {
        self.0.join("costs").join(id).with_extension("json")
    }

    pub fn tensorboard(&self) -> PathBuf {
        self.0.join("tensorboard")
    }
}

/// What a person needs to recognise a run. The names are those under which it was first asked for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct About {
    pub cohort: String,
    pub method: String,
    pub seed: u64,
    pub fold: usize,
    pub settings: Settings,
    pub classes: Vec<String>,
}

pub struct RunFolder(pub PathBuf);

/// Held until it is dropped or the process ends. There is no file where the file system has no locks.
pub struct Lock(#[expect(dead_code)] Option<File>);

impl RunFolder {
    pub fn about(&self) -> PathBuf {
        self.0.join("run.json")
    }

    /// Those of the selected epochs.
    pub fn weights(&self) -> PathBuf {
        self.0.join("weights.safetensors")
    }

    /// All that an unfinished run needs to go on.
    pub fn checkpoint(&self) -> PathBuf {
        self.0.join("checkpoint.safetensors")
    }

    /// What `standardize` fitted, which new slides need too.
    pub fn scaling(&self) -> PathBuf {
        self.0.join("scaling.json")
    }

    /// A copy of a user's own model, as it was.
    pub fn module(&self) -> PathBuf {
        self.0.join("module.pt")
    }

    pub fn curve(&self) -> PathBuf {
        self.0.join("curve.json")
    }

    pub fn test(&self, id: &str) -> PathBuf {
        self.0.join(format!("test-{id}.json"))
    }

    pub fn read_test(&self, id: &str) -> Option<RunRecord> {
        read(&self.test(id))
    }

    pub fn read_curve(&self) -> Option<Curve> {
        read(&self.curve())
    }

    /// `None` if another process has the run, unless this one is to `wait` for it.
    pub fn lock(&self, wait: bool) -> Result<Option<Lock>, Unwritable> {
        fs::create_dir_all(&self.0)?;
        let file = File::options().create(true).append(true).open(self.0.join("lock"))?;
        let locked = if wait { file.lock().map_err(TryLockError::Error) } else { file.try_lock() };
        Ok(match locked {
            Ok(()) => {
                atomic::remove_drafts(&self.0, std::time::Duration::ZERO);
                Some(Lock(Some(file)))
            }
            Err(TryLockError::WouldBlock) => None,
            Err(TryLockError::Error(_)) => Some(Lock(None)),
        })
    }
}

/// A file that is already gone is no fault.
pub fn remove(path: &Path) -> io::Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    removed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
