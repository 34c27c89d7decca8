//! Values that check themselves while they are parsed, so that errors carry their line.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_yaml::Value;

fn describe(value: &Value) -> String {
    match value {
        Value::Null => "nothing".into(),
        Value::Sequence(_) => "a list".into(),
        Value::Mapping(_) => "a mapping".into(),
        Value::String(text) => format!("the text `{text}`"),
        other => format!("`{}`", super::tree::inline(other)),
    }
}

fn expected<E: de::Error>(wanted: &str, found: &Value) -> E {
    E::custom(format!("expected {wanted}, found {}", describe(found)))
}

macro_rules! schema {
    ($name:literal, $($schema:tt)*) => {
        fn schema_name() -> Cow<'static, str> {
            $name.into()
        }

        fn inline_schema() -> bool {
            true
        }

        fn json_schema(_: &mut SchemaGenerator) -> Schema {
            json_schema!($($schema)*)
        }
    };
}

/// A whole number within limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Count<const MIN: u32, const MAX: u32>(u32);

impl<const MIN: u32, const MAX: u32> Count<MIN, MAX> {
    pub const fn new(value: u32) -> Self {
        assert!(MIN <= value && value <= MAX);
        Self(value)
    }

    pub fn get(self) -> u32 {
        self.0
    }

    /// As a tensor's dimension.
    pub fn dim(self) -> i64 {
        self.0.into()
    }
}

impl<'de, const MIN: u32, const MAX: u32> Deserialize<'de> for Count<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        match value.as_f64() {
            Some(n) if n.fract() == 0.0 && (f64::from(MIN)..=f64::from(MAX)).contains(&n) => Ok(Self(n as u32)),
            _ => Err(expected(&format!("a whole number from {MIN} to {MAX}"), &value)),
        }
    }
}

impl<const MIN: u32, const MAX: u32> JsonSchema for Count<MIN, MAX> {
    schema!("Count", {"type": "integer", "minimum": MIN, "maximum": MAX});
}

macro_rules! checked_number {
    ($name:ident, $wanted:literal, $accepts:expr, $($bounds:tt)*) => {
        #[doc = concat!("Holds ", $wanted, ".")]
        #[derive(Debug, Clone, Copy, PartialEq, Serialize)]
        pub struct $name(pub f64);

        impl JsonSchema for $name {
            schema!($wanted, {"type": "number", $($bounds)*});
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let value = Value::deserialize(deserializer)?;
                let accepts: fn(f64) -> bool = $accepts;
                value
                    .as_f64()
                    .filter(|&x| x.is_finite() && accepts(x))
                    .map(Self)
                    .ok_or_else(|| expected($wanted, &value))
            }
        }
    };
}

checked_number!(Positive, "a number above 0", |x| x > 0.0, "exclusiveMinimum": 0);
checked_number!(NonNegative, "a number of at least 0", |x| x >= 0.0, "minimum": 0);
checked_number!(Rate, "a number above 0 and at most 1", |x| x > 0.0 && x <= 1.0, "exclusiveMinimum": 0, "maximum": 1);
checked_number!(Probability, "a number from 0 to 1", |x| (0.0..=1.0).contains(&x), "minimum": 0, "maximum": 1);
checked_number!(Fraction, "a number of at least 0 and below 1", |x| (0.0..1.0).contains(&x), "minimum": 0, "exclusiveMaximum": 1);

/// Any scalar as text: table cells are text, while YAML reads `2` as a number.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Text(pub String);

impl Text {
    fn from_value<E: de::Error>(value: &Value) -> Result<Self, E> {
        match value {
            Value::String(_) | Value::Number(_) | Value::Bool(_) => Ok(Self(super::tree::inline(value))),
            _ => Err(expected("a name or a number", value)),
        }
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_value(&Value::deserialize(deserializer)?)
    }
}

impl JsonSchema for Text {
    schema!("Text", {"type": ["string", "number", "boolean"]});
}

/// A list of [`Text`], or a single one without brackets.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Texts(pub Vec<Text>);

impl<'de> Deserialize<'de> for Texts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Sequence(items) => items.iter().map(Text::from_value).collect::<Result<_, _>>().map(Self),
            one => Text::from_value(&one).map(|text| Self(vec![text])),
        }
    }
}

impl JsonSchema for Texts {
    schema!("Texts", {"type": ["string", "number", "boolean", "array"]});
}

/// Experiments and cohorts lend their names to folders under `results/`.
pub fn check_folder_name(name: &str) -> Result<(), String> {
    let unsafe_char = |c: char| c.is_control() || c == '/' || c == '\\';
    if name.trim().is_empty() || name.len() > 200 || name.starts_with('.') || name.contains(unsafe_char) {
        return Err(format!("`{name}` cannot name a folder: use 1 to 200 characters, no slash and no leading dot"));
    }
    Ok(())
}
