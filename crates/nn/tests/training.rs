//! The protocol, as the training loop carries it out.

mod common;

use common::{
    cohort::{DIM, Planted},
    *,
};
use milbench_core::{
    random::Key,
    run::{RunRecord, SelectedEpoch},
    spec::Loss,
    task::metrics,
};
use milbench_nn::network::{Network, Shape};
use rand::seq::SliceRandom;
use serde_json::{Value, json};
use tch::{
    Tensor,
    nn::{self, OptimizerConfig},
};

fn cohort() -> Planted {
    Planted::new(40, 2, |slide| 10 + slide % 7)
}

fn small_slot_mil(augment: Value, train: Value) -> Value {
    json!({"model": "slot-mil", "options": {"slots": 4, "hidden": 32, "heads": 4}, "augment": augment, "train": train})
}

fn by_epoch(record: RunRecord) -> Vec<SelectedEpoch> {
    let mut epochs = record.selected;
    epochs.sort_by_key(|selected| selected.epoch);
    epochs
}

#[test]
fn the_best_validation_epochs_are_tested_with_their_own_weights() {
    let cohort = cohort();
    let record = |best: u32| {
        let mut run = cohort.run(json!({"model": "abmil", "train": {"epochs": 14, "best_epochs": best, "lr": 1e-3}}));
        run.test = run.val.iter().map(|example| example.slide).collect();
        cohort.train(&run).selected
    };
    let (all, ten) = (record(100), record(10));
    assert_eq!(all.len(), 14);
    assert_eq!(ten, all[..10]);
    assert!(all.is_sorted_by(|a, b| a.validation.best_first(&b.validation).is_le()));
    let labels: Vec<usize> = (20..30).map(|slide| slide % 2).collect();
    assert!(all.iter().all(|selected| metrics::nll(&labels, &selected.test) == selected.validation.nll));
}

/// The same run written out with libtorch's own Adam, to pin the order of the bags, the schedule, the decay,
/// the class weights, and batches: of small bags, of stacks, and of bags too large to share a backward pass.
#[test]
fn a_run_retraces_a_plain_loop() {
    retrace(&cohort(), json!({}), 1, "none");
    retrace(&cohort(), json!({}), 1, "weights");
    retrace(&cohort(), json!({"subsample": {"count": 16}}), 16, "weights");
    retrace(&Planted::new(40, 2, |slide| 1000 * (1 + slide % 5)), json!({}), 8, "none");
}

fn retrace(cohort: &Planted, augment: Value, batch_size: usize, balance: &str) {
    let train = json!({"epochs": 6, "cycles": 2, "lr": 0.02, "weight_decay": 0.3, "batch_size": batch_size, "balance": balance});
    let (mut run, on) = (cohort.run(json!({"model": "mean", "augment": augment, "train": train})), device().tch());
    // 15 of one class, and 5 of the other.
    run.train.iter_mut().take(10).for_each(|example| example.label = 0);
    let weights = if balance == "weights" { [2.0 / 3.0, 2.0] } else { [1.0; 2] };
    let start =
        Network::new(&run.settings, Shape { dim: DIM as i64, width: 512, outputs: 2 }, run.key().child("init"), on)
            .unwrap();
    let store = nn::VarStore::new(on);
    let [weight, bias] =
        [0, 1].map(|index| store.root().var_copy(&index.to_string(), &start.parameters.list[index].tensor));
    let logits = |slide: usize| {
        Tensor::from_slice(&cohort.values[slide])
            .to(on)
            .view([-1, DIM as i64])
            .mean_dim(0, false, None)
            .linear(&weight, Some(&bias))
    };
    let mut adam = nn::Adam { wd: 0.3, ..Default::default() }.build(&store, 0.0).unwrap();

    for (selected, lr) in by_epoch(cohort.train(&run)).into_iter().zip([0.02, 0.015, 0.005, 0.02, 0.015, 0.005]) {
        let mut order = run.train.clone();
        order.shuffle(&mut run.key().child("train").child(selected.epoch).child("order").rng());
        adam.set_lr(lr);
        for batch in order.chunks(batch_size) {
            let losses = batch
                .iter()
                .map(|each| logits(each.slide).log_softmax(0, None).get(each.label as i64) * -weights[each.label]);
            adam.backward_step(&(losses.sum::<Tensor>() / batch.len() as f64));
        }
        assert!((logits(run.test[0]).softmax(0, None).double_value(&[1]) - selected.test[0][1]).abs() < 1e-5);
    }
}

