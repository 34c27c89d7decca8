//! OpenSlide's C library, which is loaded only when a slide is to be read.

use std::{
    ffi::{CStr, CString, c_char, c_void},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use libloading::Library;
use rayon::prelude::*;

use crate::{Picture, Point};

type Handle = *mut c_void;

/// Pixels of a level that are read at once for a thumbnail, along each side.
const BLOCK: f64 = 1024.0;
/// Micrometres per pixel. Outside of this a file records a printer's resolution, such as 72 dots to the inch.
const PLAUSIBLE_MPP: std::ops::Range<f64> = 0.05..20.0;

pub struct OpenSlide {
    open: unsafe extern "C" fn(*const c_char) -> Handle,
    close: unsafe extern "C" fn(Handle),
    error: unsafe extern "C" fn(Handle) -> *const c_char,
    level_count: unsafe extern "C" fn(Handle) -> i32,
    level_size: unsafe extern "C" fn(Handle, i32, *mut i64, *mut i64),
    level_downsample: unsafe extern "C" fn(Handle, i32) -> f64,
    property: unsafe extern "C" fn(Handle, *const c_char) -> *const c_char,
    read_region: unsafe extern "C" fn(Handle, *mut u32, i64, i64, i32, i64, i64),
}

pub struct Level {
    pub size: [f64; 2],
    pub downsample: f64,
}

pub struct Slide<'a> {
    library: &'a OpenSlide,
    handle: Handle,
    /// The finest first.
    pub levels: Vec<Level>,
}

// SAFETY: OpenSlide documents every function but `openslide_close` as thread-safe, and that runs on drop.
unsafe impl Send for Slide<'_> {}
// SAFETY: as above.
unsafe impl Sync for Slide<'_> {}

/// # Safety
/// `text` is null, or a C string.
unsafe fn owned(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

impl OpenSlide {
    /// The first of `places` that has the library, which then stays loaded.
    pub fn load(places: &[PathBuf]) -> Option<Self> {
        // SAFETY: the places are OpenSlide's, and the signatures are those of openslide.h since version 3.4.
        unsafe {
            let library = Box::leak(Box::new(places.iter().find_map(|place| Library::new(place).ok())?));
            Some(Self {
                open: *library.get("openslide_open").ok()?,
                close: *library.get("openslide_close").ok()?,
                error: *library.get("openslide_get_error").ok()?,
                level_count: *library.get("openslide_get_level_count").ok()?,
                level_size: *library.get("openslide_get_level_dimensions").ok()?,
                level_downsample: *library.get("openslide_get_level_downsample").ok()?,
                property: *library.get("openslide_get_property_value").ok()?,
                read_region: *library.get("openslide_read_region").ok()?,
            })
        }
    }

    pub fn open(&self, path: &Path) -> Result<Slide<'_>> {
        std::fs::File::open(path).context("cannot be read")?;
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the path ends in a NUL, and the handle is used only if it is not null.
        unsafe {
            let handle = (self.open)(path.as_ptr());
            ensure!(!handle.is_null(), "is damaged, or in no format that OpenSlide reads; a plain TIFF must be tiled");
            let level = |level: i32| {
                let (mut width, mut height) = (0, 0);
                (self.level_size)(handle, level, &mut width, &mut height);
                Level { size: [width as f64, height as f64], downsample: (self.level_downsample)(handle, level) }
            };
            let slide = Slide { library: self, handle, levels: (0..(self.level_count)(handle)).map(level).collect() };
            slide.check()?;
            ensure!(
                slide.levels.first().is_some_and(|level| level.size.iter().all(|&side| side >= 1.0)),
                "has no pixels"
            );
            Ok(slide)
        }
    }
}

