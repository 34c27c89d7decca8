//! The points of a method's grid, and the names that they give its rows.

use serde::{Deserialize, Serialize};
use serde_yaml::Value;

use super::{Fault, experiment::MethodSpec, tree};
use crate::problem::suggest;

/// Over all the methods of an experiment.
pub const POINT_LIMIT: u128 = 10_000;

const GROUPS: &[&str] = &["options.", "augment.", "train.", "inference."];
const WHOLE_KEYS: &[&str] = &["model", "standardize", "width"];

/// One value for each key of a grid.
pub type Point<'a> = Vec<(&'a str, &'a Value)>;

/// A key of a grid, and the value that it has at one point.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Coordinate {
    pub key: String,
    /// The last word of the key, or all of it where that is ambiguous.
    pub word: String,
    pub value: String,
}

/// The keys that are left to try. One that the command line has `fixed` is not.
fn axes<'m>(method: &'m MethodSpec, fixed: &dyn Fn(&str) -> bool) -> Vec<(&'m String, &'m Vec<Value>)> {
    method.grid.iter().filter(|(key, _)| !fixed(key)).collect()
}

pub fn is_under(key: &str, outer: &str) -> bool {
    key.strip_prefix(outer).is_some_and(|rest| rest.starts_with('.'))
}

pub fn size(method: &MethodSpec, fixed: &dyn Fn(&str) -> bool) -> u128 {
    axes(method, fixed).iter().fold(1, |size: u128, (_, values)| size.saturating_mul(values.len() as u128))
}

pub fn points<'m>(method: &'m MethodSpec, fixed: &dyn Fn(&str) -> bool) -> Result<Vec<Point<'m>>, Fault> {
    for (key, values) in &method.grid {
        let refuse = |reason: &str| Fault::new(&["grid", key], reason);
        if !GROUPS.iter().any(|group| key.starts_with(group)) && !WHOLE_KEYS.contains(&key.as_str()) {
            let hint = format!(
                "{}. Seeds go in `seeds`, and other splits in `datasets`",
                suggest(key, &[GROUPS, WHOLE_KEYS].concat())
            );
            return Err(refuse("is no setting of a method").hint(hint));
        }
        if let Some(outer) = method.grid.keys().find(|outer| is_under(key, outer)) {
            return Err(
                refuse(&format!("lies inside `{outer}`, which the grid varies too")).hint("make them two methods")
            );
        }
        if values.is_empty() {
            return Err(refuse("has no value to try"));
        }
        if method.select.is_some() && key.starts_with("inference.") {
            return Err(refuse("cannot be selected by validation, which is always on whole bags"));
        }
    }
    Ok(axes(method, fixed).into_iter().fold(vec![Point::new()], |points, (key, values)| {
        let extended = |point: &Point<'m>, value| [point.as_slice(), &[(key.as_str(), value)]].concat();
        points.iter().flat_map(|point| values.iter().map(|value| extended(point, value))).collect()
    }))
}

pub fn coordinates(point: &[(&str, &Value)]) -> Vec<Coordinate> {
    let last_word = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    let coordinate = |&(key, value): &(&str, &Value)| {
        let ambiguous = point.iter().any(|&(other, _)| other != key && last_word(other) == last_word(key));
        let word = if ambiguous { key.to_owned() } else { last_word(key) };
        Coordinate { key: key.to_owned(), word, value: tree::inline(value) }
    };
    point.iter().map(coordinate).collect()
}

/// `alpha=0.5, late=0.2`.
pub fn describe<'a>(point: impl IntoIterator<Item = &'a Coordinate>) -> String {
    point.into_iter().map(|Coordinate { word, value, .. }| format!("{word}={value}")).collect::<Vec<_>>().join(", ")
}

/// The method's name with each `{key}` filled in, and with the other coordinates in brackets.
/// `fixed` are the keys of the grid that the command line has set.
pub fn row_name(method: &str, point: &[Coordinate], fixed: &[Coordinate]) -> String {
    let slots = |coordinate: &Coordinate| [&coordinate.word, &coordinate.key].map(|name| format!("{{{name}}}"));
    let fill =
        |name: String, each: &Coordinate| slots(each).iter().fold(name, |name, slot| name.replace(slot, &each.value));
    let name = point.iter().chain(fixed).fold(method.to_owned(), fill);
    let is_unnamed =
        |each: &&Coordinate| each.key != "inference.mc" && !slots(each).iter().any(|slot| method.contains(slot));
    match describe(point.iter().filter(is_unnamed)) {
        rest if rest.is_empty() => name,
        rest => format!("{name} ({rest})"),
    }
}

/// What the rows of a grid have in common: `Sub` of `Sub p={subsample}`.
pub fn family_name(method: &str) -> String {
    let is_assignment = |word: &&str| {
        word.split_once('{').is_some_and(|(before, _)| before.trim_end_matches('=').chars().all(char::is_alphanumeric))
    };
    let words: Vec<&str> = method.split(' ').filter(|word| !is_assignment(word)).collect();
    if words.is_empty() { method.to_owned() } else { words.join(" ") }
}
