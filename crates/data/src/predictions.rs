//! The test predictions of a model that was trained elsewhere, checked against the cohort's folds.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    path::Path,
    str::FromStr,
};

use milbench_core::{
    problem::{Problem, Problems, Result, count, list, suggest},
    run::ImportedRun,
    spec::Import,
    task::Prediction,
};

use crate::{
    Cohort,
    labels::SLIDE_HEADERS,
    names::Names,
    table::{Clues, Row, Table},
    values::{header_key, is_blank, value_key, without_zero_decimals},
};

/// How far from 1 rounded probabilities may sum, for each class: half of the second decimal.
const ROUNDING: f64 = 0.00501;
const SAME_FOLDS: &str =
    "train it on the folds that `milbench splits` exports, which count from 0, and list each fold's test slides";

/// One model: seed, fold and epoch.
type Model = (u64, usize, Reverse<Option<u32>>);

pub struct PredictionTable<'a> {
    table: Table,
    cohort: &'a Cohort,
    names: Names,
    slide: usize,
    fold: usize,
    /// `None` for the one of two classes that is left to follow from the other.
    probabilities: Vec<Option<usize>>,
    method: Option<usize>,
    seed: Option<usize>,
    epoch: Option<usize>,
    label: Option<usize>,
}

/// Without the apostrophe that keeps a spreadsheet from running it.
fn text(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| rest.starts_with(['=', '+', '-', '@'])).unwrap_or(cell)
}

impl<'a> PredictionTable<'a> {
    pub fn read(path: &Path, cohort: &'a Cohort) -> Result<Self> {
        let wanted = Vec::from_iter(cohort.task.classes.iter().map(|class| format!("p_{class}")));
        let columns = format!("it needs the columns fold, slide_id, {}", list(&wanted));
        let clues = Clues { headers: &[SLIDE_HEADERS, &["fold", "seed", "epoch"]].concat(), is_slide: &|_| false };
        let table = Table::read(path, clues)?.map_err(|problem| problem.hint(&columns))?;
        let lacking =
            |name: &str| table.problem(format!("no column `{name}` among {}", list(&table.header))).hint(&columns);
        let require = |names: &[&str]| -> Result<usize> { Ok(table.find(names)?.ok_or_else(|| lacking(names[0]))?) };
        // Classes such as `ER+` and `ER-`, or `-1` and `1`, may differ only in what headers otherwise ignore.
        let of_class = |name: &String| match table.header.iter().position(|own| value_key(own) == value_key(name)) {
            None if wanted.iter().filter(|other| header_key(other) == header_key(name)).count() == 1 => {
                table.find(&[name])
            }
            exact => Ok(exact),
        };
        let probabilities = wanted.iter().map(of_class).collect::<Result<Vec<_>>>()?;
        // Beside a column of some other class, the one is not the complement of the other.
        let others = table.header.iter().filter(|name| name.to_lowercase().starts_with("p_")).count() > 1;
        let may_lack_one = !others && matches!(probabilities[..], [Some(_), _] | [_, Some(_)]);
        if let Some(class) = probabilities.iter().position(Option::is_none).filter(|_| !may_lack_one) {
            return Err(lacking(&wanted[class]).into());
        }
        let [method, seed, epoch, label] = ["method", "seed", "epoch", "label"].map(|name| table.find(&[name]));
        Ok(Self {
            names: Names::new(cohort.slides.iter().map(|slide| slide.id.as_str()).enumerate()),
            slide: require(&[SLIDE_HEADERS, &["case_id", "patient_id"]].concat())?,
            fold: require(&["fold"])?,
            method: method?,
            seed: seed?,
            epoch: epoch?,
            label: label?,
            probabilities,
            cohort,
            table,
        })
    }

