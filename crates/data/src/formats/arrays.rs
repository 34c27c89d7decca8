//! What the named arrays of a file mean: one slide's features and coordinates, or a bag for each name.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use milbench_core::problem::list;

use super::{Bag, Contents, Member, NoBag, Rows, Tiles};

/// The names under which toolkits save the features.
const FEATURE_KEYS: &[&str] = &["features", "feats", "feat", "patch_embeddings", "embeddings", "feature"];
pub const COORDINATE_KEYS: &[&str] = &["coords", "coordinates"];

pub trait Values: Send {
    fn shape(&self) -> &[u64];
    fn write_to(&self, rows: &mut Rows) -> Result<()>;
    /// All the values at once, for small arrays such as coordinates.
    fn numbers(&self) -> Result<Vec<f64>>;
}

/// An array that cannot be read matters only if it is one that is needed.
pub type Named = BTreeMap<String, Result<Box<dyn Values>>>;

pub fn boxed(values: Result<impl Values + 'static>) -> Result<Box<dyn Values>> {
    Ok(Box::new(values?))
}

pub fn features_key<T>(arrays: &BTreeMap<String, T>) -> Option<&'static str> {
    FEATURE_KEYS.iter().copied().find(|&key| arrays.contains_key(key))
}

pub fn is_features_key(key: &str) -> bool {
    FEATURE_KEYS.contains(&key)
}

pub fn is_about_one_slide(key: &str) -> bool {
    is_features_key(key) || COORDINATE_KEYS.contains(&key)
}

pub fn bag_of(values: Box<dyn Values>) -> Bag {
    Bag::of(move |rows| values.write_to(rows))
}

/// Matrices under names that are not the usual ones are slides, if they are several and mostly of one width.
pub fn contents(arrays: Named) -> Result<Contents> {
    let width = |values: &dyn Values| if let [_, dim] | [1, _, dim] = *values.shape() { Some(dim) } else { None };
    let mut widths: Vec<u64> = arrays.values().flatten().filter_map(|values| width(&**values)).collect();
    widths.sort_unstable();
    let alike = widths.chunk_by(|a, b| a == b).map(<[u64]>::len).max().unwrap_or(0);
    if alike < 2 || 2 * alike <= arrays.len() || arrays.keys().any(|key| is_about_one_slide(key)) {
        return one_bag(arrays).map(Contents::One);
    }
    Ok(Contents::Many(Box::new(arrays.into_iter().map(|(name, values)| Ok(Member::new(name, || values.map(bag_of)))))))
}

pub fn one_bag(mut arrays: Named) -> Result<Bag> {
    let names: Vec<String> = arrays.keys().cloned().collect();
    let features = features_key(&arrays).and_then(|key| arrays.remove(key)).transpose()?;
    let coordinates = COORDINATE_KEYS.iter().find_map(|&key| arrays.remove(key));
    let rows = |values: &dyn Values| values.shape().iter().nth_back(1).copied();
    if let (Some(features), Some(Ok(pairs))) = (&features, &coordinates)
        && let (Some(patches @ 1..), Some(count), Some(2)) = (rows(&**features), rows(&**pairs), pairs.shape().last())
    {
        ensure!(patches == count, "has {patches} rows of features but {count} coordinates, so it may be incomplete");
    }
    let tiles = match (coordinates, arrays.get("x"), arrays.get("y")) {
        (Some(Ok(pairs)), ..) => Tiles::from_pairs(&*pairs)?,
        (_, Some(Ok(x)), Some(Ok(y)))
            if features.as_ref().is_none_or(|features| rows(&**features) == x.shape().first().copied()) =>
        {
            Tiles::from_columns(&**x, &**y)?
        }
        _ => None,
    };
    let features = match (features, &tiles) {
        (None, None) if names.len() == 1 && arrays.len() == 1 => arrays.into_values().next().transpose()?,
        (None, None) => bail!(NoBag(format!("has no array called `features` or `feats`, only: {}", list(&names)))),
        (None, Some(_)) if arrays.values().flatten().any(|values| matches!(values.shape(), [_, 8..=u64::MAX])) => {
            bail!("has no array called `features` or `feats`, only: {}", list(&names))
        }
        (features, _) => features,
    };
    Ok(Bag { tiles, ..features.map(bag_of).unwrap_or_default() })
}
