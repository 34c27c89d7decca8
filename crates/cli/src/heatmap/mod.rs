//! `milbench heatmap`: where a method looked, slide by slide.

pub mod figure;
pub mod scenes;
mod scoring;

use std::{
    collections::BTreeMap,
    process::ExitCode,
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::Result;
use milbench_core::problem::{self, Note, Problem, Problems, count, suggest};
use milbench_data::{Cohort, Names, Purpose};
use milbench_nn::device::Device;
use milbench_report::{
    File, Results,
    maps::{self, About, TOP_TILE_SIDE},
};
use milbench_slide::Shading;
use rayon::prelude::*;
use scenes::{Remarks, Scenery};
use scoring::{Piece, Role, Scorer, pieces};

use crate::{
    args::{DataArgs, HeatmapArgs, ScaleArg},
    cohort::ChosenCohort,
    compute, ensemble, files, print,
    progress::Progress,
    provenance, replay, say,
};

const SUMMARY: &str = "heatmaps";

pub fn heatmap(args: &HeatmapArgs) -> Result<ExitCode> {
    let (device, summary_name) = (args.device.resolve()?[0], format!("{SUMMARY}.csv"));
    // Elsewhere, `<slide>.csv` and `<slide>.geojson` could be somebody's features and outlines.
    if !files::starts_with(&args.output.join(&summary_name), maps::SUMMARY_HEADER) {
        files::check_new(&args.output)?;
    }
    let (store, results) = ensemble::open_results(&args.model.results, args.store.as_ref())?;
    let (row, chosen) = (ensemble::choose_row(&results, args.model.method.as_deref())?, choose_cohort(args, &store.0)?);
    let mut scenery = Scenery::new(&chosen.spec)?;
    (scenery.mpp, scenery.tile_size) = (args.mpp, args.tile_size);
    let cohort = chosen.survey(Purpose::Prediction { dim: results.dim }, &store.0)?.passed()?;
    ensemble::check_width(&cohort, &row.name, results.dim, results.source.encoder.as_ref())?;
    let other_encoder = ensemble::other_encoder(&cohort, results.source.encoder.as_ref());
    let warnings = Vec::from_iter(
        milbench_report::warnings(std::slice::from_ref(&results)).into_iter().chain(other_encoder.clone()),
    );
    let mut scorer = Scorer::new(&results, row, &store, &cohort)?;
    scorer
        .runs
        .retain(|run| args.fold.is_none_or(|fold| run.fold == fold) && args.seed.is_none_or(|seed| run.seed == seed));
    let wanted = choose_pieces(args, &cohort, &scorer)?;

    let earlier = std::fs::read(args.output.join(&summary_name)).unwrap_or_default();
    let summary = |maps: &[About]| -> Result<()> {
        let all = maps::merged(&maps::summary(&results.task, maps)?, &earlier)?;
        let other = || {
            Problems::from(Problem::in_file(&args.output, "has heatmaps of other classes").hint("name a new folder"))
        };
        files::write_all(&args.output, vec![(summary_name.clone(), all.ok_or_else(other)?)])
    };
    summary(&[])?;
    let (progress, done) = (Progress::new("Drawing"), AtomicUsize::new(0));
    let drawer = Drawer { args, results: &results, warnings, scorer, scenery, device };
    let each = wanted.par_iter().with_max_len(1).map(|piece| {
        let (mut remarks, total) = (Remarks::new(), wanted.len());
        let drawn = drawer.draw(piece, &mut remarks);
        let done = done.fetch_add(1, Ordering::Relaxed) + 1;
        progress.update(done as f64 / total as f64, &format!("{done} of {total} slides"));
        (drawn, remarks)
    });
    let outcomes: Vec<_> = compute::pool(device, &cohort)?.install(|| each.collect());
    drop(progress);

    let (mut drawn, mut failed, mut remarked) = (Vec::new(), Problems::default(), BTreeMap::<String, Vec<&str>>::new());
    for (piece, (outcome, remarks)) in wanted.iter().zip(outcomes) {
        remarks.into_iter().for_each(|remark| remarked.entry(remark).or_default().push(piece.name));
        outcome.map_or_else(
            |error| failed.push(Problem::new(format!("{}: {error:#}", piece.name))),
            |about| drawn.push(about),
        );
    }
    summary(&drawn)?;
    let aucs = Vec::from_iter(drawn.iter().filter_map(|about| about.patch_auc));
    if !aucs.is_empty() {
        let (mean, slides) = (aucs.iter().sum::<f64>() / aucs.len() as f64, count(aucs.len(), "slide"));
        print(&format!(
            "Patch-level AUC: {mean:.3}, the mean over {slides} with tiles both inside and outside the outlines.\n"
        ));
    }
    let notes = String::from_iter(
        remarked
            .into_iter()
            .map(|(remark, slides)| Note::new(remark).listing(slides))
            .chain(other_encoder.map(Note::new))
            .map(|note| note.render("note", false)),
    );
    say!("{notes}{failed:#}Wrote {} and {summary_name} to {}.", count(drawn.len(), "slide"), args.output.display());
    Ok(if failed.0.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The experiment's cohort, or other slides.
fn choose_cohort(args: &HeatmapArgs, store: &std::path::Path) -> problem::Result<ChosenCohort> {
    let record = replay::read(&args.model.results.join(provenance::NAME), store)?;
    let (mut spec, HeatmapArgs { features, labels, images, .. }) = (record.cohort, args);
    if features.is_some() {
        spec.exclude = None;
        spec.split.test.clear();
        spec.labels.take_if(|_| labels.is_empty());
    }
    DataArgs { features: features.clone(), labels: labels.clone(), ..DataArgs::default() }.replace_paths(&mut spec);
    images.apply(&mut spec)?;
    Ok(ChosenCohort { name: record.cohort_name, spec, file: None })
}

fn find_pieces<'a>(cohort: &'a Cohort, wanted: &[String]) -> problem::Result<Vec<Piece<'a>>> {
    let (all, mut places, mut problems) = (pieces(cohort), Vec::new(), Problems::default());
    let names = Vec::from_iter(all.iter().map(|piece| piece.name));
    let index = Names::new(names.iter().copied().enumerate());
    for name in wanted {
        match *index.find(name) {
            [place] => places.push(place),
            [] => problems.push(Problem::new(format!("the cohort has no slide `{name}`")).hint(suggest(name, &names))),
            _ => problems.push(Problem::new(format!("`{name}` fits more than one slide"))),
        }
    }
    let mut all = Vec::from_iter(all.into_iter().map(Some));
    problems.or(places.into_iter().filter_map(|place| all[place].take()).collect())
}

/// Those that are named, or else all that a fold tested or never saw.
fn choose_pieces<'a>(args: &HeatmapArgs, cohort: &'a Cohort, scorer: &Scorer) -> problem::Result<Vec<Piece<'a>>> {
    let role = |piece: &Piece| scorer.run_for(piece.bag).map(|(role, _)| role);
    if scorer.runs.is_empty() {
        return Err(Problem::new("no finished run has that --fold and --seed")
            .hint("both count as in runs.csv")
            .into());
    }
    if args.slide.is_empty() {
        let mut all = pieces(cohort);
        all.retain(|piece| role(piece).is_some_and(|role| role != Role::Validation));
        return if all.is_empty() {
            Err(Problem::new("none of these slides was tested, or is new").hint("name others with --slide").into())
        } else {
            Ok(all)
        };
    }
    let named = find_pieces(cohort, &args.slide)?;
    let refuse = |piece: &Piece| {
        let runs = if args.fold.is_some() { "that fold" } else { "every fold" };
        Problem::new(format!(
            "{runs} trained on `{}` or on its patient, so its map would flatter the model",
            piece.name
        ))
    };
    Problems(named.iter().filter(|piece| role(piece).is_none()).map(refuse).collect()).or(named)
}

