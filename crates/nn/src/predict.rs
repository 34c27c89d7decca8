//! Predictions on slides that are not trained on: on whole bags, with their attention, or over subsamples.

use anyhow::{Result, ensure};
use milbench_core::{
    run::{RunRecord, SelectedEpoch, TestAttention},
    spec::MonteCarlo,
    task::{Prediction, metrics::TopAttention},
};
use tch::{Kind, Tensor};

use crate::{augment::subsample, feed::Visit, model::Pass, ops, train::Trainer, weights::Trained};

/// Each slide's highest patch scores in falling order, filled up with zeros.
pub struct TopScores(Vec<f64>);

impl TopScores {
    fn bags(&self) -> &[[f64; TopAttention::PATCHES]] {
        self.0.as_chunks().0
    }

    pub fn summary(&self) -> TopAttention {
        TopAttention::mean(&self.bags().iter().map(|scores| TopAttention::of(scores)).collect::<Vec<_>>())
    }

    fn by_rank(&self) -> Vec<f32> {
        let mean = |rank: usize| self.bags().iter().map(|scores| scores[rank]).sum::<f64>() / self.bags().len() as f64;
        (0..TopAttention::PATCHES).map(|rank| mean(rank) as f32).collect()
    }
}

impl Trainer<'_> {
    /// Predicts the test slides at each selected epoch, calling `after_epoch` for each.
    pub fn test(&self, trained: &Trained, mc: Option<MonteCarlo>, after_epoch: &mut dyn FnMut()) -> Result<RunRecord> {
        let (mut selected, mut scores) = (Vec::new(), TopScores(Vec::new()));
        for epoch in &trained.selected {
            self.network.parameters.restore(&epoch.weights);
            let (test, top) = match mc {
                Some(mc) => (self.predict_sampled(&self.run.test, mc)?, None),
                None => self.predict(&self.run.test, true)?,
            };
            scores.0.extend(top.into_iter().flat_map(|top| top.0));
            selected.push(SelectedEpoch { epoch: epoch.epoch, validation: epoch.validation, test });
            after_epoch();
        }
        let attention =
            (!scores.0.is_empty()).then(|| TestAttention { top: scores.summary(), by_rank: scores.by_rank() });
        Ok(RunRecord { selected, attention, origin: trained.origin.clone() })
    }

    /// On whole bags. What a model draws at random follows from the run and the slide's id alone.
    pub(crate) fn predict(
        &self,
        slides: &[usize],
        with_attention: bool,
    ) -> Result<(Vec<Prediction>, Option<TopScores>)> {
        let _no_grad = tch::no_grad_guard();
        let key = self.run.key().child("predict");
        let mut pass = Pass::evaluation(key.rng());
        let logits = self.table(slides.len(), self.run.task.outputs());
        let top =
            (with_attention && self.network.has_attention()).then(|| self.table(slides.len(), TopAttention::PATCHES));
        self.feed.stream(slides.iter().map(|&slide| Visit { slide, rows: None }), |next_bag| {
            for (row, &slide) in (0..).zip(slides) {
                pass.reseed(key.child(self.feed.bags.id(slide)).rng());
                let bag = next_bag();
                if let Some(top) = &top {
                    let (own, scores) = self.network.explain(bag, &mut pass);
                    let count = ops::rows(&scores).min(TopAttention::PATCHES as i64);
                    logits.get(row).copy_(&own);
                    top.get(row).narrow(0, 0, count).copy_(&scores.topk(count, 0, true, true).0);
                } else {
                    logits.get(row).copy_(&self.network.logits(bag, &mut pass));
                }
            }
        });
        let top = top.map(|top| Vec::try_from(top.view(-1)).map(TopScores)).transpose()?;
        Ok((self.probabilities(&logits, slides.iter().copied())?, top))
    }

    /// One whole bag's prediction, its patch scores, and those of each slot.
    pub(crate) fn explain(&self, slide: usize) -> Result<(Prediction, Vec<f32>, Vec<Vec<f32>>)> {
        let _no_grad = tch::no_grad_guard();
        let mut pass = Pass::evaluation(self.run.key().child("predict").child(self.feed.bags.id(slide)).rng());
        let ((logits, scores), slots) =
            self.feed.stream([(); 2].into_iter().map(|()| Visit { slide, rows: None }), |next_bag| {
                (self.network.explain(next_bag(), &mut pass), self.network.slot_scores(next_bag(), &mut pass))
            });
        let prediction = self.probabilities(&logits, [slide].into_iter())?.remove(0);
        Ok((prediction, scores.try_into()?, slots.map(Vec::try_from).transpose()?.unwrap_or_default()))
    }

    /// The mean probabilities of several subsamples. A larger count begins with the subsamples of a smaller one.
    pub(crate) fn predict_sampled(
        &self,
        slides: &[usize],
        MonteCarlo { samples, rate }: MonteCarlo,
    ) -> Result<Vec<Prediction>> {
        let _no_grad = tch::no_grad_guard();
        let (key, outputs) = (self.run.key().child("mc"), self.run.task.outputs());
        let mut pass = Pass::evaluation(key.rng());
        let logits = self.table(samples as usize, outputs);
        let cohort = self.feed.bags;
        let visits = slides.iter().flat_map(|&slide| {
            let mut rng = key.child(cohort.id(slide)).child("rows").rng();
            (0..samples)
                .map(move |_| Visit { slide, rows: Some(subsample::draw(cohort.patches(slide), rate, &mut rng)) })
        });
        self.feed.stream(visits, |next_bag| {
            let predict = |&slide: &usize| {
                pass.reseed(key.child(cohort.id(slide)).child("model").rng());
                for sample in 0..samples.into() {
                    let bag = next_bag();
                    logits.get(sample).copy_(&self.network.logits(bag, &mut pass));
                }
                let each = self.probabilities(&logits, std::iter::repeat(slide))?;
                Ok((0..outputs)
                    .map(|class| each.iter().map(|one| one[class]).sum::<f64>() / f64::from(samples))
                    .collect())
            };
            slides.iter().map(predict).collect()
        })
    }

    /// To be filled in place: small tensors that outlive each bag's large ones would fragment the heap.
    fn table(&self, rows: usize, columns: usize) -> Tensor {
        Tensor::zeros([rows as i64, columns as i64], (Kind::Double, self.network.parameters.flat.device()))
    }

    fn probabilities(&self, logits: &Tensor, slides: impl Iterator<Item = usize>) -> Result<Vec<Prediction>> {
        let logits = Vec::<f64>::try_from(logits.view(-1))?;
        let predictions = logits.chunks(self.run.task.outputs()).zip(slides).map(|(logits, slide)| {
            let id = self.feed.bags.id(slide);
            ensure!(logits.iter().all(|logit| logit.is_finite()), "the logits of slide {id} are not finite");
            Ok(self.run.task.predict(logits))
        });
        predictions.collect()
    }
}
