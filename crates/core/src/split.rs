//! Stratified folds that never cut through a group of slides.

use std::collections::{BTreeMap, HashMap};

use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::{
    problem::{Problem, Problems, Result, count},
    random::Key,
    spec::SplitSpec,
    task::Label,
};

/// Slides by their place in the cohort, in ascending order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fold {
    pub train: Vec<usize>,
    pub val: Vec<usize>,
    pub test: Vec<usize>,
}

impl Fold {
    /// With the names that split files give them.
    pub fn roles(&self) -> [(&'static str, &[usize]); 3] {
        [("train", &self.train), ("val", &self.val), ("test", &self.test)]
    }
}

/// What splitting needs to know of a slide.
#[derive(Debug, Clone, Copy)]
pub struct Member {
    pub label: Label,
    /// Slides of one group stay together.
    pub group: usize,
    pub in_fixed_test: bool,
}

type Group = Vec<usize>;

/// Training and validation shares of what is left beside a rotating test fold.
const TRAIN_TO_VAL: [usize; 2] = [4, 1];

/// With a fixed test set the validation fold rotates; without one the test fold does.
pub fn make_folds(members: &[Member], classes: &[String], spec: &SplitSpec) -> Result<Vec<Fold>> {
    let (fixed_test, pool): (Vec<usize>, Vec<usize>) = (0..members.len()).partition(|&i| members[i].in_fixed_test);
    let groups = grouped(members, pool);
    check_class_sizes(members, &groups, classes, spec)?;

    let mut folds = Vec::new();
    for repeat in 0..spec.repeats.get() {
        let key = Key::new(spec.seed).child("split").child(repeat);
        let parts = stratify(members, groups.clone(), &vec![1; spec.folds()], key);
        for (index, held_out) in parts.iter().enumerate() {
            let rest = [&parts[..index], &parts[index + 1..]].concat().concat();
            folds.push(if fixed_test.is_empty() {
                set_validation_aside(members, rest, slides(held_out), key.child(index))
            } else {
                Fold { train: slides(&rest), val: slides(held_out), test: fixed_test.clone() }
            });
        }
    }
    check_folds(members, &folds, classes)?;
    Ok(folds)
}

/// Completes splits that were made elsewhere: one without validation slides takes them from its training slides.
pub fn adopt_folds(members: &[Member], given: Vec<Fold>, classes: &[String], spec: &SplitSpec) -> Result<Vec<Fold>> {
    let complete = |(index, fold): (usize, Fold)| {
        if !fold.val.is_empty() {
            return fold;
        }
        let key = Key::new(spec.seed).child("validation").child(index);
        set_validation_aside(members, grouped(members, fold.train), fold.test, key)
    };
    let folds: Vec<Fold> = given.into_iter().enumerate().map(complete).collect();
    check_classes_present(members, &folds, classes, "the split must put every class there")?;
    Ok(folds)
}

fn set_validation_aside(members: &[Member], groups: Vec<Group>, test: Vec<usize>, key: Key) -> Fold {
    let parts = stratify(members, groups, &TRAIN_TO_VAL, key);
    Fold { train: slides(&parts[0]), val: slides(&parts[1]), test }
}

fn grouped(members: &[Member], slides: Vec<usize>) -> Vec<Group> {
    let mut groups = BTreeMap::<usize, Group>::new();
    for slide in slides {
        groups.entry(members[slide].group).or_default().push(slide);
    }
    let mut groups: Vec<Group> = groups.into_values().collect();
    groups.sort();
    groups
}

fn slides(groups: &[Group]) -> Vec<usize> {
    let mut slides = groups.concat();
    slides.sort_unstable();
    slides
}

/// Deals groups, larger ones first, each to the part that is furthest below its share of the group's classes.
fn stratify(members: &[Member], groups: Vec<Group>, shares: &[usize], key: Key) -> Vec<Vec<Group>> {
    // Sizes are blurred, or groups that all differ in size, as sites do, would be dealt alike under every seed.
    let mut rng = key.rng();
    let mut groups: Vec<(f64, Group)> =
        groups.into_iter().map(|group| (group.len() as f64 * rng.random_range(1.0..3.0), group)).collect();
    groups.sort_by(|a, b| b.0.total_cmp(&a.0));

    let classes = members.iter().map(|member| member.label + 1).max().unwrap_or(0);
    let (mut totals, mut groups_left) = (vec![0usize; classes], vec![0; classes]);
    for (class, slides) in groups.iter().flat_map(|(_, group)| class_counts(members, group)) {
        totals[class] += slides;
        groups_left[class] += 1;
    }
    let mut held = vec![vec![0; classes]; shares.len()];
    let mut parts = vec![Vec::new(); shares.len()];
    for (_, group) in groups {
        let counts = class_counts(members, &group);
        let rank = |part: usize| {
            // A class's last groups go to the parts that still lack it.
            let lacking = |class: usize| held.iter().filter(|of_part| of_part[class] == 0).count();
            let needs_it = counts.keys().any(|&class| held[part][class] == 0 && groups_left[class] <= lacking(class));
            // Counting half the group as already there keeps a large group out of a small part.
            let fullness = counts.iter().map(|(&class, &slides)| {
                (slides * (2 * held[part][class] + slides)) as f64 / (totals[class].pow(2) * shares[part]) as f64
            });
            (!needs_it, fullness.sum::<f64>(), held[part].iter().sum::<usize>() as f64 / shares[part] as f64)
        };
        let emptiest = (1..shares.len()).fold(0, |best, part| if rank(part) < rank(best) { part } else { best });
        for (class, slides) in counts {
            held[emptiest][class] += slides;
            groups_left[class] -= 1;
        }
        parts[emptiest].push(group);
    }
    parts
}

fn class_counts(members: &[Member], slides: &[usize]) -> BTreeMap<Label, usize> {
    let mut counts = BTreeMap::new();
    slides.iter().for_each(|&slide| *counts.entry(members[slide].label).or_default() += 1);
    counts
}

fn check_class_sizes(members: &[Member], groups: &[Group], classes: &[String], spec: &SplitSpec) -> Result<()> {
    let mut problems = Problems::default();
    for (label, class) in classes.iter().enumerate() {
        let found = groups.iter().filter(|group| group.iter().any(|&slide| members[slide].label == label)).count();
        if found < spec.folds() {
            let (found, folds) = (count(found, spec.group.noun()), spec.folds());
            let outside = if members.iter().any(|member| member.in_fixed_test) { " outside the test set" } else { "" };
            problems.push(
                Problem::new(format!("class `{class}` has {found}{outside}, too few for {folds} folds"))
                    .hint("lower `split.folds`, merge classes with `classes`, or leave the class out with `where`"),
            );
        }
    }
    problems.or(())
}

fn check_folds(members: &[Member], folds: &[Fold], classes: &[String]) -> Result<()> {
    let mut seen = HashMap::new();
    for (index, fold) in folds.iter().enumerate() {
        if let Some(twin) = seen.insert((&fold.val, &fold.test), index) {
            let problem = Problem::new(format!("folds {twin} and {index} came out the same"));
            return Err(problem.hint("there are too few patients or sites for this many `split.repeats`").into());
        }
    }
    check_classes_present(members, folds, classes, "the class is too small for this `split.folds`")
}

fn check_classes_present(members: &[Member], folds: &[Fold], classes: &[String], hint: &str) -> Result<()> {
    for (index, fold) in folds.iter().enumerate() {
        for (role, slides) in [("training", &fold.train), ("validation", &fold.val)] {
            if let Some(absent) = (0..classes.len()).find(|&c| slides.iter().all(|&slide| members[slide].label != c)) {
                let message = format!("fold {index} has no {role} slide of class `{}`", classes[absent]);
                return Err(Problem::new(message).hint(hint).into());
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classes(count: usize) -> Vec<String> {
        (0..count).map(|class| format!("c{class}")).collect()
    }

    fn spec(yaml: &str) -> SplitSpec {
        serde_yaml::from_str(yaml).unwrap()
    }

    fn singles(labels: impl IntoIterator<Item = Label>) -> Vec<Member> {
        labels.into_iter().enumerate().map(|(group, label)| Member { label, group, in_fixed_test: false }).collect()
    }

    #[test]
    fn random_cohorts_are_partitioned_by_group_and_stratified() {
        for seed in 0..40 {
            let mut rng = Key::new(seed).rng();
            let mut members = Vec::new();
            for group in 0..rng.random_range(120..300) {
                let label = [0, 0, 0, 1, 1, 2][group % 6];
                let size = if rng.random_bool(0.2) { rng.random_range(2..5) } else { 1 };
                members.extend(vec![Member { label, group, in_fixed_test: false }; size]);
            }
            let folds = make_folds(&members, &classes(3), &spec(&format!("seed: {seed}"))).unwrap();
            let everyone: Vec<usize> = (0..members.len()).collect();
            assert_eq!(slides(&folds.iter().map(|fold| fold.test.clone()).collect::<Vec<_>>()), everyone);
            for fold in folds {
                let roles = [fold.train, fold.val, fold.test];
                assert_eq!(slides(&roles), everyone);
                let mut role_of_group = BTreeMap::new();
                for (role, (part, share)) in roles.iter().zip([0.60, 0.15, 0.25]).enumerate() {
                    assert!(part.iter().all(|&i| *role_of_group.entry(members[i].group).or_insert(role) == role));
                    for label in 0..3 {
                        let among = |part: &[usize]| part.iter().filter(|&&i| members[i].label == label).count() as f64;
                        assert!((among(part) - share * among(&everyone)).abs() <= 3.0, "seed {seed}");
                    }
                }
            }
        }
    }

    #[test]
    fn a_fixed_test_set_stays_and_its_labels_do_not_move_the_folds() {
        let mut members = singles((0..60).map(|i| i % 2));
        members[50..].iter_mut().for_each(|member| member.in_fixed_test = true);
        let spec = spec("test: {center: [2]}");
        let folds = make_folds(&members, &classes(2), &spec).unwrap();
        assert_eq!(folds.len(), 5);
        assert!(folds.iter().all(|f| (f.train.len(), f.val.len()) == (40, 10) && f.test.iter().copied().eq(50..60)));
        members[50..].iter_mut().for_each(|member| member.label = 1);
        assert_eq!(make_folds(&members, &classes(2), &spec).unwrap(), folds);
    }

    #[test]
    fn repeats_and_seeds_deal_again() {
        let members = singles((0..40).map(|i| i % 2));
        let twice = make_folds(&members, &classes(2), &spec("repeats: 2")).unwrap();
        assert_eq!(twice[..4], make_folds(&members, &classes(2), &spec("{}")).unwrap());
        assert_ne!(twice[..4], twice[4..]);
        assert_ne!(twice[..4], make_folds(&members, &classes(2), &spec("seed: 1")).unwrap());
    }

    fn sites(sizes: [&[usize]; 2]) -> Vec<Member> {
        let sites = (0..2).flat_map(|label| sizes[label].iter().map(move |&size| (label, size)));
        sites
            .enumerate()
            .flat_map(|(group, (label, size))| vec![Member { label, group, in_fixed_test: false }; size])
            .collect()
    }

    #[test]
    fn a_large_site_trains_rather_than_validates_and_seeds_still_matter() {
        let members = sites([&[20, 14, 9, 7, 6, 5, 3], &[29, 10, 4, 3, 2, 1]]);
        let deal = |seed: u64| make_folds(&members, &classes(2), &spec(&format!("seed: {seed}"))).unwrap();
        for seed in 0..50 {
            for fold in deal(seed) {
                let (train, val) = (class_counts(&members, &fold.train), class_counts(&members, &fold.val));
                assert!(train[&0] > val[&0] && train[&1] > val[&1], "seed {seed}: {train:?} against {val:?}");
            }
        }
        assert_ne!(deal(0), deal(1));
    }

    #[test]
    fn repeats_that_cannot_differ_are_refused() {
        let refusal =
            make_folds(&sites([&[5; 3], &[5; 3]]), &classes(2), &spec("{folds: 3, repeats: 20}")).unwrap_err();
        assert!(refusal.to_string().contains("came out the same"));
    }

    #[test]
    fn a_class_too_small_for_the_folds_is_refused() {
        let members = singles((0..30).map(|i| usize::from(i < 3)));
        let refusal = |yaml| make_folds(&members, &classes(2), &spec(yaml)).unwrap_err().to_string();
        assert!(refusal("folds: 5").contains("class `c1` has 3 patients, too few for 5 folds"));
        assert!(refusal("folds: 2").contains("no validation slide of class `c1`"));
    }
}
