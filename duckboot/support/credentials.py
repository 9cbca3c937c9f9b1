"""The removal of passwords, which a query or a URL may hold, from messages and reports."""

import re

_STRING = r"""'(?:[^'\\]|\\.)*+'"""
# The table functions of ClickHouse and Postgres that reach another server.
_REMOTE = "s3|gcs|azureBlobStorage|iceberg|deltaLake|hudi|url|remote|mysql|postgresql|mongodb|redis|jdbc|odbc|dblink"
_CALL = re.compile(rf"\b(?:{_REMOTE})(?:Cluster|Secure|S3|Azure)*\s*\((?:{_STRING}|[^')])*+", re.I | re.S)
_SECRET_OPTION = re.compile(
    r"([?&][\w-]*(?:token|signature|sig|secret|key|credential|password)[\w-]*=|\bpassword=)[^&\s'\"]+", re.IGNORECASE
)
# People leave / and @ unescaped in a password, and a URL that was taken for a path has one / after its scheme.
_PASSWORD = re.compile(r"(\w\w://?[^/\s:]*:)\S+(?=@)")


def without_passwords(text: str) -> str:
    """Return the text with stars in place of the password or the signed token of any URL in it."""
    return _PASSWORD.sub(r"\1***", _SECRET_OPTION.sub(r"\1***", text))


def without_credentials(sql: str) -> str:
    """Return the SQL with dots in place of the strings that it gives to a function that reaches another server."""
    return _CALL.sub(lambda call: re.sub(_STRING, "'...'", call[0], flags=re.S), sql)
