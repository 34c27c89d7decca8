//! Models, mixing and the optimiser against the vectors in `tests/golden/`.

mod common;

use std::collections::HashMap;

use common::*;
use milbench_core::{random::Key, schedule::WarmRestarts, spec::Loss};
use milbench_nn::{
    adam::Adam,
    augment::{psemix, rankmix},
    criterion::Target,
    model::Pass,
    network::{Network, Shape},
    params::Parameters,
};
use serde_json::{Value, json};
use tch::{Kind, Tensor};

struct Golden {
    name: &'static str,
    config: Value,
    bag_sizes: Vec<Value>,
    tensors: HashMap<String, Tensor>,
}

impl Golden {
    fn open(name: &'static str) -> Self {
        let entry = &golden_json("index.json")[name];
        let tensors = Tensor::read_safetensors(golden_path(entry["file"].as_str().unwrap())).unwrap();
        let tensors = tensors.into_iter().map(|(name, tensor)| (name, tensor.to(device().tch()))).collect();
        Self {
            name,
            config: entry["config"].clone(),
            bag_sizes: entry["bag_sizes"].as_array().unwrap().clone(),
            tensors,
        }
    }

    fn size(&self, key: &str) -> i64 {
        self.config[key].as_i64().unwrap()
    }

    fn get(&self, key: &str) -> &Tensor {
        self.tensors.get(key).unwrap_or_else(|| panic!("{} has no {key}", self.name))
    }

    fn cases(&self) -> impl Iterator<Item = String> {
        self.bag_sizes.iter().enumerate().map(|(index, patches)| {
            let case = format!("case{index}");
            if let Some(patches) = patches.as_i64() {
                assert_eq!(self.get(&format!("{case}.x")).size()[0], patches);
            }
            case
        })
    }

    fn label(&self, key: &str) -> usize {
        self.get(key).int64_value(&[0]) as usize
    }

    fn target(&self, key: &str, loss: Loss) -> Target {
        target(loss, self.size("C") as usize, self.label(key))
    }

    /// The model with exactly the file's parameters.
    fn network(&self, model: &str, options: Value) -> Network {
        let dim = self.config["D_in"].as_i64().unwrap_or(self.size("D"));
        let network =
            network(json!({"model": model, "options": options}), Shape { dim, width: dim, outputs: self.size("C") });
        assert_eq!(network.parameters.list.len(), self.tensors.keys().filter(|key| key.starts_with("w.")).count());
        for parameter in &network.parameters.list {
            let weights = self.get(&format!("w.{}", parameter.name));
            assert_eq!(parameter.tensor.size(), weights.size(), "{}", parameter.name);
            parameter.tensor.detach().copy_(weights);
        }
        network
    }

    #[track_caller]
    fn check(&self, got: &Tensor, key: &str) {
        assert_close(got, self.get(key), &format!("{} {key}", self.name));
    }

    /// Checks every gradient that the file has under `prefix`.
    fn check_gradients(&self, network: &Network, gradients: &[Option<Tensor>], prefix: &str) {
        let names: Vec<&str> = self.tensors.keys().filter_map(|key| key.strip_prefix(prefix)).collect();
        assert!(!names.is_empty(), "{} has nothing under {prefix}", self.name);
        for name in names {
            let index = network.parameters.list.iter().position(|parameter| parameter.name == name).unwrap();
            let zeros = network.parameters.list[index].tensor.zeros_like();
            self.check(gradients[index].as_ref().unwrap_or(&zeros), &format!("{prefix}{name}"));
        }
    }

    /// Logits, loss and gradients, whose keys continue with `infix` after the case.
    fn check_training(&self, network: &Network, infix: &str) {
        for case in self.cases() {
            let bag = self.get(&format!("{case}.x"));
            self.check(&network.logits(bag, &mut evaluation()), &format!("{case}.{infix}logits"));
            let loss = network.loss(bag, &self.target(&format!("{case}.label"), Loss::Ce), &mut evaluation());
            self.check(&loss, &format!("{case}.{infix}loss"));
            self.check_gradients(network, &network.gradients(&loss), &format!("{case}.{infix}grad."));
        }
    }

    fn check_patch_scores(&self, network: &Network) {
        for case in self.cases() {
            self.check(
                &network.explain(self.get(&format!("{case}.x")), &mut evaluation()).1,
                &format!("{case}.attention"),
            );
        }
    }

    fn check_model(&self, model: &str, options: Value) -> Network {
        let network = self.network(model, options);
        self.check_training(&network, "");
        self.check_patch_scores(&network);
        network
    }
}

