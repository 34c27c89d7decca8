//! `milbench run provenance.json`: the same experiment again, whatever has become of its specs and of the defaults.

use std::path::{Path, PathBuf};

use milbench_core::{
    problem::{Problem, Problems, Result, read_bytes},
    spec::check_folder_name,
};
use serde_json::Value;

use crate::{
    args::RunArgs,
    builtin::Home,
    cohort::ChosenCohort,
    files::absolute,
    inputs::{Experiment, Inputs, Part},
    output::Destination,
    plan::Plan,
    provenance::{BUILT_IN, Checksums, FORMAT, Provenance},
    say,
};

const LIMIT_MB: u64 = 256;

fn parse(path: &Path) -> Option<Value> {
    serde_json::from_slice(&read_bytes(path, LIMIT_MB).ok()?).ok()
}

/// A spec may be JSON too, but has no checksums.
pub fn is_record(spec: &str) -> bool {
    spec.ends_with(".json") && parse(spec.as_ref()).is_some_and(|record| record["blake3"].is_object())
}

fn home_of(path: &Path) -> PathBuf {
    absolute(path).parent().map(Path::to_owned).unwrap_or_default()
}

/// With paths that can be opened.
pub fn read(path: &Path, store: &Path) -> Result<Provenance> {
    let refuse = |reason: String| Problem::in_file(path, reason);
    let record = parse(path).ok_or_else(|| refuse("is missing or damaged".into()))?;
    if record["format"] != FORMAT {
        return Err(refuse(format!(
            "is of format {}, and only {FORMAT} can be used; repeat the command that wrote it",
            record["format"]
        ))
        .into());
    }
    let mut record: Provenance =
        serde_json::from_value(record).map_err(|error| refuse(format!("is damaged: {error}")))?;
    let rows = &record.methods;
    if rows.is_empty()
        || record.outline.seeds.is_empty()
        || record.outline.table.metrics.is_empty()
        || rows.iter().any(|row| row.variants.is_empty() == row.predictions.is_none())
    {
        return Err(refuse("is damaged: it lacks methods, seeds or metrics".into()).into());
    }
    for variant in rows.iter().flat_map(|row| &row.variants) {
        milbench_nn::models::check(&variant.settings).map_err(|fault| fault.at(path.display()))?;
    }
    let home = home_of(path);
    let located = |file: &Path| match file.strip_prefix(BUILT_IN) {
        Ok(bundled) => Home::BuiltIn(PathBuf::new()).locate(bundled, store),
        Err(_) => Ok(absolute(&home.join(file))),
    };
    record.cohort.paths_mut().into_iter().try_for_each(|(_, file)| located(file).map(|found| *file = found))?;
    record.methods.iter_mut().try_for_each(|row| row.move_files(located))?;
    Ok(record)
}

pub fn inputs(args: &RunArgs) -> Result<Inputs> {
    let path = PathBuf::from(&args.spec);
    let refuse = |reason: String| Problem::in_file(&path, reason);
    if !args.dataset.is_empty() || !args.data.set.is_empty() {
        let hint = "to change it, run its spec; data that have moved are named with --features, --labels and --splits";
        return Err(refuse("is run as it was, so --set and --dataset do not apply".into()).hint(hint).into());
    }
    let (mut record, home) = (read(&path, &args.store())?, home_of(&path));
    if record.milbench != env!("CARGO_PKG_VERSION") {
        say!("{} is of milbench {}, so the last digits may differ.", path.display(), record.milbench);
    }

    args.data.replace_paths(&mut record.cohort);
    args.images.apply(&mut record.cohort)?;

    let own = home.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let is_in_place = home.parent().is_some_and(|parent| parent.ends_with(&record.experiment));
    let is_home = |name: &str| {
        absolute(&Destination::under(&args.out(), &Path::new(&record.experiment).join(name)).results) == home
    };
    // The first result stays, to be compared with.
    let name = match &args.name {
        Some(name) if is_home(name) => return Err(refuse(format!("--name {name} would replace it")).into()),
        Some(name) => name.clone(),
        None if !args.only.is_empty() => {
            format!("{}-again-{}", record.cohort_name, &crate::identity::digest(&(&own, &args.only))[..8])
        }
        None if !is_in_place => format!("{}-again", record.cohort_name),
        None if is_home(&own) => format!("{own}-again"),
        None => own,
    };
    [&record.experiment, &name].into_iter().try_for_each(|name| check_folder_name(name)).map_err(refuse)?;

    let Provenance { outline, methods: rows, reference, .. } = record;
    let all_variants = rows.iter().map(|row| row.variants.len()).sum();
    let part = Part { cohort: 0, rows, reference, all_variants, folder: Path::new(&record.experiment).join(name) };
    let experiment = Experiment {
        name: record.experiment,
        spec: outline,
        file: Some(path.clone()),
        parts: vec![part],
        absent: Vec::new(),
        joint_folder: None,
    };
    let only = args.only.iter().map(|name| format!("--only {name:?}"));
    Ok(Inputs {
        cohorts: vec![ChosenCohort { name: record.cohort_name, spec: record.cohort, file: Some(path) }],
        experiments: vec![experiment],
        changes: record.changes.into_iter().chain(only).collect(),
        expected: Some(record.blake3),
        threads: args.threads.or(record
            .threads
            .first()
            .copied()
            .filter(|threads| record.threads.len() == 1 && (1..=1024).contains(threads))),
    })
}

/// Refuses inputs that are not those of the first time.
pub fn check(expected: Option<&Checksums>, plan: &Plan) -> Result<()> {
    let Some(expected) = expected else { return Ok(()) };
    let found = Checksums::of(plan.cohort, &plan.tables[0].2);
    let imported = found.predictions.iter().all(|(row, checksum)| expected.predictions.get(row) == Some(checksum));
    let inputs = [
        ("slides, labels or patients", expected.slides == found.slides),
        ("features", expected.features == found.features),
        ("folds", expected.splits == found.splits),
        ("imported predictions", imported),
    ];
    let changed = Vec::from_iter(inputs.into_iter().filter(|&(_, is_same)| !is_same).map(|(what, _)| what));
    let problem =
        Problem::new("these inputs have changed since the experiment was run").listing(changed.iter().copied());
    let hint = "name the original files with --features, --labels and --splits, or run the spec for a new result";
    Problems((!changed.is_empty()).then(|| problem.hint(hint)).into_iter().collect()).or(())
}
