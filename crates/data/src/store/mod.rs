//! Features converted once to float32 and memory-mapped from then on, so that all workers share one copy.
//!
//! A converted file that is stale, incomplete or of another format is converted again.

mod file;

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use file::{About, Draft, Stamp};
pub use file::{MappedBag, StoredBag, StoredTiles};
use milbench_core::atomic::{self, Unwritable};
use milbench_core::checksum;
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use twox_hash::XxHash3_128;

use crate::formats::{self, Bag, Contents, NoBag, Rows, Shape, Sink};

/// Every bag is a memory mapping, and Linux gives a process 65,530.
pub const SLIDE_LIMIT: usize = 60_000;

/// What a file has for one slide.
#[derive(Debug, Clone, PartialEq)]
pub struct Converted {
    /// `None` for coordinates alone.
    pub bag: Option<StoredBag>,
    pub tiles: Option<StoredTiles>,
    pub encoder: Option<String>,
    pub label: Option<String>,
    pub zero_rows: usize,
}

impl Converted {
    fn new(path: &Path, about: About) -> Self {
        let offset = about.row_bytes();
        let bag = |(Shape { patches, dim }, checksum)| StoredBag { path: path.into(), patches, dim, checksum };
        let tiles = about.tiles.map(|(count, geometry)| StoredTiles { path: path.into(), offset, count, geometry });
        Self {
            bag: about.features.map(bag),
            tiles,
            encoder: about.encoder,
            label: about.label,
            zero_rows: about.zero_rows,
        }
    }
}

/// The slides of a file that holds many: each one's name, and its bag or what is wrong with it.
pub type Members = Vec<(String, Result<Converted, String>)>;

pub struct FeatureStore {
    root: PathBuf,
    folder: PathBuf,
}