#[test]
fn balanced_sampling_takes_the_prior_out_of_uninformative_bags() {
    let mut cohort = Planted::new(400, 2, |_| 1);
    cohort.values.iter_mut().for_each(|bag| bag.fill(0.1));
    for (balance, prior) in [("none", 0.1), ("sampling", 0.5), ("weights", 0.5)] {
        let mut run = cohort.run(json!({"model": "mean", "train": {"epochs": 8, "cycles": 1, "lr": 0.01, "balance": balance, "select": "last"}}));
        run.train.iter_mut().for_each(|example| example.label = usize::from(example.slide % 10 == 0));
        let found = cohort.train(&run).selected[0].test[0][1];
        assert!((found - prior).abs() < 0.05, "{balance}: {found}");
    }
}

#[test]
fn epochs_are_selected_and_training_stopped_by_the_rule_that_is_asked_for() {
    let mut cohort = cohort();
    let attempt = |cohort: &Planted, select: &str, patience: Option<u32>, augment: Value| {
        let train = json!({"epochs": 30, "cycles": 1, "lr": 0.01, "best_epochs": if patience.is_some() { 2 } else { 100 }, "select": select, "patience": patience});
        let mut run = cohort.run(json!({"model": "abmil", "augment": augment, "train": train}));
        // With some wrong labels, the validation loss turns upwards.
        run.val.iter_mut().take(2).for_each(|example| example.label ^= 1);
        cohort.try_train(&run, tempfile::tempdir().unwrap().path(), u32::MAX).unwrap()
    };
    let (all, _) = attempt(&cohort, "loss", None, json!({}));
    assert!(all.selected.len() == 30 && all.selected.is_sorted_by_key(|epoch| epoch.validation.nll));
    let (best, all) = (all.selected[0].clone(), by_epoch(all));
    assert_eq!(attempt(&cohort, "last", None, json!({})).0.selected, all[29..]);
    for pauses in [false, true] {
        cohort.pauses = pauses;
        let (stopped, epochs) = attempt(&cohort, "loss", Some(4), json!({}));
        assert!(epochs < 15 && epochs == best.epoch + 5 && stopped.selected[0] == best, "{epochs}, {}", best.epoch);
        assert_eq!(attempt(&cohort, "last", Some(4), json!({})).0.selected, [all[epochs as usize - 1].clone()]);
    }
    assert!(attempt(&cohort, "loss", Some(4), json!({"slot_mixup": {"late": 0.5}})).1 >= 20);
}

#[test]
fn top_instance_is_its_literal_form_with_dropout_too() {
    for (classes, is_training) in [(2, false), (3, false), (2, true), (3, true)] {
        let network = network(json!({"model": "top-instance"}), Shape { dim: 20, width: 512, outputs: classes });
        let get =
            |name: String| &network.parameters.list.iter().find(|parameter| parameter.name == name).unwrap().tensor;
        let linear =
            |name: &str, x: &Tensor| x.linear(get(format!("{name}.weight")), Some(get(format!("{name}.bias"))));
        let pass = || if is_training { milbench_nn::model::Pass::training(Key::new(0).rng()) } else { evaluation() };
        let bag = noise(&[30, 20]);
        let each = linear("classifier", &pass().dropout(&linear("embed", &bag).relu(), 0.25, None));
        let sureness =
            if classes == 2 { each.softmax(1, None).select(1, 1) } else { each.softmax(1, None).amax(1, false) };
        let [got, want] = [network.logits(&bag, &mut pass()), each.get(sureness.argmax(0, false).int64_value(&[]))]
            .map(|logits| {
                let gradients = network.parameters.gradients(&logits.sin().sum(None));
                Tensor::cat(
                    &Vec::from_iter(gradients.into_iter().flatten().chain([logits]).map(|part| part.reshape(-1))),
                    0,
                )
            });
        assert_close(&got, &want, "top-instance");
    }
}

