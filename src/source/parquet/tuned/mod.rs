//! A decoder for the usual Parquet columns, which copies and allocates as little as it can.
//!
//! It reads numbers, booleans and strings that are plain or in a dictionary, and fixed-size lists of numbers with no
//! nulls. It *declines* anything else, and anything that looks damaged, and the parquet crate then takes over. So it
//! has no messages of its own. It depends on nothing else in streamfit, so that `fuzz/` can build it alone.

mod column;
mod header;
mod hybrid;
mod input;
mod levels;
mod pages;
mod recycled;
mod strings;

use std::ops::Range;

use arrow_schema::DataType;
pub use column::Column;
pub use input::{Input, Source};

use super::thrift;

/// Why the decoder can't go on.
#[derive(Debug)]
pub enum Halt {
    Declined,
    /// The file could not be read, or there is no memory for it. Another decoder would do no better.
    Failed(Box<dyn std::error::Error + Send + Sync>),
}

pub type Step<T> = Result<T, Halt>;

fn require(holds: bool) -> Step<()> {
    if holds { Ok(()) } else { Err(Halt::Declined) }
}

trait OrDecline<T> {
    fn or_decline(self) -> Step<T>;
}

impl<T> OrDecline<T> for Option<T> {
    fn or_decline(self) -> Step<T> {
        self.ok_or(Halt::Declined)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Codec {
    None,
    Snappy,
    Zstd,
}

/// How a column's values are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stored {
    Bits,
    FourBytes,
    EightBytes,
    Strings,
}

/// What the footer says of one column chunk.
#[derive(Clone, Debug)]
pub struct Chunk {
    pub bytes: Range<u64>,
    pub codec: Codec,
    pub stored: Stored,
    /// The type to give. Strings are given as a dictionary.
    pub data_type: DataType,
    /// The definition level of a value that is present.
    pub defined: u32,
    pub rows: u64,
}
