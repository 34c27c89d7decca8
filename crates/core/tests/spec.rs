//! How YAML and `--set` resolve to settings, and what is said when they are wrong.

use milbench_core::{
    problem::{Problems, Result},
    spec::{
        Catalogue, CohortSpec, Count, Document, ExperimentSpec, Fault, ModelTraits, Override, Rate, Row, Subsample,
        parse, resolve_rows,
    },
};
use serde::{Deserialize, Serialize};
use serde_yaml::Value;

/// `slotted` has the option `slots`; `plain` has none and cannot be mixed.
struct TwoModels;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Slotted {
    #[serde(default = "sixteen")]
    slots: Count<2, 1024>,
}

fn sixteen() -> Count<2, 1024> {
    Count::new(16)
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Plain {}

impl Catalogue for TwoModels {
    fn names(&self) -> Vec<&'static str> {
        vec!["slotted", "plain"]
    }

    fn options(&self, model: &str, options: &Value) -> std::result::Result<Value, Fault> {
        let value = if model == "plain" {
            serde_yaml::to_value(parse::<Plain>(options)?)
        } else {
            serde_yaml::to_value(parse::<Slotted>(options)?)
        };
        Ok(value.unwrap())
    }

    fn options_schema(&self, _: &str) -> serde_json::Value {
        true.into()
    }

    fn traits(&self, model: &str) -> ModelTraits {
        ModelTraits { mixable: model == "slotted", order_invariant: true }
    }
}

fn resolve(yaml: &str, set: &[&str]) -> Result<Vec<Row>> {
    let overrides = set.iter().map(|text| Override::new(text)).collect::<Result<Vec<_>>>()?;
    let document = Document::new("x.yaml".into(), yaml.into())?;
    let experiment = ExperimentSpec::load(&document, &overrides)?;
    let cohort = CohortSpec::load(&document.part(&["dataset"]), &overrides)?;
    let resolved = resolve_rows(&experiment, &document, &cohort, &overrides, &TwoModels)?;
    Problems(resolved.unused.into_iter().map(|(_, problem)| problem).collect()).or(resolved.rows)
}

const COHORT: &str = "dataset: {features: f, labels: l, defaults: {epochs: 100, slots: 4, subsample: 0.1}}\n";

#[test]
fn stronger_layers_win() {
    let epochs = |rest: &str, set: &[&str]| {
        resolve(&format!("{COHORT}{rest}"), set).unwrap()[0].variants[0].settings.train.epochs.get()
    };
    assert_eq!(epochs("methods: [{model: plain}]", &[]), 100);
    assert_eq!(epochs("methods: [{model: plain}]", &["defaults.epochs=90"]), 90);
    assert_eq!(epochs("train: {epochs: 50}\nmethods: [{model: plain, train: {lr: 1e-3}}]", &[]), 50);
    assert_eq!(epochs("train: {epochs: 50}\nmethods: [{model: plain, train: {epochs: 20}}]", &[]), 20);
    assert_eq!(epochs("methods: [{model: plain, train: {epochs: 20}, grid: {train.epochs: [7]}}]", &[]), 7);
    assert_eq!(epochs("methods: [{model: plain, grid: {train.epochs: [7]}}]", &["train.epochs=5"]), 5);
}

#[test]
fn defaults_are_the_papers_and_the_cohorts() {
    let yaml = "methods: [{model: slotted, augment: {subsample: true, slot_mixup: true}}]";
    let settings =
        |cohort: &str| resolve(&format!("{cohort}{yaml}"), &[]).unwrap().remove(0).variants.remove(0).settings;
    let (paper, own) = (settings("dataset: {features: f, labels: l}\n"), settings(COHORT));
    assert_eq!((paper.train.epochs.get(), paper.train.lr.0, paper.train.weight_decay.0), (200, 1e-4, 1e-4));
    assert_eq!((paper.options["slots"].as_u64(), paper.first_mixing_epoch()), (Some(16), Some(40)));
    assert_eq!((own.options["slots"].as_u64(), own.augment.subsample), (Some(4), Some(Subsample::Share(Rate(0.1)))));
}

#[test]
fn a_grid_gives_rows_or_variants() {
    let method = "name: M, model: slotted, grid: {augment.subsample: [0.1, 0.4], options.slots: [2, 8]}";
    let rows = resolve(&format!("{COHORT}methods: [{{{method}}}]"), &[]).unwrap();
    assert_eq!(rows.len(), 4);
    assert_eq!(rows[2].name, "M (subsample=0.4, slots=2)");
    assert_eq!(rows[2].variants[0].settings.augment.subsample, Some(Subsample::Share(Rate(0.4))));
    let rows = resolve(&format!("{COHORT}methods: [{{{method}, select: validation}}]"), &["options.slots=3"]).unwrap();
    assert_eq!(
        rows[0].variants.iter().map(|variant| &variant.name).collect::<Vec<_>>(),
        ["subsample=0.1", "subsample=0.4"]
    );
}

