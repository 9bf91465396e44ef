//! Categorical columns, as codes into a list of the levels in their own batch.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, PrimitiveArray, StringArray, StringBuilder,
    StringViewArray, UInt32Array,
};
use arrow::compute::{cast, max, min, take};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Float32Type, Float64Type, Int32Type, Int64Type,
};
use arrow::error::ArrowError;
use rustc_hash::FxHashMap;

use super::Naming;
use super::numeric::Numeric;
use crate::error::{Error, Result};
use crate::source::is_surely_composed;

const UNSEEN: u16 = u16::MAX;
/// Keys are renumbered through a lookup table while it needs at most this many entries per row, and
/// otherwise through a hash map.
const MOST_TABLED: usize = 64;

#[derive(Clone)]
pub struct Factor {
    /// Each row's level, as an index into `keys`.
    pub codes: Arc<Vec<u32>>,
    /// The index in `names` of each level that some row has, in order of appearance. A null name,
    /// or an index past the end, is a missing value.
    pub keys: Vec<u32>,
    /// The names of the levels. A file's string dictionary is borrowed whole, and so is the same
    /// from batch to batch.
    pub names: StringArray,
    pub missing: Vec<u32>,
    /// The value of each row's term, or `None` if all the values are 1.
    pub values: Option<Vec<f64>>,
}

impl Factor {
    pub fn from_array(array: &dyn Array) -> Result<Self> {
        if array.data_type().is_floating() {
            // Refuse infinity as a level, just as it is refused as a number.
            Numeric::from_array(array)?;
        }
        Self::convert(array).map_err(Error::caused)
    }

    /// Returns the levels of a column under the names that `naming` gives them. Its text `is_composed` if that is known.
    /// If any level gets another name, `see_stored` is shown each one as it was stored.
    pub fn named(
        array: &dyn Array,
        naming: Option<&Naming>,
        is_composed: bool,
        see_stored: impl FnMut(&str),
    ) -> Result<Self> {
        let stored = Self::from_array(array)?;
        // The names may be a whole dictionary, which is far longer than a batch.
        let is_composed = || {
            is_composed
                || match stored.names.len() <= 4 * stored.keys.len() {
                    true => is_surely_composed(stored.names.value_data()),
                    false => stored.levels().flatten().all(|it| is_surely_composed(it.as_bytes())),
                }
        };
        let Some(naming) = naming.filter(|it| !it.suits(array.data_type(), is_composed)) else {
            return Ok(stored);
        };
        let names = (0..).zip(stored.levels()).map(|(code, level)| {
            let not_a_number = |text: &str| {
                let row = stored.codes.iter().position(|&it| it == code).unwrap_or(0);
                Error::data(format!("is {:?}, but its levels are numbers", format!("{text:.40}")))
                    .at_row(row as u64)
            };
            level.map(|text| naming.name(text).ok_or_else(|| not_a_number(text))).transpose()
        });
        let names = names.collect::<Result<Vec<_>>>()?;
        if names.iter().map(Option::as_deref).eq(stored.levels()) {
            drop(names);
            return Ok(stored);
        }
        stored.levels().flatten().for_each(see_stored);
        stored.renamed(&StringArray::from_iter(names))
    }

    /// Returns the factor with a new name for each level. Levels that get one name become one.
    pub fn renamed(&self, names: &StringArray) -> Result<Self> {
        let levels = Self::convert(names).map_err(Error::caused)?;
        let codes = self.codes.iter().map(|&code| levels.codes[code as usize]).collect();
        Ok(Self::new(codes, levels.keys, levels.names, !levels.missing.is_empty()))
    }

    /// Returns the factor in which each row has the name at its index, or a null if that is just past the end.
    pub fn picked(indices: impl ExactSizeIterator<Item = usize>, names: StringArray) -> Self {
        let (codes, used) = renumber(indices, names.len() + 1);
        Self::new(codes, used.into_iter().map(|it| it as u32).collect(), names, true)
    }

    /// Returns for each row the one of `values` that its level has.
    pub fn for_rows(&self, values: &[f64]) -> Vec<f64> {
        self.codes.iter().map(|&code| values[code as usize]).collect()
    }

    /// Returns each row's level as a view of its name.
    pub fn to_views(&self) -> Result<ArrayRef> {
        let levels = StringViewArray::from_iter(self.levels());
        take(&levels, &UInt32Array::from(self.codes.to_vec()), None).map_err(Error::caused)
    }

