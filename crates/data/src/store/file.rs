//! A file of the feature store: float32 rows, then float64 coordinates, then a record in JSON, its length, and a mark.
//!
//! The record comes last because a bag's size and checksum are known only once it has been streamed.

use std::{
    fs::File,
    io::{self, Write},
    os::{fd::AsRawFd, unix::fs::FileExt},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;
use milbench_core::atomic::{self, Unwritable};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tempfile::NamedTempFile;

use crate::formats::{Geometry, Shape, Tiles};

/// Ends in the format's version.
const MARK: [u8; 8] = *b"MILBAG03";

/// What decides whether a converted file is current: its source's size and times, or its parts' checksums.
pub type Stamp = String;

#[derive(Serialize, Deserialize)]
struct Record<T> {
    stamp: Stamp,
    /// The bytes before the record.
    payload: u64,
    about: T,
}

/// The stamp and record of a file, if it is whole and of this format.
pub fn read<T: DeserializeOwned>(file: &File) -> Option<(Stamp, T)> {
    let (end, mut tail) = (file.metadata().ok()?.len().checked_sub(16)?, [[0; 8]; 2]);
    file.read_exact_at(tail.as_flattened_mut(), end).ok()?;
    let start = end.checked_sub(u64::from_le_bytes(tail[0])).filter(|_| tail[1] == MARK)?;
    let mut json = vec![0; (end - start) as usize];
    file.read_exact_at(&mut json, start).ok()?;
    let record: Record<T> = serde_json::from_slice(&json).ok()?;
    (record.payload == start).then_some((record.stamp, record.about))
}

/// A store file on its way to its final name.
pub struct Draft {
    file: NamedTempFile,
    payload: u64,
}

impl Draft {
    pub fn new(folder: &Path) -> Result<Self, Unwritable> {
        Ok(Self { file: atomic::draft(folder)?, payload: 0 })
    }

    /// Only a hint: where it fails, writing either works or says why not.
    pub fn reserve(&self, bytes: u64) {
        // SAFETY: the descriptor is open, and the call takes no pointer.
        unsafe { libc::fallocate(self.file.as_raw_fd(), libc::FALLOC_FL_KEEP_SIZE, self.payload as i64, bytes as i64) };
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Unwritable> {
        self.payload += bytes.len() as u64;
        Ok(self.file.as_file_mut().write_all(bytes)?)
    }

    pub fn finish(mut self, path: &Path, stamp: &str, about: &impl Serialize) -> Result<(), Unwritable> {
        let record = Record { stamp: stamp.to_owned(), payload: self.payload, about };
        let json = serde_json::to_vec(&record).map_err(io::Error::from)?;
        self.append(&[&json[..], &(json.len() as u64).to_le_bytes(), &MARK].concat())?;
        self.file.persist(path).map_err(io::Error::from)?;
        Ok(())
    }
}

/// The record of a file that holds one slide.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct About {
    /// `None` for coordinates alone. The checksum is XXH3-128 of the float32 values, whatever file they came from.
    pub features: Option<(Shape, String)>,
    /// False for a second copy of a slide, which is read only to compare it with the first.
    pub has_rows: bool,
    pub tiles: Option<(usize, Geometry)>,
    pub encoder: Option<String>,
    pub label: Option<String>,
    /// How many rows of zeros the bag ends in.
    pub zero_rows: usize,
}

impl About {
    pub fn row_bytes(&self) -> usize {
        self.features.as_ref().filter(|_| self.has_rows).map_or(0, |(shape, _)| 4 * shape.patches * shape.dim)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredBag {
    pub(super) path: Box<Path>,
    pub patches: usize,
    pub dim: usize,
    pub checksum: String,
}

impl StoredBag {
    pub fn bytes(&self) -> u64 {
        (4 * self.patches * self.dim) as u64
    }

    pub fn map(&self) -> Result<MappedBag> {
        let file = File::open(&self.path).with_context(|| format!("cannot open {}", self.path.display()))?;
        let found = read::<About>(&file).and_then(|(_, about)| about.features.filter(|_| about.has_rows));
        let expected = (Shape { patches: self.patches, dim: self.dim }, self.checksum.clone());
        ensure!(found == Some(expected), "a feature file changed after this command had checked it");
        // SAFETY: stored bags are replaced by renaming, never written in place.
        let map = unsafe { Mmap::map(&file) }.with_context(|| format!("cannot map {}", self.path.display()))?;
        Ok(MappedBag { map, patches: self.patches, dim: self.dim })
    }
}

pub struct MappedBag {
    map: Mmap,
    pub patches: usize,
    pub dim: usize,
}

impl MappedBag {
    /// `patches` rows of `dim` features.
    pub fn values(&self) -> &[f32] {
        bytemuck::cast_slice(&self.map[..4 * self.patches * self.dim])
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct StoredTiles {
    pub(super) path: Box<Path>,
    pub(super) offset: usize,
    pub count: usize,
    pub geometry: Geometry,
}

impl StoredTiles {
    pub(crate) fn with_geometry(&self, geometry: Geometry) -> Self {
        Self { geometry, ..self.clone() }
    }

    pub fn read(&self) -> io::Result<Tiles> {
        let mut positions = vec![[0.0; 2]; self.count];
        File::open(&self.path)?.read_exact_at(bytemuck::cast_slice_mut(&mut positions), self.offset as u64)?;
        Ok(Tiles { positions, geometry: self.geometry })
    }
}
