//! Choosing a recipe from the specification and the files' columns.

use std::collections::{BTreeMap, HashMap, HashSet};

use arrow::datatypes::{DataType, Field};

use super::compute::{Holds, require};
use super::feature::Item;
use super::vector::MAX_WIDTH;
use super::{
    Conventions, Feature, Folds, Kind, Pool, Reads, Recipe, Response, Shrinks, Variable, composed,
};
use crate::error::{Count, Error, ErrorKind, Result, in_words};
use crate::event::{Event, Observer};
use crate::formula::{Expansion, Expr, Formula, Mention, Reference};
use crate::source::{ASIDE, Heading};
use crate::spec::ColumnSpec;
use crate::warning::WarningCode;

/// The distinct variables, each with the reference level that was asked for.
#[derive(Default)]
struct Variables {
    all: Vec<(Variable, Option<Reference>)>,
    places: HashMap<(String, bool), usize>,
}

impl Variables {
    fn add(&mut self, variable: Variable) -> usize {
        let key = (variable.value.to_string(), variable.kind == Kind::Numeric);
        *self.places.entry(key).or_insert_with(|| {
            self.all.push((variable, None));
            self.all.len() - 1
        })
    }
}

struct FeatureChooser<'a> {
    schema: &'a Heading,
    spec: &'a ColumnSpec,
    variables: Variables,
    /// The places of the variables that the formula names.
    mentioned: HashSet<usize>,
    categorical: HashSet<&'a String>,
    pools: BTreeMap<String, Pool>,
}

impl Recipe {
    /// Chooses the features and the response. `width_of` returns the length of a column's lists, if
    /// it has any that are not empty.
    pub fn choose(
        schema: &Heading,
        spec: &ColumnSpec,

        width_of: &dyn Fn(&str) -> Result<Option<usize>>,
        observer: Observer,
    ) -> Result<Self> {
        let formula = spec.formula.as_ref();
        let mut chooser = FeatureChooser {
            schema,
            spec,
            variables: Variables::default(),
            mentioned: HashSet::new(),
            categorical: spec.categorical.iter().collect(),
            pools: BTreeMap::new(),
        };
        if let Some(formula) = formula {
            for (name, at) in &formula.columns {
                schema.type_of(name).map_err(|error| formula.point_at(*at, error))?;
            }
        }
        let response = Response::new(spec.target.clone(), schema, spec)?;
        response.check(Reads::Everything, schema, &Conventions::default())?;
        for name in spec.named().chain(spec.folds.iter().flat_map(|it| &it.by)) {
            schema.type_of(name)?;
        }
        for name in &spec.clusters {
            let kinds = [Holds::Numbers, Holds::Text, Holds::Dates, Holds::Timestamps];
            require(&Expr::Column(name.clone()), &kinds, schema, || {
                "--cluster needs text, numbers or times".to_owned()
            })?;
        }
        for name in &spec.text {
            let need = || "--text needs strings".to_owned();
            require(&Expr::Column(name.clone()), &[Holds::Text], schema, need)?;
        }

        let by = spec.by.as_ref().map(|name| chooser.by(name, &response)).transpose()?;
        let others = match formula.is_none_or(Formula::has_others) {
            true => chooser.others(observer)?,
            false => Vec::new(),
        };
        let mut expansion = match formula {
            Some(formula) => chooser.expand(formula, &others)?,
            None => {
                let terms = others.iter().map(|&it| vec![it]).collect();
                Expansion { terms, shrunk: Vec::new(), absorbed: Vec::new(), intercept: true }
            }
        };
        // Absorbed effects hold a constant, whatever else is asked.
        expansion.intercept =
            (expansion.intercept && spec.intercept) || !expansion.absorbed.is_empty();
        // As in R, the target is not a feature of itself.
        expansion.terms.retain(|term| {
            term.len() > 1 || chooser.variables.all[term[0]].0.value != response.target
        });
        if expansion.terms.is_empty()
            && expansion.shrunk.is_empty()
            && !(formula.is_some() && expansion.intercept)
        {
            return Err(Error::data(format!(
                "there is nothing to fit: no column but the target {:?} is left to be a feature",
                response.target.name()
            )));
        }
        let is_by = |&&place: &&usize| {
            spec.by.is_some()
                && chooser.variables.all[place].0.value.as_column() == spec.by.as_ref()
        };
        if let Some(&place) = expansion.terms.iter().flatten().find(is_by) {
            return Err(Error::data("is the --by column, so it cannot be a feature")
                .in_column(&chooser.variables.all[place].0.value.name()));
        }
        let (mut features, pools) = (Vec::new(), std::mem::take(&mut chooser.pools));
        for feature in chooser.features(&expansion) {
            features.extend(spread(feature, schema, width_of)?);
        }
        let recipe =
            Self::new(features, expansion.intercept, response, Reads::Everything, spec.missing)
                .grouped(by)
                .clustered(spec.clusters.clone())
                .folded(spec.folds.as_ref().map(|it| Folds {
                    count: it.count,
                    seed: it.seed,
                    by: it.by.clone(),
                    values: Vec::new(),
                }));
        let conventions = Conventions { pools, ..recipe.conventions_for(schema) };
        Ok(recipe.under(&conventions))
    }
}

