"""A unit's hash, which gives its bucket and its rank, and the estimate of the number of units from those ranks.

The hash is plain arithmetic. Stored sketches depend on every bit of it, so it may never change.
"""

from duckboot.cells.clauses import cte, select

BUCKETS = 1 << 13
RANKS = (1 << 64) // BUCKETS
SEED = int.from_bytes(b"duckboot")  # so that arms drawn with plain SplitMix64 do not line up with the buckets
ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))  # SplitMix64's shifts and factors
_TYPES_WITHIN_BIGINT = "('TINYINT', 'SMALLINT', 'INTEGER', 'BIGINT', 'UTINYINT', 'USMALLINT', 'UINTEGER')"
_LOW_64_BITS = f"{(1 << 64) - 1}::UHUGEINT"

# For each collation, two texts that it makes equal, and the function that gives all such texts one form.
_COLLATIONS = {
    "nfc": ("é", "e\u0301", "nfc_normalize"),
    "noaccent": ("é", "e", "strip_accents"),
    "nocase": ("A", "a", "lower"),
}

# SQL over `_hash`: its top bits are the unit's bucket, and the others, as a fraction, are its rank.
BUCKET = f"(_hash // {RANKS})::SMALLINT"
RANK = f"(_hash & {RANKS - 1})::DOUBLE / {RANKS}"
_DOUBT_DEVIATIONS = 3  # standard errors by which the estimate of the units may fall short of the rows by chance


def hash_ctes(table: str, columns: list[str], if_null: str) -> list[str]:
    """Return CTEs that end in duckboot_hashed: the table's rows, each with the `_hash` of its id in these columns.

    Each column gives a word of 64 bits, and the words are mixed in turn. The SQL `if_null` is evaluated for a NULL id.
    """
    texts = [f"{_collated_text(column)} AS _text{i}" for i, column in enumerate(columns)]
    words = [
        f"CASE WHEN {column} IS NULL THEN {if_null} ELSE {_id_word(column, f'_text{i}')} END AS _word{i}"
        for i, column in enumerate(columns)
    ]
    ctes = [
        cte("duckboot_texts", select(["*", *texts], f"FROM {table}")),
        cte("duckboot_hashed0", select(["*", *words, f"{SEED}::UBIGINT AS _hash"], "FROM duckboot_texts")),
    ]
    for i in range(len(columns)):
        is_last = i == len(columns) - 1
        name = "duckboot_hashed" if is_last else f"duckboot_hashed{i + 1}"
        mixed = _splitmix64(f"xor(_hash, _word{i})")
        ctes.append(cte(name, select([f"* REPLACE ({mixed} AS _hash)"], f"FROM duckboot_hashed{i}")))
    return ctes


def collations_sql(columns: list[str]) -> str:
    """Return SQL for the list of each column's collation, such as 'nocase', which is NULL if none has one."""
    per_column = []
    for column in columns:
        names = ", ".join(f"CASE WHEN {_has_collation(column, name)} THEN '{name}' END" for name in _COLLATIONS)
        per_column.append(f"concat_ws('.', {names})")
    return f"nullif([{', '.join(per_column)}], {[''] * len(columns)})"


def _has_collation(column: str, collation: str) -> str:
    """Return SQL for whether the column has this collation. Its type's name hides that, but a constant shows it."""
    one, other, _ = _COLLATIONS[collation]
    return f"cast_to_type('{one}', {column}::VARCHAR) = '{other}'"


def _collated_text(column: str) -> str:
    """Return SQL for the id as text, which is the same for all ids that its collation makes equal."""
    text = f"{column}::VARCHAR"
    for name, (_, _, fold) in _COLLATIONS.items():
        text = f"CASE WHEN {_has_collation(column, name)} THEN {fold}({text}) ELSE {text} END"
    return text


