//! `--update`: the model that a run learns on top of, and which files are new to it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::ControlFlow::Continue;
use std::path::{Path, PathBuf};

use arrow::datatypes::{DataType, TimeUnit};
use twox_hash::XxHash3_64;

use super::follow::{Followed, Learnt, learnt_by, mark_of};
use crate::encode::{Conventions, Kind, Naming, Reads, Recipe, Shrinks, Variable};
use crate::error::{Count, Error, ErrorKind, Result, counted, listed};
use crate::event::{Event, Observer};
use crate::exec::{Chunk, Data, Product, Threads};
use crate::filter::{Conditions, FilterOutcome, Filters};
use crate::store::Store;
use crate::warning::WarningCode;

use crate::formula::Expr;
use crate::linalg::Gram;
use crate::model::{Effect, Fitted, LearntFile, LearntInputs, Model, Posterior, Scorer};
use crate::source::{Cursor, Fingerprint, Found, Heading, Identity, Wants};
use crate::spec::ColumnSpec;
use crate::spec::{Missing, TrainSpec};

const FLAGS: [&str; 2] = ["--where", "--validate-where"];
pub const START_AGAIN: &str =
    "; to start again, move that model away and give --update all the files";

pub struct Earlier<'a> {
    path: &'a Path,
    pub model: Model,
}

fn hashes(Conditions { keep, validate }: &Conditions) -> [u64; 2] {
    [keep, validate].map(|text| text.as_ref().map_or(0, |it| XxHash3_64::oneshot(it.as_bytes())))
}

/// Returns a hash of a file's rows, which include the values of its partition folders.
pub fn mark(found: &Found, fingerprint: &Fingerprint) -> u64 {
    XxHash3_64::oneshot_with_seed(fingerprint.long_mark(), found.partition().as_bytes())
}

/// Returns a hash of a file's own name and its partition folders.
fn name_mark(found: &Found) -> u64 {
    XxHash3_64::oneshot(
        (found.partition() + found.name.rsplit('/').next().unwrap_or_default()).as_bytes(),
    )
}

impl<'a> Earlier<'a> {
    /// Loads the model that `--update` names, if there is one yet. `existing` is the one at `--model`.
    pub fn load(
        (spec, store): (&'a TrainSpec, &Store),
        existing: Option<&Model>,
        observer: Observer,
    ) -> Result<Option<Self>> {
        let Some(path) = spec.update.as_ref().map(|it| it.model.as_path()) else { return Ok(None) };
        if !store.at(path).exists()? {
            observer(Event::Note(format!(
                "starting cold, as {} does not exist yet",
                path.display()
            )));
            return Ok(None);
        }
        let is_existing = |_: &&Model| spec.outputs.model.as_deref() == Some(path);
        let this = Self {
            path,
            model: existing
                .filter(is_existing)
                .cloned()
                .map_or_else(|| super::load(&store.at(path), spec), Ok)?,
        };
        match &this.model.0.posterior {
            None => Err(this.refuse("it was not trained with --update, so it lacks what an update needs")),
            Some(it) if it.coding != spec.fit.objective.coding() => {
                Err(this.refuse("an update can change the strength of --l1 or --l2, but not whether there is a penalty"))
            }
            Some(_) => Ok(Some(this)),
        }
    }

    fn refuse(&self, problem: &str) -> Error {
        Error::new(ErrorKind::Model, format!("{problem}{START_AGAIN}")).in_file(self.path)
    }

    pub fn posterior(&self) -> &Posterior {
        self.model.0.posterior.as_ref().expect("`load` has checked for it")
    }

    /// Returns a text that changes whenever the model has learnt something else.
    pub fn identity(&self) -> String {
        let Posterior { inputs: LearntInputs { files, .. }, past, .. } = self.posterior();
        let words = files.iter().map(|it| it.mark).chain(past.coef.iter().map(|it| it.to_bits()));
        let hash = XxHash3_64::oneshot(Vec::from_iter(words.map(u64::to_le_bytes)).as_flattened());
        format!("a model of {} ({hash:016x})", counted(files.len() as u64, "file"))
    }

    /// Returns whether a training file, known by this `mark`, is among those that have been `learnt`. One
    /// that was learnt in part, under other filters, is refused.
    pub fn has_learnt(
        &self,
        (file, mark): (&Found, u64),
        learnt: &Learnt,
        conditions: &Conditions,
    ) -> Result<bool> {
        let Some(cut_by) = learnt.get(&mark).filter(|_| !file.validates) else { return Ok(false) };
        let Some(at) = (0..2).find(|&at| cut_by[at] != 0 && cut_by[at] != hashes(conditions)[at])
        else {
            return Ok(true);
        };
        let problem = format!(
            "{} has learnt some of this file's rows under another {}, and can't tell them from \
         the rest; keep that filter as it was, or leave the file out of the inputs",
            self.path.display(),
            FLAGS[at],
        );
        Err(Error::data(problem).in_file(&file.path))
    }

    /// Refuses a new training file that begins with the whole of one that has been `learnt`.
    pub fn refuse_appended(
        &self,
        file: &Found,
        identity: &Identity,
        learnt: &Learnt,
    ) -> Result<()> {
        let (texts, name) = (&self.posterior().inputs.texts, name_mark(file));
        let shorter = texts.partition_point(|it| it.0 < name)
            ..texts.partition_point(|it| *it < (name, identity.fingerprint.stamp.bytes));
        for &(_, bytes) in texts[shorter].iter().filter(|_| !file.validates) {
            if learnt.contains_key(&mark(file, &Fingerprint::when_shorter(file, bytes)?)) {
                let problem = format!(
                    "{} has learnt the first {} of this file, and would count those rows twice; put the new rows in a file of their own",
                    self.path.display(),
                    counted(bytes, "byte"),
                );
                return Err(Error::data(problem).in_file(&file.path));
            }
        }
        Ok(())
    }

    pub fn note_passed_over(&self, passed: &[PathBuf], observer: Observer) {
        if !passed.is_empty() {
            observer(Event::Note(format!(
                "passing over {} that {} has already learnt: {}",
                counted(passed.len() as u64, "file"),
                self.path.display(),
                listed(passed),
            )));
        }
    }

    fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.model.0.features.iter().flat_map(|it| &it.variables)
    }

