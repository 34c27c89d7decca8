//! Operations on untyped YAML, in which layers of settings are merged before they are parsed.

use serde_yaml::{Mapping, Value};

/// Lays `upper` over `lower`: mappings merge key by key, and anything else replaces.
pub fn merge(lower: &mut Value, upper: &Value) {
    match (lower, upper) {
        (Value::Mapping(lower), Value::Mapping(upper)) => {
            for (key, value) in upper {
                merge(lower.entry(key.clone()).or_insert(Value::Null), value);
            }
        }
        (lower, upper) => *lower = upper.clone(),
    }
}

pub fn remove(tree: &mut Value, dotted_key: &str) {
    match (dotted_key.split_once('.'), tree.as_mapping_mut()) {
        (Some((head, rest)), Some(mapping)) => mapping.get_mut(head).into_iter().for_each(|inner| remove(inner, rest)),
        (None, Some(mapping)) => drop(mapping.shift_remove(dotted_key)),
        (_, None) => {}
    }
}

/// `a.b` and `1` become `{a: {b: 1}}`.
pub fn nest(dotted_key: &str, value: &Value) -> Value {
    dotted_key.rsplit('.').fold(value.clone(), |inner, key| Mapping::from_iter([(key.into(), inner)]).into())
}

/// A value on one line, for labels and messages.
pub fn inline(value: &Value) -> String {
    let join = |parts: Vec<String>| parts.join(", ");
    match value {
        Value::Null => "null".into(),
        Value::Bool(flag) => flag.to_string(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => text.clone(),
        Value::Sequence(items) => format!("[{}]", join(items.iter().map(inline).collect())),
        Value::Mapping(entries) => {
            format!("{{{}}}", join(entries.iter().map(|(k, v)| format!("{}: {}", inline(k), inline(v))).collect()))
        }
        Value::Tagged(tagged) => inline(&tagged.value),
    }
}

pub fn has(tree: &Value, dotted_key: &str) -> bool {
    dotted_key.split('.').try_fold(tree, |tree, key| tree.get(key)).is_some()
}