    /// Every seed must have every fold, and every model exactly its fold's test slides.
    pub fn runs(&self, import: &Import, row_name: &str) -> Result<Vec<ImportedRun>> {
        let (mut models, mut problems) = (BTreeMap::<Model, HashMap<usize, Prediction>>::new(), Problems::default());
        for row in self.rows_of(import, row_name)? {
            let added = self.parse(row).and_then(|(model, slide, prediction)| {
                match *models.entry(model).or_default().entry(slide).or_insert_with(|| prediction.clone()) == prediction
                {
                    true => Ok(()),
                    false => Err(row
                        .problem(format!("slide `{}` has another prediction further up", self.cohort.slides[slide].id))
                        .hint("tell the models of a fold apart in a column `seed` or `epoch`")),
                }
            });
            problems.0.extend(added.err());
            // A fault of the whole file would be listed for each of its rows.
            if problems.0.len() == 5 {
                break;
            }
        }
        problems.or(())?;
        self.check_complete(&models)?;
        let mut runs = Vec::<ImportedRun>::new();
        for ((seed, fold, Reverse(epoch)), mut slides) in models {
            let epoch = (epoch, self.cohort.folds[fold].test.iter().filter_map(|slide| slides.remove(slide)).collect());
            match runs.last_mut().filter(|run| (run.seed, run.fold) == (seed, fold)) {
                Some(run) => run.epochs.push(epoch),
                None => runs.push(ImportedRun { seed, fold, epochs: vec![epoch] }),
            }
        }
        Ok(runs)
    }

    /// Of a file with several methods, those of the one that is asked for, or that is called as the row is.
    fn rows_of(&self, import: &Import, row_name: &str) -> Result<Vec<&Row>> {
        let method = |row: &'_ Row| self.method.map_or(String::new(), |column| text(&row.cells[column]).to_owned());
        let methods = Vec::from_iter(self.table.rows.iter().map(method).collect::<BTreeSet<_>>());
        let wanted = match (import, &methods[..]) {
            (_, []) => return Err(self.table.problem("has no rows").into()),
            (Import::Method { method, .. }, _) => &method.0,
            (_, [only]) => only,
            _ => row_name,
        };
        let found = milbench_core::spec::find_row(&methods, |name| name, wanted).map_err(|_| {
            let hint =
                format!("choose one, as in `predictions: {{file: …, method: …}}`; {}", suggest(wanted, &methods));
            self.table.problem(format!("has no `{wanted}` in a column `method`")).hint(hint)
        })?;
        Ok(self.table.rows.iter().filter(|row| method(row) == *found).collect())
    }

    fn parse(&self, row: &Row) -> std::result::Result<(Model, usize, Prediction), Problem> {
        let (Cohort { folds, slides, task, .. }, id) = (self.cohort, &row.cells[self.slide]);
        let fold: Option<usize> = self.whole_number(row, Some(self.fold))?;
        let fold = fold.filter(|&fold| fold < folds.len()).ok_or_else(|| {
            row.problem(format!("`{}` is none of the folds 0 to {}", row.cells[self.fold], folds.len() - 1))
                .hint(SAME_FOLDS)
        })?;
        let slide = match *self.names.find(id) {
            [slide] if folds[fold].test.binary_search(&slide).is_ok() => slide,
            [_] => return Err(row.problem(format!("`{id}` is no test slide of fold {fold}")).hint(SAME_FOLDS)),
            [] => {
                return Err(row
                    .problem(format!("the cohort has no {} `{id}`", self.cohort.bag_of.noun()))
                    .hint(SAME_FOLDS));
            }
            _ => {
                return Err(row
                    .problem(format!("`{id}` fits more than one slide"))
                    .hint("write it as splits.csv has it"));
            }
        };
        // Anything but a class's name may be the other program's own numbering.
        let label = self.label.map(|column| value_key(text(&row.cells[column])));
        let label = task.classes.iter().position(|class| Some(value_key(class)) == label);
        if let Some(label) = label.filter(|&label| label != slides[slide].label) {
            let [theirs, ours] = [label, slides[slide].label].map(|label| &task.classes[label]);
            let problem = row.problem(format!("`{id}` has the label `{theirs}`, but `{ours}` in the cohort"));
            return Err(problem.hint("both must use the same labels and the same names for the classes"));
        }
        let model =
            (self.whole_number(row, self.seed)?.unwrap_or(0), fold, Reverse(self.whole_number(row, self.epoch)?));
        Ok((model, slide, self.prediction(row)?))
    }

