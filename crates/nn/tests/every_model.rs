//! What every registered model must do. A new model is tested here as soon as it is registered.

mod common;

use common::{
    cohort::{DIM, Planted},
    *,
};
use milbench_core::{
    random::Key,
    spec::{Catalogue, Loss},
    task::metrics,
};
use milbench_nn::{model::Pass, models::Registry, network::Shape};
use serde_json::json;
use tch::Tensor;

/// With a stem, and three classes.
const SHAPE: Shape = Shape { dim: 24, width: 16, outputs: 3 };

fn bag(patches: i64) -> Tensor {
    noise(&[patches, SHAPE.dim])
}

#[test]
fn gives_logits_and_patch_scores_for_a_bag_of_any_size() {
    for model in Registry.names() {
        let network = network(json!({"model": model}), SHAPE);
        for patches in [1, 2, 7, 1500] {
            let logits = network.logits(&bag(patches), &mut evaluation());
            assert_eq!(logits.size(), [3], "{model}");
            assert!(largest(&logits).is_finite(), "{model}");
            let bag = bag(patches);
            let (explained, scores) = network.explain(&bag, &mut evaluation());
            assert_close(&explained, &network.logits(&bag, &mut evaluation()), model);
            assert_eq!(scores.size(), [patches], "{model}");
            assert!(scores.min().double_value(&[]) >= 0.0, "{model}");
            assert!((scores.sum(None).double_value(&[]) - 1.0).abs() < 1e-4, "{model}");
        }
    }
}

#[test]
fn gradients_reach_every_parameter_that_can_matter() {
    // Biases that add the same number to every input of a softmax.
    let cancelled = ["head.k.bias", "attention_w.bias", "attention_weights.bias", "fc_k.bias"];
    for model in Registry.names() {
        let network = network(json!({"model": model, "augment": {"rankmix": {}}}), SHAPE);
        for patches in [1, 40] {
            let loss = network.loss(&bag(patches), &target(Loss::Ce, 3, 2), &mut Pass::training(Key::new(0).rng()));
            for (parameter, gradient) in network.parameters.list.iter().zip(network.gradients(&loss)) {
                let size = gradient.map_or(0.0, |gradient| largest(&gradient));
                let excused = patches == 1 || cancelled.iter().any(|name| parameter.name.ends_with(name));
                assert!(size.is_finite() && (size > 0.0 || excused), "{model} {}: {size}", parameter.name);
            }
        }
    }
}

#[test]
fn ignores_the_order_of_patches_exactly_when_it_says_so() {
    for model in Registry.names() {
        let network = network(json!({"model": model}), SHAPE);
        let [forward, backward] = [bag(50), bag(50).flip(0)].map(|bag| network.logits(&bag, &mut evaluation()));
        assert_eq!(largest(&(forward - backward)) < 1e-5, Registry.traits(model).order_invariant, "{model}");
    }
}

#[test]
fn predicts_a_bag_the_same_whatever_came_before_it() {
    for model in Registry.names() {
        let network = network(json!({"model": model}), SHAPE);
        let mut pass = evaluation();
        drop(network.logits(&bag(30), &mut pass));
        pass.reseed(Key::new(0).rng());
        assert_close(&network.logits(&bag(9), &mut pass), &network.logits(&bag(9), &mut evaluation()), model);
    }
}

#[test]
fn learns_a_planted_signal_in_three_classes() {
    let cohort = Planted::new(120, 3, |slide| 8 + slide % 13);
    for model in Registry.names() {
        // The paper's rate: at five times that Slot-MIL often merges two classes. But Adam moves each weight by about
        // the rate in a step, so a model with few weights needs a higher one.
        let lr = if network(json!({"model": model}), SHAPE).parameters.flat.numel() < 100_000 { 1e-2 } else { 1e-4 };
        let run = cohort.run(json!({"model": model, "train": {"epochs": 20, "lr": lr, "cycles": 1, "best_epochs": 1}}));
        let labels: Vec<usize> = run.test.iter().map(|slide| slide % 3).collect();
        let auc = metrics::auc(&labels, &cohort.train(&run).selected[0].test).unwrap();
        assert!(auc > 0.9, "{model}: {auc}");
    }
}

#[test]
fn repeats_with_the_same_seed_under_every_augmentation_and_on_tiny_bags() {
    let cohort = Planted::new(12, 3, |slide| [1, 4, 30, 11][slide % 4]);
    for model in Registry.names() {
        let mut augments =
            vec![json!({}), json!({"subsample": 0.1}), json!({"subsample": 0.5, "rankmix": {"dropout": 0.2}})];
        if Registry.traits(model).mixable {
            augments.push(json!({"subsample": 0.1, "slot_mixup": {"late": 0.5}}));
        }
        let mut records = Vec::new();
        for augment in augments {
            let mut run = cohort.run(json!({"model": model, "augment": augment, "train": {"epochs": 2}}));
            run.settings.width = milbench_core::spec::Count::new(DIM as u32 / 2);
            let record = cohort.train(&run);
            // Only on the CPU is the order of sums fixed.
            assert!(device() != milbench_nn::device::Device::Cpu || cohort.train(&run) == record, "{model} {augment}");
            assert!(!records.contains(&record), "{model}: {augment} changed nothing");
            run.seed += 1;
            assert_ne!(cohort.train(&run), record, "{model} {augment}");
            records.push(record);
        }
    }
}

#[test]
fn a_run_that_is_stopped_again_and_again_ends_as_an_unbroken_one() {
    let cohort = Planted::new(8, 2, |slide| 3 + slide);
    for model in Registry.names() {
        let augment = json!({"subsample": 0.5, "rankmix": {"dropout": 0.2}});
        let run = cohort.run(json!({"model": model, "augment": augment, "train": {"epochs": 3, "best_epochs": 2}}));
        let kept = tempfile::tempdir().unwrap();
        let attempt =
            || std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| cohort.try_train(&run, kept.path(), 2)));
        // Two epochs at a time; a stage's last is kept only with its weights, after the watcher has been told.
        let (resumed, _) = (0..6).find_map(|_| attempt().ok()).unwrap().unwrap();
        assert!(device() != milbench_nn::device::Device::Cpu || resumed == cohort.train(&run), "{model}");
    }
}
