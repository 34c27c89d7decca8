//! Every core takes the next batch of tiles, of whichever slide: it reads them, encodes them and writes their rows.
//! So some threads read while others encode, and a GPU is fed by all of them.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use milbench_core::atomic;
use milbench_data::{Attribute, Attributes, FeatureFile};
use milbench_nn::device::Device;
use milbench_report::with_commas;
use milbench_slide::{OpenSlide, Point, Slide, Tiling, Tissue};

use super::{Job, RECIPE, SOURCE, encoder::Chosen};
use crate::{
    args::{ExtractArgs, TissueArg},
    limits::Limits,
    progress::Progress,
};

/// Pixels of a batch, on a CPU and on a GPU: 32 and 128 tiles of 224.
const BATCH_PIXELS: [usize; 2] = [32 * 224 * 224, 128 * 224 * 224];
/// What a thread may need for its batch.
const THREAD_BYTES: u64 = 400_000_000;

pub struct Conveyor<'a> {
    args: &'a ExtractArgs,
    library: &'a OpenSlide,
    encoder: &'a Chosen,
    batch: usize,
    progress: Progress,
    /// Of the slides' files, as a measure of the work.
    bytes_done: AtomicU64,
    tiles_done: AtomicUsize,
}

/// How many tiles a slide gave, or why it gave none.
type Outcome = Result<usize, String>;

/// A slide whose batches are being taken.
struct Open<'a> {
    job: &'a Job,
    outcome: &'a OnceLock<Outcome>,
    slide: Slide<'a>,
    tiling: Tiling,
    corners: Vec<Point>,
    /// With the number of rows that it lacks.
    file: Mutex<Option<(FeatureFile, usize)>>,
}

fn caught<T>(work: impl FnOnce() -> Result<T>) -> Result<T, String> {
    let result =
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(anyhow!(crate::panic_message(&*panic))));
    result.map_err(|error| format!("{error:#}"))
}

impl<'a> Conveyor<'a> {
    pub fn new(args: &'a ExtractArgs, library: &'a OpenSlide, encoder: &'a Chosen, device: Device) -> Self {
        let batch =
            args.batch.unwrap_or((BATCH_PIXELS[usize::from(device != Device::Cpu)] / args.tile.pow(2)).clamp(1, 256));
        Self {
            args,
            library,
            encoder,
            batch,
            progress: Progress::new("Extracting"),
            bytes_done: 0.into(),
            tiles_done: 0.into(),
        }
    }

    pub fn run(&self, jobs: &[Job]) -> Vec<Outcome> {
        let (outcomes, total) =
            (Vec::from_iter(jobs.iter().map(|_| OnceLock::new())), jobs.iter().map(|job| job.bytes).sum::<u64>());
        let opened = jobs.iter().zip(&outcomes).filter_map(|(job, outcome)| {
            let skip = |reason| {
                self.bytes_done.fetch_add(job.bytes, SeqCst);
                self.fail(job, outcome, reason);
            };
            caught(|| self.open(job, outcome)).map_err(skip).ok()
        });
        let batches = Mutex::new(opened.map(Arc::new).flat_map(|open| {
            let count = open.corners.len();
            let size = count.div_ceil(count.div_ceil(self.batch));
            (0..count).step_by(size).map(move |start| (open.clone(), start..count.min(start + size)))
        }));
        let next = || batches.lock().expect("opening a slide cannot panic").next();
        let work = || {
            while let Some((open, rows)) = next() {
                self.bytes_done.fetch_add(open.job.bytes * rows.len() as u64 / open.corners.len() as u64, SeqCst);
                if open.outcome.get().is_none() {
                    caught(|| self.take(&open, rows))
                        .unwrap_or_else(|reason| self.fail(open.job, open.outcome, reason));
                }
                let (ended, tiles) =
                    (outcomes.iter().filter(|outcome| outcome.get().is_some()).count(), self.tiles_done.load(SeqCst));
                let status = format!("{ended} of {} slides, {} tiles", jobs.len(), with_commas(tiles as u64));
                self.progress.update(self.bytes_done.load(SeqCst) as f64 / total.max(1) as f64, &status);
            }
        };
        let Limits { cores, memory } = Limits::find();
        let threads = self.args.jobs.unwrap_or(cores.min((memory / THREAD_BYTES).max(1) as usize));
        thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
        outcomes.iter().map(|outcome| outcome.get().cloned().expect("every batch was taken")).collect()
    }