    fn convert(array: &dyn Array) -> std::result::Result<Self, ArrowError> {
        if let Some(factor) = Self::of_near_integers(array)? {
            return Ok(factor);
        }
        let Some(dictionary) = array.as_any_dictionary_opt() else {
            let values = match array.data_type() {
                plain if plain.is_integer() || plain.is_string() || plain.is_decimal() => {
                    plain.clone()
                }
                DataType::Float16 => DataType::Float32,
                plain @ (DataType::Float32 | DataType::Float64) => plain.clone(),
                _ => return Self::convert(&cast(array, &DataType::Utf8)?),
            };
            let array = cast(array, &values)?;
            let packed = DataType::Dictionary(Box::new(DataType::Int32), Box::new(values));
            return Self::convert(&cast(&array, &packed)?);
        };
        let keys = cast(dictionary.keys(), &DataType::Int32)?;
        let keys = keys.as_primitive::<Int32Type>();
        let (null, keys_have_nulls) = (dictionary.values().len(), keys.null_count() > 0);
        let (codes, used) = match keys_have_nulls {
            false => renumber(keys.values().iter().map(|&key| key as usize), null),
            true => renumber(keys.iter().map(|key| key.map_or(null, |key| key as usize)), null + 1),
        };
        if let Some(names) = dictionary.values().as_string_opt() {
            let keys = used.into_iter().map(|key| key as u32).collect();
            return Ok(Self::new(codes, keys, names.clone(), keys_have_nulls));
        }
        let used: UInt32Array =
            used.into_iter().map(|key| (key != null).then_some(key as u32)).collect();
        Ok(Self::with_levels(codes, names(&take(dictionary.values(), &used, None)?)?))
    }

    /// Numbers integers by their distance from the least, unless they are far apart or null. That is faster than hashing them.
    fn of_near_integers(array: &dyn Array) -> std::result::Result<Option<Self>, ArrowError> {
        if !array.data_type().is_signed_integer() || array.null_count() > 0 {
            return Ok(None);
        }
        let wide = cast(array, &DataType::Int64)?;
        let wide = wide.as_primitive::<Int64Type>();
        let ends = min(wide).zip(max(wide)).map(|(least, most)| (least, most.abs_diff(least)));
        let Some((least, span)) = ends.filter(|it| it.1 < u32::MAX.into()) else { return Ok(None) };
        let (codes, used) =
            renumber(wide.values().iter().map(|it| (it - least) as usize), span as usize + 1);
        let levels: ArrayRef =
            Arc::new(Int64Array::from_iter_values(used.into_iter().map(|it| least + it as i64)));
        Ok(Some(Self::with_levels(codes, names(&levels)?)))
    }

    fn new(codes: Vec<u32>, keys: Vec<u32>, names: StringArray, keys_have_nulls: bool) -> Self {
        let mut this = Self { codes: codes.into(), keys, names, missing: Vec::new(), values: None };
        if keys_have_nulls || this.names.null_count() > 0 {
            let is_null = Vec::from_iter(this.levels().map(|level| level.is_none()));
            let rows = (0..).zip(&*this.codes).filter(|&(_, &code)| is_null[code as usize]);
            this.missing = rows.map(|(row, _)| row).collect();
        }
        this
    }

    fn with_levels(codes: Vec<u32>, levels: StringArray) -> Self {
        Self::new(codes, (0..levels.len() as u32).collect(), levels, false)
    }

    pub fn name(&self, key: u32) -> Option<&str> {
        let key = key as usize;
        (key < self.names.len() && self.names.is_valid(key)).then(|| self.names.value(key))
    }

    pub fn levels(&self) -> impl Iterator<Item = Option<&str>> {
        self.keys.iter().map(|&key| self.name(key))
    }

    /// Returns the interaction of `factors`, whose levels are their cells, with `values` as the
    /// rows' values. A null level makes a cell like any other, but a row whose value is NaN has no
    /// cell.
    pub fn cross(factors: &[Factor], mut values: Option<Vec<f64>>) -> Self {
        let rows = factors[0].codes.len();
        let mut codes: Vec<u32> = match &values {
            Some(values) => values.iter().map(|value| u32::from(!value.is_nan())).collect(),
            None => vec![1; rows],
        };
        // For each cell so far: whether its rows have a value, and its levels, stored cell by cell.
        let (mut has_value, mut cells) = (vec![false, true], Vec::<Option<&str>>::new());
        for (depth, factor) in factors.iter().enumerate() {
            let (levels, width) = (Vec::from_iter(factor.levels()), factor.keys.len());
            let pair = |(&cell, &level): (&u32, &u32)| {
                cell as usize * width + if has_value[cell as usize] { level as usize } else { 0 }
            };
            let pairs = codes.iter().zip(&*factor.codes).map(pair);
            let (renumbered, used) = renumber(pairs, has_value.len() * width);
            let cell = |&pair: &usize| {
                cells[pair / width * depth..][..depth].iter().copied().chain([levels[pair % width]])
            };
            cells = used.iter().flat_map(cell).collect();
            has_value = used.iter().map(|pair| has_value[pair / width]).collect();
            codes = renumbered;
        }
        let (mut levels, mut key) = (StringBuilder::new(), Vec::new());
        let mut is_whole = Vec::new();
        for (cell, has_value) in cells.chunks(factors.len()).zip(has_value) {
            key.clear();
            let is_written = has_value && serde_json::to_writer(&mut key, cell).is_ok();
            levels.append_option(str::from_utf8(&key).ok().filter(|_| is_written));
            is_whole.push(has_value && !cell.contains(&None));
        }
        let missing = (0..)
            .zip(&codes)
            .filter(|&(_, &code)| !is_whole[code as usize])
            .map(|(row, _)| row)
            .collect();
        values.iter_mut().flatten().filter(|value| value.is_nan()).for_each(|value| *value = 1.0);
        Self { missing, values, ..Self::with_levels(codes, levels.finish()) }
    }