#[test]
fn mean_and_max() {
    let golden = Golden::open("pool");
    golden.check_training(&golden.network("mean", json!({})), "mean.");
    golden.check_training(&golden.network("max", json!({})), "max.");
}

#[test]
fn abmil() {
    let golden = Golden::open("abmil");
    golden.check_model("abmil", json!({"hidden": golden.size("L")}));
}

#[test]
fn dsmil() {
    let golden = Golden::open("dsmil");
    let network = golden.check_model("dsmil", json!({"hidden": golden.size("Q")}));
    for case in golden.cases() {
        let bag = golden.get(&format!("{case}.x"));
        golden.check(&network.patch_logits(bag).unwrap(), &format!("{case}.instance_logits"));
        let target = golden.target(&format!("{case}.label"), Loss::Bce);
        golden.check(&network.loss(bag, &target, &mut evaluation()), &format!("{case}.loss_bce"));
    }
}

#[test]
fn transmil() {
    Golden::open("transmil").check_model("transmil", json!({}));
}

#[test]
fn ilra() {
    let golden = Golden::open("ilra");
    let [hidden, heads, rank, blocks] = ["d", "heads", "rank", "blocks"].map(|key| golden.size(key));
    golden.check_model("ilra", json!({"hidden": hidden, "heads": heads, "rank": rank, "blocks": blocks}));
}

#[test]
fn slot_mil_and_slot_mixup() {
    let golden = Golden::open("slotmil");
    let [hidden, heads, slots] = ["d", "heads", "slots"].map(|key| golden.size(key));
    let network = golden.check_model("slot-mil", json!({"hidden": hidden, "heads": heads, "slots": slots}));

    let (lambda, mut pass) = (golden.get("mix.lambda").double_value(&[0]), evaluation());
    let [(a, a_target), (b, b_target)] = ["case1", "case2"].map(|case| {
        let summary = network.encode(golden.get(&format!("{case}.x")), &mut pass);
        golden.check(&summary.0[0], &format!("{case}.slots"));
        (summary, golden.target(&format!("{case}.label"), Loss::Ce))
    });
    let (mixed, target) = (a.mix(&b, &[lambda]), a_target.mix(&b_target, lambda));
    golden.check(&target.distribution, "mix.target");
    golden.check(&network.classify(&mixed, &mut pass), "mix.logits");
    let loss = network.summary_loss(&mixed, &target, &mut pass);
    golden.check(&loss, "mix.loss");
    golden.check_gradients(&network, &network.gradients(&loss), "mix.grad.");
}

#[test]
fn dtfd() {
    for (golden, distill) in
        ["dtfd", "dtfd_reduce"].into_iter().flat_map(|file| ["afs", "maxmins"].map(|how| (Golden::open(file), how)))
    {
        let options = json!({
            "hidden": golden.size("L"),
            "pseudo_bags": golden.size("pseudo_bags"),
            "reduce": (golden.config["reduce"] == true).then(|| golden.size("D")),
            "clip": golden.config["clip_norm_for_clipped"],
            "distill": distill,
        });
        let network = golden.network("dtfd", options);
        golden.check_patch_scores(&network);
        for case in golden.cases() {
            let bag = golden.get(&format!("{case}.x"));
            let pass = || evaluation().with_shuffle(Vec::try_from(golden.get(&format!("{case}.perm"))).unwrap());
            golden.check(&network.encode(bag, &mut pass()).0[0], &format!("{case}.{distill}.distilled"));
            golden.check(&network.logits(bag, &mut pass()), &format!("{case}.{distill}.logits"));

            let loss = || network.loss(bag, &golden.target(&format!("{case}.label"), Loss::Ce), &mut pass());
            golden.check(&(loss() - golden.get(&format!("{case}.tier1_loss"))), &format!("{case}.{distill}.loss"));
            for (gradients, kind) in
                [(network.parameters.gradients(&loss()), "grad"), (network.gradients(&loss()), "clipped")]
            {
                golden.check_gradients(&network, &gradients, &format!("{case}.{kind}."));
                golden.check_gradients(&network, &gradients, &format!("{case}.{distill}.{kind}."));
            }
        }
    }
}

