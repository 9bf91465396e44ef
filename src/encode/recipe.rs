//! Which columns a job reads, and how they are encoded as features and a response.

use std::collections::HashMap;

use crate::source::{Catalog, Heading, Load, Piece};
use arrow::array::ArrayRef;

use super::compute::{Columns, Holds, require};
use super::factor::Factor;
use super::numeric::Numeric;
use super::sets::{Hasher, Sets};
use super::vector::Vectors;
use super::{Column, Conventions, Encoded, Feature, Folds, Kind, Reads, Response, Variable};
use crate::error::Result;
use crate::formula::Expr;
use crate::spec::Missing;

/// In sizing a batch, a text or a list of tags counts as this many values.
const SET_WIDTH: usize = 200;

/// Names of up to this many bytes a row are within what is allowed for any column of levels.
const USUAL_NAME_BYTES: u64 = 32;

/// The memory that some rows' text takes once encoded, as sets of words or tags, and as long names of levels.
pub struct TextBytes {
    pub sets: u64,
    pub names: u64,
}

impl TextBytes {
    pub fn all(&self) -> u64 {
        self.sets + self.names
    }

    /// Returns the memory of a batch while it is encoded and bound, which makes copies.
    pub fn at_work(&self) -> u64 {
        2 * self.sets + 3 * self.names
    }
}

#[derive(Clone, Debug)]
pub struct Recipe {
    pub features: Vec<Feature>,
    pub intercept: bool,
    pub response: Response,
    pub missing: Missing,
    pub conventions: Conventions,
    /// The column whose values are the groups, if there is a fit for each.
    pub by: Option<Variable>,
    /// How the rows are dealt into folds, if a penalty is to be chosen.
    pub folds: Option<Folds>,
    /// The columns whose values are the clusters.
    pub clusters: Vec<String>,
    pub(super) reads: Reads,
    /// The columns to decode: the features', then the response's.
    pub columns: Vec<String>,
    places: HashMap<String, usize>,
}

impl Recipe {
    pub fn new(
        features: Vec<Feature>,
        intercept: bool,
        response: Response,
        reads: Reads,
        missing: Missing,
    ) -> Self {
        let variables = features.iter().flat_map(|feature| &feature.variables);
        let (mut columns, mut places) = (Vec::new(), HashMap::new());
        for name in variables.flat_map(|it| it.value.columns()).chain(response.columns(reads)) {
            places.entry(name.clone()).or_insert_with(|| {
                columns.push(name.clone());
                columns.len() - 1
            });
        }
        Self {
            features,
            intercept,
            response,
            missing,
            conventions: Conventions::default(),
            by: None,
            folds: None,
            clusters: Vec::new(),
            reads,
            columns,
            places,
        }
    }

    /// Returns the same recipe, which reads its columns by these conventions.
    pub fn under(self, conventions: &Conventions) -> Self {
        Self { conventions: conventions.clone(), ..self }
    }

    /// Returns the same recipe, which also reads each row's group.
    pub fn grouped(mut self, by: Option<Variable>) -> Self {
        by.iter().flat_map(|it| it.value.columns()).for_each(|it| self.add_column(it));
        Self { by, ..self }
    }

    /// Returns the same recipe, which also gives each row its fold.
    pub fn folded(mut self, folds: Option<Folds>) -> Self {
        folds.iter().flat_map(|it| &it.by).for_each(|it| self.add_column(it));
        Self { folds, ..self }
    }

    /// Returns the same recipe, which also gives each row its clusters.
    pub fn clustered(mut self, clusters: Vec<String>) -> Self {
        clusters.iter().for_each(|it| self.add_column(it));
        Self { clusters, ..self }
    }

    /// Returns the same recipe with other features.
    pub fn with_features(&self, features: Vec<Feature>) -> Self {
        Self::new(features, self.intercept, self.response.clone(), self.reads, self.missing)
            .under(&self.conventions)
            .grouped(self.by.clone())
            .folded(self.folds.clone())
            .clustered(self.clusters.clone())
    }

    fn add_column(&mut self, name: &str) {
        self.places.entry(name.to_owned()).or_insert_with(|| {
            self.columns.push(name.to_owned());
            self.columns.len() - 1
        });
    }