    /// Returns how the model reads its columns.
    pub fn wants(&self) -> Wants {
        Scorer::new(&self.model.0, Reads::Everything).wants(&Filters::default(), &[])
    }

    /// Returns `heading` with the model's type for each column that has no values, or has its levels stored in another way.
    pub fn complete(&self, heading: &Heading) -> Heading {
        let lone = self
            .variables()
            .filter(|it| {
                (it.item.is_none() || it.value.is_basis())
                    && (it.kind != Kind::TextLevels || it.value.as_column().is_some())
            })
            .filter_map(|it| {
                Some((*it.value.columns().first().filter(|_| it.value.columns().len() == 1)?, it))
            });
        let variables = HashMap::<_, _>::from_iter(Vec::from_iter(lone).into_iter().rev());
        let conventions = self.model.0.conventions.clone().unwrap_or_default();
        let completed = heading.fields.iter().map(|field| {
            let (name, own) = (field.name(), field.data_type());
            let is_level = own.is_numeric()
                || own.is_string()
                || matches!(own, DataType::Boolean | DataType::Dictionary(..));
            let is_lone_level =
                |it: &Variable| it.kind != Kind::Numeric && it.value.as_column().is_some();
            let data_type = match variables
                .get(name)
                .filter(|it| own.is_null() || (is_level && is_lone_level(it)))
                .map(|it| it.kind)
            {
                _ if own.is_null() && conventions.zones.contains_key(name) => {
                    DataType::Timestamp(TimeUnit::Microsecond, None)
                }
                Some(Kind::TextLevels | Kind::Words) => DataType::Utf8,
                Some(Kind::NumberLevels)
                    if !own.is_null() && Kind::of(own) != Some(Kind::TextLevels) =>
                {
                    return field.clone();
                }
                Some(Kind::Numeric | Kind::NumberLevels)
                    if conventions.levels.get(name) == Some(&Naming::Booleans) =>
                {
                    DataType::Boolean
                }
                Some(Kind::Numeric | Kind::NumberLevels) => DataType::Float64,
                Some(Kind::TextTags) => DataType::new_list(DataType::Utf8, true),
                Some(Kind::NumberTags) => DataType::new_list(DataType::Int64, true),
                None => return field.clone(),
            };
            field.as_ref().clone().with_data_type(data_type).into()
        });
        completed.collect()
    }