/// Returns whether a column is a feature when no others are asked for.
pub fn is_feature_by_default(field: &Field) -> bool {
    use Holds::{ListsOfNumbers, ListsOfText, Numbers, Text};
    !field.metadata().contains_key(ASIDE)
        && matches!(
            Holds::of_type(field.data_type()),
            Numbers | Text | ListsOfNumbers | ListsOfText
        )
}

/// Splits a list of numbers into a feature for each item, and returns any other feature as it is.
fn spread(
    feature: Feature,
    schema: &Heading,
    width_of: &dyn Fn(&str) -> Result<Option<usize>>,
) -> Result<Vec<Feature>> {
    if let Some(spline) =
        feature.variables.iter().find(|it| it.value.is_spline() && feature.is_product())
    {
        let problem = format!(
            "{} cannot be crossed as in {}; cross poly() or cut() instead, or give --by",
            spline.name, feature.name
        );
        return Err(Error::new(ErrorKind::Options, problem));
    }
    let is_many = |it: &&Variable| {
        it.kind.is_set() || Holds::of(&it.value, schema).is_ok_and(|it| it == Holds::ListsOfNumbers)
    };
    let Some(many) = feature.variables.iter().find(is_many) else { return Ok(vec![feature]) };
    let (name, refuse) =
        (&many.value.name(), |problem: String| Error::data(problem).in_column(&many.name));
    if feature.is_product() {
        return Err(refuse(format!(
            "is a text or a list, so it cannot be crossed as in {}",
            feature.name
        )));
    }
    let width = match schema.type_of(name)? {
        _ if many.kind.is_set() => return Ok(vec![feature]),
        &DataType::FixedSizeList(_, width) if width > 0 => Some(width as usize),
        _ => width_of(name)?,
    };
    let of =
        width.ok_or_else(|| refuse("has only null or empty lists; --exclude it".to_owned()))?;
    if of > MAX_WIDTH {
        let problem =
            format!("has lists of more than {} values; --exclude it", Count(MAX_WIDTH as u64));
        return Err(Error::new(ErrorKind::Limit, problem).in_column(name));
    }
    let item = |index| Variable {
        name: format!("{name}[{index}]"),
        item: Some(Item { index, of }),
        ..many.clone()
    };
    Ok((0..of).map(|index| Feature::new(vec![item(index)], Vec::new())).collect())
}

