//! The models. Each file lists its own in `MODELS`, and has one line in `registry!` below.

use milbench_core::spec::{Catalogue, Fault, ModelTraits, Settings, parse, schema_of};
use serde_yaml::Value;
use tch::Tensor;

use crate::{
    model::{MilModel, ModelConfig},
    params::Scope,
};

macro_rules! registry {
    ($($module:ident,)*) => {
        $(mod $module;)*
        const FILES: &[&[Entry]] = &[$($module::MODELS),*];
    };
}

registry! {
    pool,
    abmil,
    dsmil,
    transmil,
    ilra,
    dtfd,
    slot_mil,
    clam,
    acmil,
    top_instance,
    torchscript,
}

struct Entry {
    name: &'static str,
    about: &'static str,
    version: u32,
    traits: ModelTraits,
    schema: fn() -> serde_json::Value,
    parse: fn(&Value) -> Result<Box<dyn Configured>, Fault>,
}

impl Entry {
    const fn of<C: ModelConfig>() -> Self {
        Self {
            name: C::NAME,
            about: C::ABOUT,
            version: C::VERSION,
            traits: C::TRAITS,
            schema: schema_of::<C>,
            parse: |options| Ok(Box::new(parse::<C>(options)?)),
        }
    }

    fn all() -> impl Iterator<Item = &'static Self> {
        FILES.iter().copied().flatten()
    }

    fn named(name: &str) -> &'static Self {
        Self::all().find(|entry| entry.name == name).expect("names are checked against the catalogue")
    }
}

/// A [`ModelConfig`] of any type.
pub(crate) trait Configured {
    fn options(&self) -> Value;
    fn check(&self, dim: i64) -> Result<(), Fault>;
    fn try_out(&self, settings: &Settings, dim: i64, outputs: i64) -> Result<(), Fault>;
    fn has_own_stem(&self) -> bool;
    fn build(&self, scope: &Scope, dim: i64, outputs: i64) -> Box<dyn MilModel>;
}

impl<C: ModelConfig> Configured for C {
    fn options(&self) -> Value {
        serde_yaml::to_value(self).expect("options are plain data")
    }

    fn check(&self, dim: i64) -> Result<(), Fault> {
        ModelConfig::check(self, dim)
    }

    fn try_out(&self, settings: &Settings, dim: i64, outputs: i64) -> Result<(), Fault> {
        ModelConfig::try_out(self, settings, dim, outputs)
    }

    fn has_own_stem(&self) -> bool {
        ModelConfig::has_own_stem(self)
    }

    fn build(&self, scope: &Scope, dim: i64, outputs: i64) -> Box<dyn MilModel> {
        ModelConfig::build(self, scope, dim, outputs)
    }
}

pub(crate) fn configure(model: &str, options: &Value) -> Result<Box<dyn Configured>, Fault> {
    (Entry::named(model).parse)(options)
}

/// For settings that were read from a file which no spec has been checked against.
pub fn check(settings: &Settings) -> Result<(), Fault> {
    let is_known = Entry::all().any(|entry| entry.name == settings.model);
    is_known
        .then_some(())
        .ok_or_else(|| Fault::new(&[], format!("this milbench has no model `{}`", settings.model)))?;
    configure(&settings.model, &settings.options).map(drop)
}

pub fn about(model: &str) -> &'static str {
    Entry::named(model).about
}

pub fn version(model: &str) -> u32 {
    Entry::named(model).version
}

/// Every model, for specs to be checked against.
pub struct Registry;

impl Catalogue for Registry {
    fn names(&self) -> Vec<&'static str> {
        Entry::all().map(|entry| entry.name).collect()
    }

    fn options(&self, model: &str, options: &Value) -> Result<Value, Fault> {
        configure(model, options).map(|config| config.options())
    }

    fn options_schema(&self, model: &str) -> serde_json::Value {
        (Entry::named(model).schema)()
    }

    fn traits(&self, model: &str) -> ModelTraits {
        Entry::named(model).traits
    }
}

/// The positive part of `weights`, scaled to sum to 1. If there is none, they are even.
fn as_shares(weights: &Tensor) -> Tensor {
    let weights = weights.relu();
    let weights = &weights + weights.sum(None).eq(0.0);
    &weights / weights.sum(None)
}

/// A layer's width, as an option.
type Width = milbench_core::spec::Count<1, 8192>;

/// Refuses a `width` that `heads` cannot share equally.
fn check_heads(width: i64, heads: i64) -> Result<(), Fault> {
    if width % heads == 0 {
        Ok(())
    } else {
        Err(Fault::new(&[], format!("{heads} heads cannot share a width of {width}")))
    }
}
