//! Ensembles on slides from outside their cohort: the predictions and, where there are labels, the metrics.

use anyhow::Result;
use milbench_core::{
    problem::{count, plain},
    task::{
        Classification, Prediction,
        metrics::{Metric, predicted_class},
    },
};
use milbench_stats::{Difference, Interval, RESAMPLES, Run, Sample, TestSet, delong};

use crate::{
    Slide,
    grid::{self, Grid, Section},
    notes::class_counts,
    sheet::{Sheet, names},
    text::{UNDEFINED, heading, p_value, signed, with_interval},
    uncertainty::CHECKED_PATIENTS,
};

/// How the file of [`External::predictions`] starts.
pub const PREDICTIONS_HEADER: &str = "slide_id,predicted,";

pub struct External<'a> {
    pub cohort: &'a str,
    pub task: &'a Classification,
    pub slides: Vec<Slide>,
    pub has_labels: bool,
    /// For each slide, what training knew of it.
    pub in_training: Vec<Option<&'static str>>,
    /// The slides that the metrics are of.
    pub scored: Vec<usize>,
    pub notes: Vec<String>,
    /// The method, and any reference: each one's name and predictions.
    pub methods: Vec<(String, Vec<Prediction>)>,
}

struct Scored {
    metric: Metric,
    /// For each of the methods.
    estimates: Vec<(Option<f64>, Option<Interval>)>,
    difference: Option<Difference>,
}

impl External<'_> {
    pub fn predictions(&self) -> Result<Vec<u8>> {
        let (classes, any_known) = (&self.task.classes, self.in_training.iter().any(Option::is_some));
        let header = names("slide_id predicted").chain(classes.iter().map(|class| format!("p_{class}")));
        let further =
            names("patient_id label").filter(|_| self.has_labels).chain(names("in_training").filter(|_| any_known));
        let mut sheet = Sheet::new(header.chain(further))?;
        for ((slide, prediction), known) in self.slides.iter().zip(&self.methods[0].1).zip(&self.in_training) {
            sheet.text(&slide.id)?.text(&classes[predicted_class(prediction)])?;
            for &probability in prediction {
                sheet.small(probability)?;
            }
            if self.has_labels {
                sheet.text(&slide.patient)?.text(&classes[slide.label])?;
            }
            if any_known {
                sheet.optional(*known)?;
            }
            sheet.end_row()?;
        }
        sheet.finish()
    }

    fn score(&self, tests: &[TestSet]) -> Vec<Scored> {
        let models = self.methods.iter().map(|(_, all)| self.scored.iter().map(|&slide| all[slide].clone()).collect());
        let models: Vec<Vec<Prediction>> = models.collect();
        let score = |metric: Metric| {
            let runs = models.iter().map(|model| [Run { seed: 0, fold: 0, models: vec![model] }]);
            let samples = Vec::from_iter(runs.map(|run| Sample::new(metric, tests, &run, false)));
            let difference = match (&models[..], &samples[..]) {
                ([own, other], _) if metric == Metric::Auc && self.task.outputs() == 2 => {
                    delong(&tests[0], [own, other], 1).map(|(_, difference)| difference)
                }
                (_, [Some(own), Some(other)]) => own.less(other).map(|(difference, _)| difference),
                _ => None,
            };
            let intervals = samples.iter().map(|sample| sample.as_ref().map(|sample| sample.interval(RESAMPLES)));
            let estimates = models.iter().map(|model| tests[0].score(metric, &[model])).zip(intervals).collect();
            Scored { metric, estimates, difference }
        };
        Metric::ALL.map(score).into()
    }

    /// For a terminal, and as CSV. `None` if no slide is scored.
    pub fn metrics(&self) -> Result<Option<(String, Vec<u8>)>> {
        if self.scored.is_empty() {
            return Ok(None);
        }
        let members =
            self.scored.iter().map(|&slide| (self.slides[slide].label, self.slides[slide].person.unwrap_or(slide)));
        let (tests, is_compared) = (TestSet::all([members.collect()]), self.methods.len() > 1);
        let compared = ["Difference [95%]", "p"].map(String::from).into_iter().filter(|_| is_compared);
        let methods = self.methods.iter().map(|(name, _)| format!("{name} [95%]"));
        let mut grid = Grid::new(["Metric".to_owned()].into_iter().chain(methods).chain(compared));
        let further =
            names("reference reference_value reference_low reference_high difference difference_low difference_high p");
        let mut sheet =
            Sheet::new(names("metric slides patients method value low high").chain(further.filter(|_| is_compared)))?;
        for Scored { metric, estimates, difference } in self.score(&tests) {
            let compared = difference.map_or([UNDEFINED.into(), String::new()], |made| [signed(made), p_value(made.p)]);
            let cells = estimates.iter().map(|&(value, interval)| with_interval(value, interval));
            grid.push([heading(metric)].into_iter().chain(cells).chain(compared.into_iter().filter(|_| is_compared)));
            sheet.text(metric.key())?.number(self.scored.len())?.number(tests[0].everyone)?;
            for ((name, _), (value, interval)) in self.methods.iter().zip(estimates) {
                sheet.text(name)?.optional(value)?.interval(interval)?;
            }
            match difference {
                Some(difference) => sheet.difference(difference)?,
                None if is_compared => sheet.text("")?.interval(None)?.text("")?,
                None => &mut sheet,
            }
            .end_row()?;
        }
        let section = Section {
            title: format!("{} on {}", self.methods[0].0, self.cohort),
            grid,
            notes: self.meaning(&tests[0]),
        };
        Ok(Some((grid::markdown(&[section], &[], plain), sheet.finish()?)))
    }

    fn meaning(&self, test: &TestSet) -> Vec<String> {
        let classes = class_counts(self.task, test.labels.iter().copied());
        let tests = if self.task.outputs() == 2 {
            " That of AUC is DeLong's, in Obuchowski's form for several slides a patient."
        } else {
            ""
        };
        let notes = [
            Some(format!("{} of {}; {classes}.", count(self.scored.len(), "bag"), count(test.everyone, "patient"))),
            Some("The 95% intervals are for these very models, on new patients from the same sites. The noise of training is left out.".into()),
            (0..self.task.outputs()).any(|class| !test.labels.contains(&class)).then(|| "AUC, BACC and AP leave out the classes that have no slide here. F1 counts them, as 0, if they are ever predicted.".into()),
            (self.methods.len() > 1).then(|| format!("The tests are paired, two-sided and not corrected.{tests}")),
            (test.everyone < CHECKED_PATIENTS).then(|| format!("The intervals have been checked for {CHECKED_PATIENTS} patients and more.")),
        ];
        notes.into_iter().flatten().chain(self.notes.iter().cloned()).collect()
    }
}
