//! A pathologist's outlines of lesions, and of what is cut out of them.

use std::{collections::BTreeSet, path::Path};

use milbench_core::problem::{Problem, Result, decode, read_bytes};
use tiny_skia::{LineJoin, Paint, PathBuilder, PixmapMut, Stroke, Transform};

use crate::{
    Canvas, Point,
    annotations::{self, Shape},
};

const LIMIT_MB: u64 = 256;
/// CAMELYON's numbered groups, and whole names: `Tumor-free margin` is no lesion.
const LESIONS: [&str; 10] =
    ["_0", "_1", "tumor", "tumour", "metastasis", "metastases", "lesion", "cancer", "carcinoma", "malignant"];
const CUT_OUTS: [&str; 3] = ["_2", "exclusion", "normal"];

const LESION_COLOUR: [u8; 3] = [0, 200, 60];
const CUT_OUT_COLOUR: [u8; 3] = [240, 150, 0];

#[derive(Default)]
pub struct Outlines {
    lesions: Vec<Shape>,
    cut_outs: Vec<Shape>,
    /// The classes that are neither.
    pub ignored: BTreeSet<String>,
}

impl Outlines {
    /// `lesion` are the classes that mark one; if there is none, the usual names do. GeoJSON counts from `scanned_corner`.
    pub fn read(path: &Path, lesion: &[String], scanned_corner: Point) -> Result<Self> {
        let shapes = annotations::read(&decode(path, &read_bytes(path, LIMIT_MB)?)?, scanned_corner);
        let shapes = shapes.map_err(|error| Problem::in_file(path, format!("{error:#}")))?;
        let class_of = |shape: &Shape| shape.class.trim().to_lowercase();
        // Beside shapes that have a class, one without may be anything, such as a box around the tissue.
        let is_unclassified =
            shapes.iter().map(class_of).all(|class| class.is_empty() || CUT_OUTS.contains(&class.as_str()));
        let mut outlines = Self::default();
        for shape in shapes {
            let class = class_of(&shape);
            let is_usual = LESIONS.contains(&class.as_str()) || class.is_empty() && is_unclassified;
            if lesion.is_empty() && is_usual || lesion.iter().any(|name| name.trim().to_lowercase() == class) {
                outlines.lesions.push(shape);
            } else if CUT_OUTS.contains(&class.as_str()) {
                outlines.cut_outs.push(shape);
            } else {
                outlines.ignored.insert(shape.class);
            }
        }
        Ok(outlines)
    }

    pub fn has_lesions(&self) -> bool {
        !self.lesions.is_empty()
    }

    /// For each point, whether the smallest shape around it is a lesion.
    pub fn contain(&self, points: &[Point]) -> Vec<bool> {
        let mut sorted = Vec::from_iter(points.iter().copied().zip(0..));
        sorted.sort_unstable_by(|a, b| a.0[1].total_cmp(&b.0[1]));
        let mut inside = vec![false; points.len()];
        let marked = [(&self.lesions, true), (&self.cut_outs, false)];
        let mut shapes = Vec::from_iter(marked.iter().flat_map(|&(shapes, is_lesion)| {
            shapes.iter().map(move |shape| (area(&shape.rings[0]), shape, is_lesion))
        }));
        shapes.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (_, shape, is_lesion) in shapes {
            let holes = BTreeSet::from_iter(shape.rings[1..].iter().flat_map(|hole| enclosed(hole, &sorted)));
            enclosed(&shape.rings[0], &sorted)
                .filter(|point| !holes.contains(point))
                .for_each(|point| inside[point] = is_lesion);
        }
        inside
    }

    pub fn draw(&self, canvas: &mut Canvas) {
        let [width, height] = canvas.picture.size;
        let stroke = Stroke {
            width: (width.max(height) as f32 / 400.0).max(1.5),
            line_join: LineJoin::Round,
            ..Stroke::default()
        };
        let edges = self.lesions.iter().map(|shape| (&shape.rings[0], LESION_COLOUR));
        let holes = self
            .lesions
            .iter()
            .flat_map(|shape| &shape.rings[1..])
            .chain(self.cut_outs.iter().flat_map(|shape| &shape.rings));
        for (ring, [red, green, blue]) in edges.chain(holes.map(|ring| (ring, CUT_OUT_COLOUR))) {
            let (mut path, mut paint) = (PathBuilder::new(), Paint::default());
            for (place, [x, y]) in ring.iter().map(|&point| canvas.pixel(point).map(|place| place as f32)).enumerate() {
                if place == 0 { path.move_to(x, y) } else { path.line_to(x, y) }
            }
            path.close();
            paint.set_color_rgba8(red, green, blue, 255);
            let pixmap = PixmapMut::from_bytes(canvas.picture.pixels.as_flattened_mut(), width as u32, height as u32);
            if let Some((mut pixmap, path)) = pixmap.zip(path.finish()) {
                pixmap.stroke_path(&path, &paint, &stroke, Transform::identity(), None);
            }
        }
    }
}

fn area(ring: &[Point]) -> f64 {
    let edges = ring.iter().zip(ring.iter().cycle().skip(1));
    edges.map(|(a, b)| a[0] * b[1] - a[1] * b[0]).sum::<f64>().abs() / 2.0
}

/// The numbers of the points, `sorted` by y, that a ring winds around. A ring that crosses itself loses no area.
fn enclosed<'a>(ring: &[Point], sorted: &'a [(Point, usize)]) -> impl Iterator<Item = usize> + use<'a> {
    let between = |points: &[(Point, usize)], a: f64, b: f64| {
        let [start, end] = [a.min(b), a.max(b)].map(|y| points.partition_point(|(point, _)| point[1] < y));
        start..end
    };
    let [top, bottom] = [f64::min, f64::max].map(|pick| ring.iter().map(|point| point[1]).reduce(pick).unwrap_or(0.0));
    let near = &sorted[between(sorted, top, bottom)];
    let mut windings = vec![0; near.len()];
    for (a, b) in ring.iter().zip(ring.iter().cycle().skip(1)) {
        for place in between(near, a[1], b[1]) {
            let [x, y] = near[place].0;
            if x < a[0] + (y - a[1]) * (b[0] - a[0]) / (b[1] - a[1]) {
                windings[place] += if b[1] > a[1] { 1 } else { -1 };
            }
        }
    }
    near.iter().zip(windings).filter(|&(_, winding)| winding != 0).map(|(&(_, number), _)| number)
}