#[test]
fn clam() {
    for (file, model) in [("clam_sb", "clam-sb"), ("clam_mb", "clam-mb")] {
        let golden = Golden::open(file);
        let [svm, ce] = ["svm", "ce"]
            .map(|loss| golden.network(model, json!({"subtyping": golden.config["subtyping"], "instance_loss": loss})));
        golden.check_patch_scores(&svm);
        for case in golden.cases() {
            golden.check(&svm.logits(golden.get(&format!("{case}.x")), &mut evaluation()), &format!("{case}.logits"));
        }
        // The authors' code has no loss for a bag of fewer than k patches.
        for case in golden.cases().skip(1) {
            let (bag, target) = (golden.get(&format!("{case}.x")), golden.target(&format!("{case}.label"), Loss::Ce));
            let [loss, with_ce] = [&svm, &ce].map(|network| network.loss(bag, &target, &mut evaluation()));
            golden.check(&loss, &format!("{case}.loss"));
            golden.check_gradients(&svm, &svm.gradients(&loss), &format!("{case}.grad."));
            golden.check(
                &((with_ce - golden.get(&format!("{case}.bag_loss")) * 0.7) / 0.3),
                &format!("{case}.instance_loss_ce"),
            );
        }
    }
}

#[test]
fn acmil() {
    let golden = Golden::open("acmil");
    let network = |mask: f64| {
        golden.check_model("acmil", json!({"hidden": golden.size("L"), "top": golden.size("top"), "mask": mask}))
    };
    let (all, half, training) = (network(1.0), network(0.5), |seed| Pass::training(Key::new(seed).rng()));
    for case in golden.cases() {
        let loss = all.loss(
            golden.get(&format!("{case}.x")),
            &golden.target(&format!("{case}.label"), Loss::Ce),
            &mut training(0),
        );
        golden.check(&loss, &format!("{case}.masked.loss"));
        golden.check_gradients(&all, &all.gradients(&loss), &format!("{case}.masked.grad."));
    }
    // Each of the five branches keeps two of four equal patches, of its own choice.
    let bag = golden.get("case0.x").repeat([4, 1]);
    let keepers = Tensor::cat(&Vec::from_iter((0..5).map(|seed| half.explain(&bag, &mut training(seed)).1 * 10)), 0);
    assert!(keepers.allclose(&keepers.round(), 0.0, 1e-3, false), "{keepers}");
    assert!(keepers.round().eq(3).any().int64_value(&[]) == 1, "{keepers}");
}

#[test]
fn psemix() {
    let golden = Golden::open("psemix");
    for case in golden.cases() {
        let get = |key: &str| golden.get(&format!("{case}.{key}"));
        let groups = |key: String, count: i64| {
            Vec::from_iter(
                (0..count).map(|group| Vec::<i64>::try_from(get(&key).eq(group).nonzero().view(-1)).unwrap()),
            )
        };
        let pseudo_bags = ["a", "b"].map(|side| {
            let mut phenotypes = groups(format!("phenotypes_{side}"), 8);
            phenotypes.retain(|patches| !patches.is_empty());
            assert_eq!(psemix::phenotypes(get(&format!("x_{side}")), 8), phenotypes, "{case}");
            // Dealing is random, but each phenotype's parts have the same sizes as the authors'.
            let (ours, theirs) =
                (psemix::deal(phenotypes.clone(), 6, &mut Key::new(0).rng()), groups(format!("pseudo_bags_{side}"), 6));
            for patches in &phenotypes {
                let [ours, theirs] = [&ours, &theirs].map(|bags| {
                    let mut sizes = Vec::from_iter(
                        bags.iter().map(|bag| bag.iter().filter(|patch| patches.contains(patch)).count()),
                    );
                    sizes.sort();
                    sizes
                });
                assert_eq!(ours, theirs, "{case}");
            }
            (side, theirs)
        });
        let sides = pseudo_bags.each_ref().map(|(side, pseudo_bags)| psemix::Side {
            bag: get(&format!("x_{side}")),
            pseudo_bags,
            order: get(&format!("order_{side}")).try_into().unwrap(),
        });
        let (mixed, weight) = psemix::mix(sides, get("lambda").double_value(&[0]), get("joins").int64_value(&[0]) == 1);
        assert!(mixed.equal(get("mixed")) && (weight - get("weight").double_value(&[0])).abs() < 1e-6, "{case}");
    }
}

#[test]
fn rankmix() {
    let golden = Golden::open("rankmix");
    for case in golden.cases() {
        let get = |key: &str| golden.get(&format!("{case}.{key}"));
        let (labels, lambda) = (["a", "b"].map(|bag| format!("{case}.label_{bag}")), get("lambda").double_value(&[0]));
        let bags = [(get("x_a"), golden.label(&labels[0])), (get("x_b"), golden.label(&labels[1]))];
        let scores = |bag: &Tensor| get(if bag.equal(get("x_a")) { "scores_a" } else { "scores_b" }).shallow_clone();
        golden.check(&rankmix::mix(bags, lambda, scores), &format!("{case}.mixed"));
        assert!(rankmix::mix(bags, 1.0, scores).equal(&get("x_a").index_select(0, get("keep_a"))));
        assert!(rankmix::mix(bags, 0.0, scores).equal(&get("x_b").index_select(0, get("keep_b"))));
        let [a, b] = labels.map(|label| golden.target(&label, Loss::Ce));
        golden.check(&a.mix(&b, lambda).distribution, &format!("{case}.target"));
    }
}

