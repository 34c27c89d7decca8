//! A user's own PyTorch module, from a file that `torch.jit.save` wrote. `docs/extending.md` gives its side:
//!
//! ```text
//! forward(X)           logits, or (logits, patch weights)
//! encode(X), classify  optional: classify(encode(X)) are those logits, and Slot-Mixup works between them
//! reset_parameters()   optional: new initial weights
//! ```

use std::{ffi::CStr, fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use milbench_core::{
    checksum,
    random::Key,
    spec::{Fault, Settings},
};
use rand::RngExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tch::{Device, Kind, Tensor};

use super::Entry;
use crate::{
    bag::Bag,
    model::{MilModel, ModelConfig, Pass, Summary},
    ops,
    params::{Init, Scope},
    shim::Script,
};

pub(super) const MODELS: &[Entry] = &[Entry::of::<Config>()];

const TRIED_PATCHES: [i64; 2] = [37, 301];

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Config {
    /// The module. It is code, and runs.
    file: PathBuf,
    /// Of that file. milbench fills it in.
    checksum: Option<String>,
}

impl Config {
    fn load(&self, device: Device, outputs: i64) -> Result<Module> {
        let bytes = fs::read(&self.file).context("it cannot be read")?;
        ensure!(
            self.checksum.as_ref().is_none_or(|known| *known == checksum::of(&[&bytes])),
            "it has changed since it was checked"
        );
        let script = Script::load(&bytes, device)?;
        Ok(Module { has_halves: script.has(c"encode") && script.has(c"classify"), has_scores: false, script, outputs })
    }
}

impl ModelConfig for Config {
    const NAME: &'static str = "torchscript";
    const ABOUT: &'static str = "Your own PyTorch module, saved with torch.jit.save";

    fn has_own_stem(&self) -> bool {
        true
    }

    fn try_out(&self, settings: &Settings, dim: i64, outputs: i64) -> Result<(), Fault> {
        let tried = self.load(Device::Cpu, outputs).and_then(|module| {
            module.try_out(settings, dim)?;
            module.is_restored_in(&self.load(Device::Cpu, outputs)?, dim)
        });
        let hint = format!(
            "save a module with torch.jit.save that maps [patches, {dim}] to {outputs} logits; see docs/extending.md"
        );
        tried.map_err(|error| Fault::new(&[], format!("{}: {error:#}", self.file.display())).hint(hint))
    }

    fn build(&self, scope: &Scope, dim: i64, outputs: i64) -> Box<dyn MilModel> {
        let mut module = passed(self.load(scope.device(), outputs).with_context(|| self.file.display().to_string()));
        if let Some(key) = scope.key().filter(|_| module.script.has(c"reset_parameters")) {
            let _no_grad = tch::no_grad_guard();
            passed(module.call(c"reset_parameters", None, &mut Pass::training(key.rng())));
        }
        module.script.state().into_iter().for_each(|(name, tensor)| scope.adopt(&name, tensor));
        let (_no_grad, bag) = (tch::no_grad_guard(), noise(TRIED_PATCHES[0], dim).to(scope.device()));
        module.has_scores = passed(module.forward(&bag, &mut evaluation())).1.is_some();
        Box::new(module)
    }
}

/// A run fails by a panic, as it does for libtorch's own errors.
fn passed<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| panic!("{error:#}"))
}

fn noise(patches: i64, dim: i64) -> Tensor {
    Init::Normal(1.0).draw(&[patches, dim], Key::new(0))
}

fn evaluation() -> Pass {
    Pass::evaluation(Key::new(0).rng())
}

struct Module {
    script: Script,
    outputs: i64,
    has_halves: bool,
    has_scores: bool,
}

impl Module {
    /// The input is copied: it may be a read-only mapping, and the module may change it in place.
    fn call(&self, method: &CStr, input: Option<&Tensor>, pass: &mut Pass) -> Result<[Option<Tensor>; 2]> {
        let (input, _generator) = (input.map(Tensor::copy), ops::seeded(pass.rng().random()));
        self.script.call(method, pass.is_training(), input.as_ref()).with_context(|| {
            let given = input.as_ref().map(|input| format!(" on {:?}", input.size())).unwrap_or_default();
            format!("its `{}` fails{given}", method.to_string_lossy())
        })
    }

    fn as_logits(&self, method: &str, logits: Option<Tensor>) -> Result<Tensor> {
        let logits = logits
            .with_context(|| format!("its `{method}` returns neither a tensor nor a tuple that starts with one"))?;
        let (shape, classes) = (logits.size(), self.outputs);
        ensure!(
            shape == [classes] || shape == [1, classes],
            "its `{method}` returns {shape:?}, not the logits [{classes}] or [1, {classes}]"
        );
        Ok(logits.reshape(-1).to_kind(Kind::Float))
    }

