//! Slides in the order of one class's probability, from which AUC, average precision and the ROC curve follow.

use super::{Label, Prediction};

pub struct Ranking {
    pub class: Label,
    /// Each slide's probability, whether it is of the class, and its place; the most probable first.
    slides: Vec<(f64, bool, usize)>,
    pub positives: f64,
    pub negatives: f64,
}

/// Slides of equal probability.
pub struct Tie<'a> {
    pub slides: &'a [(f64, bool, usize)],
    /// Positives, then negatives: among these slides, and among them and all above.
    pub here: [f64; 2],
    pub so_far: [f64; 2],
}

impl Tie<'_> {
    pub fn precision(&self) -> f64 {
        self.so_far[0] / (self.so_far[0] + self.so_far[1])
    }

    /// The positives and the negatives that outscore one of these slides, ties counting half.
    pub fn above(&self) -> [f64; 2] {
        [0, 1].map(|side| self.so_far[side] - self.here[side] / 2.0)
    }
}

impl Ranking {
    /// `None` unless there are slides both of the class and of others.
    pub fn new(labels: &[Label], predictions: &[Prediction], class: Label) -> Option<Self> {
        let slides = predictions.iter().zip(labels).enumerate();
        let mut slides = Vec::from_iter(slides.map(|(place, (p, &label))| (p[class], label == class, place)));
        slides.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let positives = slides.iter().filter(|slide| slide.1).count() as f64;
        let negatives = slides.len() as f64 - positives;
        (positives > 0.0 && negatives > 0.0).then_some(Self { class, slides, positives, negatives })
    }

    /// Of two classes, the second's; of more, that of each class that has one.
    pub fn by_class(labels: &[Label], predictions: &[Prediction]) -> impl Iterator<Item = Self> {
        let classes = predictions.first().map_or(0, Vec::len);
        (usize::from(classes == 2)..classes).filter_map(|class| Self::new(labels, predictions, class))
    }

    pub fn ties(&self) -> impl Iterator<Item = Tie<'_>> {
        self.slides.chunk_by(|a, b| a.0 == b.0).scan([0.0; 2], |so_far, slides| {
            let positives = slides.iter().filter(|slide| slide.1).count();
            let here = [positives as f64, (slides.len() - positives) as f64];
            *so_far = [so_far[0] + here[0], so_far[1] + here[1]];
            Some(Tie { slides, here, so_far: *so_far })
        })
    }

    pub fn auc(&self) -> f64 {
        self.ties().map(|tie| tie.here[1] * tie.above()[0]).sum::<f64>() / (self.positives * self.negatives)
    }

    /// Without interpolation, as scikit-learn's.
    pub fn average_precision(&self) -> f64 {
        self.ties().map(|tie| tie.here[0] * tie.precision()).sum::<f64>() / self.positives
    }

    /// The mean true-positive rate in each of `steps` equal ranges of the false-positive rate. Their mean is the AUC.
    pub fn roc(&self, steps: usize) -> Vec<f64> {
        let mut rates = vec![0.0; steps];
        for tie in self.ties().filter(|tie| tie.here[1] > 0.0) {
            let [from, to] =
                [tie.so_far[1] - tie.here[1], tie.so_far[1]].map(|count| count / self.negatives * steps as f64);
            for (step, rate) in rates.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
                let (start, end) = (from.max(step as f64), to.min(step as f64 + 1.0));
                let to_come = (to - (start + end) / 2.0) / (to - from);
                *rate += (end - start) * (tie.so_far[0] - to_come * tie.here[0]) / self.positives;
            }
        }
        rates
    }
}
