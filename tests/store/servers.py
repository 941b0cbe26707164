"""An S3-compatible server on loopback. Endpoint, region and keys are explicit, so no cloud is asked."""

import subprocess
import sys
import uuid

import httpx
import pytest

SERVE_UNTIL_INPUT_ENDS = """
from moto.server import ThreadedMotoServer

server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
input()
"""


@pytest.fixture(scope="session")
def s3_server():
    """The variables that a client needs."""
    # In a process of its own: pyarrow sometimes waits for a reply while it holds the interpreter's lock.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", SERVE_UNTIL_INPUT_ENDS], **pipes) as server:
        yield {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{int(server.stdout.readline())}",
            "AWS_ENDPOINT_URL_S3": "",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test-key",
            "AWS_SECRET_ACCESS_KEY": "planted-s3-secret-5821",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        server.kill()


@pytest.fixture
def s3_address(s3_server, monkeypatch):
    """A prefix in a new bucket, which this process is set up to reach."""
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    bucket = uuid.uuid4().hex
    httpx.put(f"{s3_server['AWS_ENDPOINT_URL']}/{bucket}", trust_env=False).raise_for_status()
    return f"s3://{bucket}/studies/store"
