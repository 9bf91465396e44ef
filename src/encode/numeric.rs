//! Numeric columns: borrowed if they are floats without nulls, and otherwise converted.

use arrow::array::{Array, AsArray, PrimitiveArray};
use arrow::buffer::{BooleanBuffer, Buffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowNativeType, ArrowPrimitiveType, DataType, Float32Type, Float64Type, Int32Type, Int64Type,
};

use crate::design::kernels::{Extent, Kernels};
use crate::design::{Dense, Values};
use crate::error::{Error, Result};

/// Largest magnitude allowed in a value, so that sums of squares and products stay finite.
pub const LARGEST_VALUE: f64 = 1e100;
/// A centre is usually the median of up to this many values.
pub const CENTRE_SAMPLE: usize = 255;
/// A value is no centre for others that are all within this share of it from 0, as they would lose that many digits.
const DWARFED: f64 = 1e-4;

/// The bits of each byte as floats, lowest first.
static BITS: [[f32; 8]; 256] = {
    let (mut all, mut at) = ([[0.0; 8]; 256], 0);
    while at < 8 * 256 {
        all[at / 8][at % 8] = (((at / 8) >> (at % 8)) & 1) as f32;
        at += 1;
    }
    all
};

/// A buffer of floats, with NaN for a null.
#[derive(Clone)]
pub(super) enum Floats {
    F32(ScalarBuffer<f32>),
    F64(ScalarBuffer<f64>),
}

impl Floats {
    pub fn from_array(array: &dyn Array) -> Result<Self> {
        use DataType::{Boolean, Float16, Float32, Float64, Int8, Int16, UInt8, UInt16};
        match array.data_type() {
            Float32 => Ok(Self::F32(nulls_as::<Float32Type>(array.as_primitive(), f32::NAN))),
            Float64 => Ok(Self::F64(nulls_as::<Float64Type>(array.as_primitive(), f64::NAN))),
            DataType::Int32 => {
                Ok(Self::F64(converted::<Int32Type, _>(array.as_primitive(), f64::from, f64::NAN)))
            }
            DataType::Int64 => Ok(Self::F64(widened(array.as_primitive()))),
            Boolean => {
                let bits = array.as_boolean().values();
                let mut values = Vec::with_capacity(bits.len().next_multiple_of(64));
                for word in bits.bit_chunks().iter_padded() {
                    values.extend(
                        word.to_le_bytes().into_iter().flat_map(|byte| BITS[usize::from(byte)]),
                    );
                }
                values.truncate(bits.len());
                Ok(Self::F32(with_nulls(values, array, f32::NAN)))
            }
            Float16 | Int8 | Int16 | UInt8 | UInt16 => {
                Self::from_array(&cast(array, &Float32).map_err(Error::caused)?)
            }
            _ => Self::from_array(&cast(array, &Float64).map_err(Error::caused)?),
        }
    }

    pub fn values(&self) -> Values<'_> {
        match self {
            Self::F32(values) => Values::F32(values),
            Self::F64(values) => Values::F64(values),
        }
    }

    /// Joins buffers, which stay 32-bit if they all are.
    pub fn concat<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let narrow =
            |it: &'a Self| if let Self::F32(values) = it { Some(&values[..]) } else { None };
        if let Some(all) = parts.clone().map(narrow).collect::<Option<Vec<_>>>() {
            return Self::F32(all.concat().into());
        }
        let mut all = Vec::with_capacity(parts.clone().map(Self::len).sum());
        parts.for_each(|part| match part {
            Self::F32(values) => all.extend(values.iter().map(|&it| f64::from(it))),
            Self::F64(values) => all.extend_from_slice(values),
        });
        Self::F64(all.into())
    }

    pub fn len(&self) -> usize {
        self.buffer().1
    }

    fn buffer(&self) -> (&Buffer, usize) {
        match self {
            Self::F32(values) => (values.inner(), values.len()),
            Self::F64(values) => (values.inner(), values.len()),
        }
    }

    /// Copies the values if they are a slice of a larger buffer, so that it can be freed.
    pub fn detach(&mut self) {
        let (buffer, _) = self.buffer();
        if buffer.capacity() > buffer.len() {
            *self = self.runs([Some(0)].into_iter(), self.len());
        }
    }

    /// Concatenates the `length` values from each of `starts`, or NaNs where a start is `None`.
    pub fn runs(
        &self,
        starts: impl ExactSizeIterator<Item = Option<usize>>,
        length: usize,
    ) -> Self {
        fn copy<T: ArrowNativeType>(
            values: &[T],
            starts: impl ExactSizeIterator<Item = Option<usize>>,
            length: usize,
            nan: T,
        ) -> ScalarBuffer<T> {
            let mut copy = Vec::with_capacity(starts.len() * length);
            for start in starts {
                match start {
                    Some(start) => copy.extend_from_slice(&values[start..][..length]),
                    None => copy.resize(copy.len() + length, nan),
                }
            }
            copy.into()
        }
        match self {
            Self::F32(values) => Self::F32(copy(values, starts, length, f32::NAN)),
            Self::F64(values) => Self::F64(copy(values, starts, length, f64::NAN)),
        }
    }
}

/// Fails if a value's magnitude exceeds `LARGEST_VALUE`. Each row has `width` values.
pub(super) fn check_size(
    values: Values,
    mut extents: impl Iterator<Item = Extent>,
    width: usize,
) -> Result<()> {
    if extents.all(|extent| extent.min >= -LARGEST_VALUE && extent.max <= LARGEST_VALUE) {
        return Ok(());
    }
    let at = (0..).find(|&at| values.get(at).abs() > LARGEST_VALUE).unwrap_or(0);
    let problem = match values.get(at) {
        value if value.is_infinite() => format!("is infinite ({value})"),
        value => format!("is {value:e}, past the limit of {LARGEST_VALUE:e}"),
    };
    Err(Error::data(format!("{problem}; correct it, or make it null")).at_row((at / width) as u64))
}

