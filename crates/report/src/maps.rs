//! What is written of one model's patch scores on one slide.

use std::collections::HashSet;

use anyhow::Result;
use milbench_core::task::{
    Classification, Prediction,
    metrics::{class_auc, predicted_class},
};
use milbench_slide::{Canvas, Outlines, Picture, Shading, Squares};

use crate::{
    plots::{Gallery, Panel},
    sheet::{Sheet, names},
};

/// The longest side of a slide in a sheet of two, in a figure's column, and among slots.
const SIDES: [i32; 3] = [560, 360, 270];
pub const TOP_TILE_SIDE: i32 = 140;
const SLOT_LIMIT: usize = 32;
const OUTLINE_KEY: &str = "Green outlines are lesions, and orange ones are cut out of them.";

/// How the file of [`summary`] starts.
pub const SUMMARY_HEADER: &str = "slide_id,method,seed,";

pub struct Map {
    pub about: About,
    /// For each patch. They sum to 1 over the bag.
    pub scores: Vec<f32>,
    /// The same for each slot, of a model that has slots.
    pub slots: Vec<Vec<f32>>,
}

#[derive(Clone)]
pub struct About {
    pub slide: String,
    pub method: String,
    pub seed: u64,
    pub fold: usize,
    pub epoch: u32,
    /// What the slide was to that fold.
    pub role: &'static str,
    pub label: Option<String>,
    pub prediction: Prediction,
    pub patches: usize,
    /// How many of them lie in a lesion, and how well the scores tell those from the others.
    pub in_lesion: Option<usize>,
    pub patch_auc: Option<f64>,
}

/// A slide's tiles, and what they are drawn over.
pub struct Scene {
    pub squares: Squares,
    pub canvas: Canvas,
    pub outlines: Option<Outlines>,
    /// For each tile, by its centre.
    pub in_lesion: Option<Vec<bool>>,
    /// False for micrometres that cannot be converted.
    pub is_in_pixels: bool,
}

impl Scene {
    /// With any outlines, and any scores.
    pub fn picture(&self, canvas: &Canvas, shades: Option<&[f32]>) -> Picture {
        let mut canvas = shades.map_or_else(|| canvas.clone(), |shades| canvas.painted(&self.squares, shades));
        self.outlines.iter().for_each(|outlines| outlines.draw(&mut canvas));
        canvas.picture
    }

    fn sized(&self, side: i32) -> Canvas {
        self.canvas.resized(2.0 * f64::from(side))
    }

    /// The slide itself or, without it, where its tiles are.
    fn overview(&self, side: i32, about: &About) -> Panel {
        let white = self.canvas.is_blank.then(|| vec![0.0; self.squares.corners.len()]);
        let label = about.label.as_ref().map_or("no label".into(), |label| format!("label: {label}"));
        let caption = [about.slide.clone(), if self.canvas.is_blank { format!("{label}; no image") } else { label }];
        Panel { caption, picture: self.picture(&self.sized(side), white.as_deref()) }
    }
}

impl Map {
    pub fn score_against(&mut self, in_lesion: &[bool]) {
        let labels = Vec::from_iter(in_lesion.iter().map(|&inside| usize::from(inside)));
        let scores = Vec::from_iter(self.scores.iter().map(|&score| vec![0.0, score.into()]));
        (self.about.in_lesion, self.about.patch_auc) = (Some(labels.iter().sum()), class_auc(&labels, &scores, 1));
    }

    pub fn csv(&self, scene: Option<&Scene>) -> Result<Vec<u8>> {
        let in_lesion = scene.and_then(|scene| scene.in_lesion.as_ref());
        let first = names(if scene.is_some() { "x y score size" } else { "row score" })
            .chain(names("in_lesion").filter(|_| in_lesion.is_some()));
        let mut sheet = Sheet::new(first.chain((0..self.slots.len()).map(|slot| format!("slot_{slot}"))))?;
        for (row, score) in self.scores.iter().enumerate() {
            match scene.map(|scene| (scene.squares.corners[row], scene.squares.side)) {
                Some(([x, y], side)) => sheet.number(x)?.number(y)?.number(format_args!("{score:?}"))?.number(side)?,
                None => sheet.number(row)?.number(format_args!("{score:?}"))?,
            };
            in_lesion.iter().try_for_each(|inside| sheet.number(u8::from(inside[row])).map(drop))?;
            self.slots.iter().try_for_each(|slot| sheet.number(format_args!("{:?}", slot[row])).map(drop))?;
            sheet.end_row()?;
        }
        sheet.finish()
    }

    /// The places of the highest scores, the highest first.
    pub fn top(&self, count: usize) -> Vec<usize> {
        let mut places = Vec::from_iter(0..self.scores.len());
        places.sort_by(|&a, &b| self.scores[b].total_cmp(&self.scores[a]));
        places.truncate(count);
        places
    }

    fn gallery(
        &self,
        task: &Classification,
        warnings: &[String],
        columns: usize,
        side: i32,
        panels: Vec<Panel>,
    ) -> Gallery {
        let About { slide, method, seed, fold, epoch, role, .. } = &self.about;
        let model = format!(
            "Seed {seed}, fold {fold}, epoch {epoch}; the slide's role there: {role}. It predicts {}.",
            self.verdict(task)
        );
        let remarks = warnings.iter().cloned().chain([model]).collect();
        Gallery { title: format!("{method} on {slide}"), remarks, columns, side, panels, shading: None }
    }

    fn verdict(&self, task: &Classification) -> String {
        let class = predicted_class(&self.about.prediction);
        format!("{} ({:.2})", task.classes[class], self.about.prediction[class])
    }

