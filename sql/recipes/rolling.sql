-- Conversion over the last seven days, with an interval for each day.
-- Run it from the checkout: duckboot sql sql/recipes/rolling.sql
SELECT day, estimate, low, high
FROM boot_query($$
    SELECT day, sum(sum(converted)) OVER week / sum(count(*)) OVER week AS conversion
    FROM 'examples/experiment.csv'
    GROUP BY day
    WINDOW week AS (ORDER BY day RANGE INTERVAL 6 DAYS PRECEDING)
    ORDER BY day
$$, unit := 'user_id');
