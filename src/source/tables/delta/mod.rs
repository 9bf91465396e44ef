//! Delta tables. The kernel replays the log, and we apply its column mapping and partition values.

mod engine;
mod statistics;

use std::cell::LazyCell;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::engine::arrow_conversion::TryFromKernel;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::scan::state::ScanFile;
use delta_kernel::scan::{ScanMetadata, StatsOptions};
use delta_kernel::schema::{self as kernel, StructField};
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{Engine, KernelError, KernelResult};
use engine::LogReader;
use serde::Deserialize;
use twox_hash::XxHash3_64;

use super::deletes::Deletes;
use super::member::{Member, Partition};
use super::schema::{Declared, TableSchema};
use super::snapshot::{Location, Pin, Snapshot, Table};
use crate::error::{Error, Result};
use crate::source::{Found, in_order};

pub fn read(location: &Location, pin: Option<Pin>) -> Result<Snapshot> {
    let log = LogReader::new(location)?;
    let mut builder = delta_kernel::Snapshot::builder_for(log.url.as_str());
    if let Some(Pin { version, .. }) = pin {
        builder = builder.at_version(u64::try_from(version).unwrap_or(u64::MAX >> 1));
    }
    let snapshot = builder.build(&log).map_err(|error| match (error, pin) {
        (KernelError::MissingVersion(missing), Some(Pin { version, .. })) => Error::data(format!(
            "this Delta table has no version {version}, as its log has no commit {missing}"
        )),
        (error, Some(pin)) => {
            log.explain(error).with_postscript(&format!(" (version {} was asked for)", pin.version))
        }
        (error, None) => log.explain(error),
    })?;
    let (configuration, schema) = (snapshot.table_configuration(), snapshot.schema());
    let mode = configuration.column_mapping_mode();
    let columns = schema.fields().map(|it| declared(it, mode)).collect::<KernelResult<_>>();
    let table = Table::new(
        location.clone(),
        configuration.metadata().id(),
        Pin::at(snapshot.version() as i64),
        TableSchema::new(columns.map_err(|it| log.explain(it))?),
    );
    let partitions =
        configuration.logical_partition_columns().iter().filter_map(|it| schema.field(it));
    let planner = Planner { log: &log, table: &table, partitions: partitions.collect(), mode };

    let has_filters = location.storage.access.spec.filters.written.keep.is_some();
    let statistics = if has_filters { StatsOptions::json_only() } else { StatsOptions::none() };
    let scan =
        snapshot.clone().scan_builder().with_stats(statistics).without_row_transforms().build();
    let (scan, mut files) = (scan.map_err(|it| log.explain(it))?, Vec::new());
    let replay = log.holding_in(&table);
    for batch in scan.scan_metadata(&replay).map_err(|it| log.explain(it))? {
        let (entries, rows) = batch.and_then(entries).map_err(|it| log.explain(it))?;
        for (row, entry) in entries.into_iter().enumerate() {
            files.push(planner.file(entry, &rows, row)?);
        }
    }
    Snapshot::new(table.clone(), files)
}

/// Returns a batch's live files, and their rows of the log, which have more than the kernel hands out.
fn entries(batch: ScanMetadata) -> KernelResult<(Vec<ScanFile>, RecordBatch)> {
    let files = batch.visit_scan_files(Vec::new(), |all, file| all.push(file))?;
    let rows = ArrowEngineData::try_from_engine_data(batch.scan_files.apply_selection_vector()?)?;
    let rows = RecordBatch::from(*rows);
    match rows.num_rows() == files.len() {
        true => Ok((files, rows)),
        false => Err(KernelError::missing_data("a file has no path")),
    }
}

fn declared(field: &StructField, mode: ColumnMappingMode) -> KernelResult<Declared> {
    let (data_type, children) = match field.data_type() {
        kernel::DataType::Struct(fields) => {
            let children =
                fields.fields().map(|it| declared(it, mode)).collect::<KernelResult<Vec<_>>>()?;
            (Declared::struct_of(&children), children)
        }
        other => (DataType::try_from_kernel(other)?, Vec::new()),
    };
    Ok(Declared {
        name: field.name().clone(),
        id: field.column_mapping_id().filter(|_| mode == ColumnMappingMode::Id),
        stored_names: vec![field.physical_name(mode).to_owned()],
        data_type,
        children,
        default: None,
    })
}

struct Planner<'a> {
    log: &'a LogReader,
    table: &'a Arc<Table>,
    partitions: Vec<&'a StructField>,
    mode: ColumnMappingMode,
}

