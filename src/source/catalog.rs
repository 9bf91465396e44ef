//! What the footers say: every file's partitions, and what reading them costs.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::datatypes::Schema;

use super::fingerprint::Stamp;
use super::open_file::OpenFile;
use super::{Footer, Found, Reading, decoding, find_column};
use crate::error::{Error, Result};

/// More rows than any run would finish. A count past it comes from a damaged footer.
const MAX_ROWS: u64 = 1 << 40;
/// No Arrow string is longer.
const MAX_VALUE_BYTES: u64 = 1 << 31;

pub struct SourceFile {
    pub path: PathBuf,
    /// See [`Found::name`].
    pub name: String,
    /// Its rows, numbered across all files.
    pub rows: Range<u64>,
    /// The row at which each of its partitions ends.
    pub(super) partition_ends: Vec<u64>,
    pub stamp: Stamp,
    /// Kept if there was room, and otherwise read again when the file is opened.
    pub(super) footer: Option<Arc<Footer>>,
    pub(super) was_read: AtomicBool,
}

impl SourceFile {
    pub fn partitions(&self) -> impl Iterator<Item = Range<u64>> {
        let starts = std::iter::once(self.rows.start).chain(self.partition_ends.iter().copied());
        starts.zip(&self.partition_ends).map(|(start, &end)| start..end)
    }
}

pub struct Catalog {
    pub files: Vec<SourceFile>,
    /// The columns that are decoded, in the order in which they are handed on.
    pub(super) columns: Vec<String>,
    pub reading: Reading,
    /// The most memory that one cursor holds.
    pub stream_bytes: u64,
    /// The file that takes that much.
    pub hungriest: PathBuf,
    /// For each column, the mean size of a value in the partition where that is largest.
    pub row_bytes: Vec<u64>,
    /// Whether some file is Parquet, in which going back to a row means decoding its pages again.
    pub has_parquet: bool,
    /// For the first file's footer, which is always kept, and for reading any one of the others.
    pub least_footer_bytes: u64,
    /// The size of all the other footers, kept or not.
    pub footer_bytes: u64,
}

impl Catalog {
    /// Reads every footer, so that a file that lacks a column or that `check` refuses fails now.
    /// Footers are kept while they fit in `footer_room`.
    pub fn open(
        found: Vec<Found>,
        columns: Vec<String>,
        reading: Reading,
        footer_room: u64,
        check: &mut dyn FnMut(&Path, &Schema) -> Result<()>,
    ) -> Result<Self> {
        let mut catalog = Self {
            files: Vec::new(),
            row_bytes: vec![0; columns.len()],
            columns,
            reading,
            stream_bytes: 0,
            hungriest: PathBuf::new(),
            has_parquet: false,
            least_footer_bytes: 0,
            footer_bytes: 0,
        };
        let mut largest_footer = 0;
        for Found { path, name } in found {
            let file = OpenFile::new(&path)?;
            let footer = Footer::read(&path, &file)?;
            check(&path, footer.schema()).map_err(|error| error.in_file(&path))?;
            let projection = catalog.projection(&path, footer.schema())?;
            let partitions = decoding(&path, || match &footer {
                Footer::Parquet(footer) => footer.partitions(&file, &projection.decoded, reading),
                Footer::Arrow(footer) => footer.partitions(&file, &projection.decoded, reading),
            })?;

            let mut rows = catalog.rows()..catalog.rows();
            let mut partition_ends = Vec::new();
            // Half as much again for its encoded form, and for the gaps between its many parts.
            let footer_bytes = footer.bytes() * 3 / 2;
            if catalog.files.is_empty() {
                catalog.least_footer_bytes = footer_bytes;
            } else {
                catalog.footer_bytes += footer_bytes;
                largest_footer = footer_bytes.max(largest_footer);
            }
            let is_kept = catalog.footer_bytes <= footer_room;
            for partition in partitions {
                rows.end = rows.end.saturating_add(partition.rows);
                partition_ends.push(rows.end);
                let stream_bytes =
                    partition.stream_bytes.saturating_add(if is_kept { 0 } else { footer_bytes });
                if stream_bytes > catalog.stream_bytes {
                    (catalog.stream_bytes, catalog.hungriest) = (stream_bytes, path.clone());
                }
                for (most, &at) in catalog.row_bytes.iter_mut().zip(&projection.order) {
                    *most = partition.row_bytes[at].clamp(*most, MAX_VALUE_BYTES);
                }
            }
            if rows.end > MAX_ROWS {
                return Err(Error::data("the inputs declare more than 2^40 rows").in_file(&path));
            }
            catalog.has_parquet |= matches!(footer, Footer::Parquet(_));
            let footer = is_kept.then(|| Arc::new(footer));
            catalog.files.push(SourceFile {
                path,
                name,
                rows,
                partition_ends,
                stamp: file.stamp,
                footer,
                was_read: false.into(),
            });
        }
        catalog.least_footer_bytes += largest_footer;
        Ok(catalog)
    }

    pub fn rows(&self) -> u64 {
        self.files.last().map_or(0, |file| file.rows.end)
    }

    /// How many files have had rows decoded.
    pub fn files_read(&self) -> usize {
        self.files.iter().filter(|file| file.was_read.load(Ordering::Relaxed)).count()
    }

    /// Fails if a file has been written or removed since its footer was read.
    pub fn check_unchanged(&self) -> Result<()> {
        self.files.iter().try_for_each(|file| file.stamp.check(&file.path))
    }

    pub fn has_file(&self, path: &Path) -> bool {
        let Ok(path) = path.canonicalize() else { return false };
        self.files.iter().any(|file| file.path.canonicalize().is_ok_and(|file| file == path))
    }

    /// The memory that the list of files and partitions takes, footers aside.
    pub fn bytes(&self) -> u64 {
        let bytes = |file: &SourceFile| {
            let names = file.path.as_os_str().len() + file.name.len();
            2 * (size_of::<SourceFile>() + names + 8 * file.partition_ends.len())
        };
        self.files.iter().map(bytes).sum::<usize>() as u64
    }

    pub(super) fn projection(&self, path: &Path, schema: &Schema) -> Result<Projection> {
        let find = |name: &String| find_column(schema, name).map_err(|error| error.in_file(path));
        let wanted = self.columns.iter().map(find).collect::<Result<Vec<_>>>()?;
        let mut decoded = wanted.clone();
        decoded.sort_unstable();
        decoded.dedup();
        let order = wanted.iter().map(|column| decoded.partition_point(|other| other < column));
        Ok(Projection { order: order.collect(), decoded })
    }
}

/// The catalog's columns in one file.
pub(super) struct Projection {
    /// Their places in the file, ascending.
    pub decoded: Vec<usize>,
    /// Where each of the catalog's columns is among those.
    pub order: Vec<usize>,
}