    fn fail(&self, job: &Job, outcome: &OnceLock<Outcome>, reason: String) {
        if outcome.set(Err(reason)).is_ok() {
            self.progress
                .say(&format!("{} failed; the reason follows at the end.", milbench_core::problem::plain(&job.name)));
        }
    }

    fn open<'j>(&'j self, job: &'j Job, outcome: &'j OnceLock<Outcome>) -> Result<Open<'j>> {
        let (args, slide) = (self.args, self.library.open(&job.slide)?);
        let tiling = Tiling::new(&slide, args.scale(), args.tile, args.mpp)?;
        let corners = if args.tissue == TissueArg::Auto {
            let (tissue, mask) = (Tissue::find(&slide, &tiling)?, args.masks().join(format!("{}.png", job.name)));
            atomic::write(&mask, &[&tissue.mask().png()])
                .with_context(|| format!("cannot write {}", mask.display()))?;
            ensure!(
                !tissue.squares.corners.is_empty(),
                "shows no tissue; look at {}, and if it has some use --tissue none",
                mask.display()
            );
            tissue.squares.corners
        } else {
            tiling.corners().collect()
        };
        let file =
            FeatureFile::create(&job.features, &corners, self.encoder.dim, self.attributes(job, &slide, &tiling));
        let file = Mutex::new(Some((file.context("its features cannot be written")?, corners.len())));
        Ok(Open { job, outcome, slide, tiling, corners, file })
    }

    fn take(&self, Open { outcome, slide, tiling, corners, file, .. }: &Open, rows: Range<usize>) -> Result<()> {
        let tiles =
            corners[rows.clone()].iter().map(|&corner| tiling.tile(slide, corner)).collect::<Result<Vec<_>>>()?;
        let features = self.encoder.encoder.encode(&Vec::from_iter(tiles.iter().map(|tile| tile.pixels.as_slice())))?;
        ensure!(features.len() == rows.len() * self.encoder.dim, "the encoder's width changes from batch to batch");
        self.tiles_done.fetch_add(rows.len(), SeqCst);
        let mut file = file.lock().map_err(|_| anyhow!("its features cannot be written"))?;
        let (unfinished, lacking) = file.as_mut().expect("a batch is left");
        unfinished.write(rows.start, &features).context("its features cannot be written")?;
        *lacking -= rows.len();
        if let Some((finished, _)) = file.take_if(|(_, lacking)| *lacking == 0) {
            finished.finish().context("its features cannot be written")?;
            outcome.get_or_init(|| Ok(corners.len()));
        }
        Ok(())
    }

    /// Those of `features`, and of `coords`: TRIDENT's, CLAM's where they apply, and our own.
    fn attributes(&self, job: &Job, slide: &Slide, tiling: &Tiling) -> [Attributes; 2] {
        let (text, whole) =
            (|text: &str| Attribute::Text(text.to_owned()), |number: f64| Attribute::Whole(number.round() as i64));
        let of_features = vec![
            ("name", text(&job.name)),
            ("encoder", text(&self.encoder.name)),
            ("encoder_checksum", text(&self.encoder.checksum)),
            (RECIPE, text(&self.args.recipe(self.encoder, self.args.mpp.filter(|_| slide.mpp().is_none())))),
            (SOURCE, text(&job.source())),
        ];
        let mut of_coords = vec![
            ("name", text(&job.name)),
            ("patch_size", whole(tiling.pixels as f64)),
            ("patch_size_level0", whole(tiling.side)),
            ("level0_width", whole(slide.size()[0])),
            ("level0_height", whole(slide.size()[1])),
            ("overlap", whole(0.0)),
        ];
        // To CLAM, `patch_size` is what is read at that level.
        of_coords.extend((tiling.read == tiling.pixels).then(|| ("patch_level", whole(tiling.level as f64))));
        if let Some((mpp, target)) = tiling.mpp.zip(tiling.magnification()) {
            // TRIDENT reads tiles of patch_size × level0_magnification / target_magnification.
            let target = if self.args.level.is_some() { target } else { self.args.magnification };
            let number = |value: f64| if value.fract() == 0.0 { whole(value) } else { Attribute::Number(value) };
            of_coords.extend([
                ("level0_mpp", Attribute::Number(mpp)),
                ("mpp", Attribute::Number(mpp * tiling.side / tiling.pixels as f64)),
                ("level0_magnification", number(target * tiling.side / tiling.pixels as f64)),
                ("target_magnification", number(target)),
            ]);
        }
        [of_features, of_coords]
    }
}