impl FeatureChooser<'_> {
    /// Returns the variables for the columns that are features unless a formula says otherwise.
    fn others(&mut self, observer: Observer) -> Result<Vec<usize>> {
        let spec = self.spec;
        let named: HashSet<&String> = spec.named().collect();
        let mut passed: HashSet<&String> = spec.exclude.iter().chain(spec.with_roles()).collect();
        // A column that is shrunk by name is not one of the others as well.
        let groups = spec.formula.iter().flat_map(|it| &it.mentions).filter(|it| it.is_group);
        passed.extend(
            groups
                .filter(|it| matches!(it.value, Expr::Column(_)))
                .flat_map(|it| it.value.columns()),
        );
        let candidates: Vec<&String> = match &spec.features {
            Some(features) => features.iter().collect(),
            None => self.schema.fields.iter().map(|field| field.name()).collect(),
        };

        // A struct stands for its fields.
        let is_struct = |name: &str| matches!(self.schema.type_of(name), Ok(DataType::Struct(_)));
        let fields_of = |name: &String| {
            let prefix = format!("{name}.");
            let all = self.schema.fields.iter().map(|field| field.name());
            is_struct(name)
                .then(|| all.filter(move |it| it.starts_with(&prefix)))
                .into_iter()
                .flatten()
        };
        passed.extend(spec.exclude.iter().flat_map(fields_of));
        let candidates =
            candidates.into_iter().flat_map(|name| [name].into_iter().chain(fields_of(name)));
        let candidates =
            Vec::from_iter(candidates.filter(|name| !is_struct(name) && passed.insert(name)));

        let mut others = Vec::new();
        for name in candidates {
            let field = &self.schema.fields[self.schema.find(name)?];
            let data_type = field.data_type();
            let leaving = |reason: &str| format!("leaving out column {name:?}: {reason}");
            match self.kind_of(name)? {
                _ if let Some(reason) =
                    field.metadata().get(ASIDE).filter(|_| !named.contains(name)) =>
                {
                    observer(Event::Note(leaving(reason)));
                }
                Some(kind) => others.push(self.variables.add(Variable::column(name, kind))),
                None if named.contains(name) => return Err(self.unusable(name)),
                None if data_type.is_null() => {
                    observer(
                        WarningCode::EmptyColumn
                            .says(leaving("it has no values and no type in any file"))
                            .about([name])
                            .into(),
                    );
                }
                None => observer(Event::Note(leaving(&format!(
                    "it holds {}, which cannot be a feature",
                    in_words(data_type)
                )))),
            }
        }
        Ok(others)
    }

    /// Returns the variable whose values are the groups.
    fn by(&self, name: &String, response: &Response) -> Result<Variable> {
        let kind = self.kind_as(name, true)?.filter(|it| !it.is_set()).ok_or_else(|| {
            let holds = self.schema.type_of(name).map(in_words).unwrap_or_default();
            Error::data(format!("holds {holds}, but --by needs text or numbers")).in_column(name)
        })?;
        match response.target.columns().contains(&name) {
            true => {
                Err(Error::data("is the target, so it cannot be the --by column").in_column(name))
            }
            false => Ok(Variable::column(name, kind)),
        }
    }

    fn kind_of(&self, name: &String) -> Result<Option<Kind>> {
        self.kind_as(name, self.categorical.contains(name))
    }

    /// Returns the kind of a column. A list of numbers is numeric, unless it is wanted `as_levels`.
    fn kind_as(&self, name: &String, as_levels: bool) -> Result<Option<Kind>> {
        let kind = Kind::of(self.schema.type_of(name)?);
        Ok(match Holds::of(&Expr::Column(name.clone()), self.schema)? {
            Holds::Text if self.spec.text.contains(name) => Some(Kind::Words),
            Holds::ListsOfText => Some(Kind::TextTags),
            Holds::ListsOfNumbers => Some(if as_levels { Kind::NumberTags } else { Kind::Numeric }),
            _ if as_levels => kind.map(Kind::as_levels),
            _ => kind,
        })
    }

    fn unusable(&self, name: &str) -> Error {
        let column = Expr::Column(name.to_owned());
        let advice = match Holds::of(&column, self.schema) {
            Ok(Holds::Dates | Holds::Timestamps) => {
                format!("; a --formula can use month({column}) and the like")
            }
            _ => String::new(),
        };
        self.schema.type_of(name).map_or_else(
            |error| error,
            |data_type| {
                Error::data(format!(
                    "holds {}, which cannot be a feature{advice}",
                    in_words(data_type)
                ))
                .in_column(name)
            },
        )
    }

    fn expand(&mut self, formula: &Formula, others: &[usize]) -> Result<Expansion> {
        let mut mentioned = Vec::new();
        let mut refusals = HashMap::new();
        for mention in &formula.mentions {
            let variable =
                self.variable(mention).map_err(|error| formula.point_at(mention.at, error));
            let stand_in = || Variable::column(&mention.value.name(), Kind::Numeric);
            let place =
                self.variables.add(variable.as_ref().map_or_else(|_| stand_in(), Variable::clone));
            refusals.extend(variable.err().map(|error| (place, error)));
            self.take_options(mention, place)
                .map_err(|problem| formula.point_at(mention.at, Error::data(problem)))?;
            mentioned.push(place);
        }
        // Only variables that remain are refused, so a column of any type can be taken away, as in
        // `. - time`.
        let expansion = formula.expand(&mentioned, others)?;
        self.mentioned.extend(mentioned);
        expansion
            .terms
            .iter()
            .chain(&expansion.shrunk)
            .chain(&expansion.absorbed)
            .flatten()
            .find_map(|place| refusals.remove(place))
            .map_or(Ok(expansion), Err)
    }

    /// Gives the variable at `place` what a mention asks for, which must agree with any other.
    fn take_options(
        &mut self,
        mention: &Mention,
        place: usize,
    ) -> std::result::Result<(), &'static str> {
        let asked = match &mention.reference {
            Some(Reference::Chosen(level)) => Some(Reference::Chosen(composed(level).into_owned())),
            other => other.clone(),
        };
        if asked.is_some_and(|it| {
            self.variables.all[place].1.replace(it.clone()).is_some_and(|earlier| earlier != it)
        }) {
            return Err("a variable can have only one ref");
        }
        if let Some(min_rows) = mention.min_rows {
            let pool = self
                .pools
                .entry(mention.value.to_string())
                .or_insert(Pool { min_rows, kept: Default::default() });
            if pool.min_rows != min_rows || self.variables.all[place].0.kind.is_set() {
                return Err("a variable can have only one min_rows, and words or tags none");
            }
        }
        let is_twin = |(it, _): &(Variable, _)| {
            it.value.is_spline() && it.name == mention.value.name() && it.value != mention.value
        };
        match mention.value.is_basis() {
            true if mention.as_levels => Err("s() and poly() are curves, and have no levels"),
            true if self.variables.all.iter().any(is_twin) => {
                Err("a variable can have only one s()")
            }
            _ => Ok(()),
        }
    }

    fn variable(&self, Mention { value, as_levels, is_group, .. }: &Mention) -> Result<Variable> {
        let is_absorbed =
            *is_group && self.spec.formula.as_ref().is_some_and(Formula::has_absorbed);
        let kind = match value {
            Expr::Column(_)
                if is_absorbed
                    && matches!(
                        Holds::of(value, self.schema)?,
                        Holds::Dates | Holds::Timestamps
                    ) =>
            {
                Kind::TextLevels
            }
            Expr::Column(name) => {
                let as_levels = *as_levels || self.categorical.contains(name);
                self.kind_as(name, as_levels)?.ok_or_else(|| self.unusable(name))?
            }
            _ => match Holds::of(value, self.schema)? {
                Holds::Text => Kind::TextLevels,
                _ if matches!(value, Expr::Time { .. } | Expr::Cut(..)) => Kind::NumberLevels,
                _ => Kind::Numeric,
            },
        };
        let kind = if *as_levels { kind.as_levels() } else { kind };
        Ok(Variable { name: value.name(), value: value.clone(), kind, item: None })
    }

    /// Returns a feature for each term. A variable has a reference level in a term if the rest of
    /// that term is in the model too.
    fn features(
        mut self,
        Expansion { terms, shrunk, absorbed, intercept }: &Expansion,
    ) -> Vec<Feature> {
        let all = &mut self.variables.all;
        let is_numeric = |(variable, _): &(Variable, _)| variable.kind == Kind::Numeric;
        let numeric = terms
            .iter()
            .chain(shrunk)
            .flatten()
            .map(|&place| &all[place])
            .filter(|it| is_numeric(it));
        let taken: HashSet<String> = numeric.map(|(variable, _)| variable.name.clone()).collect();
        for (variable, _) in
            all.iter_mut().filter(|it| !is_numeric(it) && taken.contains(&it.0.name))
        {
            variable.name = format!("C({})", variable.name);
        }

        let without = |term: &[usize], left_out: usize| {
            let mut rest: Vec<usize> = term.iter().copied().filter(|&it| it != left_out).collect();
            rest.sort_unstable();
            rest
        };
        let mut covered: HashSet<Vec<usize>> =
            terms.iter().map(|term| without(term, usize::MAX)).collect();
        covered.extend(intercept.then(Vec::new));
        let variables =
            |term: &[usize]| Vec::from_iter(term.iter().map(|&place| all[place].0.clone()));
        let is_boolean =
            |name: &str| self.schema.type_of(name).is_ok_and(|it| *it == DataType::Boolean);
        let is_logical = |place: usize| {
            self.spec.formula.is_some()
                && is_numeric(&all[place])
                && all[place].0.value.is_logical(&is_boolean)
        };
        let has_lone_factor = terms
            .iter()
            .any(|it| it.len() == 1 && !is_numeric(&all[it[0]]) && !all[it[0]].0.kind.is_set());
        let feature = |term: &Vec<usize>| {
            let (mut own, mut references) = (variables(term), Vec::new());
            for (variable, &place) in own.iter_mut().zip(term) {
                // With no intercept, the first lone factor keeps every level and stands in for it.
                let may_stand_in = term.len() == 1
                    && !variable.kind.is_set()
                    && if is_logical(place) { !has_lone_factor } else { !is_numeric(&all[place]) };
                let keeps_all = (may_stand_in && covered.insert(Vec::new()))
                    || (term.len() > 1 && !covered.contains(&without(term, place)));
                // A boolean is a factor. With false as its reference, that is the same as the number.
                if keeps_all && is_logical(place) {
                    variable.kind = Kind::NumberLevels;
                }
                references.extend(match &all[place].1 {
                    _ if variable.kind == Kind::Numeric => None,
                    _ if keeps_all || variable.kind.is_set() => Some(Reference::None),
                    Some(asked) => Some(asked.clone()),
                    None => Some(Reference::First),
                });
            }
            let is_named =
                |place: &usize| is_numeric(&all[*place]) || self.mentioned.contains(place);
            let shrinks = match self.spec.fits_as_written && term.iter().all(is_named) {
                true => Shrinks::Never,
                false => Shrinks::PastLimit,
            };
            Feature { shrinks, ..Feature::new(own, references) }
        };
        let hashed = shrunk
            .iter()
            .map(|it| (it, Shrinks::Always))
            .chain(absorbed.iter().map(|it| (it, Shrinks::Absorbed)));
        let hashed = hashed.map(|(term, shrinks)| Feature {
            shrinks,
            ..Feature::new(variables(term), Vec::new())
        });
        terms.iter().map(feature).chain(hashed).collect()
    }
}
