//! A slide's tiles in its own pixels, with its image and its outlines if they are at hand.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use milbench_core::{
    problem::{self, list},
    spec::CohortSpec,
};
use milbench_data::{
    Features, IMAGE_EXTENSIONS, Names,
    formats::{Anchor, Unit},
};
use milbench_report::maps::Scene;
use milbench_slide::{Canvas, OpenSlide, Outlines, Slide, Squares};

use crate::slides;

const LONGEST_SIDE: f64 = 2048.0;

/// Files that are named after their slides.
struct Shelf {
    place: PathBuf,
    files: Vec<PathBuf>,
    names: Names,
}

impl Shelf {
    fn of(place: &Path, extensions: &[&str]) -> problem::Result<Self> {
        let files = slides::files(place, extensions)?;
        let names = files.iter().map(|file| {
            file.strip_prefix(place).ok().filter(|rest| rest.file_name().is_some()).unwrap_or(file).with_extension("")
        });
        let names = Vec::from_iter(names.map(|name| name.to_string_lossy().into_owned()));
        Ok(Self {
            place: place.to_owned(),
            names: Names::new(names.iter().map(|name| milbench_data::slide_id(name)).enumerate()),
            files,
        })
    }

    fn find(&self, slide: &str) -> Result<Option<&PathBuf>> {
        match self.names.find(slide) {
            [] => Ok(None),
            &[one] => Ok(Some(&self.files[one])),
            several => bail!(
                "it could be any of {}",
                list(&Vec::from_iter(several.iter().map(|&file| self.files[file].display().to_string())))
            ),
        }
    }
}

pub struct Scenery {
    images: Option<(Shelf, OpenSlide)>,
    annotations: Option<Shelf>,
    lesion: Vec<String>,
    /// For what does not record them: micrometres per pixel, and a tile's side in its coordinates' unit.
    pub mpp: Option<f64>,
    pub tile_size: Option<f64>,
}

/// What could not be drawn, and why.
pub type Remarks = Vec<String>;

impl Scenery {
    /// Folders that the cohort names and that are not there are done without.
    pub fn new(spec: &CohortSpec) -> problem::Result<Self> {
        let shelf = |place: &Option<PathBuf>, extensions| {
            place.as_ref().filter(|place| place.exists()).map(|place| Shelf::of(place, extensions)).transpose()
        };
        let images = shelf(&spec.slides, IMAGE_EXTENSIONS)?.filter(|shelf| !shelf.files.is_empty());
        Ok(Self {
            images: images.map(|shelf| slides::openslide().map(|library| (shelf, library))).transpose()?,
            annotations: shelf(&spec.annotations, &["xml", "geojson", "json"])?,
            lesion: spec.lesion.iter().map(|class| class.0.clone()).collect(),
            mpp: None,
            tile_size: None,
        })
    }

    pub fn has_outlines(&self, slide: &str) -> bool {
        self.outlines(slide, None).is_ok_and(|outlines| outlines.is_some_and(|outlines| outlines.has_lesions()))
    }

    pub fn outlines(&self, slide: &str, image: Option<&Slide>) -> Result<Option<Outlines>> {
        let Some(file) = self.annotations.as_ref().map(|shelf| shelf.find(slide)).transpose()?.flatten() else {
            return Ok(None);
        };
        let outlines = Outlines::read(file, &self.lesion, image.map(Slide::scanned_corner).unwrap_or_default());
        outlines.map(Some).map_err(|problems| anyhow!("{}", problems.0[0].message))
    }

    /// With the tiles that lie in a lesion. Outlines of other classes alone say nothing about those.
    fn lesions(
        &self,
        slide: &str,
        image: Option<&Slide>,
        squares: &Squares,
        remarks: &mut Remarks,
    ) -> Result<Option<(Outlines, Vec<bool>)>> {
        let Some(outlines) = self.outlines(slide, image)? else {
            remarks.extend(self.annotations.as_ref().map(|shelf| format!("No outlines in {}", shelf.place.display())));
            return Ok(None);
        };
        remarks.extend(outlines.ignored.iter().map(|class| match class.as_str() {
            "" => "Outlines without a class are not taken for lesions".into(),
            class => format!("Outlines of the class `{class}` are not taken for lesions, unless --lesion names it"),
        }));
        if self.lesion.is_empty() && !outlines.has_lesions() && !outlines.ignored.is_empty() {
            return Ok(None);
        }
        let inside = outlines.contain(&squares.centres());
        let is_missed = outlines.has_lesions() && !inside.contains(&true);
        remarks.extend(is_missed.then(|| "No tile has its centre in a lesion, so there is no patch-level AUC".into()));
        Ok(Some((outlines, inside)))
    }

