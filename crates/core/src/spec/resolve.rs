//! From methods as written to the rows of a table, each with complete and checked settings.
//!
//! Layers, weakest first: built-in, the cohort's `defaults`, the experiment, the method, its grid point, `--set`.

use std::collections::HashSet;

use serde::Serialize;
use serde_yaml::{Mapping, Value};

use super::{
    Defaults, Document, ExperimentSpec, Fault, Override, Scope, Settings, experiment::MethodSpec, parse, tree,
};
use crate::problem::{Problem, Problems, Result, suggest};

const GRID_LIMIT: usize = 10_000;

/// The models that exist. They live with libtorch, so the program passes them in.
pub trait Catalogue {
    fn names(&self) -> Vec<&'static str>;
    /// Checks a model's options and fills in their defaults.
    fn options(&self, model: &str, options: &Value) -> std::result::Result<Value, Fault>;
    fn traits(&self, model: &str) -> ModelTraits;
}

#[derive(Debug, Clone, Copy)]
pub struct ModelTraits {
    /// Whether two bags' summaries can be averaged, as Slot-Mixup needs.
    pub mixable: bool,
    /// Whether shuffling a bag leaves its prediction alone.
    pub order_invariant: bool,
}

/// A row of the table. Of several variants, each run reports the one with the best validation result.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Row {
    pub name: String,
    /// The name of the method that the row came from, without its grid point.
    #[serde(skip)]
    pub method: String,
    pub variants: Vec<Variant>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Variant {
    /// The grid point; empty without a grid.
    pub name: String,
    pub settings: Settings,
    /// Whether `--set` turned on an augmentation that the method's name does not promise.
    #[serde(skip)]
    pub augmented_by_flag: bool,
}

pub fn resolve_rows(
    experiment: &ExperimentSpec,
    document: &Document,
    defaults: &Defaults,
    overrides: &[Override],
    catalogue: &dyn Catalogue,
) -> Result<Vec<Row>> {
    let overrides = overrides.iter().filter(|change| change.scope == Scope::Methods).collect();
    let mut resolver = Resolver { experiment, document, defaults, overrides, catalogue, applied: HashSet::new() };
    let (mut rows, mut problems) = (Vec::<Row>::new(), Problems::default());
    let mut names = HashSet::new();
    for (index, method) in experiment.methods.iter().enumerate() {
        match resolver.rows(index, method) {
            Ok(new) => match new.iter().find(|row| !names.insert(row.name.clone())) {
                Some(twin) => {
                    let fault = Fault::new(&[], format!("two rows are called `{}`", twin.name));
                    problems.push(resolver.blame_method(index, fault.hint("give each method its own `name`")));
                }
                None => rows.extend(new),
            },
            Err(problem) if problems.0.contains(&problem) => {}
            Err(problem) => problems.push(problem),
        }
    }
    if problems.0.is_empty() {
        problems.0.extend(resolver.unused_overrides(&rows));
    }
    problems.or(rows)
}

struct Resolver<'a> {
    experiment: &'a ExperimentSpec,
    document: &'a Document,
    defaults: &'a Defaults,
    overrides: Vec<&'a Override>,
    catalogue: &'a dyn Catalogue,
    /// Keys of the overrides that reached some method.
    applied: HashSet<&'a str>,
}

/// One value for each key of a grid.
type Point<'a> = Vec<(&'a str, &'a Value)>;

