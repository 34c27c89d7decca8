//! Where on its slide each patch lies.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::arrays::Values;

/// Far above any slide's patches, and 256 MB of coordinates.
const TILE_LIMIT: u64 = 1 << 24;

#[derive(Debug, Clone, PartialEq)]
pub struct Tiles {
    /// `[x, y]`, in the order of the bag's rows.
    pub positions: Vec<[f64; 2]>,
    pub geometry: Geometry,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Geometry {
    pub unit: Unit,
    pub anchor: Anchor,
    /// A tile's side, in the same unit.
    pub size: Option<f64>,
    /// The width and height of the slide's level 0.
    pub slide_size: Option<[f64; 2]>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    /// Of the slide's level 0.
    #[default]
    Pixels,
    /// STAMP's unit. Its files do not record the slide's resolution, so pixels follow only from the slide itself.
    Micrometres,
}

/// The point of a tile that its position gives.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Anchor {
    #[default]
    TopLeft,
    Centre,
}

impl Tiles {
    pub(super) fn at(positions: Vec<[f64; 2]>) -> Self {
        Self { positions, geometry: Geometry::default() }
    }

    /// `None` for an array of another shape than `[patches, 2]`, which is no convention that is known here.
    pub(super) fn from_pairs(pairs: &dyn Values) -> Result<Option<Self>> {
        let ([count, 2] | [1, count, 2]) = *pairs.shape() else { return Ok(None) };
        Ok(Some(Self::at(read(pairs, count)?.as_chunks().0.to_vec())))
    }

    pub(super) fn from_columns(x: &dyn Values, y: &dyn Values) -> Result<Option<Self>> {
        let (&[count], true) = (x.shape(), x.shape() == y.shape()) else { return Ok(None) };
        Ok(Some(Self::at(read(x, count)?.into_iter().zip(read(y, count)?).map(Into::into).collect())))
    }

    /// The commonest distance between neighbours in a row or a column. Separate pieces of tissue may each have their own grid.
    pub fn spacing(&self) -> Option<f64> {
        let mut gaps = Vec::new();
        for (along, across) in [(0, 1), (1, 0)] {
            let mut places = self.positions.clone();
            places.sort_by(|a, b| a[across].total_cmp(&b[across]).then(a[along].total_cmp(&b[along])));
            let neighbours = places.windows(2).filter(|pair| pair[0][across] == pair[1][across]);
            gaps.extend(
                neighbours
                    .map(|pair| ((pair[1][along] - pair[0][along]) * 100.0).round() / 100.0)
                    .filter(|&gap| gap > 0.0),
            );
        }
        gaps.sort_by(|a, b| b.total_cmp(a));
        gaps.chunk_by(|a, b| a == b).max_by_key(|equal| equal.len()).map(|equal| equal[0])
    }

    /// The coarsest grid that all tiles lie on. `None` for one tile.
    pub(super) fn step(&self) -> Option<u64> {
        fn common_divisor(a: u64, b: u64) -> u64 {
            if b == 0 { a } else { common_divisor(b, a % b) }
        }
        let first = self.positions.first()?;
        let gaps = self
            .positions
            .iter()
            .flat_map(|position| [0, 1].map(|axis| (position[axis] - first[axis]).abs().round() as u64));
        Some(gaps.fold(0, common_divisor)).filter(|&step| step > 0)
    }
}

fn read(values: &dyn Values, count: u64) -> Result<Vec<f64>> {
    ensure!(count <= TILE_LIMIT, "has {count} coordinates; the limit is {TILE_LIMIT}");
    if count == 0 { Ok(Vec::new()) } else { values.numbers() }
}