/// Float64 takes the path that a GPU takes, and float32 the CPU's own.
#[test]
fn adam() {
    let golden = &golden_json("optim.json")["adam"];
    let number = |key: &str| golden[key].as_f64().unwrap();
    for (kind, tolerance) in [(Kind::Double, 1e-9), (Kind::Float, 1e-6)] {
        let vector = |json: &Value| {
            Tensor::from_slice(&serde_json::from_value::<Vec<f64>>(json.clone()).unwrap())
                .to_kind(kind)
                .to(device().tch())
        };
        // Two neighbours that train, a parameter that the loss never sees, and another that trains.
        let start = vector(&golden["theta0"]);
        let parts =
            [start.narrow(0, 0, 1), start.narrow(0, 1, 2).view([2, 1]), start.ones_like(), start.slice(0, 3, None, 1)]
                .map(|part| part.copy().set_requires_grad(true));
        let parameters = Parameters::flatten(
            parts.iter().enumerate().map(|(index, part)| (index.to_string(), part.shallow_clone())).collect(),
        );
        let theta = || Tensor::cat(&[&parts[0], &parts[1].view(-1), &parts[3]], 0);
        let mut adam = Adam::new(&parameters, number("weight_decay"));
        let schedule = WarmRestarts { lr: number("lr"), lr_min: number("lr_min"), period: number("period") as u32 };
        for (step, want) in golden["theta_after_step"].as_array().unwrap().iter().enumerate() {
            let loss = (vector(&golden["a"]) * (theta() - vector(&golden["b"])).square()).sum(None) / 2.0;
            adam.step(
                &parameters,
                &parameters.gradients(&loss),
                schedule.lr_at(step as u32 / number("steps_per_epoch") as u32),
            );
            assert!(largest(&(theta() - vector(want))) <= tolerance, "{kind:?}, step {step}");
        }
        assert!(parts[2].equal(&start.ones_like()), "a parameter without a gradient must not decay");
    }
}

const FULL_SIZE: Shape = Shape { dim: 512, width: 512, outputs: 2 };

#[test]
fn parameters_have_the_published_names_and_shapes() {
    let golden = golden_json("shapes.json");
    for (model, key) in [
        ("abmil", "abmil"),
        ("dsmil", "dsmil"),
        ("transmil", "transmil"),
        ("ilra", "ilra"),
        ("slot-mil", "slotmil"),
        ("dtfd", "dtfd"),
        ("clam-sb", "clam_sb"),
        ("clam-mb", "clam_mb"),
    ] {
        let parameters = network(json!({"model": model}), FULL_SIZE).parameters;
        let shapes: HashMap<_, _> =
            parameters.list.iter().map(|parameter| (parameter.name.clone(), parameter.tensor.size())).collect();
        assert_eq!(shapes, serde_json::from_value(golden[key]["shapes"].clone()).unwrap(), "{model}");
    }
}

#[test]
fn sizes_are_those_of_table_4() {
    // fvcore reads each einsum's count from a report that has four significant digits. TransMIL has, in each of its
    // two layers, two einsums of 1,342,177,280 and one of 33,554,432, which it so reads as 1,342,000,000 and 33,555,000.
    let fvcore_rounding = 2 * (2 * (1_342_177_280 - 1_342_000_000) + (33_554_432 - 33_555_000));
    for (model, params, macs) in [
        ("mean", 1026, 1024),
        ("max", 1026, 1024),
        ("abmil", 132_483, 1_317_121_024),
        ("dsmil", 331_396, 3_299_973_120),
        ("transmil", 2_147_346, 50_306_323_568 + fvcore_rounding),
        ("ilra", 1_555_330, 9_922_303_488),
        ("slot-mil", 1_590_785, 5_445_579_808),
    ] {
        let network = network(json!({"model": model}), FULL_SIZE);
        assert_eq!((network.parameters.flat.numel(), network.macs(10_000)), (params, macs), "{model}");
    }
    assert_eq!(
        network(json!({"model": "slot-mil", "options": {"slots": 4}}), FULL_SIZE).parameters.flat.numel(),
        1_584_641
    );
    assert_eq!(network(json!({"model": "dtfd"}), FULL_SIZE).parameters.flat.numel(), 264_966);
}