    /// Returns the number of values in a row, decoded or encoded, whichever is larger.
    pub fn width(&self) -> usize {
        self.columns.len().max(self.features.len()) + SET_WIDTH * self.set_columns().count()
    }

    /// Returns the indices in `columns` of the columns of words or tags.
    fn set_columns(&self) -> impl Iterator<Item = usize> {
        let sets = self.features.iter().filter(|feature| feature.is_set());
        sets.map(|feature| self.places[feature.variables[0].value.columns()[0]])
    }

    /// Returns the index in `columns` of each variable of levels that are text, and whether it is in a product.
    fn named_columns(&self) -> impl Iterator<Item = (usize, bool)> {
        self.features.iter().flat_map(move |feature| {
            let text = feature.variables.iter().filter(|it| it.kind == Kind::TextLevels);
            text.filter_map(move |it| {
                Some((self.places[it.value.as_column()?], feature.is_product()))
            })
        })
    }

    /// Returns an upper estimate of the encoded text of a batch or a chunk, which has up to this many `rows`. An encoded word takes 8
    /// bytes, and a word with its space is seldom under 3 bytes of text.
    pub fn text_bytes(&self, catalog: &Catalog, of: fn(&Load) -> u64, rows: u64) -> TextBytes {
        let loads = &catalog.sizes().loads;
        TextBytes {
            sets: self.set_columns().map(|at| 3 * of(&loads[at]) + 16 * rows).sum(),
            names: self
                .named_columns()
                .map(|(at, _)| of(&loads[at]).saturating_sub(USUAL_NAME_BYTES * rows))
                .sum(),
        }
    }

    /// Tells the catalog of the columns whose text is encoded for each row, even if a dictionary has it only once.
    pub fn tell_of_copies(&self, catalog: &mut Catalog) {
        let crossed = self.named_columns().filter(|it| it.1).map(|it| it.0);
        self.set_columns().chain(crossed).for_each(|at| catalog.spell_out(at));
    }

    /// Returns the place in `columns` of the rows' weights, if they are read.
    pub(super) fn weight_place(&self) -> Option<usize> {
        self.places
            .get(self.response.weight.as_ref().filter(|_| self.reads == Reads::Everything)?)
            .copied()
    }

    /// Returns the same recipe for rows that have no weights.
    pub fn unweighted(&self) -> Self {
        let response = Response { weight: None, ..self.response.clone() };
        Self::new(self.features.clone(), self.intercept, response, self.reads, self.missing)
            .under(&self.conventions)
            .grouped(self.by.clone())
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.places.contains_key(name)
    }

    pub fn numeric_features(&self) -> usize {
        self.features.iter().filter(|feature| feature.is_numeric()).count()
    }

    /// Returns the most memory that a row takes once encoded.
    pub fn row_bytes(&self) -> u64 {
        let bytes =
            |it: &Feature| 8 * u64::from(!it.is_partition()) + 4 * u64::from(!it.is_numeric());
        let outcomes = self.response.columns(self.reads).len().clamp(1, 3) as u64;
        self.features.iter().map(bytes).sum::<u64>()
            + 8 * outcomes
            + 4 * u64::from(self.by.is_some())
            + u64::from(self.folds.is_some())
            + 8 * self.clusters.len() as u64
    }

    /// Returns the features' variables and the groups' without duplicates, and only the last item of each list.
    pub(super) fn variables(&self) -> impl Iterator<Item = &Variable> {
        let mut seen = std::collections::HashSet::new();
        let features = self.features.iter().filter(|feature| feature.items_after() == 0);
        features
            .flat_map(|it| &it.variables)
            .chain(&self.by)
            .filter(move |it| seen.insert((&it.name, it.kind == Kind::Numeric)))
    }

    /// Returns whether the variable is a column of dates or times. As levels, those are named by their text.
    pub(super) fn is_time(&self, variable: &Variable) -> bool {
        variable.value.as_column().is_some_and(|it| self.conventions.zones.contains_key(it))
    }