#[test]
fn an_option_set_on_the_command_line_changes_only_the_methods_that_have_it() {
    let yaml = format!("{COHORT}methods: [{{model: plain}}, {{model: slotted, augment: {{slot_mixup: true}}}}]");
    let rows = resolve(&yaml, &["options.slots=8", "augment.slot_mixup.alpha=1"]).unwrap();
    let [plain, slotted] = [0, 1].map(|row| &rows[row].variants[0].settings);
    assert_eq!((plain.options.get("slots"), plain.augment.slot_mixup), (None, None));
    assert_eq!((slotted.options["slots"].as_u64(), slotted.augment.slot_mixup.unwrap().alpha.0), (Some(8), 1.0));
    assert_eq!(resolve(&yaml, &["augment.slot_mixup=false"]).unwrap()[1].variants[0].settings.augment.slot_mixup, None);
}

#[test]
fn a_mapping_set_on_the_command_line_replaces_the_old_one() {
    let document =
        Document::new("x.yaml".into(), "{features: f, labels: l, split: {seed: 7, test: {center: [2]}}}".into())
            .unwrap();
    let split = |flag| CohortSpec::load(&document, &[Override::new(flag).unwrap()]).unwrap().split;
    assert!(split("split.test={}").test.is_empty());
    let by_case = split("split.test={case: p1}");
    assert_eq!((by_case.test.keys().map(|key| key.0.as_str()).collect(), by_case.seed), (vec!["case"], 7));
    let rows =
        resolve(&format!("{COHORT}methods: [{{model: slotted, augment: {{subsample: true}}}}]"), &["augment={}"]);
    assert_eq!(rows.unwrap()[0].variants[0].settings.augment.subsample, None);
}

const VALID: &str = "\
dataset:
  features: f
  labels: l
  split: {folds: 4}
seeds: [0]
train:
  epochs: 5
methods:
  - model: plain
  - name: Second
    model: slotted
    options:
      slots: 4
    augment:
      slot_mixup:
        alpha: 0.5
    grid:
      train.lr: [0.1]
";

#[test]
fn a_fault_in_a_file_is_named_with_its_line_and_remedy() {
    resolve(VALID, &[]).unwrap();
    for (right, wrong, place, advice) in [
        ("seeds:", "seed:", "line 5 (seed)", "did you mean `seeds`?"),
        ("[0]", "[0, 0]", "line 5 (seeds)", "each listed once"),
        ("folds:", "fold:", "line 4 (dataset.split.fold)", "did you mean `folds`?"),
        ("  features: f\n", "", "line 1 (dataset)", "the key `features` is missing"),
        ("epochs: 5", "epoch: 5", "line 7 (train.epoch)", "did you mean `epochs`?"),
        ("epochs: 5", "epochs: 0", "line 7 (train.epochs)", "from 1 to 100000, found `0`"),
        ("epochs: 5", "lr: .nan", "line 7 (train.lr)", "a number above 0"),
        ("epochs: 5", "loss: bc", "line 7 (train.loss)", "did you mean `bce`?"),
        ("model: plain", "model: plane", "line 9 (methods[0].model)", "did you mean `plain`?"),
        ("model: plain", "plain", "line 9 (methods[0])", "expected `key: value` pairs"),
        (
            "model: plain",
            "{model: plain, options: {slots: 2}}",
            "line 9 (methods[0].options.slots)",
            "unknown key `slots`",
        ),
        (
            "model: plain",
            "{model: plain, augment: {slot_mixup: true}}",
            "line 9 (methods[0].augment)",
            "does not allow",
        ),
        ("model: plain", "{model: plain, name: Second (lr=0.1)}", "line 10 (methods[1])", "two rows are called"),
        ("options:", "option:", "line 12 (methods[1].option)", "did you mean `options`?"),
        ("slots: 4", "slots: 1", "line 13 (methods[1].options.slots)", "from 2 to 1024"),
        ("alpha: 0.5", "alfa: 0.5", "line 16 (methods[1].augment.slot_mixup.alfa)", "did you mean `alpha`?"),
        ("alpha: 0.5", "alpha: 0,5", "line 16 (methods[1].augment.slot_mixup.alpha)", "found the text `0,5`"),
        ("alpha: 0.5", "", "line 15 (methods[1].augment.slot_mixup)", "has no value"),
        ("train.lr", "train.rl", "line 18 (methods[1].grid.train.rl)", "unknown key `rl`"),
        ("[0.1]", "[]", "line 18 (methods[1].grid.train.lr)", "has no value to try"),
        ("epochs: 5", "epochs: 5\n  epochs: 6", "not valid YAML", "duplicate"),
    ] {
        let message = resolve(&VALID.replacen(right, wrong, 1), &[]).unwrap_err().to_string();
        assert!(
            message.contains("x.yaml") && message.contains(place) && message.contains(advice),
            "{wrong}: {message}"
        );
        assert_eq!(message.matches("error:").count(), 1, "{message}");
    }
}

