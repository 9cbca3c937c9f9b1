"""A unit's hash, in plain arithmetic. Stored sketches depend on every bit of it, so it may never change."""

from duckboot.cells.clauses import cte, select

BUCKETS = 1 << 13
RANKS = (1 << 64) // BUCKETS
SEED = int.from_bytes(b"duckboot")  # so that arms drawn with plain SplitMix64 do not line up with the buckets
ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))  # SplitMix64's shifts and factors
_NARROW = "('TINYINT', 'SMALLINT', 'INTEGER', 'BIGINT', 'UTINYINT', 'USMALLINT', 'UINTEGER')"
_MASK = f"{(1 << 64) - 1}::UHUGEINT"

# For each collation, two texts that it makes equal, and the function that gives all such texts one form.
_COLLATIONS = {
    "nfc": ("é", "e\u0301", "nfc_normalize"),
    "noaccent": ("é", "e", "strip_accents"),
    "nocase": ("A", "a", "lower"),
}

BUCKET = f"(_hash // {RANKS})::SMALLINT"
RANK = f"(_hash & {RANKS - 1})::DOUBLE / {RANKS}"


def hashed(table: str, columns: list[str], null: str) -> list[str]:
    """CTEs that end in duckboot_hashed: the table, with `_hash`. `null` is evaluated where an id is NULL."""
    texts = [f"{_folded(each)} AS _text{i}" for i, each in enumerate(columns)]
    words = [
        f"CASE WHEN {each} IS NULL THEN {null} ELSE {_word(each, f'_text{i}')} END AS _word{i}"
        for i, each in enumerate(columns)
    ]
    ctes = [
        cte("duckboot_texts", select(["*", *texts], f"FROM {table}")),
        cte("duckboot_hashed0", select(["*", *words, f"{SEED}::UBIGINT AS _hash"], "FROM duckboot_texts")),
    ]
    for i in range(len(columns)):
        name = "duckboot_hashed" + (str(i + 1) if columns[i + 1 :] else "")
        mixed = _mixed(f"xor(_hash, _word{i})")
        ctes.append(cte(name, select([f"* REPLACE ({mixed} AS _hash)"], f"FROM duckboot_hashed{i}")))
    return ctes


def collations(columns: list[str]) -> str:
    """SQL for the list of each column's collation, such as 'nocase'. It is NULL if none has one."""
    names = (
        ", ".join(f"CASE WHEN {_collates(each, name)} THEN '{name}' END" for name in _COLLATIONS) for each in columns
    )
    listed = ", ".join(f"concat_ws('.', {each})" for each in names)
    return f"nullif([{listed}], {[''] * len(columns)})"


def _collates(column: str, collation: str) -> str:
    """A type's name does not show its collation, but a constant of that type does."""
    one, other, _ = _COLLATIONS[collation]
    return f"cast_to_type('{one}', {column}::VARCHAR) = '{other}'"


def _folded(column: str) -> str:
    """The id as text, the same for all ids that its collation makes equal. The other branches fold away at binding."""
    text = f"{column}::VARCHAR"
    for name, (_, _, fold) in _COLLATIONS.items():
        text = f"CASE WHEN {_collates(column, name)} THEN {fold}({text}) ELSE {text} END"
    return text


def _word(column: str, plain: str) -> str:
    """64 bits for an id of any type. DuckDB settles each typeof when it binds, so integers never become text."""
    kind = f"typeof({column})"
    text = (
        f"CASE WHEN regexp_matches({kind}, '^(FLOAT|DOUBLE|DECIMAL)') THEN regexp_replace({plain}, '\\.0+$', '') "
        f"WHEN {kind} = 'TIMESTAMP WITH TIME ZONE' THEN epoch_us({plain}::TIMESTAMPTZ)::VARCHAR ELSE {plain} END"
    )
    whole = f"TRY_CAST({text} AS BIGINT)"
    # A cast that fails is slow, so the pattern comes first; and md5_number_upper is four times slower than this.
    digest = f"('0x' || left(md5({text}), 16))::UBIGINT"
    return (
        f"CASE WHEN {kind} IN {_NARROW} THEN {_unsigned(f'TRY_CAST({column} AS BIGINT)')} "
        f"WHEN regexp_full_match({text}, '0|-?[1-9][0-9]*') THEN coalesce({_unsigned(whole)}, {digest}) "
        f"ELSE {digest} END"
    )


def _unsigned(number: str) -> str:
    """Two's complement."""
    return f"(({number} & {(1 << 63) - 1})::UBIGINT | ({number} < 0)::UBIGINT * {1 << 63}::UBIGINT)"


def _mixed(z: str) -> str:
    """The finaliser of SplitMix64. DuckDB's integers do not wrap, so products are taken in 128 bits."""
    for shift, factor in ROUNDS:
        z = f"(xor({z}, {z} >> {shift})::UHUGEINT * {factor}::UHUGEINT & {_MASK})::UBIGINT"
    return f"xor({z}, {z} >> 31)"
