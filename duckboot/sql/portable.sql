-- Bootstrap intervals in plain DuckDB, with no Python and no extension to install.
-- Load them with `.read portable.sql`, or store them in a database with `duckboot install DB`.
--
--   FROM portable_mean('orders', 'revenue', "by" := 'country', unit := 'customer_id');
--   FROM portable_total('orders', 'revenue - cost', "by" := 'year(day)');
--   FROM portable_ratio('pages', 'clicks', 'views');
--   FROM portable_mean_difference('test', 'converted', 'arm', 'A');
--   FROM portable_ratio_difference('test', 'revenue', 'sessions', 'arm', 'A', unit := 'user_id');
--
-- These are percentile intervals from Poisson weights. They suit large samples, and are too narrow on small ones.

-- A Poisson(1) count from 64 random bits: the steps are its distribution function times 2^64.
CREATE OR REPLACE MACRO portable_poisson(bits) AS CASE
    WHEN bits < 6786177901268885274::UBIGINT THEN 0
    WHEN bits < 13572355802537770549::UBIGINT THEN 1
    WHEN bits < 16965444753172213186::UBIGINT THEN 2
    WHEN bits < 18096474403383694065::UBIGINT THEN 3
    WHEN bits < 18379231815936564285::UBIGINT THEN 4
    WHEN bits < 18435783298447138329::UBIGINT THEN 5
    WHEN bits < 18445208545532234003::UBIGINT THEN 6
    WHEN bits < 18446555009401533385::UBIGINT THEN 7
    WHEN bits < 18446723317385195808::UBIGINT THEN 8
    WHEN bits < 18446742018272269410::UBIGINT THEN 9
    WHEN bits < 18446743888360976771::UBIGINT THEN 10
    ELSE 11
END;

-- How often the unit `id` occurs in a resample. As text, an id gets the same weight whatever its type.
-- One round of hash leaves the resamples correlated, so there are two.
CREATE OR REPLACE MACRO portable_weight(id, resample, seed := 0) AS portable_poisson(hash(hash(
    coalesce(id::VARCHAR, error('duckboot: an id is NULL, so it has no weight. Fill it in or leave its row out.')),
    resample::BIGINT,
    seed::BIGINT
)));

-- One column's name, a list of them or NULL, as a list.
CREATE OR REPLACE MACRO portable_names(names) AS
    CASE WHEN names IS NULL THEN [] WHEN typeof(names) = 'VARCHAR' THEN [names::VARCHAR] ELSE names::VARCHAR[] END;

-- A macro cannot see the source's columns, so it goes by the text. 'price-usd' and 'Price (USD)' are names, and so is
-- 'sum(x)', as DuckDB names a column. An expression has an operator with spaces round it, or some other plain sign.
CREATE OR REPLACE MACRO portable_is_expression(name) AS
    (regexp_matches(name, '^\(.*\)$|^"|^\w+\(.+\)| (-|/|//|%|\|\|) |[\w)] *(\*|\+|<|>|!?=|::) *[^ )]')
        OR regexp_matches(name, '(?i)^case .* end$| is (not )?null$| in \(| like '''))
    AND NOT regexp_matches(name, '^(sum|avg|count|min|max)\(');

-- The source, with a column for each of `names` that is an expression.
CREATE OR REPLACE MACRO portable_source(source, names) AS TABLE
FROM query(concat(
    'SELECT *',
    list_aggregate([
        concat(
            ', ',
            CASE WHEN portable_is_expression(name) THEN concat('(', name, ') AS ')
                ELSE '"source (put an expression in brackets)".' END,
            '"', replace(name, '"', '""'), '"'
        )
        FOR name IN names IF regexp_matches(name, '[^\w ]') OR portable_is_expression(name)
    ], 'string_agg', ''),
    ' FROM query_table(''', replace(source, '''', ''''''), ''') AS "source (put an expression in brackets)"'
));

-- Sums for each group, arm and bucket. Units are hashed into 1,024 buckets and those are resampled, so the cost of
-- resampling does not grow with the data. A unit that is in two arms falls in the same bucket of both.
CREATE OR REPLACE MACRO portable_buckets(source, numerator, denominator, variant, "by", unit) AS TABLE
WITH portable_rows AS (
    SELECT
        struct_pack(*COLUMNS(portable_names("by") || ['_all'])) AS _group,
        COLUMNS([coalesce(variant, '_all')])::VARCHAR AS _arm,
        COLUMNS([coalesce(unit, '_none')])::VARCHAR AS _unit,
        COLUMNS([numerator])::DOUBLE AS _top,
        COLUMNS([coalesce(denominator, numerator)])::DOUBLE AS _bottom
    FROM (
        SELECT *, true AS _all, NULL AS _none
        FROM portable_source(source, portable_names("by") || [numerator, denominator, variant, unit])
    )
)
SELECT
    _group,
    _arm,
    _bucket,
    sum(_top) AS _top,
    CASE WHEN denominator IS NULL THEN count(_bottom) ELSE sum(_bottom) END AS _bottom,
    count(*) AS _rows