/// What would leave the folder, hide the file or take the summary's name is written as in a URL.
fn file_stem(slide: &str) -> String {
    let is_reserved = slide.starts_with('.') || slide.eq_ignore_ascii_case(SUMMARY);
    let escape =
        |(place, c): (usize, char)| match c.is_ascii_control() || "/\\%".contains(c) || place == 0 && is_reserved {
            true => format!("%{:02X}", c as u32),
            false => c.into(),
        };
    slide.chars().enumerate().map(escape).collect()
}

struct Drawer<'a> {
    args: &'a HeatmapArgs,
    results: &'a Results,
    warnings: Vec<String>,
    scorer: Scorer<'a>,
    scenery: Scenery,
    device: Device,
}

impl Drawer<'_> {
    fn draw(&self, piece: &Piece, remarks: &mut Remarks) -> Result<About> {
        let (map, scene) = rayon::join(
            || self.scorer.map(piece, self.device),
            || self.scenery.scene(piece.name, piece.features, remarks),
        );
        let (mut map, (scene, image)) = (map?, scene?.unzip());
        scene.iter().flat_map(|scene| &scene.in_lesion).for_each(|in_lesion| map.score_against(in_lesion));
        remarks.extend(
            map.scores.iter().all(|&score| score == map.scores[0]).then(|| "The model weighs every patch alike".into()),
        );
        let (task, warnings) = (&self.results.task, &self.warnings);
        let shading = if self.args.scale == ScaleArg::Rank { Shading::Rank } else { Shading::Linear };
        let (map, scene, image, shades) = (&map, scene.as_ref(), image.flatten(), &shading.shades(&map.scores));
        let scanned_corner = image.as_ref().map(milbench_slide::Slide::scanned_corner).unwrap_or_default();
        let top_tiles = |(scene, image): (&maps::Scene, &milbench_slide::Slide)| {
            let read = |place: usize| {
                Ok((place, image.square(scene.squares.corners[place], scene.squares.side, 2 * TOP_TILE_SIDE as usize)?))
            };
            map.top_sheet(task, warnings, scene, map.top(self.args.top).into_iter().map(read).collect::<Result<_>>()?)
                .png()
        };
        type Maker<'m> = &'m (dyn Fn() -> Option<Result<Vec<u8>>> + Sync);
        let makers: [(&str, &str, Maker); 6] = [
            ("", "csv", &|| Some(map.csv(scene))),
            ("", "geojson", &|| {
                scene
                    .filter(|scene| scene.is_in_pixels)
                    .map(|scene| Ok(scene.squares.geojson(&map.scores, shades, scanned_corner)))
            }),
            ("", "png", &|| scene.map(|scene| Ok(scene.picture(&scene.canvas, Some(shades)).png()))),
            ("sheets/", "png", &|| scene.map(|scene| map.sheet(task, warnings, scene, shading).png())),
            ("slots/", "png", &|| Some(map.slot_sheet(task, warnings, scene?, shading)?.png())),
            ("top/", "png", &|| scene.zip(image.as_ref()).filter(|_| self.args.top > 0).map(top_tiles)),
        ];
        makers.par_iter().with_max_len(1).try_for_each(|(folder, extension, make)| {
            let name = format!("{folder}{}.{extension}", file_stem(piece.name));
            match make().transpose()? {
                Some(bytes) => files::write_all(&self.args.output, Vec::<File>::from([(name, bytes)])),
                // An earlier command's would pass for this one's.
                None => Ok(milbench_core::store::remove(&self.args.output.join(name))?),
            }
        })?;
        Ok(map.about.clone())
    }
}
