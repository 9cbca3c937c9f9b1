-- How firm is a ranking? The share of resamples in which each country has the highest revenue per user.
-- Run it from the checkout: duckboot sql sql/recipes/ranking.sql
SELECT country, avg((estimate = 1)::INTEGER) AS share_first
FROM boot_query($$
    SELECT country, rank() OVER (ORDER BY avg(revenue) DESC) AS place FROM 'examples/experiment.csv' GROUP BY country
$$, unit := 'user_id', replicates := true)
GROUP BY country
ORDER BY share_first DESC;