#[test]
fn ungated_abmil_is_the_gated_one_with_its_gate_open() {
    let [gated, ungated] = ["abmil", "abmil-ungated"]
        .map(|model| network(json!({"model": model}), Shape { dim: 20, width: 12, outputs: 2 }));
    let gate = gated.parameters.list.iter().find(|parameter| parameter.name == "attention_U.0.bias").unwrap();
    drop(gate.tensor.detach().fill_(50.0));
    let [got, want] = [ungated, gated].map(|network| network.explain(&noise(&[30, 20]), &mut evaluation()));
    assert_close(&got.0, &want.0, "logits");
    assert_close(&got.1, &want.1, "attention");
}

#[test]
fn clustering_augmentations_learn_and_survive_pauses() {
    let mut cohort = cohort();
    for key in ["remix", "psemix", "mixup_mil"] {
        let run = cohort
            .run(json!({"model": "abmil", "augment": {key: {}}, "train": {"epochs": 20, "lr": 3e-3, "batch_size": 3}}));
        let (kept, record) = (tempfile::tempdir().unwrap(), cohort.train(&run));
        let labels: Vec<usize> = (30..40).map(|slide| slide % 2).collect();
        assert!(metrics::auc(&labels, &record.selected[0].test).unwrap() > 0.9, "{key}");
        cohort.room = 1000;
        let attempt =
            || std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| cohort.try_train(&run, kept.path(), 7)));
        assert!(
            device() != milbench_nn::device::Device::Cpu
                || (0..4).find_map(|_| attempt().ok()).unwrap().unwrap().0 == record,
            "{key}"
        );
    }
}

#[test]
fn an_added_patch_classifier_takes_half_the_loss() {
    let network =
        network(json!({"model": "abmil", "augment": {"rankmix": {}}}), Shape { dim: 20, width: 12, outputs: 3 });
    let (bag, target) = (noise(&[9, 20]), target(Loss::Ce, 3, 1));
    let both = [network.logits(&bag, &mut evaluation()), network.patch_logits(&bag).unwrap().amax(0, false)];
    let [of_bag, of_patches] = both.map(|logits| -logits.log_softmax(0, None).get(1));
    assert_close(&network.loss(&bag, &target, &mut evaluation()), &((of_bag + of_patches) / 2), "loss");
}

#[test]
fn late_mix_leaves_the_first_epochs_as_they_were() {
    let cohort = cohort();
    let epochs = |augment| by_epoch(cohort.train(&cohort.run(small_slot_mil(augment, json!({"epochs": 10})))));
    let (plain, mixed) =
        (epochs(json!({"subsample": 0.5})), epochs(json!({"subsample": 0.5, "slot_mixup": {"late": 0.26}})));
    assert_eq!(plain[..3], mixed[..3]);
    assert_ne!(plain[3], mixed[3]);
}

#[test]
fn self_training_starts_rankmix_from_trained_weights() {
    let cohort = cohort();
    let first_epoch_nll = |self_training| {
        let settings = json!({"model": "abmil", "augment": {"rankmix": {"self_training": self_training}}, "train": {"epochs": 10, "lr": 3e-3}});
        by_epoch(cohort.train(&cohort.run(settings)))[0].validation.nll
    };
    assert!(first_epoch_nll(true) < 0.5 * first_epoch_nll(false));
}

#[test]
fn variants_share_their_pretraining() {
    let (cohort, kept) = (cohort(), tempfile::tempdir().unwrap());
    for (alpha, epochs) in [(0.5, 6), (1.0, 3)] {
        let run =
            cohort.run(json!({"model": "abmil", "augment": {"rankmix": {"alpha": alpha}}, "train": {"epochs": 3}}));
        assert_eq!(cohort.try_train(&run, kept.path(), u32::MAX).unwrap(), (cohort.train(&run), epochs));
        std::fs::remove_dir_all(kept.path().join("run")).unwrap();
    }
}

#[test]
fn damaged_weights_are_trained_again() {
    let (cohort, kept) = (cohort(), tempfile::tempdir().unwrap());
    let run = cohort.run(json!({"model": "abmil", "train": {"epochs": 3}}));
    let train = || cohort.try_train(&run, kept.path(), u32::MAX).unwrap();
    let ((record, _), path) = (train(), kept.path().join("run/weights.safetensors"));
    assert_eq!(train(), (record.clone(), 0));
    let mut bytes = std::fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&path, bytes).unwrap();
    assert_eq!(train(), (record, 3));
}

