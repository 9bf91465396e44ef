//! List columns of numbers, such as embeddings: borrowed if they are floats and none is missing.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use super::numeric::{Floats, check_size};
use crate::design::kernels::{Extent, Kernels};
use crate::design::{Dense, Values};
use crate::error::{Error, Result, counted, in_words};

/// The most values in a row's list.
pub const MAX_WIDTH: usize = 1 << 16;

#[derive(Clone)]
pub struct Vectors {
    /// The values in row-major order. A missing row is all NaN.
    floats: Floats,
    extents: Vec<Extent>,
    /// The rows whose list is null, or holds a null or NaN.
    pub missing: Vec<u32>,
}

/// Returns the type of a list's items, or `None` if `data_type` is not a list.
pub fn items_of(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Some(item.data_type())
        }
        _ => None,
    }
}

/// Returns a list column's items, and each row's range among them, which is `None` for a null row.
pub fn split(array: &dyn Array) -> Result<(ArrayRef, Vec<Option<std::ops::Range<usize>>>)> {
    let (items, ends): (_, Vec<usize>) = match array.data_type() {
        DataType::Null => return Ok((array.slice(0, 0), vec![None; array.len()])),
        &DataType::FixedSizeList(_, width) => {
            let ends = (0..=array.len()).map(|row| row * width as usize);
            (array.as_fixed_size_list().values(), ends.collect())
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            (list.values(), list.offsets().iter().map(|&end| end as usize).collect())
        }
        DataType::LargeList(_) => {
            let list = array.as_list::<i64>();
            (list.values(), list.offsets().iter().map(|&end| end as usize).collect())
        }
        other => return Err(Error::data(format!("holds {}, and not lists", in_words(other)))),
    };
    let own =
        |row: usize| array.is_valid(row).then(|| ends[row] - ends[0]..ends[row + 1] - ends[0]);
    Ok((items.slice(ends[0], ends[array.len()] - ends[0]), (0..array.len()).map(own).collect()))
}

/// Returns the length of the first list that has any items.
pub fn first_width(array: &dyn Array) -> Result<Option<usize>> {
    Ok(split(array)?.1.into_iter().flatten().map(|own| own.len()).find(|&width| width > 0))
}

impl Vectors {
    pub fn from_array(array: &dyn Array, width: usize) -> Result<Self> {
        let (items, rows) = split(array)?;
        let lengths =
            rows.iter().enumerate().filter_map(|(row, it)| Some((row, it.as_ref()?.len())));
        if let Some((row, length)) = lengths.into_iter().find(|&(_, length)| length != width) {
            return Err(Error::data(format!(
                "has {}, but its lists must all have {width}; --exclude it, or if they are ids make it --categorical",
                counted(length as u64, "value")
            ))
            .at_row(row as u64));
        }
        let items = match items.data_type() {
            DataType::Dictionary(..) => cast(&items, &DataType::Float64).map_err(Error::caused)?,
            _ => items,
        };
        let floats = Floats::from_array(&items)?;
        let whole = rows.iter().all(Option::is_some).then(|| Self::new(floats.clone(), width));
        let vectors = whole.filter(|it| !it.extents[0].has_nan).unwrap_or_else(|| {
            let is_whole = |own: &std::ops::Range<usize>| {
                !own.clone().any(|at| floats.values().get(at).is_nan())
            };
            let starts = rows.into_iter().map(|own| Some(own.filter(is_whole)?.start));
            Self::new(floats.runs(starts, width), width)
        });
        let extents = vectors.extents.iter().copied();
        check_size(vectors.floats.values(), extents, width)?;
        Ok(vectors)
    }

    /// Takes values in row-major order, with NaN all along a missing row.
    pub fn from_values(values: Vec<f64>, width: usize) -> Result<Self> {
        let vectors = Self::new(Floats::F64(values.into()), width);
        check_size(vectors.floats.values(), vectors.extents.iter().copied(), width)
            .map(|()| vectors)
    }

    fn new(floats: Floats, width: usize) -> Self {
        let extents = Kernels::best().block_extents(floats.values(), width);
        let searched = if extents[0].has_nan { floats.len() / width } else { 0 };
        let is_missing = |&row: &u32| floats.values().get(row as usize * width).is_nan();
        Self { missing: (0..searched as u32).filter(is_missing).collect(), floats, extents }
    }

    pub fn width(&self) -> usize {
        self.extents.len()
    }

    /// Returns each position in the lists as a dense column with a centre of 0.
    pub fn columns(&self) -> impl Iterator<Item = Dense<'_>> {
        let (values, length) = (self.values(), self.floats.len());
        self.extents.iter().enumerate().map(move |(at, &extent)| Dense {
            stride: self.width(),
            ..Dense::new(values.slice(at.min(length)..length), 0.0, extent)
        })
    }

    pub fn values(&self) -> Values<'_> {
        self.floats.values()
    }

    pub fn concat(parts: &[&Self]) -> Self {
        Self::new(Floats::concat(parts.iter().map(|it| &it.floats)), parts[0].width())
    }

    pub fn select(&self, rows: &[u32]) -> Self {
        let starts = rows.iter().map(|&row| Some(row as usize * self.width()));
        Self::new(self.floats.runs(starts, self.width()), self.width())
    }

    pub fn detach(&mut self) {
        self.floats.detach();
    }
}