FROM (
    SELECT *, CASE WHEN _unit IS NULL THEN hash(row_number() OVER ()) ELSE hash(_unit) END % 1024 AS _bucket
    FROM portable_rows
)
WHERE _arm IS NOT NULL AND coalesce(_top, _bottom) IS NOT NULL
GROUP BY _group, _arm, _bucket;

-- Cutting the weights to length copies them, which takes longer than multiplying by a few zeros.
CREATE OR REPLACE MACRO portable_dot(sums, weights) AS CASE
    WHEN len(sums) = len(weights) THEN list_inner_product(sums, weights)
    ELSE list_inner_product(sums, list_resize(weights, len(sums)))
END;

-- The ratio of sums, or the `total`, for each group and arm in each resample. Resample 0 is the data itself.
-- The weights are drawn once for all groups, and a resample's sum is an inner product with them.
CREATE OR REPLACE MACRO portable_replicates(
    source, numerator, denominator, variant, "by", unit, level, resamples, seed, total := false
) AS TABLE
WITH portable_cells AS MATERIALIZED (
    SELECT *, hash(_group::VARCHAR) AS _key
    FROM portable_buckets(source, numerator, denominator, variant, "by", unit)
    WHERE CASE
        WHEN (level > 0 AND level < 1) IS NOT TRUE THEN error('duckboot: level must lie between 0 and 1, as 0.95 does.')
        WHEN (resamples + 1) * (1 - level) <= 2 THEN error('duckboot: resamples is too few for this level. Raise it.')
        ELSE true
    END
),
-- Each arm lists all of its group's buckets, so that a bucket has the same weight in every arm.
portable_samples AS (
    SELECT
        any_value(portable_cells._group) AS _group,
        _arm,
        CASE WHEN count(*) > 512 THEN 1024 ELSE count(*) END AS _length,
        list_resize(list(coalesce(_top, 0) ORDER BY _bucket), _length, 0) AS _tops,
        list_resize(list(coalesce(_bottom, 0) ORDER BY _bucket), _length, 0) AS _bottoms,
        count(_top) > 0 AS _has_top,
        sum(_rows) AS _rows,
        count(_rows) AS _buckets
    FROM (SELECT DISTINCT _key, _arm FROM portable_cells) AS arms
    JOIN (SELECT DISTINCT _key, _bucket FROM portable_cells) AS buckets USING (_key)
    LEFT JOIN portable_cells USING (_key, _arm, _bucket)
    GROUP BY _key, _arm
),
portable_bits AS (
    SELECT _resample, [hash(hash(place, _resample, seed::BIGINT)) FOR place IN range(_longest)] AS _bits
    FROM (SELECT CASE WHEN total THEN 1024 ELSE max(_length) END AS _longest FROM portable_samples),
        range(resamples + 1) AS resample_numbers(_resample)
),
portable_draws AS (
    SELECT
        _resample,
        [CASE WHEN _resample = 0 THEN 1 ELSE portable_poisson(bits) END::DOUBLE FOR bits IN _bits] AS _weights,
        list_avg(_weights) AS _mean_weight
    FROM portable_bits
)
-- A total is divided by the mean weight of all buckets, empty ones too. Their sizes already vary as a count of units
-- does, and a varying number of buckets would add to that.
SELECT _group, _arm, _resample, _rows, _buckets, CASE WHEN _has_top THEN _top / nullif(_bottom, 0) END AS _value
FROM (
    SELECT
        *,
        portable_dot(_tops, _weights) AS _top,
        CASE WHEN total THEN _mean_weight ELSE portable_dot(_bottoms, _weights) END AS _bottom
    FROM portable_samples, portable_draws
);

-- A percentile of the replicates. One unit has none.
CREATE OR REPLACE MACRO portable_bound(replicate, resample, buckets, share) AS
    CASE WHEN min(buckets) > 1 THEN
        quantile_cont(replicate, least(greatest(share, 0), 1)) FILTER (resample > 0 AND isfinite(replicate))
    END;

CREATE OR REPLACE MACRO portable_note(estimate, buckets, low, high) AS CASE
    WHEN isfinite(estimate) IS NOT TRUE
        THEN 'There is no value: an arm is missing, a denominator is zero, or a value is not finite.'
    WHEN buckets < 100
        THEN 'There are few units, so this interval is too narrow, or missing. Use boot_ci or boot_compare.'
    WHEN high - low <= 1e-12 * abs(estimate)
        THEN 'Nothing varies, so the data cannot show how far off this may be.'
END;