/// Mean pooling is linear, so the logits of a one-patch subsample are those of that patch as a bag.
#[test]
fn mc_inference_averages_the_probabilities_of_subsamples() {
    let mut cohort = Planted::new(40, 2, |slide| if slide > 30 { 1 } else { 2 });
    cohort.values[30] = [cohort.values[31].clone(), cohort.values[32].clone()].concat();
    let test = |inference: Value| {
        let settings = json!({"model": "mean", "train": {"epochs": 1, "lr": 0.1}, "inference": inference});
        cohort.train(&cohort.run(settings)).selected.remove(0).test
    };
    let whole = test(json!({}));
    let (a, b) = (whole[1][1], whole[2][1]);
    let share_of_a = |samples: u32| (test(json!({"mc": samples, "subsample": 0.5}))[0][1] - b) / (a - b);
    for samples in [1, 7, 400] {
        let drawn = share_of_a(samples) * f64::from(samples);
        assert!((drawn - drawn.round()).abs() < 1e-2, "{drawn} of {samples}");
    }
    assert!((share_of_a(400) - 0.5).abs() < 0.1);
    assert!((test(json!({"mc": 3, "subsample": 1}))[0][1] - whole[0][1]).abs() < 1e-6);
}

#[test]
fn the_test_slides_attention_is_recorded_by_rank() {
    let mut cohort = Planted::new(40, 2, |_| 1);
    // Equal patches get equal attention: half the test bags have 4, and half have 200.
    for slide in 30..40 {
        cohort.values[slide] = cohort.values[slide].repeat([4, 200][slide % 2]);
    }
    let attention = |model: &str| cohort.train(&cohort.run(json!({"model": model, "train": {"epochs": 2}}))).attention;
    let recorded = attention("abmil").unwrap();
    assert!(
        (recorded.top.entropy - (2.0 + 100f64.log2()) / 2.0).abs() < 1e-5 && (recorded.top.mass - 0.75).abs() < 1e-5
    );
    assert!((recorded.by_rank[3] - 0.1275).abs() < 1e-5 && (recorded.by_rank[99] - 0.0025).abs() < 1e-5);
    assert_eq!(attention("mean"), None);
}

#[test]
fn slot_mil_learns_under_submix_and_rankmix() {
    let cohort = cohort();
    for augment in [json!({"subsample": 0.6, "slot_mixup": {}}), json!({"rankmix": {"self_training": false}})] {
        let record = cohort.train(&cohort.run(small_slot_mil(augment.clone(), json!({"epochs": 40, "lr": 3e-3}))));
        let labels: Vec<usize> = (30..40).map(|slide| slide % 2).collect();
        assert!(metrics::auc(&labels, &record.selected[0].test).unwrap() > 0.9, "{augment}");
    }
}

#[test]
fn scaling_is_fitted_on_the_training_bags_alone() {
    let mut cohort = cohort();
    let mut run = cohort.run(json!({"model": "mean", "train": {"epochs": 1}}));
    run.settings.standardize = true;
    let predictions = |cohort: &Planted| cohort.train(&run).selected.remove(0).test;
    let before = predictions(&cohort);

    for slide in [run.val[0].slide, run.test[0]] {
        cohort.values[slide].iter_mut().for_each(|value| *value += 100.0);
    }
    let after = predictions(&cohort);
    assert_ne!(after[0], before[0]);
    assert_eq!(after[1..], before[1..]);

    // Standardising undoes a change of units. A power of two changes no digit.
    cohort.values.iter_mut().flatten().for_each(|value| *value *= 64.0);
    assert_eq!(predictions(&cohort), after);
}

#[test]
fn a_loss_that_is_not_finite_fails_the_run() {
    let cohort = cohort();
    let error = cohort
        .try_train(
            &cohort.run(json!({"model": "dsmil", "train": {"lr": 1e30}})),
            tempfile::tempdir().unwrap().path(),
            u32::MAX,
        )
        .unwrap_err();
    assert_eq!(error.to_string(), "the training loss became NaN in epoch 0");
}