def _id_word(column: str, plain: str) -> str:
    """Return SQL for an id's 64 bits: a whole number as it is, in any type, and otherwise the start of its MD5.

    So 7, 7.0 and '7' are one unit. `plain` is the id as text. DuckDB settles each typeof when it binds the statement,
    so integers never become text. `hash_ctes` mixes these bits into the hash that picks the unit's bucket.
    """
    kind = f"typeof({column})"
    text = (
        f"CASE WHEN regexp_matches({kind}, '^(FLOAT|DOUBLE|DECIMAL)') THEN regexp_replace({plain}, '\\.0+$', '') "
        f"WHEN {kind} = 'TIMESTAMP WITH TIME ZONE' THEN epoch_us({plain}::TIMESTAMPTZ)::VARCHAR ELSE {plain} END"
    )
    whole = f"TRY_CAST({text} AS BIGINT)"
    # A cast that fails is slow, so the pattern comes first; and md5_number_upper is four times slower than this.
    digest = f"('0x' || left(md5({text}), 16))::UBIGINT"
    return (
        f"CASE WHEN {kind} IN {_TYPES_WITHIN_BIGINT} THEN {_unsigned(f'TRY_CAST({column} AS BIGINT)')} "
        f"WHEN regexp_full_match({text}, '0|-?[1-9][0-9]*') THEN coalesce({_unsigned(whole)}, {digest}) "
        f"ELSE {digest} END"
    )


def _unsigned(number: str) -> str:
    """Return SQL that reads a BIGINT's bits, in two's complement, as a UBIGINT."""
    return f"(({number} & {(1 << 63) - 1})::UBIGINT | ({number} < 0)::UBIGINT * {1 << 63}::UBIGINT)"


def _splitmix64(z: str) -> str:
    """Return SQL for SplitMix64's finaliser. DuckDB's integers do not wrap, so products are taken in 128 bits."""
    for shift, factor in ROUNDS:
        z = f"(xor({z}, {z} >> {shift})::UHUGEINT * {factor}::UHUGEINT & {_LOW_64_BITS})::UBIGINT"
    return f"xor({z}, {z} >> 31)"


# The number of units


def estimate_units(least_rank: str, rows: str, over: str = "") -> str:
    """Return SQL for an aggregate over one arm's buckets that estimates its units. With no ranks, each row is one.

    Each bucket keeps the least rank of its units, which merges by `min`. Ranks are uniform, so a bucket's least is
    about exponential, cut off at 1, and the maximum-likelihood count is BUCKETS * filled buckets / sum of least ranks.
    `over` makes the aggregate a window.
    """
    ranked = f"{BUCKETS} * {_filled_buckets(least_rank, over)} / ({BUCKETS} - sum(1 - {least_rank}){over})"
    return f"round(least({ranked}, sum({rows}){over}))"


def apportion_units(least_rank: str, rows: str, partition: str, prefers_rows: bool) -> str:
    """Return SQL that shares out an arm's estimated units among its buckets, in whole numbers.

    Each cell needs a size, but the estimate is good only for a whole arm. A bucket with rows gets one unit, and the
    other units go in proportion to the buckets' further rows. With `prefers_rows`, each row is a unit unless the
    estimate is clearly lower, so that rare events get their own interval. `partition` is the PARTITION BY clause that
    picks the arm. `least_rank` and `rows` are SQL for a bucket's least hash and its number of rows.
    """
    over = f" OVER ({partition})"
    units, filled = estimate_units(least_rank, rows, over), _filled_buckets(least_rank, over)
    all_rows = f"sum({rows}){over}"
    further = f"greatest({rows} - 1, 0)"
    share = f"({units} - {filled}) / greatest({all_rows} - {filled}, 1)"
    running = f"sum({further}) OVER ({partition} ORDER BY _key)"
    # Differences of a rounded running total add up to the rounded whole.
    in_bucket = f"least({rows}, 1) + round({running} * {share}) - round(({running} - {further}) * {share})"
    doubt = "0"
    if prefers_rows:
        doubt = f"{_DOUBT_DEVIATIONS} * sqrt(greatest({units} * ({units} / greatest({filled}, 1) - 1), 0))"
    return f"CASE WHEN {all_rows} - {units} <= {doubt} THEN {rows} ELSE {in_bucket} END"


def _filled_buckets(least_rank: str, over: str) -> str:
    return f"count_if({least_rank} < 1){over}::DOUBLE"
