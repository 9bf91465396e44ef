//! Long vectors of 32-bit floats.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;

/// Millions of floats. They are serialised as runs of bytes, which is quick and copies little.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Floats(pub Vec<f32>);

impl Floats {
    /// Returns the values at these positions, with 0 for any that is past the end.
    pub fn gather(&self, positions: &[u32]) -> Vec<f32> {
        positions.iter().map(|&at| self.0.get(at as usize).map_or(0.0, |&it| it)).collect()
    }
}

const FLOATS_PER_RUN: usize = 1 << 12;

impl Serialize for Floats {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.chunks(FLOATS_PER_RUN).map(|values| {
            ByteBuf::from(Vec::from_iter(values.iter().map(|it| it.to_le_bytes())).into_flattened())
        }))
    }
}

impl<'de> Deserialize<'de> for Floats {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let runs = Vec::<ByteBuf>::deserialize(deserializer)?;
        let mut values = Vec::with_capacity(runs.iter().map(|run| run.len() / 4).sum());
        for run in runs {
            values.extend(run.as_chunks().0.iter().copied().map(f32::from_le_bytes));
        }
        Ok(Self(values))
    }
}