#[test]
fn parameters_start_as_in_pytorch() {
    let uniform = |bound: f64| bound / 3f64.sqrt();
    for (model, name, sd) in [
        ("abmil", "stem.weight", uniform(1024f64.powf(-0.5))),
        ("abmil", "stem.bias", uniform(1024f64.powf(-0.5))),
        ("dsmil", "b_classifier.fcc.weight", uniform(1024f64.powf(-0.5))),
        ("transmil", "cls_token", 1.0),
        ("transmil", "pos_layer.proj1.weight", uniform(0.2)),
        ("ilra", "gab_blocks.0.project_forward.fc_k.weight", (2.0f64 / 640.0).sqrt()),
        ("ilra", "gab_blocks.0.latent", uniform((6.0f64 / (128.0 * 65.0)).sqrt())),
        ("ilra", "pooling.mha.multihead_attn.in_proj_weight", uniform((6.0f64 / 512.0).sqrt())),
        ("ilra", "pooling.mha.multihead_attn.out_proj.bias", 0.0),
        ("slot-mil", "pool.inducing", uniform((6.0f64 / 528.0).sqrt())),
    ] {
        let parameters = network(json!({"model": model}), Shape { dim: 1024, width: 512, outputs: 2 }).parameters;
        let values = &parameters.list.iter().find(|parameter| parameter.name == name).unwrap().tensor;
        let root_mean_square = values.square().mean(None).sqrt().double_value(&[]);
        assert!((root_mean_square - sd).abs() <= 0.08 * sd, "{model} {name}: {root_mean_square} is not {sd}");
    }
}

/// The golden vectors have only the hybrid softmax, and no stem.
#[test]
fn folded_slot_mil_equals_the_literal_form_behind_a_stem() {
    for (normalize, over_patches) in [("patches", 4), ("hybrid", 2), ("slots", 0)] {
        let options = json!({"slots": 3, "hidden": 32, "heads": 4, "normalize": normalize});
        let network =
            network(json!({"model": "slot-mil", "options": options}), Shape { dim: 20, width: 12, outputs: 2 });
        let parameters = &network.parameters;
        parameters.restore(&(noise(&parameters.flat.size()) * 0.3));
        let get = |name: &str| &parameters.list.iter().find(|parameter| parameter.name == name).unwrap().tensor;
        let affine = |name: &str| [".weight", ".bias"].map(|part| get(&format!("{name}{part}")));
        let linear = |name: &str, x: &Tensor| x.linear(affine(name)[0], Some(affine(name)[1]));
        let norm = |name: &str, x: &Tensor| {
            x.layer_norm([x.size()[1]], Some(affine(name)[0]), Some(affine(name)[1]), 1e-5, false)
        };

        let bag = noise(&[25, 20]);
        let (q, x) =
            (linear("pool.q", &norm("pool.norm_q", get("pool.inducing"))), norm("pool.norm_kv", &linear("stem", &bag)));
        let heads = (0..4).map(|head| {
            let [q, k, v] = [&q, &linear("pool.k", &x), &linear("pool.v", &x)].map(|all| all.narrow(1, 8 * head, 8));
            let scores = q.matmul(&k.tr()) / 8f64.sqrt();
            let shares = if head < over_patches { scores.softmax(1, None) } else { scores.softmax(0, None) + 1e-8 };
            (&shares / shares.sum_dim_intlist(1, true, None)).matmul(&v)
        });
        let z = Tensor::cat(&heads.collect::<Vec<_>>(), 1) + &q;
        let literal = linear("pool.ff", &norm("pool.norm_ff", &z)).relu() + z;
        let folded = network.encode(&bag, &mut evaluation()).0.remove(0);
        assert_close(&folded, &literal, normalize);

        let [got, want] = [folded, literal].map(|slots| parameters.gradients(&slots.sin().sum(None)));
        for ((parameter, got), want) in parameters.list.iter().zip(got).zip(want) {
            let [got, want] = [got, want].map(|gradient| gradient.unwrap_or(parameter.tensor.zeros_like()));
            assert_close(&got, &want, &parameter.name);
        }
    }
}
