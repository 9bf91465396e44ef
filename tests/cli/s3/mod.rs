//! Inputs in a real S3 server on loopback, whose address is in `STREAMFIT_TEST_S3`.

mod faults;
mod outputs;
mod proxy;

use std::sync::atomic::{AtomicBool, Ordering};

use arrow::csv::WriterBuilder;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::IpcWriteOptions;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::aws::AmazonS3Builder;
use object_store::path::Path;
use proxy::{Proxy, Treatment};

use crate::support::*;

/// The bucket's name, and both parts of the key that `.ci/s3` gives the server.
const NAME: &str = "streamfit";

fn server() -> String {
    std::env::var("STREAMFIT_TEST_S3").expect("STREAMFIT_TEST_S3 is set")
}

fn put(objects: Vec<(String, Vec<u8>)>) {
    let builder = AmazonS3Builder::new().with_endpoint(server()).with_allow_http(true);
    let store = &builder
        .with_bucket_name(NAME)
        .with_access_key_id(NAME)
        .with_secret_access_key(NAME)
        .build()
        .unwrap();
    let put = |(key, bytes): (String, Vec<u8>)| async move {
        store.put(&Path::parse(key).unwrap(), bytes.into()).await
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime
        .block_on(stream::iter(objects).map(put).buffer_unordered(8).try_collect::<Vec<_>>())
        .unwrap();
}

/// Copies the scratch folder's `lake` to a prefix of its own, and gives that.
fn upload(scratch: &Scratch) -> String {
    let root = scratch.path("lake");
    let prefix = root.parent().unwrap().file_name().unwrap().to_str().unwrap().replace('.', "");
    let files = walkdir::WalkDir::new(&root)
        .into_iter()
        .map(Result::unwrap)
        .filter(|it| it.file_type().is_file());
    let object = |file: walkdir::DirEntry| {
        let below = file.path().strip_prefix(&root).unwrap().display();
        (format!("{prefix}/{below}"), std::fs::read(file.path()).unwrap())
    };
    put(files.map(object).collect());
    prefix
}

fn run(scratch: &Scratch, endpoint: &str, line: &str) -> Run {
    start(scratch, endpoint, line).finish()
}

fn start(scratch: &Scratch, endpoint: &str, line: &str) -> Running {
    let settings = [
        ("ENDPOINT_URL", endpoint),
        ("METADATA_ENDPOINT", endpoint),
        ("ACCESS_KEY_ID", NAME),
        ("SECRET_ACCESS_KEY", NAME),
    ];
    let settings = settings.map(|(name, value)| format!("AWS_{name}={value}"));
    let wrapper = Vec::from_iter(["env"].into_iter().chain(settings.iter().map(String::as_str)));
    scratch.start_under(&wrapper, line)
}

fn train(scratch: &Scratch, endpoint: &str, input: &str) -> Run {
    run(
        scratch,
        endpoint,
        &format!("train s3://{NAME}/{input} --target y --model model.json --json"),
    )
}

#[test]
#[ignore = "needs an S3 server"]
fn over_a_thousand_objects_give_the_local_bytes_through_refusals_and_broken_replies() {
    let scratch = Scratch::new();
    for part in 0..1050 {
        scratch.write(
            &format!("lake/g=a%3D{}/{part}.parquet", part % 3),
            &day_of_data(part % 5, 20 + part as usize % 9),
        );
    }
    scratch.write("lake/g=big/0.parquet", &day_of_data(1, 700_000));
    let packed = IpcWriteOptions::default().try_with_compression(Some(CompressionType::ZSTD));
    scratch.write_arrow("lake/g=big/1.arrow", &day_of_data(2, 50_000), packed.unwrap());
    WriterBuilder::new()
        .build(scratch.create("lake/g=big/2.csv"))
        .write(&day_of_data(3, 90_000))
        .unwrap();
    scratch.put("lake/_SUCCESS", "");
    scratch.put("lake/_temporary/0.parquet", "unfinished");
    scratch.train("lake --holdout 0.1").exits(0);
    let (local, prefix) = (scratch.bytes("model.json"), upload(&scratch));

    let proxy = Proxy::new(&server(), |number, _| match (number, number % 97) {
        (2, _) | (_, 10) => Treatment::Refuse,
        (3, _) | (_, 20) => Treatment::Drop,
        (4, _) | (_, 30) => Treatment::Cut,
        _ => Treatment::Pass,
    });
    let report =
        train(&scratch, &proxy.address, &format!("{prefix} --holdout 0.1")).exits(0).json();
    assert_eq!(report["files_read"], 1053);
    assert_eq!(scratch.bytes("model.json"), local);
    let requests = proxy.requests.lock().unwrap();
    assert!(requests.iter().any(|it| it.contains("continuation-token")));
    let mut reads = requests.iter().filter(|it| it.starts_with("GET") && !it.contains("list-type"));
    assert!(reads.all(|it| it.contains("if-match: ") && it.contains("range: bytes=")));
}

#[test]
#[ignore = "needs an S3 server"]
fn objects_globs_and_filters_are_as_they_are_locally_and_a_run_resumes() {
    let scratch = Scratch::new();
    (1..4).for_each(|day| {
        scratch.write(&format!("lake/day={day}/0.parquet"), &day_of_data(day, 70_000))
    });
    scratch.train("lake").exits(0);
    let (local, prefix) = (scratch.bytes("model.json"), upload(&scratch));
    train(&scratch, &server(), &format!("{prefix}/ --max-time 0s")).exits(75);
    assert_eq!(train(&scratch, &server(), &format!("{prefix}/")).exits(0).json()["resumed"], true);
    assert_eq!(scratch.bytes("model.json"), local);

    let proxy = Proxy::new(&server(), |_, _| Treatment::Pass);
    for input in ["/day=2/0.parquet", "/*=2/*.parquet", " --where day=2"] {
        let line = format!("evaluate s3://{NAME}/{prefix}{input} --model model.json --json");
        assert_eq!(
            run(&scratch, &proxy.address, &line).exits(0).json(),
            scratch.evaluate("lake/day=2")
        );
    }
    assert!(!proxy.requests.lock().unwrap().iter().any(|it| it.contains("day%3D1")));
    train(&scratch, &server(), &format!("{prefix}/day")).exits(1).says("found no");
}

#[test]
#[ignore = "needs an S3 server"]
fn an_object_replaced_during_the_run_is_an_error_even_if_bad_files_are_skipped() {
    // Before its rows are read, and after they all are.
    for moment in ["range: bytes=4-", "HEAD "] {
        let scratch = lake();
        let (prefix, other) = (upload(&scratch), scratch.bytes("lake/1.parquet"));
        let (key, is_done) = (format!("{prefix}/3.parquet"), AtomicBool::new(false));
        let proxy = Proxy::new(&server(), move |_, request| {
            if request.contains(&key)
                && request.contains(moment)
                && !is_done.swap(true, Ordering::SeqCst)
            {
                put(vec![(key.clone(), other.clone())]);
            }
            Treatment::Pass
        });
        let run = train(&scratch, &proxy.address, &format!("{prefix}/ --skip-bad-files"));
        run.exits(1).says("3.parquet: the file changed during the run");
        assert!(!scratch.path("model.json").exists());
    }
}

#[test]
fn without_credentials_nothing_is_asked_of_the_instance_unless_that_is_requested() {
    let (scratch, listener) = (Scratch::new(), Proxy::new("", |_, _| Treatment::Refuse));
    let settings =
        ["ENDPOINT_URL", "METADATA_ENDPOINT"].map(|it| format!("AWS_{it}={}", listener.address));
    let start = |flags: &str| {
        scratch.start_under(
            &["env", &settings[0], &settings[1]],
            &format!("inspect s3://bucket/ {flags}"),
        )
    };
    start("").finish().exits(1).says("AWS_ACCESS_KEY_ID").says("--s3-instance-credentials");
    assert!(listener.requests.lock().unwrap().is_empty());
    let _running = start("--s3-instance-credentials");
    wait_until(|| {
        listener.requests.lock().unwrap().iter().any(|it| it.contains("/latest/api/token"))
    });
}
