//! Reads each slide's files, and compares the bags with each other.

use std::{
    collections::{BTreeMap, HashMap},
    sync::OnceLock,
};

use anyhow::anyhow;
use milbench_core::problem::{Note, Problem, count};
use rayon::prelude::*;

use super::{Candidate, Findings, Progress, pairing::Paired};
use crate::{
    Converted, FeatureStore, Features, StoredTiles,
    formats::{self, Geometry, NoBag},
    inventory::{Entry, unwritable},
};

const EXTRACT_AGAIN: &str = "extract this slide again, or leave it out with `exclude`";

/// Why a slide has no bag.
enum Fault {
    InFile(Problem),
    /// The files, which are the same fault for every slide of a cohort.
    OnlyCoordinates(String),
    Differing(String),
    Store(Problem),
}

pub fn read(paired: Vec<Paired>, store: &FeatureStore, progress: Progress, findings: &mut Findings) -> Vec<Candidate> {
    let (total, full) = (paired.len(), OnceLock::new());
    let read = |slide: &Paired| {
        if slide.features.is_empty() || full.get().is_some() {
            return Ok(None);
        }
        let features = reconcile(&slide.features, store);
        if let Err(Fault::Store(problem)) = &features {
            full.get_or_init(|| problem.clone());
        }
        progress(Some(total));
        features.map(Some)
    };
    // One slide a task: they differ too much in size to be dealt out in ranges.
    let read: Vec<_> = paired.par_iter().with_max_len(1).map(read).collect();
    findings.problems.0.extend(full.into_inner());

    let (mut slides, mut only_coordinates, mut differing) = (Vec::new(), Vec::new(), Vec::new());
    for (slide, features) in paired.into_iter().zip(read) {
        let features = features.unwrap_or_else(|fault| {
            match fault {
                Fault::InFile(problem) => findings.problems.push(problem),
                Fault::OnlyCoordinates(file) => only_coordinates.push(file),
                Fault::Differing(files) => differing.push(files),
                Fault::Store(_) => {}
            }
            None
        });
        slides.push(slide.with(|_| features));
    }
    if !only_coordinates.is_empty() {
        let message = format!("patch coordinates but no features for {}", count(only_coordinates.len(), "slide"));
        let hint = "such files come before feature extraction; CLAM's features are in h5_files/ and pt_files/, not in patches/";
        findings.problems.push(Problem::new(message).listing(only_coordinates).hint(hint));
    }
    if !differing.is_empty() {
        let message =
            format!("more than one feature file for {}, with different values", count(differing.len(), "slide"));
        let hint =
            "point the features at the one subfolder to use; if one file is shorter, its extraction was interrupted";
        findings.problems.push(Problem::new(message).listing(differing).hint(hint));
    }
    slides
}

/// One bag from all the files of a slide's name: copies must agree, and coordinates may come from any.
fn reconcile(entries: &[&Entry], store: &FeatureStore) -> Result<Features, Fault> {
    let mut entries = entries.to_vec();
    entries.sort_by_key(|entry| formats::kind(&entry.path));
    let (mut files, mut no_bag) = (Vec::<(&Entry, Converted)>::new(), None);
    for entry in entries {
        let converted = match &entry.member {
            Some(member) => member.clone().map_err(|fault| anyhow!(fault)),
            None if files.iter().any(|(_, file)| file.bag.is_some()) => store.measure(&entry.path),
            None => store.convert(&entry.path),
        };
        let problem = |error: &anyhow::Error| Problem::new(format!("{}: {error:#}", entry.place()));
        match converted {
            Ok(file) => files.push((entry, file)),
            Err(error) if error.is::<NoBag>() => {
                no_bag
                    .get_or_insert_with(|| problem(&error).hint("the features are a matrix of patches for each slide"));
            }
            Err(error) => {
                return Err(unwritable(store, &error)
                    .map_or_else(|| Fault::InFile(problem(&error).hint(EXTRACT_AGAIN)), Fault::Store));
            }
        }
    }
    let bags: Vec<_> = files.iter().filter_map(|(entry, file)| Some((entry, file.bag.as_ref()?))).collect();
    let Some(&(source, bag)) = bags.first() else {
        return Err(no_bag.map_or_else(|| Fault::OnlyCoordinates(files[0].0.place()), Fault::InFile));
    };
    if let Some((entry, other)) =
        bags.iter().find(|(_, other)| (&other.checksum, other.dim) != (&bag.checksum, bag.dim))
    {
        let [first, second] = [(source, bag), (entry, other)]
            .map(|(entry, bag)| format!("{} ({} × {})", entry.place(), bag.patches, bag.dim));
        return Err(Fault::Differing(format!("{first} and {second}")));
    }

    // The bag's own coordinates come first.
    let mut tiles: Vec<_> =
        files.iter().filter_map(|(entry, file)| Some((file.bag.is_none(), entry, file.tiles.as_ref()?))).collect();
    tiles.sort_by_key(|&(is_companion, ..)| is_companion);
    let (fitting, others): (Vec<_>, Vec<_>) = tiles.into_iter().partition(|(.., tiles)| tiles.count == bag.patches);
    let own = fitting.first().map(|&(.., tiles)| tiles);
    if let Some((_, entry, planned)) =
        others.iter().find(|(.., planned)| own.is_some_and(|own| starts_with(planned, own)))
    {
        let message = format!(
            "{}: has only the first {} of the {} patches in {}",
            source.place(),
            bag.patches,
            planned.count,
            entry.place()
        );
        return Err(Fault::InFile(Problem::new(message).hint(EXTRACT_AGAIN)));
    }
    let size = fitting.iter().find_map(|(.., tiles)| tiles.geometry.size);
    Ok(Features {
        bag: bag.clone(),
        tiles: own.map(|tiles| tiles.with_geometry(Geometry { size, ..tiles.geometry })),
        encoder: files.iter().find_map(|(_, file)| file.encoder.clone()),
        zero_rows: files.iter().map(|(_, file)| file.zero_rows).max().unwrap_or(0),
        source: source.place(),
    })
}

