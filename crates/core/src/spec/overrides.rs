//! `--set KEY=VALUE`, the strongest layer of settings. The value replaces whatever is at its key.

use std::fmt;

use serde::de::DeserializeOwned;
use serde_yaml::Value;

use super::{CohortSpec, Document, ExperimentSpec, Fault, parse, tree};
use crate::problem::{Problem, Result, suggest};

const METHOD_KEYS: &[&str] = &["train", "options", "augment", "inference"];

/// Which part of the spec a key belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Experiment,
    Cohort,
    Methods,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Override {
    pub(super) key: String,
    pub(super) value: Value,
    pub scope: Scope,
}

impl Override {
    pub fn new(text: &str) -> Result<Self> {
        let refuse = |message: String| Problem::new(format!("--set {text}: {message}"));
        let Some((key, value)) = text.split_once('=').filter(|(_, value)| !value.trim().is_empty()) else {
            return Err(refuse("expected KEY=VALUE, as in train.epochs=5".into()).into());
        };
        let key = key.trim().trim_start_matches("dataset.").to_owned();
        let value =
            serde_yaml::from_str(value).map_err(|error| refuse(format!("the value is not valid YAML: {error}")))?;
        let scopes = [
            (Scope::Methods, METHOD_KEYS),
            (Scope::Experiment, ExperimentSpec::KEYS),
            (Scope::Cohort, CohortSpec::KEYS),
        ];
        let head = key.split('.').next().unwrap_or_default();
        match scopes.iter().find(|(_, keys)| keys.contains(&head)) {
            Some(&(scope, _)) => Ok(Self { key, value, scope }),
            None => {
                let choices = scopes.map(|(_, keys)| keys).concat();
                let hint = format!("write the whole key, as in train.epochs=5; {}", suggest(head, &choices));
                Err(refuse(format!("unknown key `{head}`")).hint(hint).into())
            }
        }
    }

    /// Whether this gives the value at the dotted `key`, on its own or inside a mapping.
    pub fn sets(&self, key: &str) -> bool {
        tree::has(&self.as_tree(), key)
    }

    pub(super) fn as_tree(&self) -> Value {
        tree::nest(&self.key, &self.value)
    }

    pub(super) fn refuse(&self, fault: Fault) -> Problem {
        fault.at(self)
    }

    /// Parses a document under the overrides of one scope.
    pub(super) fn parse_with<T: DeserializeOwned>(document: &Document, all: &[Self], scope: Scope) -> Result<T> {
        let mut value = document.value.clone();
        let mut parsed = parse(&value).map_err(|fault| document.blame(fault))?;
        for change in all.iter().filter(|change| change.scope == scope) {
            tree::remove(&mut value, &change.key);
            tree::merge(&mut value, &change.as_tree());
            parsed = parse(&value).map_err(|fault| change.refuse(fault))?;
        }
        Ok(parsed)
    }

    /// Blames the flag that set the faulty key, or else the document.
    pub(super) fn blame(document: &Document, all: &[Self], fault: Fault) -> Problem {
        match all.iter().rfind(|change| change.key == fault.path.join(".")) {
            Some(change) => change.refuse(fault),
            None => document.blame(fault),
        }
    }
}

impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "--set {}={}", self.key, tree::inline(&self.value))
    }
}
