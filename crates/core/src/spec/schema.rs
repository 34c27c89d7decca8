//! JSON schemas of the two kinds of spec, from which an editor offers completion.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{Catalogue, CohortSpec, ExperimentSpec};

/// Without references, so that it can be put inside another.
pub fn schema_of<T: JsonSchema>() -> Value {
    let settings =
        SchemaSettings::draft07().with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

fn standalone(mut schema: Value, title: &str) -> Value {
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = title.into();
    schema
}

fn cohort() -> Value {
    let mut schema = schema_of::<CohortSpec>();
    schema["anyOf"] = json!([{"required": schema["required"].take()}, {"required": ["extends"]}]);
    schema["required"] = json!([]);
    schema
}

pub fn cohort_schema() -> Value {
    standalone(cohort(), "A milbench cohort")
}

pub fn experiment_schema(catalogue: &dyn Catalogue) -> Value {
    let mut schema = schema_of::<ExperimentSpec>();
    schema["definitions"] = json!({"dataset": {"anyOf": [{"type": "string"}, cohort()]}});
    schema["properties"]["dataset"] = json!({"$ref": "#/definitions/dataset"});
    schema["properties"]["datasets"]["items"] = json!({"$ref": "#/definitions/dataset"});
    let options = catalogue.names().into_iter().map(|model| {
        json!({
            "if": {"properties": {"model": {"const": model}}, "required": ["model"]},
            "then": {"properties": {"options": catalogue.options_schema(model)}},
        })
    });
    let method = &mut schema["properties"]["methods"]["items"];
    method["allOf"] = options.collect();
    method["properties"]["model"] = json!({"enum": catalogue.names()});
    standalone(schema, "A milbench experiment")
}
