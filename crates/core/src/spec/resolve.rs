//! From methods as written to the rows of a table, each with complete and checked settings.
//!
//! Layers, weakest first: built-in, the cohort's `defaults`, the experiment, the method, its grid point, `--set`.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_yaml::{Mapping, Value};

use super::{
    CohortSpec, Coordinate, Count, Defaults, Document, ExperimentSpec, Fault, Import, Override, Scope, Settings,
    experiment::MethodSpec,
    grid::{self, POINT_LIMIT, Point},
    parse, tree,
};
use crate::problem::{Problem, Problems, Result, suggest};

/// The models that exist. They live with libtorch, so the program passes them in.
pub trait Catalogue {
    fn names(&self) -> Vec<&'static str>;
    /// Checks a model's options and fills in their defaults.
    fn options(&self, model: &str, options: &Value) -> std::result::Result<Value, Fault>;
    fn options_schema(&self, model: &str) -> serde_json::Value;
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
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    /// The name without any MC inference, which rows that are side by side share.
    pub trained_as: String,
    /// The name of the method that the row came from, without its grid point.
    pub method: String,
    /// None for a row of `predictions`.
    pub variants: Vec<Variant>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub predictions: Option<Import>,
}

impl Row {
    /// Changes each path that it names: its predictions', or its models' own.
    pub fn move_files(&mut self, mut to: impl FnMut(&Path) -> Result<PathBuf>) -> Result<()> {
        if let Some(import) = &mut self.predictions {
            *import.file_mut() = to(import.file())?;
        }
        for settings in self.variants.iter_mut().map(|variant| &mut variant.settings) {
            if let Some(file) = settings.file().map(&mut to) {
                settings.move_file(&file?);
            }
        }
        Ok(())
    }

    /// As a user types it.
    pub fn is_called(&self, name: &str) -> bool {
        [&self.name, &self.method].iter().any(|own| own.eq_ignore_ascii_case(name.trim()))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    /// The grid point in words; empty without a grid.
    pub name: String,
    pub point: Vec<Coordinate>,
    pub settings: Settings,
    /// Whether `--set` turned on an augmentation that the method's name does not promise.
    pub augmented_by_flag: bool,
}

#[derive(Debug)]
pub struct Resolved {
    pub rows: Vec<Row>,
    /// The name of the row that the others are compared with.
    pub reference: String,
    /// The overrides that reached no method, by key. They are faults unless another experiment of the command uses them.
    pub unused: Vec<(String, Problem)>,
}

pub fn resolve_rows(
    experiment: &ExperimentSpec,
    document: &Document,
    cohort: &CohortSpec,
    overrides: &[Override],
    catalogue: &dyn Catalogue,
) -> Result<Resolved> {
    let mut resolver = Resolver { experiment, document, cohort, overrides, catalogue, applied: HashSet::new() };
    let sizes = experiment.methods.iter().map(|method| grid::size(method, &|key| resolver.fixed(key).is_some()));
    let points = sizes.fold(0, u128::saturating_add);
    if points > POINT_LIMIT {
        let fault = Fault::new(&["methods"], format!("the grids have {points} points; the limit is {POINT_LIMIT}"));
        return Err(document.blame(fault.hint("split the experiment, or try fewer values")).into());
    }
    let (mut rows, mut problems) = (Vec::<Row>::new(), Problems::default());
    let mut names = Names::default();
    for (index, method) in experiment.methods.iter().enumerate() {
        match resolver.rows(index, method) {
            Ok(new) => match new.iter().find_map(|row| names.clash(row)) {
                Some(name) => {
                    let fault = Fault::new(&[], format!("two rows are called `{name}`"));
                    problems.push(resolver.blame_method(index, fault.hint("give each method its own `name`")));
                }
                None => rows.extend(new),
            },
            Err(problem) if problems.0.contains(&problem) => {}
            Err(problem) => problems.push(problem),
        }
    }
    problems.or(())?;
    let reference = match &experiment.reference {
        Some(name) => find_row(&rows, |row| &row.name, &name.0).map(|row| row.name.clone()).map_err(|hint| {
            let fault = Fault::new(&["reference"], format!("no row is called `{}`", name.0)).hint(hint);
            Override::blame(document, overrides, fault)
        })?,
        None => rows[0].name.clone(),
    };
    Ok(Resolved { unused: resolver.unused_overrides(&rows), rows, reference })
}

/// The row of that name, in any letter case unless that is ambiguous; or else a hint.
pub fn find_row<'r, R>(rows: &'r [R], name_of: fn(&R) -> &String, name: &str) -> std::result::Result<&'r R, String> {
    let alike = Vec::from_iter(rows.iter().filter(|row| name_of(row).eq_ignore_ascii_case(name.trim())));
    let found = alike.iter().find(|row| alike.len() == 1 || name_of(row) == name);
    found.copied().ok_or_else(|| suggest(name, &Vec::from_iter(rows.iter().map(name_of))))
}

