-- An interval for a figure with two levels of grouping: the largest country's share of revenue.
-- Run it from the checkout: duckboot sql sql/recipes/own_metric.sql
SELECT estimate, low, high
FROM boot_query($$
    WITH countries AS (SELECT country, sum(revenue) AS revenue FROM 'examples/experiment.csv' GROUP BY country)
    SELECT max(revenue) / sum(revenue) AS share FROM countries
$$, unit := 'user_id');