    /// Refuses a run that is plainly for another model. It needs no files, and so serves when none is new.
    pub fn check_response(&self, columns: &ColumnSpec) -> Result<()> {
        let was = &self.model.0.response;
        let read = |target: &Expr, offset: &Option<String>, exposure: &Option<String>| {
            Vec::from_iter(
                target
                    .columns()
                    .into_iter()
                    .chain(offset)
                    .chain(exposure)
                    .map(|it| it.to_lowercase()),
            )
        };
        match was.loss == columns.loss
            && read(&was.target, &was.offset, &was.exposure)
                == read(&columns.target, &columns.offset, &columns.exposure)
        {
            true => Ok(()),
            false => Err(self.refuse(&format!(
                "it is {}, and this run has another target, family or offset",
                was.describe()
            ))),
        }
    }

    /// Returns `recipe` with the model's features, or refuses one that is for another model. If the
    /// features `are_implied`, a new column is left out.
    pub fn reconcile(
        &self,
        recipe: Recipe,
        are_implied: bool,
        observer: Observer,
    ) -> Result<Recipe> {
        let Fitted { response: was, features, intercept, missing, .. } = &self.model.0;
        let now = &recipe.response;
        if was.loss != now.loss || !was.predicts_same_quantity(now) {
            return Err(self.refuse(&format!(
                "it is {}, and this run is for {}",
                was.describe(),
                now.describe()
            )));
        }
        let least_rows = |it: Option<&Conventions>| {
            Vec::from_iter(
                it.iter().flat_map(|it| &it.pools).map(|(text, it)| (text.clone(), it.min_rows)),
            )
        };
        let drops = |missing: Missing| missing == Missing::Drop;
        for (flag, differs) in [
            ("--offset", was.offset != now.offset),
            ("--exposure", was.exposure != now.exposure),
            ("choice of an intercept", intercept.is_some() != recipe.intercept),
            ("--missing", drops(*missing) != drops(recipe.missing)),
            (
                "min_rows",
                least_rows(self.model.0.conventions.as_ref())
                    != least_rows(Some(&recipe.conventions)),
            ),
        ] {
            if differs {
                return Err(self.refuse(&format!("it was trained with another {flag}")));
            }
        }
        let mut others =
            BTreeMap::from_iter(recipe.features.into_iter().map(|it| (it.name.clone(), it)));
        let mut kept = Vec::new();
        for fitted in features {
            let is_shrunk = matches!(fitted.effect, Effect::Hashed { .. });
            let problem = match others.remove(&fitted.name) {
                None => "which this run lacks",
                Some(own) if own.variables != fitted.variables => "which is now of another type",
                Some(own) if is_shrunk && own.shrinks == Shrinks::Never => {
                    "which it shrank and this run would not"
                }
                Some(own) => {
                    kept.push(own);
                    continue;
                }
            };
            return Err(self.refuse(&format!("it has the feature {:?}, {problem}", fitted.name)));
        }
        if !others.is_empty() {
            let problem = format!("was trained without {}", listed(others.keys()));
            if !are_implied {
                return Err(self.refuse(&format!("it {problem}")));
            }
            observer(
                WarningCode::NewColumn
                    .says(format!("leaving out new columns, as {} {problem}", self.path.display()))
                    .about(others.keys())
                    .into(),
            );
        }
        let conventions = self.model.0.conventions.as_ref().unwrap_or(&recipe.conventions);
        Ok(Recipe::new(kept, recipe.intercept, recipe.response, Reads::Everything, recipe.missing)
            .under(conventions))
    }
}

/// Refuses more numeric columns than a Gram matrix keeps all the products of.
pub fn check_width(recipe: &Recipe) -> Result<()> {
    let dense = 1 + recipe.numeric_features();
    if dense <= Gram::most_full(dense) {
        return Ok(());
    }
    let problem =
        format!("--update does not take as many as {} numeric columns", Count(dense as u64 - 1));
    Err(Error::new(ErrorKind::Limit, problem))
}

/// Returns whether the filters leave any row to train on. It reads until it finds one.
pub fn has_rows(data: &Data) -> Result<bool> {
    let (mut cursor, mut is_found) = (Cursor::alone(&data.catalog), false);
    for chunk in &data.training {
        if chunk.outcome == FilterOutcome::KEPT && chunk.len() > 0 && data.tables.is_empty() {
            return Ok(true);
        }
        cursor.read(&data.catalog, chunk.rows.clone(), |piece| {
            is_found |= (0..piece.rows).any(|row| !piece.validates(row));
            Ok(())
        })?;
        if is_found {
            break;
        }
    }
    Ok(is_found)
}