fn starts_with(all: &StoredTiles, first: &StoredTiles) -> bool {
    all.read().ok().zip(first.read().ok()).is_some_and(|(all, first)| all.positions.starts_with(&first.positions))
}

/// Every slide must come from the same encoder.
pub fn check_alike(slides: &[Candidate], findings: &mut Findings) {
    let widths = minorities(slides, |features| Some(features.bag.dim));
    let encoders = minorities(slides, |features| features.encoder.as_deref());
    let hint = "extract every slide with the same encoder and tiles";
    for (dim, usual, files) in &widths {
        let message =
            format!("{dim} features per patch, where most slides have {usual}, in {}", count(files.len(), "file"));
        findings.problems.push(Problem::new(message).listing(files.iter().copied()).hint(hint));
    }
    for (encoder, usual, files) in encoders.iter().filter(|_| widths.is_empty()) {
        let message =
            format!("the encoder `{encoder}`, where most slides have `{usual}`, in {}", count(files.len(), "file"));
        findings.problems.push(Problem::new(message).listing(files.iter().copied()).hint(hint));
    }
}

/// HDF5 reads space that was set aside and never written as zeros.
pub fn padding(slides: &[Candidate]) -> Option<Note> {
    let padded = slides.iter().filter_map(|slide| slide.features.as_ref()).filter(|features| features.zero_rows > 0);
    let padded: Vec<String> =
        padded.map(|each| format!("{} ({} of {})", each.source, each.zero_rows, each.bag.patches)).collect();
    let note = Note::new(format!(
        "Patches that are all zeros, and are trained on like any other, end {}",
        count(padded.len(), "bag")
    ));
    (!padded.is_empty()).then(|| {
        note.listing(padded).hint("that is padding, or an extraction that was interrupted; save the real patches alone")
    })
}

/// Each value other than the commonest, with the commonest and with its files.
fn minorities<'a, T: Ord + Copy>(
    slides: &'a [Candidate],
    of: impl Fn(&'a Features) -> Option<T>,
) -> Vec<(T, T, Vec<&'a str>)> {
    let mut files = BTreeMap::<T, Vec<&str>>::new();
    for features in slides.iter().filter_map(|slide| slide.features.as_ref()) {
        of(features).into_iter().for_each(|value| files.entry(value).or_default().push(&features.source));
    }
    let Some((&usual, _)) = files.iter().max_by_key(|(_, files)| files.len()) else { return Vec::new() };
    files.into_iter().filter(|(value, _)| *value != usual).map(|(value, files)| (value, usual, files)).collect()
}

/// Pairs of slides with identical features, by id.
pub fn twins(slides: &[Candidate], classes: &[String], findings: &mut Findings) -> Vec<[String; 2]> {
    let mut first_with = HashMap::new();
    let pairs = slides.iter().filter_map(|slide| {
        let first = *first_with.entry(&slide.features.as_ref()?.bag.checksum).or_insert(slide);
        (first.id != slide.id).then_some([first, slide])
    });
    let pairs: Vec<[&Candidate; 2]> = pairs.collect();
    if !pairs.is_empty() {
        let describe = |[a, b]: &[&Candidate; 2]| match a.label == b.label {
            true => format!("{} = {}", a.id, b.id),
            false => format!("{} ({}) = {} ({})", a.id, classes[a.label], b.id, classes[b.label]),
        };
        let note = Note::new("Slides with identical features, which count as one patient's in splitting")
            .listing(pairs.iter().map(describe));
        findings.notes.push(note.hint("one is probably a copy; leave it out with `exclude`"));
    }
    pairs.into_iter().map(|pair| pair.map(|slide| slide.id.clone())).collect()
}
