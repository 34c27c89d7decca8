//! A model with what a run puts around it: the stem in front, and RankMix's patch classifier beside it.

use milbench_core::{
    random::Key,
    spec::{Fault, Precision, Settings},
    task::Classification,
};
use tch::{Device, Tensor};

use crate::{
    adam::Adam,
    bag::Bag,
    criterion::Target,
    layers::{Linear, PatchClassifier},
    model::{Clipping, MilModel, Pass, Summary},
    models::{self, Configured},
    ops,
    params::{Parameters, Scope},
};

#[derive(Debug, Clone, Copy)]
pub struct Shape {
    /// Features per patch.
    pub dim: i64,
    /// Wider features pass through a stem of this width.
    pub width: i64,
    pub outputs: i64,
}

impl Shape {
    pub fn of(settings: &Settings, dim: usize, task: &Classification) -> Self {
        Self { dim: dim as i64, width: settings.width.dim(), outputs: task.outputs() as i64 }
    }
}

/// The stem, the model, and RankMix's patch classifier.
type Parts = (Option<Linear>, Box<dyn MilModel>, Option<PatchClassifier>);

pub struct Network {
    stem: Option<Linear>,
    model: Box<dyn MilModel>,
    /// Added for RankMix, unless the model has its own.
    ranker: Option<PatchClassifier>,
    precision: Precision,
    pub parameters: Parameters,
}

impl Network {
    /// Whether [`Self::new`] would succeed, without making any parameter.
    pub fn check(settings: &Settings, shape: Shape) -> Result<(), Fault> {
        Self::configure(settings, shape).and_then(|(config, dim)| config.try_out(settings, dim, shape.outputs))
    }

    /// The model's options, and the width of its input.
    fn configure(settings: &Settings, shape: Shape) -> Result<(Box<dyn Configured>, i64), Fault> {
        let config = models::configure(&settings.model, &settings.options)?;
        let dim = if config.has_own_stem() { shape.dim } else { shape.dim.min(shape.width) };
        config.check(dim)?;
        Ok((config, dim))
    }

    fn builder(settings: &Settings, shape: Shape) -> Result<impl FnOnce(&Scope) -> Parts, Fault> {
        let (config, dim) = Self::configure(settings, shape)?;
        Ok(move |scope: &Scope| {
            let stem = (dim < shape.dim).then(|| Linear::new(&scope.sub("stem"), shape.dim, dim));
            let model = config.build(scope, dim, shape.outputs);
            let needs_ranker = settings.augment.rankmix.is_some() && model.patch_classifier().is_none();
            (stem, model, needs_ranker.then(|| PatchClassifier::new(&scope.sub("ranker"), dim, shape.outputs)))
        })
    }

    pub fn new(settings: &Settings, shape: Shape, key: Key, device: Device) -> Result<Self, Fault> {
        let ((stem, model, ranker), parameters) = Parameters::collect(key, device, Self::builder(settings, shape)?);
        Ok(Self { stem, model, ranker, precision: settings.train.precision, parameters })
    }

    pub fn count_parameters(settings: &Settings, shape: Shape) -> Result<usize, Fault> {
        Ok(Parameters::count(Self::builder(settings, shape)?))
    }

