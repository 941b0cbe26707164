from tests.store.servers import s3_address, s3_server  # noqa: F401
