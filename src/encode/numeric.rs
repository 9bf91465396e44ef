//! Numeric columns: borrowed if they are floats without nulls, and otherwise converted.

use arrow::array::{Array, AsArray, PrimitiveArray};
use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type};

use crate::design::Values;
use crate::design::kernels::{Extent, Kernels};
use crate::error::{Error, Result};

/// Sums of squares and products of values up to this size stay finite.
pub const LARGEST_VALUE: f64 = 1e100;
/// A centre is the median of up to this many values.
const CENTRE_SAMPLE: usize = 255;

enum Floats {
    F32(ScalarBuffer<f32>),
    F64(ScalarBuffer<f64>),
}

pub struct Numeric {
    /// NaN where a value is missing.
    floats: Floats,
    pub extent: Extent,
    pub missing: Vec<u32>,
}

impl Numeric {
    pub fn from_array(array: &dyn Array) -> Result<Self> {
        use DataType::{Boolean, Float16, Float32, Float64, Int8, Int16, UInt8, UInt16};
        let floats = match array.data_type() {
            Float32 => Floats::F32(nulls_as::<Float32Type>(array.as_primitive(), f32::NAN)),
            Float64 => Floats::F64(nulls_as::<Float64Type>(array.as_primitive(), f64::NAN)),
            Boolean | Float16 | Int8 | Int16 | UInt8 | UInt16 => {
                return Self::from_array(&cast(array, &Float32).map_err(Error::data)?);
            }
            _ => return Self::from_array(&cast(array, &Float64).map_err(Error::data)?),
        };
        let numeric = Self::new(floats);
        if numeric.extent.min >= -LARGEST_VALUE && numeric.extent.max <= LARGEST_VALUE {
            return Ok(numeric);
        }
        let value = |row: usize| numeric.values().get(row);
        let row = (0..array.len()).find(|&row| value(row).abs() > LARGEST_VALUE).unwrap_or(0);
        let problem = match value(row) {
            value if value.is_infinite() => format!("is infinite ({value})"),
            value => format!("is {value:e}, past the limit of {LARGEST_VALUE:e}"),
        };
        Err(Error::data(format!("{problem}; correct it, or make it null")).at_row(row as u64))
    }

    pub fn from_values(values: Vec<f64>) -> Self {
        Self::new(Floats::F64(values.into()))
    }

    fn new(floats: Floats) -> Self {
        let (values, rows) = match &floats {
            Floats::F32(values) => (Values::F32(values), values.len()),
            Floats::F64(values) => (Values::F64(values), values.len()),
        };
        let extent = Kernels::best().extent(values);
        let searched = if extent.has_nan { rows as u32 } else { 0 };
        let missing = (0..searched).filter(|&row| values.get(row as usize).is_nan()).collect();
        Self { floats, extent, missing }
    }

    pub fn values(&self) -> Values<'_> {
        match &self.floats {
            Floats::F32(values) => Values::F32(values),
            Floats::F64(values) => Values::F64(values),
        }
    }

    /// Its length if it is a slice of a longer column, as Arrow batches are, and otherwise 0.
    pub fn ahead(&self) -> usize {
        let (buffer, rows) = self.buffer();
        if buffer.capacity() > buffer.ptr_offset() + 4 * buffer.len() { rows } else { 0 }
    }

    /// Copies the values if they are a part of something larger.
    pub fn detach(&mut self) {
        let (buffer, _) = self.buffer();
        if buffer.capacity() > buffer.len() {
            self.floats = match &self.floats {
                Floats::F32(values) => Floats::F32(values.to_vec().into()),
                Floats::F64(values) => Floats::F64(values.to_vec().into()),
            };
        }
    }

    fn buffer(&self) -> (&Buffer, usize) {
        match &self.floats {
            Floats::F32(values) => (values.inner(), values.len()),
            Floats::F64(values) => (values.inner(), values.len()),
        }
    }

    pub fn to_f64(&self) -> Vec<f64> {
        match &self.floats {
            Floats::F32(values) => values.iter().map(|&value| value.into()).collect(),
            Floats::F64(values) => values.to_vec(),
        }
    }

    pub fn select(&self, rows: &[u32]) -> Self {
        Self::new(match &self.floats {
            Floats::F32(x) => Floats::F32(rows.iter().map(|&row| x[row as usize]).collect()),
            Floats::F64(x) => Floats::F64(rows.iter().map(|&row| x[row as usize]).collect()),
        })
    }

    /// A typical value, if there is one. A median is not moved by an outlier, and is one of the
    /// values, so a constant column less its centre is exactly zero.
    pub fn centre(&self) -> Option<f64> {
        if self.extent.min > self.extent.max {
            return None;
        }
        let present =
            (0..self.buffer().1).map(|row| self.values().get(row)).filter(|x| !x.is_nan());
        let mut sample: Vec<f64> = present.take(CENTRE_SAMPLE).collect();
        // Of two middle values take the smaller in size, in case the other is an outlier.
        sample.sort_unstable_by(f64::total_cmp);
        let (low, high) = (sample[(sample.len() - 1) / 2], sample[sample.len() / 2]);
        Some(if low.abs() <= high.abs() { low } else { high })
    }
}

fn nulls_as<T: ArrowPrimitiveType>(
    array: &PrimitiveArray<T>,
    nan: T::Native,
) -> ScalarBuffer<T::Native> {
    let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
        return array.values().clone();
    };
    let mut values = array.values().to_vec();
    (!nulls.inner()).set_indices().for_each(|row| values[row] = nan);
    values.into()
}
