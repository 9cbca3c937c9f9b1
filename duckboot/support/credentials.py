"""Keeps the passwords that a query or a URL holds out of what is shown."""

import re

_STRING = r"""'(?:[^'\\]|\\.)*+'"""
# The table functions of ClickHouse and Postgres that reach another server.
_REMOTE = "s3|gcs|azureBlobStorage|iceberg|deltaLake|hudi|url|remote|mysql|postgresql|mongodb|redis|jdbc|odbc|dblink"
_CALL = re.compile(rf"\b(?:{_REMOTE})(?:Cluster|Secure|S3|Azure)*\s*\((?:{_STRING}|[^')])*+", re.I | re.S)
# A password stands before a URL's host, where people leave / and @ unescaped, or in an option. A path halves the //.
_PASSWORD = re.compile(
    r"(?P<user>\w\w://?[^/\s:]*:)\S+(?=@)"
    r"|(?P<key>[?&][\w-]*(?:token|signature|sig|secret|key|credential|password)[\w-]*=|\bpassword=)[^&\s'\"]+",
    re.IGNORECASE,
)


def without_passwords(text: str) -> str:
    """Return the text with stars in place of the password or the signed token of any URL in it."""
    return _PASSWORD.sub(lambda found: f"{found['user'] or found['key']}***", text)


def without_credentials(sql: str) -> str:
    return _CALL.sub(lambda call: re.sub(_STRING, "'...'", call[0], flags=re.S), sql)
