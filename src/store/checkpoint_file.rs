//! The checkpoint file: a line that gives the format and its version, one CBOR value, and the
//! 64-bit XXH3 hash of both. The one before is kept beside it, in case the newest is damaged.

use std::fs::{self, File};
use std::hash::Hasher;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash3_64;

use super::{Replacement, beside, read_model};
use crate::error::{Error, Result};

const FORMAT: &str = "streamfit-checkpoint ";
const VERSION: &str = "1";

pub struct CheckpointFile {
    newest: PathBuf,
    previous: PathBuf,
}

/// What was found at a checkpoint's path.
pub struct Loaded<T> {
    pub contents: Option<T>,
    /// What is wrong with each file that was passed over.
    pub faults: Vec<String>,
}

enum Fault {
    /// It does not even start as a checkpoint does.
    Foreign,
    Damaged,
    Version(String),
}

impl CheckpointFile {
    pub fn new(path: PathBuf) -> Self {
        Self { previous: beside(&path, "previous"), newest: path }
    }

    pub fn path(&self) -> &Path {
        &self.newest
    }

    /// A run that was killed in the middle of a save leaves only the one before.
    pub fn exists(&self) -> bool {
        self.newest.exists() || self.previous.exists()
    }

    pub fn save(&self, contents: &impl Serialize) -> Result<()> {
        let failed = |error| Error::io(&self.newest, "write it", error);
        let mut file = Replacement::new(&self.newest)?;
        write(contents, &mut file).and_then(|()| file.sync()).map_err(failed)?;
        // Until the commit only `previous` has a name, and `load` knows to look there.
        let moved = if_present(fs::rename(&self.newest, &self.previous)).map_err(failed)?;
        file.commit().inspect_err(|_| {
            if moved.is_some() && !self.newest.exists() {
                let _ = fs::rename(&self.previous, &self.newest);
            }
        })
    }

    /// Reads the newest checkpoint that is whole. One that is not is cleared away, so that the next
    /// save does not keep it in place of a good one.
    pub fn load<T: DeserializeOwned>(&self) -> Result<Loaded<T>> {
        let mut faults = Vec::new();
        for path in [&self.newest, &self.previous] {
            let failed = |error| Error::io(path, "read it", error);
            let Some(file) = if_present(File::open(path)).map_err(failed)? else { continue };
            let problem = match read(&file).map_err(failed)? {
                Ok(contents) => return Ok(Loaded { contents: Some(contents), faults }),
                Err(Fault::Damaged) => "is damaged or cut short".to_owned(),
                Err(Fault::Version(other)) => {
                    set_aside(path, &format!("has the unknown format version {other:?}"))?
                }
                Err(Fault::Foreign) if read_model(path).is_ok() => {
                    return Err(Error::io(path, "keep a checkpoint there", "it is a model"));
                }
                Err(Fault::Foreign) => set_aside(path, "is damaged or is not a checkpoint")?,
            };
            faults.push(format!("{} {problem}", path.display()));
            remove(path)?;
        }
        Ok(Loaded { contents: None, faults })
    }

    pub fn remove(&self) -> Result<()> {
        remove(&self.previous).and_then(|()| remove(&self.newest))
    }
}

/// For a file that may be a later release's, or something of the user's that was named by mistake.
fn set_aside(path: &Path, problem: &str) -> Result<String> {
    let aside = beside(path, "unreadable");
    fs::rename(path, &aside).map_err(|error| Error::io(path, "move it", error))?;
    Ok(format!("{problem}, and is now {}", aside.display()))
}

fn remove(path: &Path) -> Result<()> {
    if_present(fs::remove_file(path)).map(drop).map_err(|error| Error::io(path, "remove it", error))
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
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

fn write(contents: &impl Serialize, file: &mut Replacement) -> io::Result<()> {
    let mut body = BufWriter::with_capacity(1 << 16, Hashing(XxHash3_64::new(), file));
    writeln!(body, "{FORMAT}{VERSION}")?;
    ciborium::into_writer(contents, &mut body).map_err(|error| match error {
        ciborium::ser::Error::Io(error) => error,
        other => io::Error::other(other),
    })?;
    let Hashing(hasher, file) = body.into_inner().map_err(io::IntoInnerError::into_error)?;
    file.write_all(&hasher.finish().to_le_bytes())
}

fn read<T: DeserializeOwned>(file: &File) -> io::Result<std::result::Result<T, Fault>> {
    let mut reader = BufReader::new(file);
    let mut line = Vec::new();
    reader.by_ref().take(64).read_until(b'\n', &mut line)?;
    let Some(version) = line.strip_prefix(FORMAT.as_bytes()) else {
        let cut_short = FORMAT.as_bytes().starts_with(&line);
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
