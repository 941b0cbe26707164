"""Stores that may only be read, and S3 keys that reach only a prefix."""

import errno
import json
import tempfile
import zipfile

import boto3
import httpx
import pandas as pd
import pytest

import halengine
from halengine.audit.erase import erase_patient
from halengine.audit.export import export_run
from halengine.query.command import query
from halengine.store.collect import collect_garbage
from halengine.store.files import Files
from halengine.store.parquet import open_store
from tests.flows.studies import LINEAR, SETTINGS, patients
from tests.store.test_format import BUNDLE


@pytest.fixture(params=[errno.EROFS, errno.EACCES])
def read_only(request, tmp_path, monkeypatch):
    """Imitated, because permissions do not bind the root user that containers have."""
    zipfile.ZipFile(BUNDLE).extractall(tmp_path / "old")
    store, mkstemp = tmp_path / "old" / "store", tempfile.mkstemp

    def refusing(**options):
        if options["dir"].is_relative_to(store):
            raise OSError(request.param, "refused")
        return mkstemp(**options)

    monkeypatch.setattr(tempfile, "mkstemp", refusing)
    return store


def test_what_only_reads_works(read_only, tmp_path):
    assert collect_garbage(open_store(read_only), keep=1, dry_run=True).entries == 0
    assert len(erase_patient(open_store(read_only), "P00007", dry_run=True).runs) == 1
    assert len(query("from runs", str(read_only))) == 1
    assert export_run(str(read_only.parent), str(read_only), tmp_path / "new.zip").path.exists()


def test_what_must_write_gives_one_message(read_only):
    for action in (
        lambda: collect_garbage(open_store(read_only)),
        lambda: erase_patient(open_store(read_only), "P00007"),
        lambda: halengine.analyze(patients(60), store=read_only, learners=LINEAR, **SETTINGS),
    ):
        with pytest.raises(halengine.InputError, match="may not write to the store"):
            action()


@pytest.fixture
def limited_address(s3_address, s3_server, monkeypatch):
    """The server checks a policy that allows one prefix, as AWS's own examples write it."""
    bucket, _, prefix = s3_address.removeprefix("s3://").partition("/")
    arn, endpoint = f"arn:aws:s3:::{bucket}", s3_server["AWS_ENDPOINT_URL"]
    objects = ["s3:GetObject", "s3:HeadObject", "s3:PutObject", "s3:DeleteObject"]
    statements = [
        {"Effect": "Allow", "Action": objects, "Resource": f"{arn}/{prefix}/*"},
        {"Effect": "Allow", "Action": "s3:ListBucket", "Resource": arn},
    ]
    iam = boto3.client("iam", endpoint_url=endpoint, region_name=s3_server["AWS_REGION"])
    iam.create_user(UserName=bucket)
    policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
    iam.put_user_policy(UserName=bucket, PolicyName="prefix", PolicyDocument=policy)
    keys = iam.create_access_key(UserName=bucket)["AccessKey"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys["SecretAccessKey"])
    httpx.post(f"{endpoint}/moto-api/reset-auth", content=b"0", trust_env=False).raise_for_status()
    yield s3_address
    httpx.post(f"{endpoint}/moto-api/reset-auth", content=b"inf", trust_env=False).raise_for_status()


def test_keys_limited_to_a_prefix_are_enough(limited_address):
    key, store = "a" * 32, open_store(limited_address)
    with store.keeping([key]):
        assert not store.has(key)
        store.write(key, "nuisance", {"fits": pd.DataFrame({"x": [1.0]})})
        assert open_store(limited_address, must_exist=True).has(key)
    assert collect_garbage(store).entries == 1
    with pytest.raises(halengine.InputError, match="may not write"):
        Files(f"{limited_address}-other").write("notes.txt", b"")
