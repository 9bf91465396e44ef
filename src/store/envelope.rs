//! The form of checkpoints and of the cache's files: a line that gives the format and its version,
//! one CBOR value, and the 64-bit XXH3 hash of both.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash3_64;

const VERSION: &str = "1";

pub enum Fault {
    /// It does not even start as such a file does.
    Foreign,
    Damaged,
    Version(String),
}

/// Hashes what passes through it. A state can be tens of megabytes, so it is never held as bytes.
struct Hashing<W>(XxHash3_64, W);

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.1.write(bytes)?;
        self.0.write(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

pub fn write(format: &str, contents: &impl Serialize, file: &mut impl Write) -> io::Result<()> {
    let mut body = BufWriter::with_capacity(1 << 16, Hashing(XxHash3_64::new(), file));
    writeln!(body, "{format}{VERSION}")?;
    ciborium::into_writer(contents, &mut body).map_err(|error| match error {
        ciborium::ser::Error::Io(error) => error,
        other => io::Error::other(other),
    })?;
    let Hashing(hasher, file) = body.into_inner().map_err(io::IntoInnerError::into_error)?;
    file.write_all(&hasher.finish().to_le_bytes())
}

pub fn read<T: DeserializeOwned>(
    format: &str,
    file: &File,
) -> io::Result<std::result::Result<T, Fault>> {
    let mut reader = BufReader::new(file);
    let mut line = Vec::new();
    reader.by_ref().take(64).read_until(b'\n', &mut line)?;
    let Some(version) = line.strip_prefix(format.as_bytes()) else {
        let cut_short = format.as_bytes().starts_with(&line);
        return Ok(Err(if cut_short { Fault::Damaged } else { Fault::Foreign }));
    };

    reader.rewind()?;
    let mut hashing = Hashing(XxHash3_64::new(), io::sink());
    io::copy(&mut reader.by_ref().take(file.metadata()?.len().saturating_sub(8)), &mut hashing)?;
    let mut checksum = Vec::new();
    reader.read_to_end(&mut checksum)?;
    if checksum != hashing.0.finish().to_le_bytes() {
        return Ok(Err(Fault::Damaged));
    }
    if version.trim_ascii() != VERSION.as_bytes() {
        return Ok(Err(Fault::Version(String::from_utf8_lossy(version.trim_ascii()).into_owned())));
    }
    reader.seek(io::SeekFrom::Start(line.len() as u64))?;
    match ciborium::from_reader(reader) {
        Err(ciborium::de::Error::Io(error)) => Err(error),
        contents => Ok(contents.map_err(|_| Fault::Damaged)),
    }
}
