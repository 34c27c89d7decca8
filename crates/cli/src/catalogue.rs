//! `milbench methods`: the models and augmentations, from the schemas that specs are checked with.

use milbench_core::spec::{Catalogue, WrittenAugment, schema_of};
use milbench_nn::models::{self, Registry};
use serde_json::Value;

const RULES: &str = "\
`subsample` takes a share such as 0.2, or `true` for the cohort's. Any other takes `true` for its defaults.
Of `slot_mixup`, `rankmix`, `remix` and `psemix`, choose one. The last two go without `subsample` and `mixup_mil`.
";

/// A schema and all its alternatives, at any depth.
fn forms(schema: &Value) -> Vec<&Value> {
    let alternatives = ["anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    [schema].into_iter().chain(alternatives.flat_map(forms)).collect()
}

fn entry(name: &str, about: &str, schema: &Value) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let options = forms(schema).into_iter().filter_map(|form| form["properties"].as_object()).flatten();
    let lines = options.map(|(key, option)| {
        let choices = forms(option)
            .into_iter()
            .flat_map(|form| form["enum"].as_array().into_iter().flatten().chain(form.get("const")));
        let choices = Vec::from_iter(choices.map(text));
        let choices = (!choices.is_empty()).then(|| format!("One of {}.", choices.join(", ")));
        let meaning = Vec::from_iter(
            option["description"].as_str().map(|text| text.replace('\n', " ")).into_iter().chain(choices),
        );
        let setting = format!("{key}: {}", text(&option["default"]));
        format!("    {setting:<22} {}", meaning.join(" ")).trim_end().to_owned() + "\n"
    });
    format!("\n  {name}\n    {about}\n{}", String::from_iter(lines))
}

pub fn text() -> String {
    let (names, augmentations) = (Registry.names(), schema_of::<WrittenAugment>());
    let models = names.iter().map(|name| entry(name, models::about(name), &Registry.options_schema(name)));
    let augmentations = augmentations["properties"].as_object().into_iter().flatten();
    let augmentations =
        augmentations.map(|(name, schema)| entry(name, schema["description"].as_str().unwrap_or_default(), schema));
    let unmixable = Vec::from_iter(names.iter().copied().filter(|name| !Registry.traits(name).mixable));
    format!(
        "Models, with the defaults of their `options`\n{}\nAugmentations, under `augment`\n{}\n{RULES}Each suits every model, except that `slot_mixup` does not suit {}.\n",
        String::from_iter(models),
        String::from_iter(augmentations),
        unmixable.join(", ")
    )
}