impl Slide<'_> {
    /// After one error, every read of the slide gives only blanks.
    fn check(&self) -> Result<()> {
        // SAFETY: the handle is open, and the message lives as long.
        match unsafe { owned((self.library.error)(self.handle)) } {
            Some(message) => bail!("is damaged: {message}"),
            None => Ok(()),
        }
    }

    fn number(&self, property: &CStr) -> Option<f64> {
        // SAFETY: as in `check`.
        unsafe { owned((self.library.property)(self.handle, property.as_ptr())) }?.parse().ok()
    }

    pub fn size(&self) -> [f64; 2] {
        self.levels[0].size
    }

    /// Micrometres per pixel of level 0: as measured, or else as the objective suggests.
    pub fn mpp(&self) -> Option<f64> {
        let stated =
            [self.number(c"openslide.mpp-x"), self.number(c"openslide.objective-power").map(crate::tiling::convert)];
        stated.into_iter().flatten().find(|mpp| PLAUSIBLE_MPP.contains(mpp))
    }

    /// Of the part that was scanned, which in MIRAX and Leica files is not the whole. QuPath counts from here.
    pub fn scanned_corner(&self) -> Point {
        [c"openslide.bounds-x", c"openslide.bounds-y"].map(|property| self.number(property).unwrap_or(0.0))
    }

    /// The coarsest level that has at least this much detail.
    pub fn level_for(&self, downsample: f64) -> usize {
        self.levels.iter().rposition(|level| level.downsample <= downsample).unwrap_or(0)
    }

    /// `size` is in the level's own pixels. What was not scanned is white.
    pub fn read(&self, [x, y]: Point, level: usize, [width, height]: [usize; 2]) -> Result<Picture> {
        let mut pixels = vec![0u32; width * height];
        // SAFETY: the handle is open, and the buffer has a word for each pixel.
        unsafe {
            (self.library.read_region)(
                self.handle,
                pixels.as_mut_ptr(),
                x as i64,
                y as i64,
                level as i32,
                width as i64,
                height as i64,
            )
        };
        self.check()?;
        // From premultiplied ARGB.
        let on_white = |pixel: u32| {
            let [blue, green, red, alpha] = pixel.to_le_bytes();
            [red.saturating_add(!alpha), green.saturating_add(!alpha), blue.saturating_add(!alpha), 255]
        };
        Ok(Picture { size: [width, height], pixels: pixels.into_iter().map(on_white).collect() })
    }

    /// The square of `side` level-0 pixels at `corner`, as `pixels` on a side.
    pub fn square(&self, corner: Point, side: f64, pixels: usize) -> Result<Picture> {
        let level = self.level_for(side / pixels as f64);
        let read = (side / self.levels[level].downsample).round().clamp(1.0, 8192.0) as usize;
        Ok(self.read(corner, level, [read; 2])?.resized([pixels; 2]))
    }

    /// The whole slide at this size. It is read in blocks, since a slide may have no small level.
    pub fn thumbnail(&self, size: [usize; 2]) -> Result<Picture> {
        let steps = [0, 1].map(|axis| self.size()[axis] / size[axis] as f64);
        let level = self.level_for(steps[0].max(steps[1]));
        let downsample = self.levels[level].downsample;
        let [across, down] = [0, 1].map(|axis| {
            let block = ((BLOCK * downsample / steps[axis]) as usize).max(1);
            Vec::from_iter((0..size[axis]).step_by(block).map(|start| (start, block.min(size[axis] - start))))
        });
        let blocks = down.par_iter().flat_map(|&down| across.par_iter().map(move |&across| [across, down]));
        let read = |block: [(usize, usize); 2]| {
            let corner = [0, 1].map(|axis| block[axis].0 as f64 * steps[axis]);
            let extent = [0, 1].map(|axis| (block[axis].1 as f64 * steps[axis] / downsample).round().max(1.0) as usize);
            Ok((
                block.map(|(start, _)| start),
                self.read(corner, level, extent)?.resized(block.map(|(_, length)| length)),
            ))
        };
        let mut whole = Picture::filled(size, [255; 3]);
        blocks.map(read).collect::<Result<Vec<_>>>()?.iter().for_each(|(corner, block)| whole.paste(block, *corner));
        Ok(whole)
    }
}

impl Drop for Slide<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and nothing else has it.
        unsafe { (self.library.close)(self.handle) }
    }
}
