//! A page's header. The numbers of its fields and of its enumerations are those of parquet.thrift.

use super::thrift::Skimmer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Dictionary,
    /// In a data page of version 1, the levels are compressed with the values, and each run of them has its length before it.
    Data,
    /// In one of version 2 they come first, uncompressed, and take this many bytes.
    DataV2 {
        repetitions: usize,
        definitions: usize,
        is_compressed: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Encoding {
    #[default]
    Plain,
    Keys,
    /// Booleans, in runs.
    Runs,
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// The size of the header itself, of the page as it is stored, and of the page once decompressed.
    pub own_bytes: usize,
    pub stored_bytes: usize,
    pub bytes: usize,
    pub checksum: Option<u32>,
    pub kind: Kind,
    /// The number of values, nulls included.
    pub entries: usize,
    pub encoding: Encoding,
    /// Whether any repetition levels, and any definition levels, are in runs and not in the older form.
    pub levels_are_runs: [bool; 2],
}

const RLE: i64 = 3;

impl Header {
    /// Returns the header at the start of `bytes`, or `None` if it is cut short or of another kind.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (mut skimmer, mut inner) = (Skimmer::new(bytes, 0), [None; 9]);
        let outer = skimmer.integers(Some(&mut inner))?;
        let size =
            |field: Option<i64>| Some(i32::try_from(field?).ok().filter(|&it| it >= 0)? as usize);
        let (kind, encoding, levels_are_runs) = match outer[1]? {
            0 if outer[5].is_some() => {
                (Kind::Data, inner[2]?, [inner[4]? == RLE, inner[3]? == RLE])
            }
            2 if outer[7].is_some() && matches!(inner[2]?, 0 | 2) => {
                (Kind::Dictionary, 0, [true; 2])
            }
            3 if outer[8].is_some() => {
                let (definitions, repetitions) = (size(inner[5])?, size(inner[6])?);
                (
                    Kind::DataV2 { repetitions, definitions, is_compressed: inner[7] != Some(0) },
                    inner[4]?,
                    [true; 2],
                )
            }
            _ => return None,
        };
        let encoding = match encoding {
            0 => Encoding::Plain,
            2 | 8 => Encoding::Keys,
            RLE => Encoding::Runs,
            _ => return None,
        };
        Some(Self {
            own_bytes: skimmer.at,
            stored_bytes: size(outer[3])?,
            bytes: size(outer[2])?,
            checksum: outer[4].map(|it| it as u32),
            kind,
            entries: size(inner[1])?,
            encoding,
            levels_are_runs,
        })
    }
}
