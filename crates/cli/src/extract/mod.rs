//! `milbench extract`: from slides to a feature file each.

mod conveyor;
mod encoder;

use std::{
    collections::{HashMap, HashSet},
    fs,
    io::Read,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

use anyhow::Result;
use conveyor::Conveyor;
use milbench_core::{
    atomic, checksum,
    problem::{self, Problem, Problems, count, plain},
    store,
};
use milbench_data::{FeatureFile, IMAGE_EXTENSIONS};
use milbench_nn::device::Device;
use milbench_report::with_commas;
use milbench_slide::Scale;
use rayon::prelude::*;

use crate::{
    BAD_INPUT,
    args::{ExtractArgs, TissueArg},
    files,
    progress::duration,
    say, slides, slurm,
};

/// The attribute that says how a file was made, and the one that says from what.
const RECIPE: &str = "extraction";
const SOURCE: &str = "source";

const SLIDES_PER_TASK: usize = 10;

pub struct Job {
    slide: PathBuf,
    name: String,
    bytes: u64,
    features: PathBuf,
}

impl Job {
    /// Tells two slides of one name apart, wherever they are moved to.
    fn source(&self) -> String {
        let mut start = Vec::new();
        let _ = fs::File::open(&self.slide).and_then(|file| file.take(1 << 16).read_to_end(&mut start));
        format!("{} bytes, starting {}", self.bytes, &checksum::of(&[&start])[..12])
    }
}

impl ExtractArgs {
    fn scale(&self) -> Scale {
        self.level.map_or(Scale::Magnification(self.magnification), Scale::Level)
    }

    /// With `assumed_mpp` for a slide that records no resolution.
    fn recipe(&self, encoder: &encoder::Chosen, assumed_mpp: Option<f64>) -> String {
        let scale = self.level.map_or(format!("{}×", self.magnification), |level| format!("level {level}"));
        let tissue = if self.tissue == TissueArg::Auto { "tissue" } else { "all" };
        let assumed = assumed_mpp.map(|mpp| format!(", assuming {mpp} µm")).unwrap_or_default();
        format!("weights {}, {} px at {scale}, {tissue} tiles{assumed}", encoder.checksum, self.tile)
    }
}

pub fn extract(args: &ExtractArgs) -> Result<ExitCode> {
    let (start, cluster) = (Instant::now(), &args.cluster);
    let device = if cluster.submits() { Device::Cpu } else { cluster.device(&args.device).resolve()?[0] };
    let (mut jobs, library) = (jobs(args)?, slides::openslide()?);
    if let Some(shard) = cluster.shard {
        jobs = jobs.into_iter().enumerate().filter(|&(place, _)| shard.has(place)).map(|(_, job)| job).collect();
    }
    files::check_writable(&args.output)?;
    let (encoder, all) = (encoder::choose(args, device)?, jobs.len());
    let jobs = unfinished(jobs, args, &encoder)?;
    if cluster.submits() {
        return submit(args, jobs.len()).map(|()| ExitCode::SUCCESS);
    }
    atomic::remove_drafts_of(&args.output, jobs.iter().map(|job| job.features.as_path()));
    say!(
        "{}: {} to extract with {} on {device}, {} done before.",
        count(all, "slide"),
        jobs.len(),
        plain(&encoder.name),
        all - jobs.len()
    );

    let outcomes = Conveyor::new(args, &library, &encoder, device).run(&jobs);
    let failed = jobs
        .iter()
        .zip(&outcomes)
        .filter_map(|(job, outcome)| Some(Problem::in_file(&job.slide, outcome.as_ref().err()?)));
    let (failed, tiles) = (Problems(failed.collect()), outcomes.iter().flatten().sum::<usize>());
    let (seconds, written) = (start.elapsed().as_secs_f64(), jobs.len() - failed.0.len());
    let masks = if args.tissue == TissueArg::Auto && written > 0 {
        format!(" Check the tissue that was found in {}.", args.masks().display())
    } else {
        String::new()
    };
    let rest = if failed.0.is_empty() {
        String::new()
    } else {
        format!(" {} failed; the same command tries again.", count(failed.0.len(), "slide"))
    };
    let (files, tiles) = (count(written, "file"), with_commas(tiles as u64));
    say!(
        "{failed:#}Wrote {files} with {tiles} tiles to {} in {}.{masks}{rest}",
        args.output.display(),
        duration(seconds)
    );
    Ok(match failed.0.len() {
        0 => ExitCode::SUCCESS,
        failed if failed == all => BAD_INPUT.into(),
        _ => ExitCode::FAILURE,
    })
}

/// The weights have been downloaded by now, which a node may not be able to do.
fn submit(args: &ExtractArgs, slides: usize) -> Result<()> {
    let (cluster, tasks) = (
        &args.cluster,
        args.cluster.tasks.unwrap_or(slides.div_ceil(SLIDES_PER_TASK)).min(slides).min(slurm::TASK_LIMIT),
    );
    if cluster.gpus.is_some_and(|gpus| gpus > 1) {
        return Err(
            Problems::from(Problem::new("an extraction uses one GPU").hint("give --gpus 1, and more --tasks")).into()
        );
    }
    let batch = slurm::Batch::new(
        cluster,
        slurm::Resources::new(cluster, &args.device, args.jobs.unwrap_or(1), None),
        &args.output.join("slurm"),
    )?;
    // A repeated command waits for the earlier jobs, and does what they leave.
    let record = args.output.join("slurm/jobs.json");
    let mut jobs: Vec<String> = store::read(&record).unwrap_or_default();
    let queue = if jobs.is_empty() { Vec::new() } else { slurm::queue()? };
    jobs.retain(|job| queue.iter().any(|queued| queued.job == *job));
    let job = (tasks > 0).then(|| batch.submit("extract", Some(tasks), &jobs)).transpose()?.flatten();
    jobs.extend(job.clone());
    store::write(&record, &jobs)?;
    match job {
        Some(job) => say!(
            "Submitted job {job} with {} in {}. Its logs are in {}.",
            count(slides, "slide"),
            count(tasks, "task"),
            batch.folder.display()
        ),
        None => say!("Nothing was submitted; {} to extract.", count(slides, "slide")),
    }
    Ok(())
}

fn jobs(args: &ExtractArgs) -> problem::Result<Vec<Job>> {
    let (mut jobs, mut named, mut problems) = (Vec::new(), HashMap::<String, PathBuf>::new(), Problems::default());
    for place in &args.slides {
        let found = problems.collect(slides::files(place, IMAGE_EXTENSIONS));
        if found.as_ref().is_some_and(Vec::is_empty) {
            problems.push(
                Problem::in_file(place, "holds no slide")
                    .hint(format!("slides end in .{}", IMAGE_EXTENSIONS.join(", ."))),
            );
        }
        for slide in found.into_iter().flatten() {
            let name = slides::name(&slide);
            match named.insert(name.clone(), slide.clone()) {
                Some(other) if files::absolute(&other) == files::absolute(&slide) => {}
                Some(other) => {
                    let problem =
                        Problem::new(format!("{} and {} would both be {name}.h5", other.display(), slide.display()));
                    problems.push(problem.hint("rename one, or extract each folder to an --output of its own"));
                }
                None => {
                    let (bytes, features) =
                        (fs::metadata(&slide).map_or(0, |about| about.len()), args.output.join(format!("{name}.h5")));
                    jobs.push(Job { slide, name, bytes, features });
                }
            }
        }
    }
    problems.or(jobs)
}

/// Files that were made in another way, or from another slide, are neither replaced nor taken for done.
fn unfinished(jobs: Vec<Job>, args: &ExtractArgs, encoder: &encoder::Chosen) -> Result<Vec<Job>> {
    let (plain_recipe, assuming) = (args.recipe(encoder, None), args.recipe(encoder, args.mpp));
    let read = |job: &Job| [RECIPE, SOURCE].map(|name| FeatureFile::attribute(&job.features, name));
    let found: Vec<_> = jobs.par_iter().map(|job| job.features.exists().then(|| read(job))).collect();
    let (mut others, mut namesakes) = (made_otherwise(&jobs, &args.output, &plain_recipe), Vec::new());
    let (mut left, mut damaged) = (Vec::new(), Vec::new());
    for (job, found) in jobs.into_iter().zip(found) {
        match found {
            None => left.push(job),
            Some([Ok(Some(recipe)), Ok(source)]) if recipe == plain_recipe || recipe.starts_with(&assuming) => {
                namesakes.extend((job.bytes > 0 && source != Some(job.source())).then(|| format!("{}.h5", job.name)));
            }
            Some([Ok(recipe), _]) => {
                others.push(format!("{}.h5 ({})", job.name, recipe.as_deref().unwrap_or("by another program")))
            }
            Some([Err(_), _]) => {
                damaged.push(job.features.clone());
                left.push(job);
            }
        }
    }
    let refusals = [
        (
            others,
            format!("that were not made with {assuming}"),
            "repeat the earlier flags, or name another folder with --output",
        ),
        (
            namesakes,
            "from other slides of the same names".into(),
            "if a slide was replaced, delete its .h5; else name another folder with --output",
        ),
    ];
    let problems = refusals.into_iter().filter(|(files, ..)| !files.is_empty()).map(|(files, what, hint)| {
        Problem::in_file(&args.output, format!("has {} {what}", count(files.len(), "file"))).listing(files).hint(hint)
    });
    Problems(problems.collect()).or(())?;
    damaged.iter().try_for_each(|file| set_aside(file))?;
    Ok(left)
}

/// One of the files that earlier commands made of other slides, if its recipe differs. All of those agree with each other.
fn made_otherwise(jobs: &[Job], output: &Path, recipe: &str) -> Vec<String> {
    let own: HashSet<&PathBuf> = jobs.iter().map(|job| &job.features).collect();
    let files = fs::read_dir(output).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files =
        files.filter(|file| file.extension().is_some_and(|extension| extension == "h5") && !own.contains(file));
    let found = files.find_map(|file| Some((FeatureFile::attribute(&file, RECIPE).ok()??, file)));
    Vec::from_iter(
        found
            .filter(|(other, _)| !other.starts_with(recipe))
            .map(|(other, file)| format!("{}.h5 ({other})", slides::name(&file))),
    )
}

fn set_aside(file: &Path) -> std::io::Result<()> {
    let aside = file.with_extension("h5.damaged");
    say!("{} cannot be read. It is kept as {}, and made again.", file.display(), aside.display());
    fs::rename(file, aside)
}