    fn image(&self, slide: &str, remarks: &mut Remarks) -> Result<Option<Slide<'_>>> {
        let Some((shelf, library)) = &self.images else { return Ok(None) };
        let file = shelf.find(slide)?;
        remarks.extend(file.is_none().then(|| format!("No image in {}, so on a blank canvas", shelf.place.display())));
        file.map(|file| library.open(file).with_context(|| file.display().to_string())).transpose()
    }

    /// `None` for a bag without coordinates.
    pub fn scene(
        &self,
        slide: &str,
        features: &Features,
        remarks: &mut Remarks,
    ) -> Result<Option<(Scene, Option<Slide<'_>>)>> {
        let Some(tiles) = features.tiles.as_ref().map(|tiles| tiles.read()).transpose()? else {
            remarks.push("No coordinates, so the scores are only listed by row; --features may be a folder above both them and the features".into());
            return Ok(None);
        };
        ensure!(
            tiles.positions.as_flattened().iter().all(|place| place.abs() < 1e9),
            "its coordinates are not those of a slide"
        );
        let Some(side) = tiles.geometry.size.or(self.tile_size).or_else(|| tiles.spacing()) else {
            remarks.push(
                "No tile size is recorded or can be told, so the scores are only listed by row; give --tile-size"
                    .into(),
            );
            return Ok(None);
        };
        remarks.extend(
            tiles
                .geometry
                .size
                .or(self.tile_size)
                .is_none()
                .then(|| format!("No tile size is recorded, so it is taken to be their spacing of {side}")),
        );
        let mut image = self.image(slide, remarks)?;
        let unit = match tiles.geometry.unit {
            Unit::Pixels => Some(1.0).filter(|_| side > 1.0),
            Unit::Micrometres => image.as_ref().and_then(Slide::mpp).or(self.mpp),
        };
        if unit.is_none() {
            let what = if side > 1.0 {
                "Micrometres, and no resolution from the slide or --mpp"
            } else {
                "Coordinates that count tiles"
            };
            remarks.push(format!("{what}, so without the image, outlines and GeoJSON"));
            image = None;
        }
        let (shift, scale) =
            (if tiles.geometry.anchor == Anchor::Centre { side / 2.0 } else { 0.0 }, unit.unwrap_or(1.0));
        let corners = tiles.positions.iter().map(|position| position.map(|place| (place - shift) / scale));
        let squares = Squares { corners: corners.collect(), side: side / scale };
        let canvas = match &image {
            Some(image) => {
                let [width, height] = image.size();
                if let Some([wide, high]) = tiles.geometry.slide_size.filter(|&size| size != image.size()) {
                    bail!(
                        "its features are from a slide of {wide} × {high} pixels, but its image has {width} × {height}"
                    );
                }
                let fits = squares
                    .corners
                    .iter()
                    .all(|&[x, y]| (-squares.side..width).contains(&x) && (-squares.side..height).contains(&y));
                ensure!(
                    fits,
                    "its tiles reach beyond its image of {width} × {height} pixels, so the two are not of one slide"
                );
                Canvas::of_slide(image, LONGEST_SIDE)?
            }
            None => Canvas::blank(&squares, LONGEST_SIDE),
        };
        let lesions = if unit.is_some() { self.lesions(slide, image.as_ref(), &squares, remarks)? } else { None };
        let (outlines, in_lesion) = lesions.unzip();
        Ok(Some((Scene { squares, canvas, outlines, in_lesion, is_in_pixels: unit.is_some() }, image)))
    }
}
