//! What every registered model must do. A new model is tested here as soon as it is registered.

mod common;

use std::collections::HashMap;

use common::{
    cohort::{DIM, Planted},
    *,
};
use milbench_core::{
    random::Key,
    spec::{Catalogue, Loss},
    task::metrics,
};
use milbench_nn::{
    adam::Adam,
    batch::Lesson,
    device::Device,
    model::Pass,
    models::Registry,
    network::{Network, Shape},
};
use serde_json::json;
use tch::Tensor;

/// With a stem, and three classes.
const SHAPE: Shape = Shape { dim: 24, width: 16, outputs: 3 };

/// But for `torchscript`, which is whatever its file is.
fn models() -> impl Iterator<Item = &'static str> {
    Registry.names().into_iter().filter(|&model| model != "torchscript")
}

fn bag(patches: i64) -> Tensor {
    noise(&[patches, SHAPE.dim])
}

#[test]
fn gives_logits_and_patch_scores_for_a_bag_of_any_size() {
    for model in models() {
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
    let cancelled = ["head.k.bias", "attention_w.bias", "attention_weights.bias", "attention_c.bias", "fc_k.bias"];
    for model in models() {
        let network = network(json!({"model": model, "augment": {"rankmix": {}}}), SHAPE);
        for patches in [1, 40] {
            let target = target(Loss::Ce, 3, 2).mix(&target(Loss::Ce, 3, 1), 0.8).mix(&target(Loss::Ce, 3, 0), 0.9);
            let loss = network.loss(&bag(patches), &target, &mut Pass::training(Key::new(0).rng()));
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
    for model in models() {
        let network = network(json!({"model": model}), SHAPE);
        let [forward, backward] = [bag(50), bag(50).flip(0)].map(|bag| network.logits(&bag, &mut evaluation()));
        assert_eq!(largest(&(forward - backward)) < 1e-5, Registry.traits(model).order_invariant, "{model}");
    }
}

#[test]
fn predicts_a_bag_the_same_whatever_came_before_it() {
    for model in models() {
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
    for model in models() {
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
    for model in models() {
        let mut augments =
            vec![json!({}), json!({"subsample": 0.1}), json!({"subsample": 0.5, "rankmix": {"dropout": 0.2}})];
        augments.extend(["remix", "mixup_mil", "psemix"].map(|key| json!({key: {}})));
        if Registry.traits(model).mixable {
            augments.push(json!({"subsample": 0.1, "slot_mixup": {"late": 0.5}}));
        }
        let mut records = Vec::new();
        for augment in augments {
            let mut run = cohort.run(json!({"model": model, "augment": augment, "train": {"epochs": 2}}));
            run.settings.width = milbench_core::spec::Count::new(DIM as u32 / 2);
            let record = cohort.train(&run);
            // Only on the CPU is the order of sums fixed.
            assert!(device() != Device::Cpu || cohort.train(&run) == record, "{model} {augment}");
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
    for model in models() {
        let augment = json!({"subsample": 0.5, "rankmix": {"dropout": 0.2}});
        let run = cohort.run(json!({"model": model, "augment": augment, "train": {"epochs": 3, "best_epochs": 2}}));
        let kept = tempfile::tempdir().unwrap();
        let attempt =
            || std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| cohort.try_train(&run, kept.path(), 2)));
        // Two epochs at a time; a stage's last is kept only with its weights, after the watcher has been told.
        let (resumed, _) = (0..6).find_map(|_| attempt().ok()).unwrap().unwrap();
        assert!(device() != Device::Cpu || resumed == cohort.train(&run), "{model}");
    }
}

#[test]
fn pausing_and_fetching_bags_ahead_change_nothing() {
    let mut cohort = Planted::new(12, 2, |slide| 3 + slide);
    for model in models() {
        for augment in [json!({}), json!({"subsample": 0.5, "rankmix": {}})] {
            let inference = json!({"mc": if augment == json!({}) { 0 } else { 3 }});
            let settings = json!({"model": model, "augment": augment, "inference": inference, "standardize": true, "train": {"epochs": 2}});
            let [plain, other] = [(u64::MAX, false), (1000, true)].map(|(room, pauses)| {
                (cohort.room, cohort.pauses) = (room, pauses);
                let mut epochs = cohort.train(&cohort.run(settings.clone())).selected;
                epochs.sort_by_key(|selected| selected.epoch);
                Tensor::from_slice(&Vec::from_iter(epochs.into_iter().flat_map(|selected| selected.test.concat())))
            });
            let allowed = if device() == Device::Cpu { 0.0 } else { 1e-3 };
            assert!(largest(&(plain - other)) <= allowed, "{model} {augment}");
        }
    }
}

#[test]
fn a_batch_has_the_mean_of_its_bags_gradients() {
    let variants = [
        ("dtfd", json!({"distill": "maxmins"})),
        ("clam-mb", json!({"subtyping": true})),
        ("abmil", json!({"layers": [9, 5]})),
    ];
    for (model, options) in models().map(|model| (model, json!({}))).chain(variants) {
        let plain = [(false, json!({})), (false, json!({"rankmix": {}}))];
        for (is_mixed, augment) in plain.into_iter().chain(Registry.traits(model).mixable.then(|| (true, json!({})))) {
            let width = if augment == json!({}) { 24 } else { 16 };
            let network =
                network(json!({"model": model, "options": options, "augment": augment}), Shape { width, ..SHAPE });
            let (bags, loss) =
                (bag(69).split_with_sizes([9, 20, 20, 20], 0), if is_mixed { Loss::Bce } else { Loss::Ce });
            let lesson = |place: usize| Lesson {
                partner: is_mixed.then(|| ((&(bags[place].cos() * 2)).into(), 0.2 * place as f64)),
                ..Lesson::new(&bags[place], target(loss, 3, place % 3))
            };
            let flat = |loss: Tensor| {
                let each = network.parameters.list.iter().zip(network.parameters.gradients(&loss));
                let each =
                    each.map(|(parameter, gradient)| gradient.unwrap_or(parameter.tensor.zeros_like()).reshape(-1));
                Tensor::cat(&Vec::from_iter(each.chain([loss.detach().view(1)])), 0) / 4
            };
            // DTFD's shuffles go on from bag to bag, so each is taken after those before it.
            let alone = |place: usize| {
                let pass = &mut evaluation();
                (0..place).for_each(|earlier| drop(network.encode(&bags[earlier], pass)));
                flat(network.summed_loss(vec![lesson(place)], false, pass))
            };
            let want = (0..4).map(alone).sum::<Tensor>();
            for stacks in [false, true] {
                let got = flat(network.summed_loss((0..4).map(lesson).collect(), stacks, &mut evaluation()));
                assert_close(&got, &want, &format!("{model} {augment} {is_mixed} {stacks}"));
            }
        }
    }
}

/// A weight moves while the backward pass is still going on, so no later part of that pass may read it.
#[test]
fn learning_equals_a_step_on_all_the_gradients() {
    for model in models() {
        let [early, late] = [true, false].map(|early| {
            let network = network(json!({"model": model, "augment": {"rankmix": {}}}), SHAPE);
            let mut adam = Adam::new(&network.parameters, 1e-4);
            let loss = network.loss(&bag(300), &target(Loss::Ce, 3, 1), &mut Pass::training(Key::new(0).rng()));
            if early {
                network.learn([loss], &mut adam, 0.1)
            } else {
                adam.step(&network.parameters, &network.gradients(&loss), 0.1)
            }
            network.parameters.snapshot()
        });
        assert!(device() != Device::Cpu || early.equal(&late), "{model}");
    }
}

/// The bag is large enough for the stem to be folded into the model.
#[test]
fn a_stem_gives_what_applying_it_first_gives() {
    let (bag, target) = (noise(&[2100, 640]), target(Loss::Ce, 2, 1));
    let variants = models().map(|model| (model, json!({})));
    for (model, options) in variants.chain([("dtfd", json!({"distill": "maxmins"}))]) {
        let settings = json!({"model": model, "options": options, "augment": {"rankmix": {}}});
        let [behind, bare] = [640, 512].map(|dim| network(settings.clone(), Shape { dim, width: 512, outputs: 2 }));
        let named = |network: &Network, loss: &Tensor| -> HashMap<String, Tensor> {
            let gradients = network.parameters.list.iter().zip(network.parameters.gradients(loss));
            gradients.filter_map(|(parameter, gradient)| Some((parameter.name.clone(), gradient?))).collect()
        };
        if behind.parameters.list.iter().all(|parameter| parameter.name != "stem.weight") {
            assert!(
                behind.parameters.list.iter().any(|parameter| parameter.tensor.size().last() == Some(&640)),
                "{model}"
            );
            continue;
        }
        let stem = ["stem.weight", "stem.bias"].map(|name| {
            let parameter = behind.parameters.list.iter().find(|parameter| parameter.name == name).unwrap();
            (name, parameter.tensor.detach().copy().set_requires_grad(true))
        });
        let features = bag.linear(&stem[0].1, Some(&stem[1].1));
        let losses = [behind.loss(&bag, &target, &mut evaluation()), bare.loss(&features, &target, &mut evaluation())];
        assert_close(&losses[0], &losses[1], model);
        let (got, mut want) = (named(&behind, &losses[0]), named(&bare, &losses[1]));
        want.extend(stem.map(|(name, tensor)| (name.to_owned(), tensor.grad())));
        assert_eq!(got.len(), want.len(), "{model}");
        for (name, want) in want {
            // By norm, since rounding can put a few of ILRA's ReLUs on their other side.
            let (error, size) = (largest(&(&got[&name] - &want).norm()), largest(&want.norm()));
            assert!(error <= 1e-5 + 2e-3 * size, "{model} {name}: {error:e} of {size:e}");
        }
    }
}

#[test]
fn bf16_moves_the_loss_and_the_gradient_only_a_little() {
    let (bag, target) = (noise(&[700, 160]), target(Loss::Ce, 2, 0));
    let mut moved = Vec::new();
    for model in models() {
        let [(full_loss, full), (loss, rounded)] = ["fp32", "bf16"].map(|precision| {
            let network = network(
                json!({"model": model, "train": {"precision": precision}}),
                Shape { dim: 160, width: 128, outputs: 2 },
            );
            let loss = network.loss(&bag, &target, &mut evaluation());
            let gradients =
                Vec::from_iter(network.gradients(&loss).into_iter().flatten().map(|gradient| gradient.reshape(-1)));
            (loss, Tensor::cat(&gradients, 0))
        });
        assert!(largest(&(loss - full_loss)) < 0.02, "{model}");
        let error = largest(&((rounded - &full).norm() / full.norm()));
        // A gradient jumps when another patch supplies a maximum.
        assert!(error < if ["max", "top-instance"].contains(&model) { 0.3 } else { 0.05 }, "{model}: {error}");
        moved.extend((error > 1e-5).then_some(model));
    }
    assert!(["abmil", "transmil", "ilra", "slot-mil"].iter().all(|model| moved.contains(model)), "{moved:?}");
}
