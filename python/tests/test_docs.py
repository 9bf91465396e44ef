"""Every command, configuration and program in the README and the manual, run as it is written."""

import datetime
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

import streamfit

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(f"docs/{it.name}" for it in (ROOT / "docs").glob("*.md"))]
SERVER = os.environ.get("STREAMFIT_TEST_S3")
KEY = "streamfit"
# These build, test or benchmark the project for many minutes. `.ci/installs` runs the installs.
LONG = re.compile(r"(cargo (install|test|\+nightly)|pip (install|wheel)|python (benches|fuzz)/)")

pytestmark = pytest.mark.filterwarnings("ignore::streamfit.StreamfitWarning")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize("page", [it for it in PAGES if blocks(it, language)])


def day_of_rows(seed):
    random, rows = np.random.default_rng(seed), 400
    area, exposure = random.uniform(30, 150, rows), random.uniform(0.5, 1, rows)
    return pa.table(
        {
            "listing_id": random.integers(10**6, size=rows),
            "area": area,
            "country": random.choice(["DE", "FR", "NL"], rows),
            "price": 3000 * area + random.normal(0, 20_000, rows),
            "exposure": exposure,
            "claims": random.poisson(exposure * area / 90),
            "clicked": random.random(rows) < area / 200,
            "kept_one_in": np.ones(rows),
        }
    )


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The files that the manual takes a reader to have, with the lake in S3 too."""
    root = tmp_path_factory.mktemp("inputs")
    days = [datetime.datetime.now(datetime.UTC).date() - datetime.timedelta(it) for it in range(33)]
    folders = [*(f"lake/day={it}" for it in days), "new", "sampled", "whole-day"]
    for seed, folder in enumerate(folders):
        (root / folder).mkdir(parents=True)
        pq.write_table(day_of_rows(seed), root / folder / "part.parquet")
    pq.write_table(day_of_rows(99), root / "test.parquet")
    streamfit.train(root / "new", "price", features=["area"], quiet=True).save(root / "price.json")
    earlier = streamfit.train(root / "new", "claims", family="poisson", exposure="exposure")
    (root / "history").mkdir()
    earlier.save(root / "history/20260131T010203.456789Z.model.json")
    if SERVER:
        s3 = pyarrow.fs.S3FileSystem(
            access_key=KEY,
            secret_key=KEY,
            region="us-east-1",
            endpoint_override=SERVER,
            allow_bucket_creation=True,
        )
        for place in ["bucket/lake", "bucket/sales", "example/lake"]:
            for file in (root / "lake").rglob("*.parquet"):
                key = Path(place) / file.relative_to(root / "lake")
                s3.create_dir(str(key.parent))
                pq.write_table(pq.ParquetFile(file).read(), str(key), filesystem=s3)
    return root


@pytest.fixture
def folder(inputs, tmp_path, monkeypatch):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    (tmp_path / "fixtures").symlink_to(ROOT / "fixtures")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("TZ", "UTC")
    settings = {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": KEY, "REGION": "us-east-1"}
    for name, value in (settings | {"ENDPOINT_URL": SERVER}).items() if SERVER else []:
        monkeypatch.setenv(f"AWS_{name}", value)
    return tmp_path


def shell(script, reads):
    if "s3://" in reads and not SERVER:
        pytest.skip("needs an S3 server")
    ran = subprocess.run(["bash", "-exc", script], check=False, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


@pages_with("sh")
def test_the_commands_run(page, folder):
    script = "".join(blocks(page, "sh")).replace("\\\n", "").replace("=…", f"={KEY}")
    lines = script.replace("cargo run --release --", "streamfit").splitlines()
    for name in re.findall(r"python ((?:benches|fuzz)/\S+)", script):
        assert (ROOT / name).exists()
    shell("\n".join(it for it in lines if not LONG.match(it)), script)


@pytest.mark.parametrize("language", ["toml", "yaml"])
def test_the_scheduled_job_runs_on_two_nights(language, folder):
    (text,) = blocks("docs/operations.md", language)
    if language == "yaml":
        text = textwrap.dedent(text.split("price.toml: |\n")[1].split("---")[0])
    (folder / "price.toml").write_text(text.replace("/data/", "./"))
    (folder / "models").mkdir()
    shell("streamfit train --config price.toml\n" * 2, text)


@pages_with("python")
def test_the_python_programs_run(page, folder, request):
    if page == "docs/spark.md":
        request.getfixturevalue("spark")
    names = {}
    # Spark's own working folder is not this one.
    exec("\n".join(blocks(page, "python")).replace('"fixtures/', f'"{ROOT}/fixtures/'), names)
    assert names["model"].report["converged"]


@pages_with("rust")
def test_the_rust_programs_are_those_of_the_example(page):
    example = "".join((ROOT / "examples/one_row.rs").read_text().split())
    assert all("".join(it.split()) in example for it in blocks(page, "rust"))


def test_the_rust_example_prints_the_prediction_of_its_model(folder):
    # `cargo test` builds it. Asking Cargo again would wait for any other build to end.
    example = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug/examples/one_row"
    printed = subprocess.run([example], check=True, stdout=subprocess.PIPE, text=True).stdout
    price = streamfit.load("price.json").predict_row({"area": 80, "district": "west"})
    assert repr(price) in printed
