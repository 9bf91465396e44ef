//! The ways in which S3 is not like a folder.

use std::time::{Duration, Instant};

use super::proxy::{Proxy, Treatment};
use super::{NAME, put, run, server, start, train, upload};
use crate::support::*;

/// Returns one small file in `lake`, its prefix in S3, and its model.
fn small_lake() -> (Scratch, String, Vec<u8>) {
    let scratch = Scratch::new();
    scratch.write("lake/a.parquet", &day_of_data(1, 500));
    scratch.train("lake").exits(0);
    let (prefix, model) = (upload(&scratch), scratch.bytes("model.json"));
    std::fs::remove_file(scratch.path("model.json")).unwrap();
    (scratch, prefix, model)
}

/// Returns a proxy that adds keys of this size to each listing of `prefix`, as MinIO would not store them all.
fn listing_also(prefix: &str, keys: &[(&str, u64)]) -> Proxy {
    let entry = |(key, size): &(&str, u64)| {
        format!("<Contents><Key>{prefix}/{key}</Key><Size>{size}</Size></Contents>")
    };
    let (added, query) =
        (String::from_iter(keys.iter().map(entry)), format!("prefix={prefix}%2F "));
    Proxy::new(&server(), move |_, request| match request.contains(&query) {
        true => Treatment::AddToListing(added.clone()),
        false => Treatment::Pass,
    })
}

#[test]
#[ignore = "needs an S3 server"]
fn folder_markers_and_odd_keys_are_not_data_unless_they_are_named_as_data() {
    let (scratch, prefix, model) = small_lake();
    let others = [
        ("", 0),
        ("b.parquet/", 0),
        ("c.parquet", 0),
        ("c.parquet/", 0),
        ("logs//a.txt", 5),
        ("_old//a.parquet", 5),
    ];
    let proxy = listing_also(&prefix, &others);
    train(&scratch, &proxy.address, &prefix).exits(0).says("logs//a.txt");
    assert_eq!(scratch.bytes("model.json"), model);
    let proxy = listing_also(&prefix, &[("more//b.parquet", 5)]);
    train(&scratch, &proxy.address, &prefix).exits(1).says("more//b.parquet: cannot read it");
}

#[test]
#[ignore = "needs an S3 server"]
fn two_minutes_of_refusals_are_ridden_out_and_a_slow_transfer_is_not_cut_off() {
    const OUTAGE: Duration = Duration::from_secs(121);
    let ([refused, slow], started) = ([(); 2].map(|()| small_lake()), Instant::now());
    let refusing = Proxy::new(&server(), move |_, request| match request.contains("range: ") {
        true if started.elapsed() < OUTAGE => Treatment::Refuse,
        _ => Treatment::Pass,
    });
    let first = std::sync::OnceLock::new();
    let trickling = Proxy::new(&server(), move |_, request| match request.contains("range: ") {
        true if first.set(()).is_ok() => Treatment::Trickle(Duration::from_secs(100)),
        _ => Treatment::Pass,
    });
    let runs = [(&refused, &refusing), (&slow, &trickling)].map(|((scratch, prefix, _), proxy)| {
        start(
            scratch,
            &proxy.address,
            &format!("train s3://{NAME}/{prefix} --target y --model model.json"),
        )
    });
    std::thread::sleep(OUTAGE);
    for (running, (scratch, _, model)) in runs.into_iter().zip([&refused, &slow]) {
        running.finish().exits(0);
        assert_eq!(scratch.bytes("model.json"), *model);
    }
    // The slow run made no more requests than one that nothing held up.
    let plain = Proxy::new(&server(), |_, _| Treatment::Pass);
    train(&slow.0, &plain.address, &slow.1).exits(0);
    assert_eq!(trickling.requests.lock().unwrap().len(), plain.requests.lock().unwrap().len());
}

