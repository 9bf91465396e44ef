//! The decoding floor: the `parquet` crate reading every column, with no arithmetic.
//!
//! `floor THREADS BATCH_ROWS FILE...` shares the row groups among the threads. `run.py` times it.

use std::error::Error;
use std::fs::File;
use std::hint::black_box;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Strings are kept as dictionaries, which is the fastest way to read them.
fn footer(path: &str) -> Outcome<ArrowReaderMetadata> {
    let declared = ArrowReaderMetadata::load(&File::open(path)?, ArrowReaderOptions::new())?;
    let dictionary = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
    let fields = declared.schema().fields().iter().map(|field| match field.data_type() {
        DataType::Utf8 => Field::clone(field).with_data_type(dictionary.clone()),
        _ => Field::clone(field),
    });
    let schema = Schema::new(fields.collect::<Vec<_>>());
    let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
    Ok(ArrowReaderMetadata::try_new(declared.metadata().clone(), options)?)
}

fn main() -> Outcome<()> {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let [threads, batch_rows, paths @ ..] = args.as_slice() else {
        eprintln!("floor: nothing to time; benches/run.py gives it its arguments");
        return Ok(());
    };
    let (threads, batch_rows): (usize, usize) = (threads.parse()?, batch_rows.parse()?);

    let (send, groups) = crossbeam_channel::unbounded();
    for path in paths {
        let footer = footer(path)?;
        for group in 0..footer.metadata().num_row_groups() {
            send.send((path, footer.clone(), group)).map_err(|error| error.to_string())?;
        }
    }
    drop(send);
    let decode = || -> Outcome<()> {
        for (path, footer, group) in &groups {
            let reader =
                ParquetRecordBatchReaderBuilder::new_with_metadata(File::open(path)?, footer);
            for batch in reader.with_row_groups(vec![group]).with_batch_size(batch_rows).build()? {
                black_box(batch?);
            }
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(decode)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().map_err(|_| "a worker panicked")?)
    })
}