/// Each file that a chunk has rows of, by its first row, and what the filters made of them.
struct FileOutcomes(Vec<(u64, FilterOutcome)>);

impl Product for FileOutcomes {
    fn bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }
}

/// Returns the files that the run and `earlier` have learnt from, and how far they have followed each table. Where folders and
/// statistics can't say what the filters leave of a file, its rows are read to find out.
pub fn learnt_inputs(
    threads: &Threads,
    earlier: Option<&Earlier>,
    followed: &[Followed],
) -> Result<LearntInputs> {
    let (data, mut outcomes) = (threads.data, BTreeMap::<u64, FilterOutcome>::new());
    let mut note = |file: u64, found| {
        outcomes.entry(file).and_modify(|it| *it = *it | found).or_insert(found);
    };
    let is_mixed = |it: FilterOutcome| it.has(FilterOutcome::KEPT) && it != FilterOutcome::KEPT;
    let files =
        || data.catalog.files.iter().zip(&data.identities).filter(|it| !it.0.rows.is_empty());
    for (file, _) in files() {
        file.partitions().filter(|it| !is_mixed(it.1)).for_each(|it| note(file.rows.start, it.1));
    }
    let read = |chunk: &Chunk, cursor: &mut Cursor| {
        let mut found = Vec::new();
        cursor.read(&data.catalog, chunk.rows.clone(), |piece| {
            let validating = (0..piece.rows).filter(|&row| piece.validates(row)).count();
            let counts = [
                (piece.rows - validating, FilterOutcome::KEPT),
                (validating, FilterOutcome::VALIDATES),
                (piece.dropped, FilterOutcome::DROPPED),
            ];
            found.extend(
                counts.iter().filter(|it| it.0 > 0).map(|it| (piece.file.rows.start, it.1)),
            );
            Ok(())
        })?;
        Ok(FileOutcomes(found))
    };
    let mixed = Vec::from_iter(data.training.iter().filter(|it| is_mixed(it.outcome)).cloned());
    threads.run(&mixed, 1024, read, |_, FileOutcomes(found)| {
        found.into_iter().for_each(|(file, outcome)| note(file, outcome));
        Ok(Continue(()))
    })?;
    let [keep, validate] = hashes(&data.conditions);
    let posterior = earlier.map(Earlier::posterior);
    let (mut learnt, mut dropped) = (learnt_by(posterior), HashSet::new());
    let mut has_loose_files = posterior.is_some_and(|it| it.inputs.has_loose_files);
    let mut texts = BTreeSet::from_iter(posterior.iter().flat_map(|it| &it.inputs.texts).copied());
    for (file, identity) in data.catalog.files.iter().zip(&data.identities) {
        let outcome = outcomes
            .get(&file.rows.start)
            .filter(|_| !file.rows.is_empty())
            .unwrap_or(&FilterOutcome::DROPPED);
        let mark =
            mark_of(file.found()).unwrap_or_else(|| mark(file.found(), &identity.fingerprint));
        let cut_by = [(keep, FilterOutcome::DROPPED), (validate, FilterOutcome::VALIDATES)];
        if outcome.has(FilterOutcome::KEPT) {
            learnt.insert(mark, cut_by.map(|(hash, by)| if outcome.has(by) { hash } else { 0 }));
            texts.extend(file.is_text().then(|| (name_mark(file.found()), file.stamp().bytes)));
            has_loose_files |= file.found().member.is_none();
            let with_deletes = file.found().member.iter().filter(|it| it.has_deletes());
            learnt.extend(with_deletes.map(|it| (it.mark_with_deletes(), [0; 2])));
        } else if !outcome.has(FilterOutcome::VALIDATES) {
            dropped.insert(mark);
        }
    }
    let mut tables = BTreeMap::from_iter(
        posterior.iter().flat_map(|it| &it.inputs.tables).map(|it| (it.id, *it)),
    );
    for table in followed {
        let closed = table.close(&mut learnt, &dropped, keep)?;
        tables.insert(closed.id, closed);
    }
    let files = learnt.into_iter().map(|(mark, cut_by)| LearntFile { mark, cut_by });
    Ok(LearntInputs {
        files: files.collect(),
        tables: tables.into_values().collect(),
        texts: texts.into_iter().collect(),
        has_loose_files,
    })
}
