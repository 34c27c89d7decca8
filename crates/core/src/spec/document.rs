//! A YAML file that can say on which line any of its keys stands.

use std::{fmt, path::Path};

use serde::{
    Deserializer,
    de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_path_to_error::Segment;
use serde_yaml::Value;

use crate::problem::{Problem, Result, decode, read_bytes, suggest};

const LIMIT_MB: u64 = 4;

/// Something wrong at a key, before it is known which file or flag the key came from.
#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    /// Mapping keys and list indices, from the outside in.
    pub path: Vec<String>,
    pub message: String,
    pub hint: Option<String>,
}

impl Fault {
    pub fn new(path: &[&str], message: impl Into<String>) -> Self {
        Self { path: Vec::new(), message: message.into(), hint: None }.under(path)
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// The same fault, seen from further out.
    pub fn under<S: AsRef<str>>(mut self, prefix: &[S]) -> Self {
        self.path.splice(..0, prefix.iter().map(|key| key.as_ref().to_owned()));
        self
    }

    pub fn at(self, place: impl fmt::Display) -> Problem {
        Problem { hint: self.hint, ..Problem::new(format!("{place}: {}", self.message)) }
    }
}

/// Reads typed settings from untyped YAML.
pub fn parse<T: DeserializeOwned>(value: &Value) -> std::result::Result<T, Fault> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let keys = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Map { key } => Some(key.clone()),
            Segment::Enum { .. } | Segment::Unknown => None,
        });
        let path = keys.collect();
        Fault { path, ..reword(&error.into_inner().to_string()) }
    })
}

/// serde speaks of fields and variants, and lists the valid ones between backticks.
fn reword(message: &str) -> Fault {
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match (message.split(" `").next(), quoted.split_first()) {
        (Some("unknown field"), Some((key, valid))) => {
            Fault::new(&[], format!("unknown key `{key}`")).hint(suggest(key, valid))
        }
        (Some("unknown variant"), Some((word, valid))) => {
            Fault::new(&[], format!("unknown value `{word}`")).hint(suggest(word, valid))
        }
        (Some("missing field"), Some((key, _))) => Fault::new(&[], format!("the key `{key}` is missing")),
        _ => match message.split_once("expected struct ") {
            Some((found, _)) => Fault::new(&[], format!("{found}expected `key: value` pairs")),
            None => Fault::new(
                &[],
                message
                    .replace("invalid type: unit value", "has no value")
                    .replace("a Value::Tagged enum", "one of its names; see docs/specs.md"),
            ),
        },
    }
}

#[derive(Debug, Clone)]
pub struct Document {
    /// What messages call the file.
    name: String,
    text: String,
    pub value: Value,
    /// Where `value` stands in `text`, for a document that is part of another.
    prefix: Vec<String>,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        Self::new(path.display().to_string(), decode(path, &read_bytes(path, LIMIT_MB)?)?)
    }

    pub fn new(name: String, text: String) -> Result<Self> {
        let malformed = |error: serde_yaml::Error| Problem::new(format!("{name}: not valid YAML: {error}"));
        let mut value: Value = serde_yaml::from_str(&text).map_err(malformed)?;
        value.apply_merge().map_err(malformed)?;
        Ok(Self { name, text, value, prefix: Vec::new() })
    }

    /// The mapping under these keys and list indices, as a document of its own.
    pub fn part(&self, path: &[&str]) -> Self {
        let inner =
            path.iter().fold(&self.value, |value, key| key.parse::<usize>().map_or(&value[key], |at| &value[at]));
        Self { value: inner.clone(), prefix: path.iter().map(|&key| key.to_owned()).collect(), ..self.clone() }
    }

    pub fn has(&self, dotted_key: &str) -> bool {
        super::tree::has(&self.value, dotted_key)
    }

    /// Names the file, the line and the key of a fault.
    pub fn blame(&self, fault: Fault) -> Problem {
        let fault = fault.under(&self.prefix);
        // A key that is missing, or that comes from an anchor, is shown at the nearest key around it.
        let line = (1..=fault.path.len()).rev().find_map(|depth| self.line_of(&fault.path[..depth]));
        let keys = fault
            .path
            .iter()
            .map(|key| if key.parse::<usize>().is_ok() { format!("[{key}]") } else { format!(".{key}") });
        let place = match line {
            Some(line) => format!("{}, line {line} ({})", self.name, keys.collect::<String>().trim_start_matches('.')),
            None => self.name.clone(),
        };
        fault.at(place)
    }

    /// The parser gives positions only with errors, so this reads the text again and fails at the key.
    fn line_of(&self, path: &[String]) -> Option<usize> {
        let error = FailAt(path).deserialize(serde_yaml::Deserializer::from_str(&self.text)).err()?;
        error.location().map(|location| location.line())
    }
}

struct FailAt<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for FailAt<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> std::result::Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for FailAt<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a mapping or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> std::result::Result<(), A::Error> {
        let Some((wanted, rest)) = self.0.split_first() else { return Err(de::Error::custom("here")) };
        while let Some(matches) = map.next_key_seed(MatchKey { wanted, fail: rest.is_empty() })? {
            if matches {
                map.next_value_seed(FailAt(rest))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> std::result::Result<(), A::Error> {
        let Some((wanted, rest)) = self.0.split_first() else { return Err(de::Error::custom("here")) };
        for _ in 0..wanted.parse().unwrap_or(0) {
            list.next_element::<IgnoredAny>()?;
        }
        list.next_element_seed(FailAt(rest))?;
        while list.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }
}

struct MatchKey<'a> {
    wanted: &'a str,
    fail: bool,
}

impl<'de> DeserializeSeed<'de> for MatchKey<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> std::result::Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for MatchKey<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> std::result::Result<bool, E> {
        if key == self.wanted && self.fail { Err(E::custom("here")) } else { Ok(key == self.wanted) }
    }
}