CREATE OR REPLACE MACRO portable_intervals(source, numerator, denominator, "by", unit, level, resamples, seed, total)
AS TABLE
WITH portable_summary AS (
    SELECT
        _group,
        any_value(_value) FILTER (_resample = 0 AND isfinite(_value)) AS _estimate,
        min(_buckets) AS _fewest,
        portable_bound(_value, _resample, _buckets, (1 - level) / 2) AS _low,
        portable_bound(_value, _resample, _buckets, (1 + level) / 2) AS _high,
        any_value(_rows)::BIGINT AS _n
    FROM portable_replicates(source, numerator, denominator, NULL, "by", unit, level, resamples, seed, total := total)
    GROUP BY _group
)
SELECT * EXCLUDE (_all)
FROM (
    SELECT
        unnest(_group),
        _estimate AS estimate,
        CASE WHEN _estimate IS NOT NULL THEN _low END AS low,
        CASE WHEN _estimate IS NOT NULL THEN _high END AS high,
        _n AS n,
        portable_note(_estimate, _fewest, _low, _high) AS note
    FROM portable_summary
)
ORDER BY ALL;

CREATE OR REPLACE MACRO portable_ratio(
    source, numerator, denominator, "by" := NULL, unit := NULL, level := 0.95, resamples := 2000, seed := 0
) AS TABLE
FROM portable_intervals(source, numerator, denominator, "by", unit, level, resamples, seed, false);

CREATE OR REPLACE MACRO portable_mean(
    source, "value", "by" := NULL, unit := NULL, level := 0.95, resamples := 2000, seed := 0
) AS TABLE
FROM portable_intervals(source, "value", NULL, "by", unit, level, resamples, seed, false);

CREATE OR REPLACE MACRO portable_total(
    source, "value", "by" := NULL, unit := NULL, level := 0.95, resamples := 2000, seed := 0
) AS TABLE
FROM portable_intervals(source, "value", NULL, "by", unit, level, resamples, seed, true);

-- Each arm of the column `arm` against the one labelled `baseline`.
CREATE OR REPLACE MACRO portable_ratio_difference(
    source, numerator, denominator, arm, baseline,
    "by" := NULL, unit := NULL, level := 0.95, resamples := 2000, seed := 0
) AS TABLE
WITH portable_arms AS MATERIALIZED (
    FROM portable_replicates(source, numerator, denominator, arm, "by", unit, level, resamples, seed)
),
portable_pairs AS (
    SELECT
        v._group,
        v._arm,
        v._resample,
        v._value AS _variant,
        c._value AS _control,
        v._value - c._value AS _difference,
        (v._value - c._value) / nullif(abs(c._value), 0) AS _lift,
        least(v._buckets, c._buckets) AS _buckets
    FROM portable_arms AS v
    LEFT JOIN (FROM portable_arms WHERE _arm = baseline::VARCHAR) AS c USING (_group, _resample)
    WHERE v._arm IS DISTINCT FROM baseline::VARCHAR AND CASE
        WHEN EXISTS (FROM portable_arms WHERE _arm = baseline::VARCHAR) THEN true
        ELSE error('duckboot: no row is in the control arm. Give one of the labels of the arm column.')
    END
),
portable_summary AS (
    SELECT
        _group,
        _arm,
        any_value(_variant) FILTER (_resample = 0 AND isfinite(_variant)) AS _variant_estimate,
        any_value(_control) FILTER (_resample = 0 AND isfinite(_control)) AS _control_estimate,
        _variant_estimate - _control_estimate AS _estimate,
        min(_buckets) AS _fewest,
        portable_bound(_difference, _resample, _buckets, (1 - level) / 2) AS _low,
        portable_bound(_difference, _resample, _buckets, (1 + level) / 2) AS _high,
        -- Where the control may be zero, the lift has no bounds.
        _estimate IS NOT NULL
            AND least(avg((_control <= 0)::INT), avg((_control >= 0)::INT)) < (1 - level) / 2 AS _bounded,
        portable_bound(_lift, _resample, _buckets, (1 - level) / 2) AS _lift_low,
        portable_bound(_lift, _resample, _buckets, (1 + level) / 2) AS _lift_high
    FROM portable_pairs
    GROUP BY _group, _arm
)
SELECT * EXCLUDE (_all)
FROM (
    SELECT
        unnest(_group),
        _arm AS variant,
        baseline::VARCHAR AS control,
        _variant_estimate AS variant_estimate,
        _control_estimate AS control_estimate,
        _estimate AS difference,
        CASE WHEN _estimate IS NOT NULL THEN _low END AS difference_low,
        CASE WHEN _estimate IS NOT NULL THEN _high END AS difference_high,
        _estimate / nullif(abs(_control_estimate), 0) AS lift,
        CASE WHEN _bounded THEN _lift_low END AS lift_low,
        CASE WHEN _bounded THEN _lift_high END AS lift_high,
        portable_note(_estimate, _fewest, _low, _high) AS note
    FROM portable_summary
)
ORDER BY ALL;

CREATE OR REPLACE MACRO portable_mean_difference(
    source, "value", arm, baseline, "by" := NULL, unit := NULL, level := 0.95, resamples := 2000, seed := 0
) AS TABLE
FROM portable_ratio_difference(
    source, "value", NULL, arm, baseline,
    "by" := "by", unit := unit, level := level, resamples := resamples, seed := seed
);