impl Resolver<'_> {
    fn rows(&mut self, index: usize, method: &MethodSpec) -> std::result::Result<Vec<Row>, Problem> {
        let models = self.catalogue.names();
        if !models.contains(&method.model.as_str()) {
            let fault = Fault::new(&["model"], format!("unknown model `{}`", method.model));
            return Err(self.blame_method(index, fault.hint(suggest(&method.model, &models))));
        }
        let name = method.name.as_ref().map_or(&method.model, |name| &name.0);
        let mut variants = Vec::<Variant>::new();
        for point in self.grid_points(method).map_err(|fault| self.blame_method(index, fault))? {
            variants.push(self.variant(index, method, &point)?);
        }
        let row = |row_name: String, variants| Row { name: row_name, method: name.clone(), variants };
        Ok(if method.select.is_some() || variants[0].name.is_empty() {
            vec![row(name.clone(), variants)]
        } else {
            variants.into_iter().map(|variant| row(format!("{name} ({})", variant.name), vec![variant])).collect()
        })
    }

    fn grid_points<'m>(&self, method: &'m MethodSpec) -> std::result::Result<Vec<Point<'m>>, Fault> {
        let mut points = vec![Point::new()];
        for (key, values) in &method.grid {
            if !["options.", "augment.", "train."].iter().any(|head| key.starts_with(head)) {
                return Err(Fault::new(&["grid", key], "a grid key starts with `options.`, `augment.` or `train.`"));
            }
            if values.is_empty() || points.len() * values.len() > GRID_LIMIT {
                return Err(Fault::new(&["grid", key], format!("a grid has from 1 to {GRID_LIMIT} points")));
            }
            // A key that the command line fixes leaves nothing to try.
            if self.overrides.iter().all(|change| change.key != *key) {
                let extended = |point: &Point<'m>, value| [point.as_slice(), &[(key.as_str(), value)]].concat();
                points = points.iter().flat_map(|point| values.iter().map(|value| extended(point, value))).collect();
            }
        }
        Ok(points)
    }

    /// Parses after each layer, so that a fault is blamed on the layer that brought it.
    fn variant(&mut self, index: usize, method: &MethodSpec, point: &Point) -> std::result::Result<Variant, Problem> {
        let mut layers = self.base(&method.model);
        self.add(&mut layers, mapping([("train", &self.experiment.train)]))
            .map_err(|fault| self.document.blame(fault))?;

        let own = mapping([("options", &method.options), ("augment", &method.augment), ("train", &method.train)]);
        let mut settings = self.add(&mut layers, own).map_err(|fault| self.blame_method(index, fault))?;
        for &(key, value) in point {
            let at_key = |fault| self.blame_method(index, Fault { path: vec!["grid".into(), key.into()], ..fault });
            settings = self.add(&mut layers, tree::nest(key, value)).map_err(at_key)?;
        }
        let as_written = settings.augment.in_use();
        for change in self.overrides.clone() {
            if concerns(change, &layers) {
                tree::remove(&mut layers, &change.key);
                settings = self.add(&mut layers, change.as_tree()).map_err(|fault| change.refuse(fault))?;
                self.applied.insert(&change.key);
            }
        }
        self.check_pairing(&settings).map_err(|fault| self.blame_method(index, fault))?;
        let augmented_by_flag =
            settings.augment.in_use().into_iter().zip(as_written).any(|(now, before)| now && !before);
        Ok(Variant { name: point_name(point), settings, augmented_by_flag })
    }

    /// The model's defaults under the cohort's.
    fn base(&self, model: &str) -> Value {
        let mut options = self.catalogue.options(model, &Mapping::new().into()).expect("every option has a default");
        let Defaults { epochs, slots, pseudo_bags, .. } = self.defaults;
        for (key, value) in [("slots", slots.map(|n| n.get())), ("pseudo_bags", pseudo_bags.map(|n| n.get()))] {
            if let (Some(option), Some(value)) = (options.get_mut(key), value) {
                *option = value.into();
            }
        }
        let mut base = tree::nest("options", &options);
        base["model"] = model.into();
        if let Some(epochs) = epochs {
            tree::merge(&mut base, &tree::nest("train.epochs", &epochs.get().into()));
        }
        base
    }

    fn add(&self, layers: &mut Value, mut layer: Value) -> std::result::Result<Settings, Fault> {
        // `true` turns an augmentation on with its defaults, and `false` turns it off.
        for (key, value) in layer.get_mut("augment").and_then(Value::as_mapping_mut).into_iter().flatten() {
            match value {
                Value::Bool(true) if key == "subsample" => *value = self.defaults.subsample.0.into(),
                Value::Bool(true) => *value = Mapping::new().into(),
                Value::Bool(false) => *value = Value::Null,
                Value::Null => {
                    let path = ["augment", key.as_str().unwrap_or_default()];
                    return Err(Fault::new(&path, "has no value").hint("write `true` for its defaults, or `false`"));
                }
                _ => {}
            }
        }
        tree::merge(layers, &layer);
        let settings: Settings = parse(layers)?;
        let options = self.catalogue.options(&settings.model, &settings.options).map_err(|f| f.under(&["options"]))?;
        Ok(Settings { options, ..settings })
    }

    fn check_pairing(&self, settings: &Settings) -> std::result::Result<(), Fault> {
        let refuse = |reason: String| Err(Fault::new(&["augment"], reason));
        let augment = &settings.augment;
        if augment.slot_mixup.is_some() && augment.rankmix.is_some() {
            return refuse("`slot_mixup` and `rankmix` each mix a step's two bags their own way; choose one".into());
        }
        if augment.slot_mixup.is_some() && !self.catalogue.traits(&settings.model).mixable {
            return refuse(format!(
                "`slot_mixup` averages two bags' summaries, which `{}` does not allow",
                settings.model
            ));
        }
        Ok(())
    }

    fn blame_method(&self, index: usize, fault: Fault) -> Problem {
        self.document.blame(fault.under(&["methods", &index.to_string()]))
    }

    fn unused_overrides(&self, rows: &[Row]) -> Vec<Problem> {
        let all_settings = || rows.iter().flat_map(|row| &row.variants).map(|variant| &variant.settings);
        let options = all_settings().filter_map(|settings| settings.options.as_mapping()).flat_map(Mapping::keys);
        let mut known: Vec<String> = options.map(|key| format!("options.{}", tree::inline(key))).collect();
        known.sort();
        known.dedup();
        let unused = self.overrides.iter().filter(|change| !self.applied.contains(change.key.as_str()));
        unused
            .map(|change| {
                let hint = if change.key.starts_with("options.") {
                    suggest(&change.key, &known)
                } else {
                    "an augmentation's option changes only the methods that use it (`slot_mixup` or `rankmix`)".into()
                };
                change.refuse(Fault::new(&[], "no method of this experiment has that setting").hint(hint))
            })
            .collect()
    }
}

/// An option of a model or of an augmentation changes only the methods that have it.
fn concerns(change: &Override, layers: &Value) -> bool {
    match change.key.split('.').collect::<Vec<_>>()[..] {
        ["options", option, ..] => layers["options"].get(option).is_some(),
        ["augment", augmentation, _, ..] => !layers["augment"][augmentation].is_null(),
        _ => true,
    }
}

fn mapping<const N: usize>(entries: [(&str, &Mapping); N]) -> Value {
    Mapping::from_iter(entries.map(|(key, value)| (key.into(), value.clone().into()))).into()
}

/// `alpha=0.5, late=0.2`: the last word of each key, or the whole key where that is ambiguous.
fn point_name(point: &Point) -> String {
    let last_word = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    let parts = point.iter().map(|&(key, value)| {
        let ambiguous = point.iter().any(|&(other, _)| other != key && last_word(other) == last_word(key));
        format!("{}={}", if ambiguous { key.to_owned() } else { last_word(key) }, tree::inline(value))
    });
    parts.collect::<Vec<_>>().join(", ")
}