    fn whole_number<T: FromStr>(&self, row: &Row, column: Option<usize>) -> std::result::Result<Option<T>, Problem> {
        let Some(column) = column.filter(|&column| !is_blank(&row.cells[column])) else { return Ok(None) };
        let (cell, name) = (&row.cells[column], &self.table.header[column]);
        let number = without_zero_decimals(&cell.replace(',', ".")).parse();
        number.map(Some).map_err(|_| row.problem(format!("`{cell}` in `{name}` is no whole number from 0 up")))
    }

    fn prediction(&self, row: &Row) -> std::result::Result<Prediction, Problem> {
        let hint = "give each class's probability, from 0 to 1: the softmax of the logits";
        let read = |column: usize| {
            let (cell, name) = (&row.cells[column], &self.table.header[column]);
            // No probability has thousands, so a comma can only be a decimal one.
            let number = cell.replace(',', ".").parse().ok().filter(|p| (0.0..=1.0).contains(p));
            number.ok_or_else(|| row.problem(format!("`{cell}` in `{name}` is no probability")).hint(hint))
        };
        let given = self.probabilities.iter().map(|column| column.map(read).transpose());
        let given = given.collect::<std::result::Result<Vec<Option<f64>>, _>>()?;
        let sum: f64 = given.iter().flatten().sum();
        if !given.contains(&None) && (sum - 1.0).abs() > ROUNDING * given.len() as f64 {
            return Err(row.problem(format!("the probabilities sum to {sum:.3}")).hint(hint));
        }
        Ok(given.into_iter().map(|p| p.unwrap_or(1.0 - sum)).collect())
    }

    fn check_complete(&self, models: &BTreeMap<Model, HashMap<usize, Prediction>>) -> Result<()> {
        let Cohort { folds, slides, .. } = self.cohort;
        let refuse = |what: String| {
            let hint = format!("methods that are scored on different slides cannot be compared; {SAME_FOLDS}");
            self.table.problem(what).hint(hint)
        };
        let runs = BTreeSet::from_iter(models.keys().map(|&(seed, fold, _)| (seed, fold)));
        let name = |seed: u64, fold: usize| match self.seed {
            Some(_) => format!("fold {fold} of seed {seed}"),
            None => format!("fold {fold}"),
        };
        let seeds = BTreeSet::from_iter(runs.iter().map(|&(seed, _)| seed));
        let absent = seeds.iter().flat_map(|&seed| (0..folds.len()).map(move |fold| (seed, fold)));
        let absent = Vec::from_iter(absent.filter(|run| !runs.contains(run)).map(|(seed, fold)| name(seed, fold)));
        if !absent.is_empty() {
            let problem = refuse(format!("lacks {}", count(absent.len(), "run"))).listing(absent);
            let has_seed_per_fold = runs.len() == folds.len() && seeds.len() == folds.len();
            return Err(if has_seed_per_fold {
                problem.hint("with one run a fold, delete the column `seed`")
            } else {
                problem
            }
            .into());
        }
        if let Some((&(seed, fold, _), given)) =
            models.iter().find(|((_, fold, _), given)| given.len() < folds[*fold].test.len())
        {
            let missing = folds[fold].test.iter().filter(|slide| !given.contains_key(slide));
            let missing = Vec::from_iter(missing.map(|&slide| &slides[slide].id));
            Err(refuse(format!("{} lacks {}", name(seed, fold), count(missing.len(), "test slide"))).listing(missing))?;
        }
        Ok(())
    }
}
