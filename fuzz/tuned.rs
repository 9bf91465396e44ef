//! Feeds the tuned Parquet decoder one column chunk. It may decline, but must not panic or give an array that is not valid.
//!
//! The first eight bytes say what the footer would, and `seed.py` writes such inputs from real files.

#![no_main]

#[path = "../src/source/parquet/thrift.rs"]
#[allow(dead_code, reason = "the rest of it is for footers")]
mod thrift;
#[path = "../src/source/parquet/tuned/mod.rs"]
#[allow(dead_code, reason = "the cause of a failure is not read here")]
mod tuned;

use std::io::IoSliceMut;

use arrow_schema::{DataType, Field};
use tuned::{Chunk, Codec, Column, Halt, Input, Source, Step, Stored};

const MEMORY_LIMIT: usize = 8 << 20;

struct Bytes(Vec<u8>, usize);

impl Source for Bytes {
    fn read(&mut self, position: u64, parts: &mut [IoSliceMut]) -> Step<()> {
        // The decoder is to read nothing outside its chunk, so slicing must not fail.
        let mut rest = &self.0[position as usize..];
        for part in parts {
            let length = part.len();
            part.copy_from_slice(rest.split_off(..length).expect("it is within the chunk"));
        }
        Ok(())
    }

    fn hold(&mut self, before: usize, after: usize) -> Step<()> {
        self.1 = self.1 + after - before;
        if self.1 > MEMORY_LIMIT { Err(Halt::Failed("no room".into())) } else { Ok(()) }
    }
}

fn decode(&[kind, codec, defined, low, high, batch, skip, width]: &[u8; 8], bytes: &[u8]) -> Step<()> {
    let list = DataType::FixedSizeList(Field::new("item", DataType::Float32, true).into(), 1 + i32::from(width % 16));
    let strings = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    let (stored, data_type, defined) = match kind % 6 {
        0 => (Stored::Bits, DataType::Boolean, defined % 2),
        1 => (Stored::FourBytes, DataType::Int8, defined % 2),
        2 => (Stored::FourBytes, DataType::Float32, defined % 2),
        3 => (Stored::EightBytes, DataType::Int64, defined % 2),
        4 => (Stored::Strings, strings, defined % 2),
        _ => (Stored::FourBytes, list, 1 + defined % 3),
    };
    let (rows, batch_rows) = (u64::from(u16::from_le_bytes([low, high]) % 8192), 16 + u64::from(batch));
    let codec = [Codec::None, Codec::Snappy, Codec::Zstd][usize::from(codec % 3)];
    let chunk = Chunk { bytes: 0..bytes.len() as u64, codec, stored, data_type, defined: defined.into(), rows };
    let (mut input, skip) = (Input::new(Box::new(Bytes(bytes.to_vec(), 0))), u64::from(skip).min(rows));
    let mut column = Column::open(chunk, skip, &mut input)?;
    for first in (skip..rows).step_by(batch_rows as usize) {
        let wanted = batch_rows.min(rows - first) as usize;
        let array = column.read(wanted, &mut input)?;
        assert_eq!(array.len(), wanted);
        array.to_data().validate_full().expect("the array is valid");
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((plan, bytes)) = input.split_first_chunk() {
        let _ = decode(plan, bytes);
    }
});
