//! The loss of several training bags. Those of one size go through the model as one stack, if it takes stacks.

use std::collections::BTreeMap;

use tch::{Device, Tensor};

use crate::{bag::Bag, criterion::Target, model::Pass, network::Network};

/// What a model is trained on, once the augmentations have had their turn.
pub struct Lesson<'a> {
    pub bag: Bag<'a>,
    /// For Slot-Mixup: the bag whose summary is mixed in, and the first one's weight.
    pub partner: Option<(Bag<'a>, f64)>,
    pub target: Target,
}

impl<'a> Lesson<'a> {
    pub fn new(bag: impl Into<Bag<'a>>, target: Target) -> Self {
        Self { bag: bag.into(), partner: None, target }
    }
}

/// A bag counts as at least this many patches: TransMIL pads to them.
pub(crate) const LEAST_PATCHES: usize = 256;

/// The patches that share a backward pass, which bounds a batch's memory. A CPU gains nothing from more.
pub(crate) fn patches_at_once(device: Device) -> usize {
    if device == Device::Cpu { 32 * LEAST_PATCHES } else { 256 * LEAST_PATCHES }
}

/// A batch in runs that fit [`patches_at_once`], or are one bag.
pub(crate) fn parts<T>(batch: &[T], device: Device, patches: impl Fn(&T) -> usize) -> Vec<&[T]> {
    let (cost, mut held) = (|turn: &T| patches(turn).max(LEAST_PATCHES), 0);
    let parts = batch.chunk_by(move |last, next| {
        held += cost(last);
        let fits = held + cost(next) <= patches_at_once(device);
        held *= usize::from(fits);
        fits
    });
    parts.collect()
}

impl Network {
    /// The sum of the lessons' losses. `stacks` says whether to look for bags of one size.
    pub fn summed_loss(&self, lessons: Vec<Lesson>, stacks: bool, pass: &mut Pass) -> Tensor {
        let mut alike = BTreeMap::<_, Vec<Lesson>>::new();
        for (place, lesson) in (0..).zip(lessons) {
            let sizes = || (lesson.bag.patches(), lesson.partner.as_ref().map(|(bag, _)| bag.patches()));
            alike.entry(if stacks && self.takes_stacks() { sizes() } else { (place, None) }).or_default().push(lesson);
        }
        let losses = alike.into_values().map(|stack| match stack.len() {
            1 => self.stack_loss(stack, pass),
            count => self.stack_loss(stack, pass) * count as f64,
        });
        losses.reduce(|sum, loss| sum + loss).expect("there is a lesson")
    }

    fn stack_loss(&self, lessons: Vec<Lesson>, pass: &mut Pass) -> Tensor {
        let (bags, partners, targets): (Vec<_>, Vec<_>, Vec<_>) =
            lessons.into_iter().map(|lesson| (lesson.bag, lesson.partner, lesson.target)).collect();
        let (bags, target) = (Bag::stacked(bags), Target::stacked(targets));
        let Some((partners, lambdas)) = partners.into_iter().collect::<Option<(Vec<_>, Vec<_>)>>() else {
            return self.loss(bags, &target, pass);
        };
        let [own, other] = [bags, Bag::stacked(partners)].map(|bags| self.encode(bags, pass));
        self.summary_loss(&own.mix(&other, &lambdas), &target, pass)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_bags_go_alone_and_small_ones_together() {
        let sizes = [[20_000, 5000, 3000, 300].as_slice(), &[1; 40]].concat();
        assert_eq!(
            Vec::from_iter(parts(&sizes, Device::Cpu, |&size| size).into_iter().map(<[_]>::len)),
            [1, 2, 31, 10]
        );
    }
}
