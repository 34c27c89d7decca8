//! From the labels in a table to ordered classes.

use std::collections::{BTreeMap, HashMap};

use milbench_core::{
    problem::{Problem, Result, list, suggest},
    spec::CohortSpec,
    task::Label,
};

use crate::values::{value_key, without_zero_decimals};

pub struct Classes {
    pub names: Vec<String>,
    pub covers: Vec<Vec<String>>,
    by_key: HashMap<String, Label>,
}

impl Classes {
    /// The cohort's `classes`, or else the sorted distinct `labels`, of which there is at least one.
    /// The order of the rows plays no part.
    pub fn new<'a>(spec: &CohortSpec, table: &str, labels: impl Iterator<Item = &'a str>) -> Result<Self> {
        let mut classes: Vec<(String, Vec<String>)> = if spec.classes.is_empty() {
            distinct(labels).into_iter().map(|name| (name.clone(), vec![name])).collect()
        } else {
            let texts = spec.classes.iter().map(|(name, labels)| (name, labels.0.iter().map(|text| text.0.clone())));
            texts.map(|(name, labels)| (name.0.clone(), labels.collect())).collect()
        };
        let names = |classes: &[(String, _)]| classes.iter().map(|class| class.0.clone()).collect::<Vec<_>>();
        if classes.len() < 2 {
            let found = &classes[0].0;
            let message = format!("{table}: only the class `{found}`; at least two classes are needed");
            return Err(Problem::new(message).into());
        }
        if let Some(positive) = &spec.positive {
            let refuse = |reason: &str| Problem::new(format!("`positive: {}` {reason}", positive.0));
            let place = classes.iter().position(|class| value_key(&class.0) == value_key(&positive.0));
            let place = place.ok_or_else(|| refuse("names no class").hint(suggest(&positive.0, &names(&classes))))?;
            if classes.len() > 2 {
                return Err(refuse(&format!("needs two classes, but there are {}", list(&names(&classes)))).into());
            }
            classes.swap(place, 1);
        }
        let mut by_key = HashMap::new();
        for (class, (_, labels)) in classes.iter().enumerate() {
            for label in labels {
                if *by_key.entry(value_key(label)).or_insert(class) != class {
                    return Err(Problem::new(format!("`classes` puts the label `{label}` in two classes")).into());
                }
            }
        }
        Ok(Self { names: names(&classes), covers: classes.into_iter().map(|class| class.1).collect(), by_key })
    }

    pub fn of(&self, label: &str) -> Option<Label> {
        self.by_key.get(&value_key(label)).copied()
    }
}

/// Each label once, in its commonest spelling: in numeric order if all are numbers, else alphabetical.
fn distinct<'a>(labels: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut spellings = BTreeMap::<String, BTreeMap<String, usize>>::new();
    for label in labels {
        *spellings.entry(value_key(label)).or_default().entry(without_zero_decimals(label)).or_default() += 1;
    }
    let commonest = spellings.into_values().filter_map(|counts| counts.into_iter().max_by_key(|&(_, count)| count));
    let mut names: Vec<String> = commonest.map(|(name, _)| name).collect();
    if names.iter().all(|name| name.parse::<i64>().is_ok()) {
        names.sort_by_key(|name| name.parse::<i64>().ok());
    }
    names
}