    /// Joins batches, whose levels are matched by name.
    pub fn concat(parts: &[&Self]) -> Self {
        let (mut known, mut names) = (FxHashMap::default(), StringBuilder::new());
        let mut codes = Vec::with_capacity(parts.iter().map(|it| it.codes.len()).sum());
        for part in parts {
            let joined = Vec::from_iter(part.levels().map(|level| {
                let next = known.len() as u32;
                *known.entry(level).or_insert_with(|| {
                    names.append_option(level);
                    next
                })
            }));
            codes.extend(part.codes.iter().map(|&code| joined[code as usize]));
        }
        let values = parts.iter().map(|it| it.values.as_deref()).collect::<Option<Vec<_>>>();
        Self { values: values.map(|it| it.concat()), ..Self::with_levels(codes, names.finish()) }
    }

    /// Returns each level with its rows.
    pub fn rows_of_levels(&self) -> impl Iterator<Item = (Option<&str>, Vec<u32>)> {
        let mut counts = vec![0; self.keys.len()];
        self.codes.iter().for_each(|&code| counts[code as usize] += 1);
        let mut rows = Vec::from_iter(counts.into_iter().map(Vec::with_capacity));
        (0..).zip(&*self.codes).for_each(|(row, &code)| rows[code as usize].push(row));
        self.levels().zip(rows)
    }

    pub fn select(&self, rows: &[u32]) -> Self {
        let keys = rows.iter().map(|&row| self.codes[row as usize] as usize);
        let (codes, used) = renumber(keys, self.keys.len());
        let keys = used.into_iter().map(|code| self.keys[code]).collect();
        let values =
            self.values.as_ref().map(|all| rows.iter().map(|&row| all[row as usize]).collect());
        Self { values, ..Self::new(codes, keys, self.names.clone(), !self.missing.is_empty()) }
    }

    /// Copies the names that are in use, so that the file's whole dictionary can be freed.
    pub fn detach(&mut self) {
        self.names = self.levels().collect();
        self.names.shrink_to_fit();
        self.keys = (0..self.names.len() as u32).collect();
    }

    pub fn bytes(&self) -> usize {
        (if self.values.is_some() { 12 } else { 4 }) * self.codes.len()
            + 4 * self.keys.len()
            + self.names.get_array_memory_size()
    }
}

/// Numbers `keys`, all below `bound`, in order of first appearance. Returns each row's number and
/// each number's key.
fn renumber(keys: impl ExactSizeIterator<Item = usize>, bound: usize) -> (Vec<u32>, Vec<usize>) {
    let mut used = Vec::new();
    if bound > MOST_TABLED * keys.len() || bound.min(keys.len()) >= UNSEEN.into() {
        let mut code_of = FxHashMap::with_capacity_and_hasher(keys.len(), Default::default());
        let codes = keys.map(|key| {
            *code_of.entry(key).or_insert_with(|| {
                used.push(key);
                used.len() as u32 - 1
            })
        });
        return (codes.collect(), used);
    }
    // Whether a key is new is unpredictable, so this loop does not branch on it.
    let (mut code_of, mut codes, mut count) = (vec![UNSEEN; bound], vec![0; keys.len()], 0);
    used.resize(1 + bound.min(keys.len()), 0);
    let mut rows = codes.iter_mut().zip(keys);
    for (code, key) in &mut rows {
        let known = code_of[key];
        (code_of[key], used[usize::from(count)]) = (known.min(count), key);
        *code = known.min(count).into();
        count += u16::from(known == UNSEEN);
        if usize::from(count) == bound {
            break;
        }
    }
    rows.for_each(|(code, key)| *code = code_of[key].into());
    used.truncate(count.into());
    (codes, used)
}

fn names(values: &ArrayRef) -> std::result::Result<StringArray, ArrowError> {
    Ok(match values.data_type() {
        DataType::Float32 => float_names::<Float32Type>(values.as_primitive()),
        DataType::Float64 => float_names::<Float64Type>(values.as_primitive()),
        DataType::Float16 => names(&cast(values, &DataType::Float32)?)?,
        decimal if decimal.is_decimal() => {
            let trim = |name| match str::contains(name, '.') {
                true => name.trim_end_matches('0').trim_end_matches('.'),
                false => name,
            };
            let spelt = cast(values, &DataType::Utf8)?;
            spelt.as_string::<i32>().iter().map(|name| name.map(trim)).collect()
        }
        _ => cast(values, &DataType::Utf8)?.as_string().clone(),
    })
}

/// Returns the level names of floats. Whole numbers are spelt as integers, so a column may be of
/// either type in each file.
fn float_names<T: ArrowPrimitiveType>(values: &PrimitiveArray<T>) -> StringArray
where
    T::Native: Display + Into<f64>,
{
    let name = |value: T::Native| match value.into() {
        nan if nan.is_nan() => None,
        0.0 => Some("0".to_owned()),
        _ => Some(value.to_string()),
    };
    values.iter().map(|value| name(value?)).collect()
}
