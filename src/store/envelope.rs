//! The form of checkpoints and of the cache's files: a line that gives the format and its version,
//! some CBOR values, and the 64-bit XXH3 hash of all those bytes.
//!
//! Only the first line is the same in every version, so it is judged before the checksum is.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash3_64;

/// What the first line of a file says that it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Label {
    Version(u32),
    /// The file starts as the format does, but has no version.
    Damaged,
    /// The file does not even start as the format does.
    Foreign,
}

/// Hashes what passes through it. A state can be tens of megabytes, so it is never held as bytes.
pub struct Checksummed<W>(pub XxHash3_64, pub W);

impl<W: Write> Write for Checksummed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.1.write(bytes)?;
        self.0.write(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

pub struct Writer<W: Write>(BufWriter<Checksummed<W>>);

impl<W: Write> Writer<W> {
    pub fn new(format: &str, version: u32, file: W) -> io::Result<Self> {
        let mut body = BufWriter::with_capacity(1 << 16, Checksummed(XxHash3_64::new(), file));
        writeln!(body, "{format} {version}")?;
        Ok(Self(body))
    }

    pub fn put(mut self, value: &impl Serialize) -> io::Result<Self> {
        match ciborium::into_writer(value, &mut self.0) {
            Ok(()) => Ok(self),
            Err(ciborium::ser::Error::Io(error)) => Err(error),
            Err(other) => Err(io::Error::other(other)),
        }
    }

    pub fn finish(self) -> io::Result<()> {
        let Checksummed(hasher, mut file) =
            self.0.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.write_all(&hasher.finish().to_le_bytes())
    }
}

pub struct Reader {
    pub label: Label,
    file: BufReader<File>,
}

impl Reader {
    /// Reads the first line.
    pub fn new(format: &str, file: File) -> io::Result<Self> {
        let (mut file, mut line, start) = (BufReader::new(file), Vec::new(), format!("{format} "));
        file.by_ref().take(64).read_until(b'\n', &mut line)?;
        let version = |text: &[u8]| str::from_utf8(text.strip_suffix(b"\n")?).ok()?.parse().ok();
        let label = match line.strip_prefix(start.as_bytes()) {
            Some(rest) => version(rest).map_or(Label::Damaged, Label::Version),
            None if start.as_bytes().starts_with(&line) => Label::Damaged,
            None => Label::Foreign,
        };
        Ok(Self { label, file })
    }

    /// Returns whether the file matches its checksum.
    pub fn is_whole(&mut self) -> io::Result<bool> {
        let (place, length) = (self.file.stream_position()?, self.file.get_ref().metadata()?.len());
        let (mut hashed, mut checksum) = (Checksummed(XxHash3_64::new(), io::sink()), Vec::new());
        self.file.rewind()?;
        io::copy(&mut self.file.by_ref().take(length.saturating_sub(8)), &mut hashed)?;
        self.file.read_to_end(&mut checksum)?;
        self.file.seek(io::SeekFrom::Start(place))?;
        Ok(checksum == hashed.0.finish().to_le_bytes())
    }

    /// Returns the next value, or `None` if it is not a `T`.
    pub fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        match ciborium::from_reader(&mut self.file) {
            Err(ciborium::de::Error::Io(error)) if error.kind() != io::ErrorKind::UnexpectedEof => {
                Err(error)
            }
            value => Ok(value.ok()),
        }
    }
}