    fn forward(&self, bag: &Tensor, pass: &mut Pass) -> Result<(Tensor, Option<Tensor>)> {
        let [logits, scores] = self.call(c"forward", Some(bag), pass)?;
        let patches = bag.size()[0];
        if let Some(shape) = scores.as_ref().map(Tensor::size) {
            let fits = shape.contains(&patches) && shape.iter().product::<i64>() == patches;
            ensure!(
                fits,
                "the second result of its `forward` is {shape:?}, not a weight for each of {patches} patches"
            );
        }
        Ok((self.as_logits("forward", logits)?, scores.map(|scores| scores.reshape(-1).to_kind(Kind::Float))))
    }

    fn summary(&self, bag: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        if !self.has_halves {
            return Ok(self.forward(bag, pass)?.0);
        }
        let [Some(summary), None] = self.call(c"encode", Some(bag), pass)? else {
            anyhow::bail!("its `encode` does not return one tensor")
        };
        Ok(summary)
    }

    fn logits(&self, summary: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        if !self.has_halves {
            return Ok(summary.shallow_clone());
        }
        let [logits, _] = self.call(c"classify", Some(summary), pass)?;
        self.as_logits("classify", logits)
    }

    fn try_out(&self, settings: &Settings, dim: i64) -> Result<()> {
        let (state, is_mixed) = (self.script.state(), settings.augment.slot_mixup.is_some());
        ensure!(settings.train.precision.is_full(), "`precision: bf16` cannot reach into it");
        ensure!(
            self.has_halves || !is_mixed,
            "`slot_mixup` needs its methods `encode` and `classify`, marked with @torch.jit.export"
        );
        ensure!(state.iter().any(|(_, tensor)| tensor.requires_grad()), "it has no parameter to train");
        ensure!(state.iter().all(|(_, tensor)| tensor.kind() == Kind::Float), "its weights are not all float32");
        ensure!(
            !self.script.has_fixed_dropout()?,
            "its dropout is the same in training and in testing, as in a trace; use torch.jit.script"
        );
        if self.script.has(c"reset_parameters") {
            tch::no_grad(|| self.call(c"reset_parameters", None, &mut evaluation()))?;
        }
        let mut shapes = Vec::new();
        for bag in TRIED_PATCHES.map(|patches| noise(patches, dim)) {
            let ((logits, scores), summary) =
                (self.forward(&bag, &mut evaluation())?, self.summary(&bag, &mut evaluation())?);
            ensure!(logits.isfinite().all().int64_value(&[]) == 1, "its logits are not finite");
            let are_shares =
                logits.min().double_value(&[]) >= 0.0 && (logits.sum(None).double_value(&[]) - 1.0).abs() < 1e-6;
            ensure!(!are_shares, "it returns probabilities; leave the last softmax out");
            ensure!(
                scores.is_none_or(|scores| scores.min().double_value(&[]) >= 0.0),
                "its patch weights are negative; give them after the softmax"
            );
            ensure!(
                self.logits(&summary, &mut evaluation())?.allclose(&logits, 1e-3, 1e-4, false),
                "`classify(encode(x))` is not `forward(x)`"
            );
            shapes.push(summary.size());
            let training = &mut Pass::training(Key::new(0).rng());
            ensure!(
                self.logits(&self.summary(&bag, training)?, training)?.requires_grad(),
                "its logits have no gradient"
            );
        }
        ensure!(
            shapes[0] == shapes[1] || !is_mixed,
            "`slot_mixup` needs an `encode` whose shape does not depend on the bag"
        );
        let replaced = state
            .iter()
            .zip(self.script.state())
            .find(|((_, before), (_, after))| before.data_ptr() != after.data_ptr());
        replaced.map_or(Ok(()), |((name, _), _)| {
            anyhow::bail!("it replaces `{name}`, which could then not be saved; change it in place")
        })
    }

    /// Whether what a run saves is all that training has changed.
    fn is_restored_in(&self, fresh: &Self, dim: i64) -> Result<()> {
        let (_no_grad, bag) = (tch::no_grad_guard(), noise(TRIED_PATCHES[0], dim));
        fresh.script.state().into_iter().zip(self.script.state()).for_each(|((_, mut to), (_, from))| to.copy_(&from));
        let (restored, own) = (fresh.forward(&bag, &mut evaluation())?.0, self.forward(&bag, &mut evaluation())?.0);
        ensure!(
            restored.allclose(&own, 1e-5, 0.0, false),
            "it has state that could not be saved, such as a count of steps; keep that in a float buffer"
        );
        Ok(())
    }
}

impl MilModel for Module {
    fn encode(&self, bag: &Bag, pass: &mut Pass) -> Summary {
        Summary(vec![passed(self.summary(bag.rows(), pass))])
    }

    fn classify(&self, summary: &Summary, pass: &mut Pass) -> Tensor {
        passed(self.logits(&summary.0[0], pass))
    }

    /// Even scores, if it gives none.
    fn explain(&self, bag: &Bag, pass: &mut Pass) -> (Tensor, Tensor) {
        let (logits, scores) = passed(self.forward(bag.rows(), pass));
        (logits, super::as_shares(&scores.unwrap_or_else(|| bag.rows().select(1, 0).ones_like())))
    }

    fn has_attention(&self) -> bool {
        self.has_scores
    }

    /// Unknown.
    fn macs(&self, _patches: i64) -> i64 {
        0
    }
}