impl Planner<'_> {
    fn file(&self, entry: ScanFile, rows: &RecordBatch, row: usize) -> Result<Found> {
        let url = self.log.url.join(&entry.path).map_err(|it| self.log.explain(it.into()))?;
        let partition = self.partition(&entry).map_err(|it| self.log.explain(it))?;
        let text = rows
            .column_by_name("stats")
            .and_then(|it| it.as_string_opt::<i32>())
            .filter(|it| it.is_valid(row));
        let statistics = LazyCell::new(|| serde_json::from_str(text?.value(row)).ok());
        let bounds = |column| statistics::bounds(statistics.as_ref()?, &self.table.schema, column);
        let file = self.log.file(&url)?;
        let name = file.name.clone();
        Member::join(
            (file, &name),
            self.table,
            (partition, self.deletes(&entry, rows, row)?),
            bounds,
        )
    }

    fn partition(&self, entry: &ScanFile) -> KernelResult<Partition> {
        let (mut values, mut texts) = (Vec::new(), Vec::new());
        for field in &self.partitions {
            let text = entry
                .partition_values
                .get(field.physical_name(self.mode))
                .map_or("", String::as_str);
            let kind = field.data_type().as_primitive_opt();
            let value = kind
                .ok_or_else(|| KernelError::unsupported("a nested partition column"))?
                .parse_scalar(text)?;
            values.push((declared(field, self.mode)?.key(), value.to_array(1)?));
            texts.push(text);
        }
        Ok(Partition { mark: XxHash3_64::oneshot(texts.join("\0").as_bytes()), values })
    }

    fn deletes(&self, entry: &ScanFile, rows: &RecordBatch, row: usize) -> Result<Deletes> {
        let mut deletes = Deletes::default();
        if entry.dv_info.has_vector() {
            let lacking = || {
                self.table.location.damaged(format!("{:?} has half a deletion vector", entry.path))
            };
            let (vector, log) = (deletion_vector(rows, row).ok_or_else(lacking)?, self.log.clone());
            deletes.note(&format!("{} {:?}", vector.path_or_inline_dv, vector.offset));
            // The kernel reads the whole file, which may have the vectors of other files too.
            let parts = [vector.offset.unwrap_or(0), vector.size_in_bytes]
                .map(|it| u64::from(it.unsigned_abs()));
            deletes.scratch_bytes = 2 * (parts[0] + parts[1]);
            let read =
                move || vector.read(log.storage_handler(), &log.url).map_err(|it| log.explain(it));
            deletes.positions.push(Arc::new(read));
        }
        Ok(deletes)
    }
}

fn deletion_vector(rows: &RecordBatch, row: usize) -> Option<DeletionVectorDescriptor> {
    let vectors = rows.column_by_name("deletionVector")?.as_struct_opt()?;
    let part = |name| vectors.column_by_name(name).filter(|it| it.is_valid(row));
    let text = |name| Some(part(name)?.as_string_opt::<i32>()?.value(row));
    let number = |name| Some(part(name)?.as_primitive_opt::<Int32Type>()?.value(row));
    Some(DeletionVectorDescriptor {
        storage_type: text("storageType")?.parse().ok()?,
        path_or_inline_dv: text("pathOrInlineDv")?.to_owned(),
        offset: number("offset"),
        size_in_bytes: number("sizeInBytes")?,
        cardinality: part("cardinality")?.as_primitive_opt::<Int64Type>()?.value(row),
    })
}

/// Returns the versions before and after each commit that moved rows without changing any.
pub fn compacting_commits(location: &Location, since: i64, until: i64) -> Result<Vec<(i64, i64)>> {
    #[derive(Deserialize)]
    struct Action {
        add: Option<FileAction>,
        remove: Option<FileAction>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct FileAction {
        data_change: bool,
    }
    let is_compaction = |version: &i64| {
        let commit = location.file(location.root.join(format!("_delta_log/{version:020}.json")))?;
        let (bytes, mut removes) = (commit.read_whole()?, false);
        for action in serde_json::Deserializer::from_slice(&bytes).into_iter() {
            let Action { add, remove } =
                action.map_err(|it| Error::data(it).in_file(&commit.path))?;
            if add.iter().chain(&remove).any(|it| it.data_change) {
                return Ok(false);
            }
            removes |= remove.is_some();
        }
        Ok(removes)
    };
    let (versions, mut all) = (Vec::from_iter(since + 1..=until), Vec::new());
    let is_remote = crate::source::storage::address(&location.root).is_some();
    in_order(
        &versions,
        |_| is_remote,
        is_compaction,
        |&version, is_one: Result<bool>| {
            all.extend(is_one?.then_some((version - 1, version)));
            Ok(())
        },
    )?;
    Ok(all)
}