impl FeatureStore {
    pub fn open(store: &Path) -> io::Result<Self> {
        let folder = std::path::absolute(store.join("features"))?;
        fs::create_dir_all(&folder)?;
        atomic::remove_drafts(&folder, atomic::ABANDONED_AFTER);
        Ok(Self { root: store.to_owned(), folder })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Every converted file, and nothing else that may lie beside them.
    pub fn files(&self) -> io::Result<Vec<PathBuf>> {
        let is_ours = |name: &str| {
            let stem = name.strip_suffix(".bag").or(name.strip_suffix(".index")).unwrap_or_default();
            stem.split('-').all(checksum::is_one)
        };
        let entries = fs::read_dir(&self.folder)?.flatten();
        Ok(entries.filter(|entry| is_ours(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).collect())
    }

    /// Reads and checks the file of one slide, unless it has not changed since the last time.
    pub fn convert(&self, source: &Path) -> Result<Converted> {
        self.convert_one(source, true)
    }

    /// The same without keeping the rows, so the bag can be compared but not mapped.
    pub(crate) fn measure(&self, source: &Path) -> Result<Converted> {
        self.convert_one(source, false)
    }

    fn convert_one(&self, source: &Path, keep_rows: bool) -> Result<Converted> {
        let (key, stamp) = identify(source)?;
        let path = self.folder.join(format!("{key}.bag"));
        if let Some(about) = current::<About>(&path, &stamp).filter(|about| about.has_rows || !keep_rows) {
            return Ok(Converted::new(&path, about));
        }
        match formats::open(source)? {
            Contents::One(bag) => self.write(&path, &stamp, bag, keep_rows),
            Contents::Many(_) => bail!(NoBag("holds several matrices, and none is called `features`".into())),
        }
    }

    /// Converts a file that `open` finds to hold many slides, on every core. `None` if it holds one.
    pub(crate) fn convert_many(
        &self,
        source: &Path,
        open: fn(&Path) -> Result<Contents>,
        progress: &(dyn Fn() + Sync),
    ) -> Result<Option<Members>> {
        let (key, stamp) = identify(source)?;
        let index_path = self.folder.join(format!("{key}.index"));
        let member_path = |name: &str| self.folder.join(format!("{key}-{}.bag", checksum::of(&[name.as_bytes()])));
        let stored = |name: &str| {
            let path = member_path(name);
            current::<About>(&path, &stamp).map(|about| Converted::new(&path, about))
        };
        if let Some(index) = current::<Vec<(String, Option<String>)>>(&index_path, &stamp) {
            let reopen = |(name, fault): (String, Option<String>)| {
                let bag = fault.map_or_else(|| stored(&name).map(Ok), |fault| Some(Err(fault)))?;
                Some((name, bag))
            };
            if let Some(members) = index.into_par_iter().map(reopen).collect() {
                return Ok(Some(members));
            }
        }
        let Contents::Many(members) = open(source)? else { return Ok(None) };
        let convert = |(count, member): (usize, Result<formats::Member>)| {
            ensure!(count < SLIDE_LIMIT, "holds more slides than the limit of {SLIDE_LIMIT}");
            let formats::Member { name, open } = member?;
            // Those that an interrupted conversion finished are kept.
            let bag = stored(&name).map_or_else(|| self.write(&member_path(&name), &stamp, open()?, true), Ok);
            progress();
            match bag {
                // Neither a full disk nor a failing one is a fault to remember about the bag.
                Err(error) if error.is::<Unwritable>() || is_system_error(&error) => Err(error),
                bag => Ok((name, bag.map_err(|error| format!("{error:#}")))),
            }
        };
        let mut members =
            formats::guarded(|| members.enumerate().par_bridge().map(convert).collect::<Result<Members>>())?;
        members.sort_by(|a, b| a.0.cmp(&b.0));
        if let Some(twins) = members.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            bail!("holds two slides called `{}`", twins[0].0);
        }
        let index: Vec<_> = members.iter().map(|(name, bag)| (name, bag.as_ref().err())).collect();
        Draft::new(&self.folder)?.finish(&index_path, &stamp, &index)?;
        Ok(Some(members))
    }

    /// One bag of all the patches of `parts`, which are of one width.
    pub(crate) fn join(&self, parts: &[&StoredBag]) -> Result<StoredBag> {
        if let [only] = parts {
            return Ok((*only).clone());
        }
        let joined = |of: fn(&StoredBag) -> &[u8]| checksum::of(&parts.iter().map(|part| of(part)).collect::<Vec<_>>());
        let path = self.folder.join(format!("{}.bag", joined(|part| part.path.as_os_str().as_encoded_bytes())));
        let stamp = joined(|part| part.checksum.as_bytes());
        let converted = match current::<About>(&path, &stamp) {
            Some(about) => Converted::new(&path, about),
            None => {
                let parts: Vec<StoredBag> = parts.iter().copied().cloned().collect();
                let append = |rows: &mut Rows, part: MappedBag| rows.append(part.values(), part.dim);
                let bag = Bag::of(move |rows| parts.iter().try_for_each(|part| append(rows, part.map()?)));
                self.write(&path, &stamp, bag, true)?
            }
        };
        converted.bag.context("has no features")
    }

    fn write(&self, path: &Path, stamp: &str, bag: Bag, keep_rows: bool) -> Result<Converted> {
        let mut sink = Hashing { draft: Draft::new(&self.folder)?, hasher: XxHash3_128::new(), keep_rows };
        let (shape, zero_rows) = bag.features.map(|features| Rows::copy(features, &mut sink)).transpose()?.unzip();
        let tiles = bag.tiles.as_ref().map(|tiles| (tiles.positions.len(), tiles.geometry));
        sink.draft.append(bytemuck::cast_slice(&bag.tiles.map(|tiles| tiles.positions).unwrap_or_default()))?;
        let features = shape.map(|shape| (shape, format!("{:032x}", sink.hasher.finish_128())));
        let about = About {
            has_rows: keep_rows || features.is_none(),
            features,
            tiles,
            encoder: bag.encoder,
            label: bag.label,
            zero_rows: zero_rows.unwrap_or(0),
        };
        sink.draft.finish(path, stamp, &about)?;
        Ok(Converted::new(path, about))
    }
}

struct Hashing {
    draft: Draft,
    hasher: XxHash3_128,
    keep_rows: bool,
}

impl Sink for Hashing {
    fn reserve(&mut self, bytes: u64) {
        if self.keep_rows {
            self.draft.reserve(bytes);
        }
    }

    fn write(&mut self, rows: &[u8]) -> Result<()> {
        self.hasher.write(rows);
        Ok(self.draft.append(if self.keep_rows { rows } else { &[] })?)
    }
}

/// The name under which a source's conversion is kept, and the source's stamp.
fn identify(source: &Path) -> io::Result<(String, Stamp)> {
    let about = fs::metadata(source)?;
    let stamp = [about.size() as i64, about.mtime(), about.mtime_nsec(), about.ctime(), about.ctime_nsec()];
    Ok((checksum::of(&[source.canonicalize()?.as_os_str().as_encoded_bytes()]), format!("{stamp:?}")))
}

fn current<T: DeserializeOwned>(path: &Path, stamp: &str) -> Option<T> {
    file::read(&File::open(path).ok()?).filter(|(found, _)| found == stamp).map(|(_, about)| about)
}

fn is_system_error(error: &anyhow::Error) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|cause| cause.raw_os_error().is_some())
}
