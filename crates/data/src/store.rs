//! Features converted once to float32 and memory-mapped from then on, so that all workers share one copy.
//!
//! A stored bag is a [`Header`] and then its rows. One that is stale or of another format is converted again.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use memmap2::Mmap;
use milbench_core::atomic;
use serde::{Deserialize, Serialize};

use crate::formats;

/// Ends in the format's version.
const MAGIC: [u8; 8] = *b"MILBAG01";

/// 128 bytes, which leaves the rows aligned for any SIMD load.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    magic: [u8; 8],
    patches: u64,
    dim: u64,
    /// The source file's size and times when it was read.
    stamp: [i64; 5],
    checksum: [u8; 32],
    reserved: [u8; 32],
}

impl Header {
    /// `None` unless the file is a whole bag of this format.
    fn read(mut file: &File) -> Option<Self> {
        let mut header = Self::zeroed();
        file.read_exact(bytemuck::bytes_of_mut(&mut header)).ok()?;
        let length = header.patches.checked_mul(header.dim)?.checked_mul(4)?.checked_add(size_of::<Self>() as u64)?;
        (header.magic == MAGIC && file.metadata().ok()?.len() == length).then_some(header)
    }

    fn describe(&self, path: PathBuf) -> StoredBag {
        let checksum = blake3::Hash::from(self.checksum).to_string();
        StoredBag { path, patches: self.patches as usize, dim: self.dim as usize, checksum }
    }
}

pub struct FeatureStore {
    folder: PathBuf,
}

impl FeatureStore {
    pub fn open(store: &Path) -> std::io::Result<Self> {
        let folder = std::path::absolute(store.join("features"))?;
        fs::create_dir_all(&folder)?;
        Ok(Self { folder })
    }

    /// Reads and checks `source`, unless it has not changed since the last time.
    pub fn convert(&self, source: &Path) -> Result<StoredBag> {
        let about = fs::metadata(source)?;
        let stamp = [about.size() as i64, about.mtime(), about.mtime_nsec(), about.ctime(), about.ctime_nsec()];
        let name = blake3::hash(source.canonicalize()?.as_os_str().as_encoded_bytes()).to_hex();
        let path = self.folder.join(format!("{}.bag", &name[..32]));
        match File::open(&path).ok().and_then(|file| Header::read(&file)) {
            Some(header) if header.stamp == stamp => Ok(header.describe(path)),
            _ => {
                let bag = formats::read(source)?;
                let rows: &[u8] = bytemuck::cast_slice(&bag.values);
                let (patches, dim, checksum) = (bag.patches as u64, bag.dim as u64, blake3::hash(rows).into());
                let header = Header { magic: MAGIC, patches, dim, stamp, checksum, reserved: [0; 32] };
                atomic::write(&path, &[bytemuck::bytes_of(&header), rows])
                    .with_context(|| format!("cannot be stored in {}", self.folder.display()))?;
                Ok(header.describe(path))
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredBag {
    path: PathBuf,
    pub patches: usize,
    pub dim: usize,
    /// BLAKE3 of the float32 values, whatever file they came from.
    pub checksum: String,
}

impl StoredBag {
    pub fn map(&self) -> Result<MappedBag> {
        let file = File::open(&self.path).with_context(|| format!("cannot open {}", self.path.display()))?;
        let found = Header::read(&file).map(|header| header.describe(self.path.clone()));
        ensure!(found.as_ref() == Some(self), "a feature file changed after this command had checked it");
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
        bytemuck::cast_slice(&self.map[size_of::<Header>()..])
    }
}