/// The rows' names so far. Rows may share a name before its `MC K=…` only if they share their training.
#[derive(Default)]
struct Names {
    whole: HashSet<String>,
    /// Each training, and the counts of subsamples that it is tested with.
    trained: HashMap<String, (Vec<Settings>, HashSet<u32>)>,
}

impl Names {
    fn clash<'r>(&mut self, row: &'r Row) -> Option<&'r str> {
        let training = Vec::from_iter(row.variants.iter().map(|variant| variant.settings.training()));
        let (known, counts) =
            self.trained.entry(row.trained_as.clone()).or_insert_with(|| (training.clone(), HashSet::new()));
        let fits = *known == training
            && counts.insert(row.variants.first().map_or(0, |first| first.settings.inference.mc.get()));
        if !self.whole.insert(row.name.clone()) { Some(&row.name) } else { (!fits).then_some(&row.trained_as) }
    }
}

/// A flag, and the key of a grid and the value that it fixes.
type Fixed<'a, 'm> = (&'a Override, (&'m str, &'a Value));

struct Resolver<'a> {
    experiment: &'a ExperimentSpec,
    document: &'a Document,
    cohort: &'a CohortSpec,
    overrides: &'a [Override],
    catalogue: &'a dyn Catalogue,
    /// Keys of the overrides that reached some method.
    applied: HashSet<&'a str>,
}

impl<'a> Resolver<'a> {
    fn rows(&mut self, index: usize, method: &MethodSpec) -> std::result::Result<Vec<Row>, Problem> {
        if let Some(import) = &method.predictions {
            return self.imported(index, method, import).map(|row| vec![row]);
        }
        let points = grid::points(method, &|key| self.fixed(key).is_some());
        let mut variants = Vec::<Variant>::new();
        for point in points.map_err(|fault| self.blame_method(index, fault))? {
            variants.push(self.variant(index, method, &point)?);
        }
        let fixed: Point = self.fixed_point(method)?.into_iter().map(|(_, fixed)| fixed).collect();
        let (fixed, unnamed) = (grid::coordinates(&fixed), method.model.as_deref().unwrap_or("{model}"));
        let template = method.name.as_ref().map_or(unnamed, |name| &name.0);
        let row = |point: &[Coordinate], variants: Vec<Variant>| {
            let trained_as = grid::row_name(template, point, &fixed);
            // A name that the spec gave to one kind of inference already says so.
            let is_told = method.inference.contains_key("mc") && method.name.is_some() || template.contains("mc}");
            let mc = variants[0].settings.monte_carlo().filter(|_| !is_told);
            let name = mc.map_or_else(|| trained_as.clone(), |mc| format!("{trained_as} MC K={}", mc.samples));
            Row { name, trained_as, method: grid::family_name(template), variants, predictions: None }
        };
        Ok(match method.select {
            Some(_) => vec![row(&[], variants)],
            None => variants.into_iter().map(|variant| row(&variant.point.clone(), vec![variant])).collect(),
        })
    }

    fn imported(&self, index: usize, method: &MethodSpec, import: &Import) -> std::result::Result<Row, Problem> {
        let keys = self.document.value["methods"][index].as_mapping().into_iter().flat_map(Mapping::keys);
        if let Some(key) = keys.filter_map(Value::as_str).find(|key| !["name", "predictions"].contains(key)) {
            return Err(self.blame_method(index, Fault::new(&[key], "has no effect on a row of `predictions`")));
        }
        let name = match (&method.name, import) {
            (Some(name), _) | (None, Import::Method { method: name, .. }) => name.0.clone(),
            (None, Import::File(file)) => file.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        };
        let predictions = Some(import.clone());
        Ok(Row { trained_as: name.clone(), method: name.clone(), name, variants: Vec::new(), predictions })
    }