    fn panel(&self, name: String, scene: &Scene, canvas: &Canvas, shading: Shading) -> Panel {
        let auc = self.about.patch_auc.map(|auc| format!("; patch AUC {auc:.3}")).unwrap_or_default();
        Panel {
            caption: [name, peak(&self.scores) + &auc],
            picture: scene.picture(canvas, Some(&shading.shades(&self.scores))),
        }
    }

    /// The slide beside its map, with what they mean.
    pub fn sheet(&self, task: &Classification, warnings: &[String], scene: &Scene, shading: Shading) -> Gallery {
        let panels = vec![
            scene.overview(SIDES[0], &self.about),
            self.panel("Patch scores".into(), scene, &scene.sized(SIDES[0]), shading),
        ];
        let mut gallery = self.gallery(task, warnings, 2, SIDES[0], panels);
        gallery.remarks.extend(scene.outlines.as_ref().map(|_| OUTLINE_KEY.into()));
        Gallery { shading: Some(shading), ..gallery }
    }

    pub fn slot_sheet(
        &self,
        task: &Classification,
        warnings: &[String],
        scene: &Scene,
        shading: Shading,
    ) -> Option<Gallery> {
        let canvas = (!self.slots.is_empty()).then(|| scene.sized(SIDES[2]))?;
        let panels = self.slots.iter().take(SLOT_LIMIT).enumerate().map(|(slot, scores)| Panel {
            caption: [format!("Slot {slot} of {}", self.slots.len()), peak(scores)],
            picture: scene.picture(&canvas, Some(&shading.shades(scores))),
        });
        Some(Gallery { shading: Some(shading), ..self.gallery(task, warnings, 4, SIDES[2], panels.collect()) })
    }

    /// From the places of [`Self::top`], each with its picture.
    pub fn top_sheet(
        &self,
        task: &Classification,
        warnings: &[String],
        scene: &Scene,
        tiles: Vec<(usize, Picture)>,
    ) -> Gallery {
        let panels = tiles.into_iter().zip(1..).map(|((place, picture), rank)| {
            let [x, y] = scene.squares.corners[place];
            Panel { caption: [format!("{rank}. {:.2e}", self.scores[place]), format!("{x:.0}, {y:.0}")], picture }
        });
        self.gallery(task, warnings, 6, TOP_TILE_SIDE, panels.collect())
    }
}

fn peak(scores: &[f32]) -> String {
    let (highest, sum) =
        scores.iter().fold((0f32, 0f64), |(highest, sum), &score| (highest.max(score), sum + f64::from(score)));
    format!("peak {:.1}× the mean", f64::from(highest) * scores.len() as f64 / sum.max(f64::MIN_POSITIVE))
}

/// A column for each slide: the slide with its outlines, then each method's map on grey.
pub fn comparison(
    title: String,
    warnings: Vec<String>,
    task: &Classification,
    slides: &[(Scene, Vec<Map>)],
) -> Gallery {
    let mut panels = Vec::from_iter(slides.iter().map(|(scene, maps)| scene.overview(SIDES[1], &maps[0].about)));
    for method in 0..slides[0].1.len() {
        panels.extend(slides.iter().map(|(scene, maps)| {
            let name = format!("{}: {}", maps[method].about.method, maps[method].verdict(task));
            maps[method].panel(name, scene, &scene.sized(SIDES[1]).blanked(), Shading::Linear)
        }));
    }
    let key = slides.iter().any(|(scene, _)| scene.outlines.is_some()).then_some(OUTLINE_KEY);
    let meaning =
        format!("Each map is of the best epoch of a run that did not train on the slide. {}", key.unwrap_or_default());
    let remarks = warnings.into_iter().chain([meaning]).collect();
    Gallery { title, remarks, columns: slides.len(), side: SIDES[1], panels, shading: Some(Shading::Linear) }
}

pub fn summary<'a>(task: &Classification, maps: impl IntoIterator<Item = &'a About>) -> Result<Vec<u8>> {
    let header = names("slide_id method seed fold epoch role label predicted")
        .chain(task.classes.iter().map(|class| format!("p_{class}")));
    let mut sheet = Sheet::new(header.chain(names("patches lesion_patches patch_auc")))?;
    for about in maps {
        sheet
            .text(&about.slide)?
            .text(&about.method)?
            .number(about.seed)?
            .number(about.fold)?
            .number(about.epoch)?
            .text(about.role)?;
        sheet
            .text(about.label.as_deref().unwrap_or_default())?
            .text(&task.classes[predicted_class(&about.prediction)])?;
        about.prediction.iter().try_for_each(|&probability| sheet.small(probability).map(drop))?;
        sheet.number(about.patches)?.optional(about.in_lesion)?.optional(about.patch_auc)?.end_row()?;
    }
    sheet.finish()
}

/// A [`summary`], followed by the rows of an earlier one that are about other slides. `None` if their columns differ.
pub fn merged(summary: &[u8], earlier: &[u8]) -> Result<Option<Vec<u8>>> {
    let rows = |file| {
        csv::ReaderBuilder::new().has_headers(false).from_reader(file).into_records().collect::<csv::Result<Vec<_>>>()
    };
    let (new, earlier, mut writer) = (rows(summary)?, rows(earlier)?, csv::Writer::from_writer(Vec::new()));
    if earlier.first().is_some_and(|header| *header != new[0]) {
        return Ok(None);
    }
    let drawn: HashSet<&str> = new[1..].iter().map(|row| &row[0]).collect();
    let kept = earlier.iter().skip(1).filter(|row| !drawn.contains(&row[0]));
    new.iter().chain(kept).try_for_each(|row| writer.write_record(row))?;
    Ok(Some(writer.into_inner()?))
}
