//! Skimming Thrift's compact protocol, in which footers and page headers are written. The parquet
//! crate parses them only whole, and keeps their sizes to itself.

use std::ops::Range;

const I32: u8 = 5;
const STRUCT: u8 = 12;
/// Parquet's own structures nest less than half as deep.
const MOST_DEPTH: usize = 32;

/// A field of a struct.
#[derive(Clone)]
pub struct Field {
    pub id: i64,
    kind: u8,
    /// Where its value lies in the bytes.
    pub value: Range<usize>,
}

/// A position in some bytes. Each method gives `None` if they are not Thrift.
pub struct Skimmer<'a> {
    bytes: &'a [u8],
    pub at: usize,
}

impl<'a> Skimmer<'a> {
    pub fn new(bytes: &'a [u8], at: usize) -> Self {
        Self { bytes, at }
    }

    fn byte(&mut self) -> Option<u8> {
        self.at += 1;
        self.bytes.get(self.at - 1).copied()
    }

    pub fn unsigned(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    pub fn integer(&mut self) -> Option<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// Reads the start of a list, and returns its length and the kind of its items.
    pub fn list(&mut self) -> Option<(u64, u8)> {
        let head = self.byte()?;
        Some((if head >> 4 == 15 { self.unsigned()? } else { (head >> 4).into() }, head & 15))
    }

    /// Reads the id and the kind of the field that follows field `last`. The kind is 0 at the end of the struct.
    pub fn head(&mut self, last: i64) -> Option<(i64, u8)> {
        match self.byte()? {
            0 => Some((last, 0)),
            kind @ ..16 => Some((self.integer()?, kind)),
            head => Some((last.checked_add((head >> 4).into())?, head & 15)),
        }
    }

    /// Passes over a struct, and returns its fields.
    pub fn fields(&mut self) -> Option<Vec<Field>> {
        let mut all = Vec::new();
        self.each_field(0, |field| all.push(field)).map(|()| all)
    }

    /// Passes over a struct, and returns its 32-bit integers and its booleans by their ids, up to 8. A struct within it
    /// counts as 0, and its own are put in `inner`.
    pub fn integers(
        &mut self,
        mut inner: Option<&mut [Option<i64>; 9]>,
    ) -> Option<[Option<i64>; 9]> {
        let (mut all, mut last) = ([None; 9], 0);
        while let (id, kind @ 1..) = self.head(last)? {
            let value = match kind {
                1 | 2 => Some((kind == 1).into()),
                I32 => Some(self.integer()?),
                STRUCT if let Some(inner) = inner.take() => {
                    *inner = self.integers(None)?;
                    Some(0)
                }
                _ => self.skip(kind, 0).map(|()| None)?,
            };
            all.get_mut(id as usize).into_iter().for_each(|it| *it = value);
            last = id;
        }
        Some(all)
    }

    fn each_field(&mut self, depth: usize, mut take: impl FnMut(Field)) -> Option<()> {
        let mut last = 0;
        while let (id, kind @ 1..) = self.head(last)? {
            let start = self.at;
            // A boolean field's value is in its kind.
            if kind > 2 {
                self.skip(kind, depth)?;
            }
            take(Field { id, kind, value: start..self.at });
            last = id;
        }
        Some(())
    }

    fn skip(&mut self, kind: u8, depth: usize) -> Option<()> {
        let length = match kind {
            1..=3 => 1,
            4..=6 => self.unsigned().map(|_| 0)?,
            7 => 8,
            8 => self.unsigned()?,
            9 | 10 if depth < MOST_DEPTH => {
                let (length, kind) = self.list()?;
                return (0..length).try_for_each(|_| self.skip(kind, depth + 1));
            }
            STRUCT if depth < MOST_DEPTH => return self.each_field(depth + 1, drop),
            _ => return None,
        };
        self.at = self.at.checked_add(length as usize).filter(|&it| it <= self.bytes.len())?;
        Some(())
    }
}

/// Writes a struct of `fields`, which lie in `bytes`, and of 32-bit zeros with the ids `zeros`. All ids are under 64.
pub fn write_struct(bytes: &[u8], fields: &[Field], zeros: &[i64]) -> Vec<u8> {
    let own = fields.iter().map(|it| (it.id, it.kind, &bytes[it.value.clone()]));
    let all = own.chain(zeros.iter().map(|&id| (id, I32, &[0][..])));
    let written = all.flat_map(|(id, kind, value)| {
        [kind, 2 * id as u8].into_iter().chain(value.iter().copied())
    });
    written.chain([0]).collect()
}
