//! The methods and training options beyond the paper's, as a user meets them.

mod common;

use std::collections::BTreeSet;

use common::*;

#[test]
fn every_listed_model_and_augmentation_is_in_a_spec_that_runs() {
    let project = Project::with_cohort();
    let (listing, _) = project.call(0, "methods");
    for line in [
        "    k: 8 ",
        "    mode: joint ",
        "One of afs, maxmins.",
        "Lu et al.",
        "`slot_mixup` does not suit dtfd, clam-sb, clam-mb.",
    ] {
        assert!(listing.contains(line), "no `{line}` in {listing}");
    }
    let specs = [include_str!("../experiments/all-models.yaml"), include_str!("../experiments/augmentations.yaml")];
    let words = BTreeSet::from_iter(specs.iter().flat_map(|spec| spec.split([' ', '{', '}', ':', ','])));
    let names = listing.lines().filter_map(|line| line.strip_prefix("  ")).filter(|name| !name.starts_with(' '));
    assert_eq!(Vec::from_iter(names.filter(|name| !words.contains(name))), ["torchscript"]);

    let flags = "--set train.epochs=2 --set split.folds=2 --set options.hidden=16 --set train.batch_size=4 --name t";
    for spec in ["all-models", "augmentations"] {
        project.expect(0, &format!("{spec} {OWN_COHORT} {flags}"));
        let summary = project.table(&format!("results/{spec}/t/summary.csv"));
        assert_eq!(BTreeSet::from_iter(summary.iter().map(|row| &row["nll_mean"])).len(), summary.len());
    }
    let report = project.read("results/augmentations/t/report.html");
    assert!(report.contains("4 bags a step") && report.contains("ReMix (mode = joint, prototypes = 8, chance = 0.2)"));
}

#[test]
fn pairings_that_make_no_sense_are_refused_with_the_reason() {
    let project = Project::with_cohort();
    for (method, reason) in [
        ("model: clam-mb, augment: {slot_mixup: true}", "`clam-mb` does not allow: its loss needs"),
        ("model: abmil, augment: {remix: true, psemix: true}", "`remix` and `psemix` each mix"),
        ("model: abmil, augment: {psemix: true, subsample: 0.5}", "`psemix` clusters each whole bag once"),
        ("model: abmil, augment: {subsample: 512}", "write {count: 512}"),
        ("model: abmil, augment: {subsample: {count: 0}}", "a whole number from 1"),
        ("model: abmil, train: {balance: true}", "one of its names"),
        ("model: abmil, options: {layer_dropout: 0.5}", "`layers`, and there are none"),
    ] {
        project.write("mine.yaml", format!("methods: [{{{method}}}]"));
        let (_, log) = project.expect(2, &format!("mine.yaml {OWN_COHORT}"));
        assert!(log.contains(reason), "{log}");
    }
}

#[test]
fn runs_that_stop_early_are_tabled_and_described() {
    let project = Project::with_cohort();
    let method = "{model: clam-sb, augment: {subsample: {count: 4}}, inference: {mc: 2}, grid: {train.balance: [weights, sampling]}}";
    let train = "{epochs: 500, lr: 0.01, patience: 2, select: loss, batch_size: 8}";
    project.write("mine.yaml", format!("train: {train}\nfigures: [training]\nmethods: [{method}]"));
    let (table, _) = project.expect(0, &format!("mine.yaml {OWN_COHORT} --name t"));
    assert!(table.contains("the 1 of its 500 epochs with the best validation NLL"), "{table}");
    assert!(
        table.contains("(balance=weights): batches of 8 bags, class weights, stopping after 2 epochs without"),
        "{table}"
    );
    assert!(project.table("results/mine/t/predictions.csv").iter().all(|row| number(row, "epoch") < 100.0));
    assert!(project.expect(0, "results/mine/t/provenance.json").1.contains("0 to train"));
}

#[test]
fn classic_runs_on_the_bundled_musk1_and_names_the_sets_that_it_lacks() {
    let project = Project::empty();
    let (table, log) = project.expect(0, "classic --set train.epochs=5 --set split.repeats=1 --name t");
    assert!(
        table.contains("92 slides") && table.contains("elephant") && log.contains("put fox.csv in data/classic/"),
        "{table}{log}"
    );
    assert!(project.table("results/classic/t/summary.csv").iter().all(|row| number(row, "auc_mean") > 0.75));
}
