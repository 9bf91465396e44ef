//! The kernel's way to a table's log: our own storage, read only.
//!
//! The kernel's default engine would fetch any address that looks presigned, and would know nothing
//! of our retries or of a job that is stopping.

use std::collections::HashMap;
use std::io::BufReader;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use delta_kernel::engine::arrow_conversion::TryFromArrow;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::engine::arrow_expression::ArrowEvaluationHandler;
use delta_kernel::engine::{arrow_utils, reader_options};
use delta_kernel::schema::{SchemaRef, StructType};
use delta_kernel::{
    Engine, EngineData, EvaluationHandler, FileDataReadResultIterator, FileMeta, FileSlice,
    FilteredEngineData, JsonHandler, KernelError, KernelResult, KernelResultIterator,
    KernelResultIteratorStatic, ParquetFooter, ParquetHandler, PredicateRef, StorageHandler,
};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::error::{Error, Result};
use crate::source::Found;
use crate::source::open_file::OpenFile;
use crate::source::s3::{AHEAD_BYTES, AHEAD_OBJECTS};
use crate::source::storage::{Listing, address};
use crate::source::tables::snapshot::{Location, Table};
use crate::sync::lock;

/// The memory in which the kernel remembers a file that a commit names.
const ACTION_BYTES: u64 = 320;

type Batches = KernelResultIteratorStatic<ArrowEngineData>;

#[derive(Clone)]
pub struct LogReader {
    pub location: Arc<Location>,
    pub url: Arc<Url>,
    /// The files that listings have shown, whose sizes need not be asked for again.
    listed: Arc<Mutex<HashMap<PathBuf, Found>>>,
    /// The table against whose memory the commits that are read count.
    holder: Option<Arc<Table>>,
}

/// Returns the path of a local or S3 address.
fn decoded_path(url: &Url) -> Option<PathBuf> {
    match url.scheme() {
        "file" => url.to_file_path().ok(),
        "s3" | "s3a" | "s3n" => {
            let key = percent_decode_str(url.path()).decode_utf8().ok()?;
            Some(format!("s3://{}{key}", url.host_str()?).into())
        }
        _ => None,
    }
}

fn ours(error: Error) -> KernelError {
    KernelError::GenericError { source: Box::new(error) }
}

fn without_backtrace(error: KernelError) -> KernelError {
    if let KernelError::Backtraced { source, .. } = error {
        without_backtrace(*source)
    } else {
        error
    }
}

fn read_only<T>() -> KernelResult<T> {
    Err(KernelError::unsupported("streamfit never writes to a table"))
}

impl LogReader {
    pub fn new(location: &Location) -> Result<Self> {
        let root = &location.root;
        let url = match address(root) {
            Some((bucket, key)) => {
                Url::parse(&format!("s3://{bucket}/")).ok().and_then(|mut url| {
                    let folders = key.split('/').filter(|it| !it.is_empty());
                    url.path_segments_mut().ok()?.pop_if_empty().extend(folders).push("");
                    Some(url)
                })
            }
            None => root.canonicalize().ok().and_then(|it| Url::from_directory_path(it).ok()),
        };
        let url = url.ok_or_else(|| Error::io(root, "open it", "it has no address"))?;
        Ok(Self {
            location: location.clone().into(),
            url: url.into(),
            listed: Arc::default(),
            holder: None,
        })
    }

    /// Returns a reader for a replay of the log, in which the kernel remembers each action of each commit.
    pub fn holding_in(&self, table: &Arc<Table>) -> Self {
        Self { holder: Some(table.clone()), ..self.clone() }
    }

    /// Returns the file at an address, by way of the table's folder as the input spells it.
    pub fn file(&self, url: &Url) -> Result<Found> {
        let path = decoded_path(url).ok_or_else(|| self.location.outside(url.as_str()))?;
        let below = decoded_path(&self.url)
            .and_then(|root| Some(self.location.root.join(path.strip_prefix(root).ok()?)));
        let path = below.unwrap_or(path);
        lock(&self.listed).get(&path).cloned().map_or_else(|| self.location.file(path), Ok)
    }

