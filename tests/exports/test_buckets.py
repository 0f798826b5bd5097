"""Outputs and downloads in S3, as moto serves it."""

import io
import os
import socket
import uuid
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path

import pytest
from conftest import need, new_database
from project import Project
from website import links, reply, tagged

import crawler

KEY, SECRET = "AKIAEXAMPLEEXAMPLE", "hunter2hunter2"


@pytest.fixture(autouse=True)
def credentials(monkeypatch, tmp_path):
    """No test may look for credentials, or send them, anywhere but here."""
    for name in [*os.environ]:
        if name.startswith("AWS_"):
            monkeypatch.delenv(name)
    file = tmp_path / "credentials"
    file.write_text(f"[default]\naws_access_key_id={KEY}\naws_secret_access_key={SECRET}\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")


class Bucket:
    def __init__(self):
        import boto3

        self.name = uuid.uuid4().hex
        self.url = f"s3://{self.name}"
        self._client = boto3.client("s3")
        self._client.create_bucket(Bucket=self.name)

    def objects(self, prefix=""):
        found = self._client.list_objects_v2(Bucket=self.name, Prefix=prefix).get("Contents", [])
        return {
            one["Key"]: self._client.get_object(Bucket=self.name, Key=one["Key"])["Body"].read()
            for one in found
        }


@pytest.fixture
def bucket(service, monkeypatch, credentials):
    monkeypatch.setenv("AWS_ENDPOINT_URL", service("s3"))
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
    return Bucket()


SHOP = """
item_key = "url"
def parse(self, response):
    yield from response.follow_all(callback=self.product)
def product(self, response):
    yield {"url": response.url, "price": price(response.get("p"))}
    yield Download(response.url + ".bin")
"""


def test_five_nights_each_command_in_a_new_folder(project, site, bucket, service, tmp_path):
    import duckdb
    from pyarrow import parquet

    settings = {"download_dir": f"{bucket.url}/files", "concurrency": 2}
    project.spider(site.url(), body=SHOP, settings=settings)
    words = [tmp_path / "spiders/job.py", "--refresh", "-o", bucket.url + "/{date}/{run}.parquet"]
    where = ["--db", new_database(service, "postgres")]

    def container():
        (folder := tmp_path / uuid.uuid4().hex).mkdir()
        fresh = Project(folder)
        fresh.where = where
        fresh.processes = project.processes
        return fresh

    def stock(night, size):
        site.pages = {"/": links(*(f"/{n}" for n in range(size)))}
        prices = {n: Decimal(10 * night + n) / 2 ** (night - 1) for n in range(size)}
        files = {n: f"\0file {n} of night {night if n % 2 else 0}" for n in range(size)}
        for n in range(size):
            site.pages[f"/{n}"] = f"<p>${prices[n]:.2f}"
            site.pages[f"/{n}.bin"] = tagged(files[n])
        return sorted(round(one, 2) for one in prices.values()), sorted(files.values())

    def downloads():
        found = bucket.objects("files/")
        return sorted(found[key].decode() for key in found if "/.pending/" not in key)

    wanted, files = {}, None
    for night in range(1, 6):
        is_held = night == 3
        prices, offered = stock(night, 2 if is_held else 10 + night)
        if night in (1, 4):
            site.brake_at = len(site.log) + 14
            container().kill_when(lambda: len(site.log) > site.brake_at, *words)
            site.brake_at = None
        container().crawl(*words, code=4 if is_held else 0)
        if not is_held:
            wanted[night], files = prices, offered
        assert downloads() == files

    for key, content in bucket.objects("2").items():
        Path(Path(key).name).write_bytes(content)
    query = """SELECT parse_filename(filename, true)::INT, list(price ORDER BY price)
        FROM read_parquet('*.parquet', filename = true) WHERE price IS NOT NULL GROUP BY ALL"""
    assert dict(duckdb.connect().sql(query).fetchall()) == wanted
    paths = parquet.read_table(io.BytesIO(Path("5.parquet").read_bytes()))["path"].drop_null()
    assert sorted(paths.to_pylist()) == [f"{bucket.url}/{key}" for key in bucket.objects("files/")]


def test_workers_share_no_disk_and_an_archive_has_their_files(project, site, bucket):
    site.pages = {f"/{n}.bin": f"\0file {n}" for n in range(6)}
    body = "def start(self):\n    yield from map(Download, self.start_urls)"
    project.spider(*map(site.url, site.pages), body=body, settings={"download_dir": bucket.url})
    said = project.crawl("job", "--workers", 2, "-o", f"{bucket.url}/all.warc.gz").stderr
    assert "Wrote 6 records" in said and len(bucket.objects()) == 7
    assert not Path("downloads").exists()


def test_a_missing_bucket_or_no_credentials_are_reported_before_the_crawl(
    project, site, bucket, monkeypatch
):
    project.spider(site.url())
    assert "does not exist" in project.refusal("job", "-o", "s3://missing/out.csv")
    assert "does not exist" in project.refusal("job", "-s", "download_dir=s3://missing")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "none")
    assert "credentials" in project.refusal("job", "-o", f"{bucket.url}/out.csv")
    assert not site.log


def test_wrong_credentials_are_reported_before_the_crawl(project, site, new_site, monkeypatch):
    need(find_spec("s3fs"), "the s3 extra")
    provider = new_site()
    error = "<Error><Code>InvalidAccessKeyId</Code><Message>No such key id.</Message></Error>"
    provider.default = reply(error, 403)
    monkeypatch.setenv("AWS_ENDPOINT_URL", provider.url(""))
    project.spider(site.url())
    assert "No such key id" in project.refusal("job", "-o", "s3://b/a.csv", "--log-level", "debug")
    assert not site.log


def test_a_bucket_that_is_down_loses_nothing(project, site, bucket, monkeypatch):
    site.pages["/"] = "<title>home"
    project.spider(site.url())
    with monkeypatch.context() as down, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        said = project.crawl("job", "-o", f"{bucket.url}/out.jsonl", code=1).stderr
    assert f"To deliver: crawl export job -o {bucket.url}/out.jsonl" in said
    assert KEY not in said and SECRET not in said
    project.crawl("export", "job", "-o", f"{bucket.url}/out.jsonl")
    assert [*bucket.objects()] == ["out.jsonl"] and b"home" in bucket.objects()["out.jsonl"]


def test_a_job_that_never_had_an_item_empties_no_object(project, site, bucket):
    site.pages["/"] = "<title>home"
    project.spider(site.url())
    project.run(output=f"{bucket.url}/out.json")
    before = bucket.objects()
    project.spider(site.url(), body="def parse(self, response): pass")
    with pytest.raises(crawler.UsageError, match="would be emptied"):
        project.run(db="new.db", output=f"{bucket.url}/out.json")
    assert bucket.objects() == before


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["-o", f"s3://{KEY}:{SECRET}/x@b/out.csv"], "no key"),
        (["-o", f"az://b/out.csv?sig={SECRET}"], "no key"),
        (["-s", f"download_dir=gs://{KEY}:{SECRET}@b"], "no key"),
        (["-s", "download_dir=s3a://b"], "cannot be at s3a://"),
        (["-s", "download_dir=s3://b/{date}"], "no placeholder"),
        (["-o", "s3://b/corpus/"], "must be on this machine"),
    ],
)
def test_what_a_bucket_cannot_take(project, site, words, reason):
    project.spider(site.url())
    said = project.refusal("job", *words)
    assert reason in said and SECRET not in said and KEY not in said
    assert not site.log and not Path(".crawl/job.db").exists()