    /// Refuses columns that are absent, or of the wrong types.
    pub fn check(&self, schema: &Heading) -> Result<()> {
        for variable in self.variables() {
            let (holds, words) = match variable.kind {
                Kind::TextLevels if self.is_time(variable) => {
                    require(&variable.value, &[Holds::Dates, Holds::Timestamps], schema, || {
                        "this effect must hold dates or times".to_owned()
                    })?;
                    continue;
                }
                Kind::TextLevels | Kind::Words => (Holds::Text, "text"),
                Kind::TextTags => (Holds::ListsOfText, "lists of text"),
                _ if (variable.item.is_some() && !variable.value.is_basis())
                    || variable.kind == Kind::NumberTags =>
                {
                    (Holds::ListsOfNumbers, "lists of numbers")
                }
                _ => (Holds::Numbers, "numbers"),
            };
            let naming = variable.value.as_column().and_then(|it| self.conventions.levels.get(it));
            require(
                &variable.value,
                &holds.or_alike(naming.filter(|_| variable.kind != Kind::Numeric)),
                schema,
                || format!("this feature must hold {words}"),
            )?;
        }
        self.response.check(self.reads, schema, &self.conventions)
    }

    /// Encodes every row of `piece`, for prediction.
    pub fn encode(&self, piece: &Piece) -> Result<Encoded> {
        self.with_columns(piece, |columns| {
            let encoded = self.encode_unchecked(columns)?;
            if !self.response.is_clean(&encoded.outcomes) {
                (0..piece.rows)
                    .try_for_each(|row| self.response.check_row(&encoded.outcomes, row, columns))?;
            }
            Ok(encoded)
        })
    }

    /// Encodes every row of `piece`, reading `arrays` in place of the piece's own columns.
    pub fn encode_from(&self, piece: &Piece, arrays: &[ArrayRef]) -> Result<Encoded> {
        let columns = Columns { arrays, is_composed: &[], ..self.columns_of(piece) };
        self.encode_unchecked(&columns).map_err(|error| piece.blame(error))
    }

    /// Runs `work` on the columns of `piece`, and locates any error by file and row.
    pub(super) fn with_columns<T>(
        &self,
        piece: &Piece,
        work: impl FnOnce(&Columns) -> Result<T>,
    ) -> Result<T> {
        work(&self.columns_of(piece)).map_err(|error| piece.blame(error))
    }

    fn columns_of<'a>(&'a self, piece: &'a Piece) -> Columns<'a> {
        Columns {
            places: &self.places,
            arrays: &piece.columns,
            rows: piece.rows,
            conventions: &self.conventions,
            is_composed: &piece.is_composed,
            unnormalised: None.into(),
        }
    }

    pub(super) fn encode_unchecked(&self, columns: &Columns) -> Result<Encoded> {
        Ok(Encoded {
            rows: columns.rows,
            columns: self
                .features
                .iter()
                .filter(|feature| feature.items_after() == 0)
                .map(|feature| encode(feature, columns))
                .collect::<Result<_>>()?,
            outcomes: self.response.outcomes(self.reads, columns)?,
            groups: self.by.as_ref().map(|it| columns.factor(&it.value)).transpose()?,
        })
    }
}

fn encode(feature: &Feature, columns: &Columns) -> Result<Column> {
    let product = || columns.product_of(feature.numbers());
    Ok(match feature.variables.as_slice() {
        [Variable { value: Expr::Column(name), item: Some(item), .. }] => Column::Vectors(
            Vectors::from_array(columns.array(name), item.of).map_err(|it| it.in_column(name))?,
        ),
        [Variable { value, item: Some(_), .. }] => Column::Vectors(columns.basis(value)?),
        [Variable { value, kind: Kind::Words, .. }] => {
            Column::Sets(Sets::of_words(columns.factor(value)?, Hasher::new(&feature.name)))
        }
        [Variable { value: Expr::Column(name), kind, .. }] if kind.is_set() => {
            let sets = Sets::of_tags(
                columns.array(name),
                columns.conventions.levels.get(name),
                Hasher::new(&feature.name),
            );
            Column::Sets(sets.map_err(|it| it.in_column(name))?)
        }
        [Variable { value: Expr::Column(name), kind: Kind::Numeric, .. }] => {
            Column::Numeric(columns.column(name)?)
        }
        _ if feature.is_numeric() => Column::Numeric(Numeric::from_values(product()?)),
        [lone] => Column::Factor(columns.levels(&lone.value)?),
        _ => {
            let factors = feature
                .factors()
                .map(|it| columns.levels(&it.value))
                .collect::<Result<Vec<_>>>()?;
            Column::Factor(Factor::cross(
                &factors,
                (!feature.is_partition()).then(product).transpose()?,
            ))
        }
    })
}