    /// Returns one of our errors as it was, and blames the log for any other.
    pub fn explain(&self, error: KernelError) -> Error {
        match without_backtrace(error) {
            KernelError::GenericError { source } => {
                source.downcast().map_or_else(|other| self.location.damaged(other), |own| *own)
            }
            other => self.location.damaged(other),
        }
    }

    fn open(&self, url: &Url) -> KernelResult<OpenFile> {
        self.location.storage.check_stop().map_err(ours)?;
        let found = self.file(url).map_err(ours)?;
        let file = OpenFile::if_there(&found).map_err(ours)?;
        file.ok_or_else(|| KernelError::file_not_found(found.path.display()))
    }

    /// Decodes files one after another, while the next few are fetched if they are small.
    fn decode(
        &self,
        files: &[FileMeta],
        decode: impl Fn(OpenFile, String) -> KernelResult<Batches> + Send + 'static,
    ) -> KernelResult<FileDataReadResultIterator> {
        let (this, groups) =
            (self.clone(), Vec::from_iter(files.chunks(AHEAD_OBJECTS).map(<[_]>::to_vec)));
        let open = move |FileMeta { location, .. }| {
            let file = this.open(&location).map(|file| match file.stamp.bytes {
                bytes if bytes <= AHEAD_BYTES / AHEAD_OBJECTS as u64 => {
                    file.expecting(std::iter::once(0..bytes))
                }
                _ => file,
            });
            (file, location)
        };
        let opened =
            groups.into_iter().flat_map(move |it| Vec::from_iter(it.into_iter().map(&open)));
        Ok(Box::new(opened.flat_map(move |(file, url)| {
            let batches = flatten(file.and_then(|it| decode(it, url.to_string())));
            let name = url.path().rsplit('/').next().unwrap_or_default().to_owned();
            batches.map(move |batch| match batch.map_err(without_backtrace) {
                Ok(batch) => Ok(Box::new(batch) as Box<dyn EngineData>),
                Err(error @ KernelError::GenericError { .. }) => Err(error),
                Err(error) => {
                    Err(KernelError::GenericError { source: format!("{name}: {error}").into() })
                }
            })
        })))
    }
}

impl Engine for LogReader {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        Arc::new(ArrowEvaluationHandler)
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        Arc::new(self.clone())
    }

    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        Arc::new(self.clone())
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        Arc::new(self.clone())
    }
}

impl StorageHandler for LogReader {
    fn list_from(&self, from: &Url) -> KernelResult<KernelResultIteratorStatic<FileMeta>> {
        let (folder_url, after) =
            (from.join(".")?, from.path().rsplit('/').next().unwrap_or_default());
        let list = || {
            let folder = self.file(&folder_url)?.path;
            let (files, mut all) =
                (self.location.storage.list(&folder, Listing::After(after))?, Vec::new());
            for found in files.into_iter().filter(|it| it.name.as_str() > after) {
                // A writer's temporary file may be gone by now.
                let Some(file) = OpenFile::if_there(&found)? else { continue };
                let mut location = folder_url.clone();
                location
                    .path_segments_mut()
                    .iter_mut()
                    .for_each(|it| _ = it.pop_if_empty().extend(found.name.split('/')));
                all.push(Ok(FileMeta { location, last_modified: 0, size: file.stamp.bytes }));
                if found.is_remote() {
                    lock(&self.listed).insert(found.path.clone(), found);
                }
            }
            Ok(all)
        };
        Ok(Box::new(list().map_err(ours)?.into_iter()))
    }

    fn read_files(&self, files: Vec<FileSlice>) -> KernelResult<KernelResultIteratorStatic<Bytes>> {
        let this = self.clone();
        Ok(Box::new(files.into_iter().map(move |(url, range)| {
            let file = this.open(&url)?;
            let range = range.unwrap_or(0..file.stamp.bytes);
            let file = file.expecting(std::iter::once(range.clone()));
            Ok(file.read(range.start, range.end - range.start)?.into())
        })))
    }