#[test]
fn a_fault_in_a_flag_is_named_with_the_flag() {
    for (flag, advice) in [
        ("train.epoch=5", "did you mean `epochs`?"),
        ("epochs=5", "as in train.epochs=5"),
        ("train.epochs", "expected KEY=VALUE"),
        ("options.slot=4", "did you mean `options.slots`?"),
        ("augment.rankmix.alpha=1", "no method of this experiment has that setting"),
        ("augment.subsample=1.5", "at most 1"),
        ("split.folds=1", "from 2 to 100"),
        ("seeds=[]", "one or more seeds"),
    ] {
        let message = resolve(VALID, &[flag]).unwrap_err().to_string();
        assert!(message.contains(&format!("--set {flag}:")) && message.contains(advice), "{message}");
    }
}

#[test]
fn a_grid_takes_any_setting_and_names_its_rows() {
    let names = |method: &str, set: &[&str]| {
        let rows = resolve(&format!("{COHORT}methods: [{method}]"), set).unwrap();
        Vec::from_iter(rows.into_iter().map(|row| row.name))
    };
    assert_eq!(
        names("{grid: {model: [plain, slotted], width: [64]}}", &[]),
        ["plain (width=64)", "slotted (width=64)"]
    );
    let sub = "{name: 'p={subsample}', model: plain, grid: {augment.subsample: [0.1, 1.0], inference.mc: [0, 10]}}";
    assert_eq!(names(sub, &[]), ["p=0.1", "p=0.1 MC K=10", "p=1.0", "p=1.0 MC K=10"]);
    assert_eq!(names(sub, &["augment.subsample=0.3"]), ["p=0.3", "p=0.3 MC K=10"]);
    let pair = "{name: A, model: plain}, {name: B, model: plain, augment: {subsample: true}}";
    assert_eq!(names(pair, &["inference.mc=5"]), ["A", "B MC K=5"]);

    let rows =
        resolve(&format!("{COHORT}methods: [{{model: plain, grid: {{standardize: [false, true]}}}}]"), &[]).unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.variants[0].settings.standardize)), [false, true]);
    for (method, reason) in [
        ("{model: plain, inference: {mc: 5}}", "the method has no rate"),
        (
            "{model: plain, augment: {subsample: 1}, grid: {inference.mc: [1, 2]}, select: validation}",
            "always on whole bags",
        ),
        ("{grid: {model: [plian]}}", "did you mean `plain`?"),
        ("{model: plain, grid: {seeds: [1]}}", "Seeds go in `seeds`"),
        ("{name: A}", "the key `model` is missing"),
    ] {
        let message = resolve(&format!("{COHORT}methods: [{method}]"), &[]).unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn a_rows_name_is_true_of_its_settings() {
    let rows = |methods: &str, set: &[&str]| {
        resolve(&format!("{COHORT}methods: [{methods}]"), set).map_err(|faults| faults.to_string())
    };
    let mixing = "{name: 'M {alpha}', model: slotted, grid: {augment.rankmix.alpha: [0.5, 1]}}";
    for set in ["augment.rankmix.alpha=2", "augment={rankmix: {alpha: 2}}"] {
        let [row] = &rows(mixing, &[set]).unwrap()[..] else { panic!("{set}") };
        assert_eq!((row.name.as_str(), row.variants[0].settings.augment.rankmix.unwrap().alpha.0), ("M 2", 2.0));
    }
    assert!(rows(mixing, &["augment.rankmix=false"]).unwrap_err().contains("would discard `augment.rankmix.alpha`"));
    let nested = "{model: plain, grid: {augment.rankmix: [false, true], augment.rankmix.alpha: [1]}}";
    assert!(rows(nested, &[]).unwrap_err().contains("lies inside `augment.rankmix`"));
    let twins = |rate: f64| {
        format!(
            "{{model: plain, augment: {{subsample: 0.2}}}}, {{model: plain, augment: {{subsample: {rate}}}, inference: {{mc: 3}}}}"
        )
    };
    assert!(
        rows(&twins(0.2), &[]).is_ok() && rows(&twins(0.8), &[]).unwrap_err().contains("two rows are called `plain`")
    );
}
