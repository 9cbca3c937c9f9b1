"""Keeps the passwords that a query holds out of what is shown."""

import re

_STRING = r"""'(?:[^'\\]|\\.)*+'"""
# The table functions of ClickHouse and Postgres that reach another server.
_REMOTE = "s3|gcs|azureBlobStorage|iceberg|deltaLake|hudi|url|remote|mysql|postgresql|mongodb|redis|jdbc|odbc|dblink"
_CALL = re.compile(rf"\b(?:{_REMOTE})(?:Cluster|Secure|S3|Azure)*\s*\((?:{_STRING}|[^')])*+", re.I | re.S)


def without_credentials(sql: str) -> str:
    return _CALL.sub(lambda call: re.sub(_STRING, "'...'", call[0], flags=re.S), sql)
