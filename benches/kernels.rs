//! The inner loops, on data that is in the cache. Run with `cargo bench --bench kernels`.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use streamfit::internals::{Batch, Dense, Kernels, Tile, Values};

const ROWS: usize = 2048;

fn waves(count: usize) -> Vec<f64> {
    (0..count).map(|at| (at as f64).sin()).collect()
}

fn columns(criterion: &mut Criterion) {
    let kernels = Kernels::best();
    let wide = waves(ROWS);
    let narrow: Vec<f32> = wide.iter().map(|&x| x as f32).collect();
    for (name, values) in [("f32", Values::F32(&narrow)), ("f64", Values::F64(&wide))] {
        let column = Dense::new(values, 0.5, kernels.extent(values));
        let mut eta = waves(ROWS);
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(ROWS as u64));
        group.bench_function("extent", |bench| bench.iter(|| kernels.extent(black_box(values))));
        group.bench_function("column_sums", |bench| {
            bench.iter(|| kernels.column_sums(black_box(&column), &eta));
        });
        group.throughput(Throughput::Elements(4 * ROWS as u64));
        group.bench_function("add_scaled", |bench| {
            bench.iter(|| kernels.add_scaled(black_box(&[column; 4]), &[0.25; 4], &mut eta));
        });
    }
}

fn outer_products(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("outer_products");
    for width in [8usize, 51, 256] {
        let (rows, kernels, mut tile) = (Tile::rows(width), Kernels::best(), Tile::default());
        let (values, picks, weights) =
            (waves(rows), Vec::from_iter(0..rows as u32), vec![1.0; rows]);
        let values = Values::F64(&values);
        let column = Dense::new(values, 0.5, kernels.extent(values));
        let batch = Batch { rows, dense: vec![column; width - 1], factors: vec![], flags: vec![] };
        let mut lower = vec![0.0; width * (width + 1) / 2];
        group.throughput(Throughput::Elements(rows as u64));
        group.bench_function(width.to_string(), |bench| {
            bench.iter(|| {
                kernels.add_outer_products(&batch, (&picks, &weights), width, &mut tile, &mut lower)
            });
        });
    }
}

criterion_group!(benches, columns, outer_products);
criterion_main!(benches);