    /// Runs `work` on the bag behind the stem, in the run's precision.
    fn on<'a, T>(&self, bag: impl Into<Bag<'a>>, work: impl FnOnce(&Bag) -> T) -> T {
        ops::in_precision(self.precision, || work(&bag.into().behind(self.stem.as_ref())))
    }

    pub fn encode<'a>(&self, bag: impl Into<Bag<'a>>, pass: &mut Pass) -> Summary {
        self.on(bag, |bag| self.model.encode(bag, pass))
    }

    pub fn classify(&self, summary: &Summary, pass: &mut Pass) -> Tensor {
        ops::in_precision(self.precision, || self.model.classify(summary, pass))
    }

    pub fn logits<'a>(&self, bag: impl Into<Bag<'a>>, pass: &mut Pass) -> Tensor {
        self.classify(&self.encode(bag, pass), pass)
    }

    /// The logits, and each patch's score.
    pub fn explain<'a>(&self, bag: impl Into<Bag<'a>>, pass: &mut Pass) -> (Tensor, Tensor) {
        self.on(bag, |bag| self.model.explain(bag, pass))
    }

    pub fn slot_scores<'a>(&self, bag: impl Into<Bag<'a>>, pass: &mut Pass) -> Option<Tensor> {
        self.on(bag, |bag| self.model.slot_scores(bag, pass))
    }

    pub fn takes_stacks(&self) -> bool {
        self.model.takes_stacks()
    }

    pub fn has_attention(&self) -> bool {
        self.model.has_attention()
    }

    /// `[patches, classes]`, if the network was built for RankMix or its model classifies patches anyway.
    pub fn patch_logits<'a>(&self, bag: impl Into<Bag<'a>>) -> Option<Tensor> {
        let classifier = self.ranker.as_ref().or(self.model.patch_classifier())?;
        Some(self.on(bag, |bag| classifier.logits(bag)))
    }

    pub fn summary_loss(&self, summary: &Summary, target: &Target, pass: &mut Pass) -> Tensor {
        self.model.loss(summary, &self.classify(summary, pass), target)
    }

    /// The model's loss; with an added patch classifier, the mean of that and its top patches' loss, as in DSMIL.
    pub fn loss<'a>(&self, bag: impl Into<Bag<'a>>, target: &Target, pass: &mut Pass) -> Tensor {
        self.on(bag, |bag| {
            let loss = self.summary_loss(&self.model.encode(bag, pass), target, pass);
            match &self.ranker {
                Some(ranker) => (loss + target.loss(&ranker.top(bag).1)) * 0.5,
                None => loss,
            }
        })
    }

    /// One step of the optimiser down the sum of `losses`, of which one is held at a time.
    pub fn learn(
        &self,
        losses: impl IntoIterator<Item = Tensor, IntoIter: ExactSizeIterator>,
        adam: &mut Adam,
        lr: f64,
    ) {
        let losses = losses.into_iter();
        if losses.len() == 1 && self.model.clipping().is_none() {
            return losses.for_each(|loss| adam.descend(&self.parameters, &loss, lr));
        }
        let add = |(a, b): (Option<Tensor>, Option<Tensor>)| a.into_iter().chain(b).reduce(|a, b| a + b);
        let gradients = losses.map(|loss| self.parameters.gradients(&loss));
        let sum = gradients.reduce(|sum, more| sum.into_iter().zip(more).map(add).collect());
        adam.step(&self.parameters, &self.clipped(sum.expect("there is a loss")), lr);
    }

    /// What the optimiser is given: one entry for each parameter, clipped if the model asks for it.
    pub fn gradients(&self, loss: &Tensor) -> Vec<Option<Tensor>> {
        self.clipped(self.parameters.gradients(loss))
    }

    fn clipped(&self, mut gradients: Vec<Option<Tensor>>) -> Vec<Option<Tensor>> {
        let Some(Clipping { max_norm, groups }) = self.model.clipping() else { return gradients };
        for prefix in groups {
            let members = self
                .parameters
                .list
                .iter()
                .zip(&mut gradients)
                .filter(|(parameter, _)| parameter.name.starts_with(prefix));
            let members: Vec<&mut Tensor> = members.filter_map(|(_, gradient)| gradient.as_mut()).collect();
            if !members.is_empty() {
                let norm = Tensor::stack(&members.iter().map(|gradient| gradient.norm()).collect::<Vec<_>>(), 0).norm();
                let factor = ((norm + 1e-6) / max_norm).reciprocal().clamp_max(1.0);
                members.into_iter().for_each(|gradient| *gradient = &*gradient * &factor);
            }
        }
        gradients
    }

    /// The textbook count for one prediction, with the stem.
    pub fn macs(&self, patches: i64) -> i64 {
        self.stem.as_ref().map_or(0, |stem| stem.macs(patches)) + self.model.macs(patches)
    }
}