    /// The flag that gives a key its value, on its own or inside a mapping. That leaves a grid over it nothing to try.
    fn fixed(&self, key: &str) -> Option<&'a Override> {
        self.overrides.iter().rfind(|change| change.key == key || grid::is_under(key, &change.key))
    }

    /// Each key of the method's grid that is fixed, with its flag and its value.
    fn fixed_point<'m>(&self, method: &'m MethodSpec) -> std::result::Result<Vec<Fixed<'a, 'm>>, Problem> {
        let value = |(key, change): (&'m String, &'a Override)| {
            let inner = key[change.key.len()..].split('.').skip(1).try_fold(&change.value, |value, key| value.get(key));
            let fault = || {
                Fault::new(&[], format!("would discard `{key}`, which a grid varies")).hint("give that key a value too")
            };
            Ok((change, (key.as_str(), inner.ok_or_else(|| change.refuse(fault()))?)))
        };
        method.grid.keys().filter_map(|key| Some((key, self.fixed(key)?))).map(value).collect()
    }

    fn method_overrides(&self) -> impl Iterator<Item = &'a Override> + use<'a> {
        self.overrides.iter().filter(|change| change.scope == Scope::Methods)
    }

    fn model(&self, method: &MethodSpec, point: &Point) -> std::result::Result<String, Fault> {
        let (path, model): (&[&str], _) = match point.iter().find(|&&(key, _)| key == "model") {
            Some((_, model)) => (&["grid", "model"], tree::inline(model)),
            None => (&["model"], method.model.clone().ok_or_else(|| Fault::new(&[], "the key `model` is missing"))?),
        };
        let models = self.catalogue.names();
        let unknown = || Fault::new(path, format!("unknown model `{model}`")).hint(suggest(&model, &models));
        if models.contains(&model.as_str()) { Ok(model) } else { Err(unknown()) }
    }

    /// Parses after each layer, so that a fault is blamed on the layer that brought it.
    fn variant(&mut self, index: usize, method: &MethodSpec, point: &Point) -> std::result::Result<Variant, Problem> {
        let mut layers = self.base(&self.model(method, point).map_err(|fault| self.blame_method(index, fault))?);
        self.add(&mut layers, mapping([("train", &self.experiment.train)]))
            .map_err(|fault| self.document.blame(fault))?;

        let MethodSpec { options, augment, train, inference, .. } = method;
        let own = mapping([("options", options), ("augment", augment), ("train", train), ("inference", inference)]);
        let mut settings = self.add(&mut layers, own).map_err(|fault| self.blame_method(index, fault))?;
        for &(key, value) in point {
            let at_key = |fault| self.blame_method(index, Fault { path: vec!["grid".into(), key.into()], ..fault });
            settings = self.add(&mut layers, tree::nest(key, value)).map_err(at_key)?;
        }
        // A grid's key may be all that turns an augmentation on, so it still takes its one value.
        for (change, (key, value)) in self.fixed_point(method)? {
            settings = self.add(&mut layers, tree::nest(key, value)).map_err(|fault| change.refuse(fault))?;
        }
        let as_written = settings.augment.in_use();
        for change in self.method_overrides() {
            if concerns(change, &layers) {
                tree::remove(&mut layers, &change.key);
                settings = self.add(&mut layers, change.as_tree()).map_err(|fault| change.refuse(fault))?;
                self.applied.insert(&change.key);
            }
        }
        self.check_pairing(&settings).map_err(|fault| self.blame_method(index, fault))?;
        let augmented_by_flag = settings.augment.in_use().iter().any(|key| !as_written.contains(key));
        let point = grid::coordinates(point);
        Ok(Variant { name: grid::describe(&point), point, settings, augmented_by_flag })
    }

    /// The model's defaults under the cohort's.
    fn base(&self, model: &str) -> Value {
        let mut options = self.catalogue.options(model, &Mapping::new().into()).expect("every option has a default");
        let Defaults { epochs, slots, pseudo_bags, .. } = self.cohort.defaults;
        for (key, value) in [("slots", slots.map(|n| n.get())), ("pseudo_bags", pseudo_bags.map(|n| n.get()))] {
            if let (Some(option), Some(value)) = (options.get_mut(key), value) {
                *option = value.into();
            }
        }
        let mut base = tree::nest("options", &options);
        base["model"] = model.into();
        base["standardize"] = self.cohort.standardize.into();
        base["width"] = self.cohort.width.get().into();
        if let Some(epochs) = epochs {
            tree::merge(&mut base, &tree::nest("train.epochs", &epochs.get().into()));
        }
        base
    }

    fn add(&self, layers: &mut Value, mut layer: Value) -> std::result::Result<Settings, Fault> {
        // `true` turns an augmentation on with its defaults, and `false` turns it off.
        for (key, value) in layer.get_mut("augment").and_then(Value::as_mapping_mut).into_iter().flatten() {
            match value {
                Value::Bool(true) if key == "subsample" => *value = self.cohort.defaults.subsample.0.into(),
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
        let mut settings: Settings = parse(layers)?;
        // Ten would reach into the very epochs that stopped the run.
        if settings.train.patience.is_some() && !tree::has(layers, "train.best_epochs") {
            settings.train.best_epochs = Count::new(1);
        }
        let options = self.catalogue.options(&settings.model, &settings.options).map_err(|f| f.under(&["options"]))?;
        Ok(Settings { options, ..settings })
    }

    fn check_pairing(&self, settings: &Settings) -> std::result::Result<(), Fault> {
        let refuse = |reason: String| Err(Fault::new(&["augment"], reason));
        if settings.file().is_some_and(|file| file.as_os_str().is_empty()) {
            return Err(Fault::new(&["model"], format!("`{}` needs its file", settings.model))
                .hint("add `options: {file: mine.pt}`"));
        }
        let augment = &settings.augment;
        if let Some(reason) = augment.clash() {
            return refuse(reason);
        }
        if augment.slot_mixup.is_some() && !self.catalogue.traits(&settings.model).mixable {
            return refuse(format!(
                "`slot_mixup` averages two bags' summaries, which `{}` does not allow: its loss needs patches of one bag",
                settings.model
            ));
        }
        if settings.inference.mc.get() > 0 && settings.monte_carlo().is_none() {
            let fault =
                Fault::new(&["inference"], "`mc` averages over subsamples, but the method has no rate for them");
            return Err(
                fault.hint("add `augment.subsample`, or `inference.subsample` for a model trained on whole bags")
            );
        }
        Ok(())
    }

    fn blame_method(&self, index: usize, fault: Fault) -> Problem {
        self.document.blame(fault.under(&["methods", &index.to_string()]))
    }

    fn unused_overrides(&self, rows: &[Row]) -> Vec<(String, Problem)> {
        let all_settings = || rows.iter().flat_map(|row| &row.variants).map(|variant| &variant.settings);
        let options = all_settings().filter_map(|settings| settings.options.as_mapping()).flat_map(Mapping::keys);
        let mut known: Vec<String> = options.map(|key| format!("options.{}", tree::inline(key))).collect();
        known.sort();
        known.dedup();
        let unused = self.method_overrides().filter(|change| !self.applied.contains(change.key.as_str()));
        unused
            .map(|change| {
                let hint = if change.key.starts_with("options.") {
                    suggest(&change.key, &known)
                } else {
                    "an augmentation's option changes only the methods that use it, and `inference.mc` those that subsample".into()
                };
                (change.key.clone(), change.refuse(Fault::new(&[], "no method of this experiment has that setting").hint(hint)))
            })
            .collect()
    }
}

/// An option of a model or of an augmentation changes only the methods that have it.
fn concerns(change: &Override, layers: &Value) -> bool {
    match change.key.split('.').collect::<Vec<_>>()[..] {
        ["options", option, ..] => layers["options"].get(option).is_some(),
        ["augment", "subsample", ..] => true,
        ["augment", augmentation, _, ..] => !layers["augment"][augmentation].is_null(),
        ["inference", "mc"] => {
            [&layers["augment"], &layers["inference"]].iter().any(|part| !part["subsample"].is_null())
        }
        _ => true,
    }
}

fn mapping<const N: usize>(entries: [(&str, &Mapping); N]) -> Value {
    Mapping::from_iter(entries.map(|(key, value)| (key.into(), value.clone().into()))).into()
}