#[test]
#[ignore = "needs an S3 server"]
fn the_time_allowed_ends_a_stalled_request_and_the_run_goes_on_later() {
    let scratch = lake();
    scratch.train("lake").exits(0);
    let (model, prefix) = (scratch.bytes("model.json"), upload(&scratch));
    for (moment, is_resumed) in [("list-type", false), ("range: bytes=4-", true)] {
        let stalling = Proxy::new(&server(), move |_, request| match request.contains(moment) {
            true => Treatment::Stall,
            false => Treatment::Pass,
        });
        let stopped =
            train(&scratch, &stalling.address, &format!("{prefix} --max-time 1s")).exits(75);
        assert_eq!(stopped.json()["stop_reason"], "max_time");
        assert_eq!(train(&scratch, &server(), &prefix).exits(0).json()["resumed"], is_resumed);
        assert_eq!(scratch.bytes("model.json"), model);
    }
}

#[test]
#[ignore = "needs an S3 server"]
fn a_table_is_seen_behind_many_checksums_and_a_doubled_slash_is_one() {
    let scratch = Scratch::new();
    crate::tables::iceberg::copy(&scratch, []);
    (0..300).for_each(|at| scratch.put(&format!("t/metadata/.{at}.crc"), "sum"));
    std::fs::rename(scratch.path("t"), scratch.path("lake")).unwrap();
    let report = train(&scratch, &server(), &format!("{}//data", upload(&scratch))).exits(0).json();
    assert_eq!(report["rows_used"], 23);
}

#[test]
fn a_wrong_region_is_named_as_the_cause() {
    let malformed = "<Error><Code>AuthorizationHeaderMalformed</Code><Message>Expecting eu-west-1</Message></Error>";
    let replies = [
        ("301 Moved Permanently\r\nx-amz-bucket-region: eu-west-1", "", "set AWS_REGION=eu-west-1"),
        ("301 Moved Permanently", "", "set AWS_REGION"),
        ("400 Bad Request", malformed, "Expecting eu-west-1; set AWS_REGION"),
    ];
    for (head, body, advice) in replies {
        let proxy = Proxy::new("", move |_, _| Treatment::Answer(head, body));
        train(&Scratch::new(), &proxy.address, "lake/a.parquet").exits(1).says(advice);
    }
}

#[test]
#[cfg(feature = "delta")]
#[ignore = "needs an S3 server"]
fn a_table_gives_its_local_bytes_and_its_log_reaches_no_other_store() {
    let scratch = Scratch::new();
    crate::tables::delta::overwritten(&scratch, "lake/t");
    let prefix = upload(&scratch);
    for input in ["", "/t", "/t/d=1", "/t/*/*.parquet", "/*/d=2/"] {
        scratch.train(&format!("lake{input} --holdout 0.3")).exits(0);
        let local = scratch.bytes("model.json");
        let report =
            train(&scratch, &server(), &format!("{prefix}{input} --holdout 0.3")).exits(0).json();
        assert_eq!(report["tables"][0]["path"], format!("s3://{NAME}/{prefix}/t"));
        assert_eq!(scratch.bytes("model.json"), local, "{input}");
    }
    let other = Proxy::new("", |_, _| Treatment::Refuse);
    let local = format!("file://{}", scratch.path("lake/t/d=1/new.parquet").display());
    for address in
        [format!("{}/a?X-Amz-Signature=1", other.address), "s3://other/a".to_owned(), local]
    {
        let vector = serde_json::json!({"storageType": "p", "pathOrInlineDv": address, "sizeInBytes": 9, "cardinality": 1});
        for (path, vector) in [(address.as_str(), None), ("d=1/old.parquet", Some(vector))] {
            let add = serde_json::json!({"add": {
                "path": path, "partitionValues": {"d": "1"}, "size": 9, "modificationTime": 0, "dataChange": true, "deletionVector": vector,
            }});
            put(vec![(format!("{prefix}/t/_delta_log/{:020}.json", 4), add.to_string().into())]);
            run(&scratch, &server(), &format!("inspect s3://{NAME}/{prefix}/t"))
                .exits(1)
                .says("outside the table's own store");
        }
    }
    assert!(other.requests.lock().unwrap().is_empty());
}