/// Returns a typical value of `rows` rows, judged by the first `sample`, or `None` if all are null. A median is not moved by
/// an outlier, and is one of the values, so a constant column less its centre is exactly zero.
pub(super) fn centre(column: &Dense, rows: usize, sample: usize) -> Option<f64> {
    if column.extent.min > column.extent.max {
        return None;
    }
    let present = || (0..rows).map(|row| column.get(row)).filter(|x| !x.is_nan());
    let (first, _) = median(present().take(sample))?;
    // The first rows may all hold a placeholder, and subtracting that would round the real values away.
    let others = median(present().filter(|&x| x != first).take(sample));
    let is_dwarfed = |&(other, range): &(f64, f64)| {
        range > 0.0 && other.abs().max(range) < DWARFED * first.abs()
    };
    Some(others.filter(is_dwarfed).map_or(first, |it| it.0))
}

/// Returns the median of `values`, and their range.
fn median(values: impl Iterator<Item = f64>) -> Option<(f64, f64)> {
    let mut sample = Vec::from_iter(values);
    sample.sort_unstable_by(f64::total_cmp);
    let range = sample.last()? - sample[0];
    // Of two middle values take the smaller in size, in case the other is an outlier.
    let (low, high) = (sample[(sample.len() - 1) / 2], sample[sample.len() / 2]);
    Some((if low.abs() <= high.abs() { low } else { high }, range))
}

#[derive(Clone)]
pub struct Numeric {
    floats: Floats,
    extent: Extent,
    pub missing: Vec<u32>,
}

impl Numeric {
    pub fn from_array(array: &dyn Array) -> Result<Self> {
        let numeric = Self::new(Floats::from_array(array)?);
        check_size(numeric.values(), [numeric.extent].into_iter(), 1)?;
        Ok(numeric)
    }

    pub fn from_values(values: Vec<f64>) -> Self {
        Self::new(Floats::F64(values.into()))
    }

    fn new(floats: Floats) -> Self {
        let extent = Kernels::best().extent(floats.values());
        let missing = match &floats {
            _ if !extent.has_nan => Vec::new(),
            Floats::F32(values) => places_of(values, f32::is_nan),
            Floats::F64(values) => places_of(values, f64::is_nan),
        };
        Self { floats, extent, missing }
    }

    pub fn values(&self) -> Values<'_> {
        self.floats.values()
    }

    /// Returns the values as a dense column with a centre of 0.
    pub fn column(&self) -> Dense<'_> {
        // A batch of an Arrow file is a slice of a longer column, so the next can be prefetched.
        let (buffer, rows) = self.floats.buffer();
        let goes_on = buffer.capacity() > buffer.ptr_offset() + 4 * buffer.len();
        Dense {
            ahead: if goes_on { rows } else { 0 },
            ..Dense::new(self.values(), 0.0, self.extent)
        }
    }

    pub fn detach(&mut self) {
        self.floats.detach();
    }

    pub fn to_f64(&self) -> Vec<f64> {
        match &self.floats {
            Floats::F32(values) => values.iter().map(|&value| value.into()).collect(),
            Floats::F64(values) => values.to_vec(),
        }
    }

    pub fn concat(parts: &[&Self]) -> Self {
        Self::new(Floats::concat(parts.iter().map(|it| &it.floats)))
    }

    pub fn select(&self, rows: &[u32]) -> Self {
        Self::new(match &self.floats {
            Floats::F32(x) => Floats::F32(rows.iter().map(|&row| x[row as usize]).collect()),
            Floats::F64(x) => Floats::F64(rows.iter().map(|&row| x[row as usize]).collect()),
        })
    }
}

/// Returns the indices of the values for which `holds` is true. It goes by way of a bitmap, as a
/// branch on each value would often be mispredicted.
fn places_of<T: Copy>(values: &[T], holds: impl Fn(T) -> bool) -> Vec<u32> {
    let bits = BooleanBuffer::collect_bool(values.len(), |at| holds(values[at]));
    let mut places = Vec::with_capacity(bits.count_set_bits());
    places.extend(bits.set_indices_u32());
    places
}

fn nulls_as<T: ArrowPrimitiveType>(
    array: &PrimitiveArray<T>,
    nan: T::Native,
) -> ScalarBuffer<T::Native> {
    match array.null_count() {
        0 => array.values().clone(),
        _ => converted(array, |it| it, nan),
    }
}

fn converted<T: ArrowPrimitiveType, F: ArrowNativeType>(
    array: &PrimitiveArray<T>,
    convert: impl Fn(T::Native) -> F,
    nan: F,
) -> ScalarBuffer<F> {
    with_nulls(array.values().iter().map(|&it| convert(it)).collect(), array, nan)
}

/// Returns 64-bit integers as floats. Only AVX-512 converts those by vectors, but any processor does if they fit in 32 bits.
fn widened(array: &PrimitiveArray<Int64Type>) -> ScalarBuffer<f64> {
    match array.values().iter().fold(0, |all, &it| all | (it.wrapping_add(1 << 31) as u64 >> 32)) {
        0 => converted(array, |it| f64::from(it as i32), f64::NAN),
        _ => converted(array, |it| it as f64, f64::NAN),
    }
}

fn with_nulls<F: ArrowNativeType>(
    mut values: Vec<F>,
    array: &dyn Array,
    nan: F,
) -> ScalarBuffer<F> {
    if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
        (!nulls.inner()).set_indices().for_each(|row| values[row] = nan);
    }
    values.into()
}