    fn head(&self, url: &Url) -> KernelResult<FileMeta> {
        Ok(FileMeta { location: url.clone(), last_modified: 0, size: self.open(url)?.stamp.bytes })
    }

    fn copy_atomic(&self, _: &Url, _: &Url) -> KernelResult<()> {
        read_only()
    }

    fn put(&self, _: &Url, _: Bytes, _: bool) -> KernelResult<()> {
        read_only()
    }

    fn delete(&self, _: &Url) -> KernelResult<()> {
        read_only()
    }
}

impl JsonHandler for LogReader {
    fn parse_json(
        &self,
        texts: Box<dyn EngineData>,
        schema: SchemaRef,
    ) -> KernelResult<Box<dyn EngineData>> {
        arrow_utils::parse_json(texts, schema)
    }

    fn read_json_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        _: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        let stored = Arc::new(arrow_utils::json_arrow_schema(&schema)?);
        let order = Arc::new(arrow_utils::build_json_reorder_indices(&schema)?);
        let holder = self.holder.clone();
        self.decode(files, move |file, url| {
            if file.stamp.bytes == 0 {
                return Err(std::io::Error::other("it is empty").into());
            }
            let text = BufReader::with_capacity(
                64 << 10,
                file.expecting(std::iter::once(0..file.stamp.bytes)).reader(0),
            );
            let reader =
                arrow::json::ReaderBuilder::new(stored.clone()).with_coerce_primitive(true);
            let (order, holder) = (order.clone(), holder.clone());
            Ok(Box::new(reader.build(text)?.map(move |actions| {
                let actions = actions?;
                holder
                    .iter()
                    .try_for_each(|it| it.hold(ACTION_BYTES * actions.num_rows() as u64))
                    .map_err(ours)?;
                arrow_utils::fixup_json_read(actions, &order, &url)
            })))
        })
    }

    fn write_json_file(
        &self,
        _: &Url,
        _: KernelResultIterator<'_, FilteredEngineData>,
        _: bool,
    ) -> KernelResult<u64> {
        read_only()
    }
}

impl ParquetHandler for LogReader {
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        _: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        self.decode(files, move |file, url| {
            let footer = ArrowReaderMetadata::load(&file, reader_options())?;
            let (order, mask) = arrow_utils::parquet_read_plan(&schema, &footer)?;
            let (order, mask, schema) =
                (Arc::new(order), mask.unwrap_or_else(ProjectionMask::all), schema.clone());
            let groups = footer.metadata().num_row_groups();
            // Each row group is fetched ahead on its own, so that a large checkpoint takes little memory.
            let of_group = move |group: usize| -> KernelResult<Batches> {
                let chunks = footer.metadata().row_group(group).columns().iter().enumerate();
                let ranges =
                    chunks.filter(|it| mask.leaf_included(it.0)).map(|it| it.1.byte_range());
                let file = file.expecting(ranges.map(|(start, length)| start..start + length));
                let reader =
                    ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer.clone());
                let batches =
                    reader.with_projection(mask.clone()).with_row_groups(vec![group]).build()?;
                let (order, schema, url) = (order.clone(), schema.clone(), url.clone());
                Ok(Box::new(batches.map(move |it| {
                    arrow_utils::fixup_parquet_read(it?, &order, None, Some(&url), Some(&schema))
                })))
            };
            Ok(Box::new((0..groups).flat_map(move |it| flatten(of_group(it)))))
        })
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> KernelResult<ParquetFooter> {
        let footer = ArrowReaderMetadata::load(&self.open(&file.location)?, reader_options())?;
        Ok(ParquetFooter { schema: StructType::try_from_arrow(&**footer.schema())?.into() })
    }

    fn write_parquet_file(
        &self,
        _: Url,
        _: KernelResultIteratorStatic<Box<dyn EngineData>>,
    ) -> KernelResult<u64> {
        read_only()
    }
}

/// Returns the batches, or else the error as the only item.
fn flatten(batches: KernelResult<Batches>) -> Batches {
    batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
}
