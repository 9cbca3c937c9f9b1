-- share of total
SELECT country, sum(revenue) / sum(sum(revenue)) OVER () AS share FROM orders GROUP BY 1 ORDER BY 1;

-- plain, with a join to a fixed table
SELECT p.category, count(*) AS orders, round(avg(o.revenue - p.cost), 2) AS margin, median(revenue) AS typical
FROM orders o JOIN products p USING (product_id) GROUP BY ALL ORDER BY ALL;

-- week over week
WITH weekly AS (SELECT date_trunc('week', day) AS week, sum(revenue) AS revenue FROM orders GROUP BY 1)
SELECT week, revenue, revenue / lag(revenue) OVER (ORDER BY week) - 1 AS growth FROM weekly ORDER BY week;

-- rolling and running totals
SELECT day, avg(sum(revenue)) OVER (ORDER BY day RANGE INTERVAL 6 DAYS PRECEDING) AS rolling,
       sum(count(*)) OVER (ORDER BY day) AS so_far
FROM orders GROUP BY day ORDER BY day;

-- rollup
SELECT coalesce(country, 'all') AS country, category, grouping(country, category) AS depth, avg(revenue) AS basket
FROM orders JOIN products USING (product_id) GROUP BY ROLLUP (country, category) ORDER BY depth, 1, 2;

-- cube, with a share of its grand total
SELECT country, arm, count(*) / max(count(*)) OVER () AS share FROM users GROUP BY CUBE (country, arm) ORDER BY 1, 2;

-- grouping sets
SELECT kind, channel, count(DISTINCT user_id) AS visitors FROM events
GROUP BY GROUPING SETS ((kind), (channel), ()) ORDER BY 1, 2;

-- retention, with the cohorts' sizes joined after
WITH cohorts AS (SELECT user_id, date_trunc('week', min(seen_at)) AS cohort FROM events GROUP BY 1),
sizes AS (SELECT cohort, count(*) AS size FROM cohorts GROUP BY 1),
active AS (
    SELECT cohort, date_diff('week', cohort, seen_at) AS weeks, count(DISTINCT e.user_id) AS users
    FROM events e JOIN cohorts c ON c.user_id = e.user_id GROUP BY 1, 2)
SELECT cohort, weeks, users / size AS retained FROM active JOIN sizes USING (cohort)
WHERE cohort < '2026-01-19' AND weeks < 3 ORDER BY 1, 2;

-- retention, with the sizes joined before
WITH cohorts AS (SELECT user_id, date_trunc('week', signed_up) AS cohort FROM users),
sizes AS (SELECT cohort, count(*) AS size FROM cohorts GROUP BY 1)
SELECT c.cohort, date_diff('week', c.cohort, seen_at) AS weeks, s.size,
       round(100.0 * count(DISTINCT e.user_id) / s.size, 1) AS retained
FROM cohorts c JOIN events e USING (user_id) JOIN sizes s ON s.cohort = c.cohort
GROUP BY 1, 2, s.size ORDER BY 1, 2;

-- first touch
WITH first_touch AS (SELECT * FROM events QUALIFY row_number() OVER (PARTITION BY user_id ORDER BY seen_at) = 1),
spent AS (SELECT user_id, sum(revenue) AS spent FROM orders GROUP BY user_id)
SELECT channel, avg(coalesce(spent, 0)) AS value, count(spent) / count(*) AS buyers
FROM first_touch LEFT JOIN spent USING (user_id) GROUP BY channel ORDER BY channel;

-- sessions from gaps
WITH gaps AS (
    SELECT user_id, seen_at, seen_at - lag(seen_at) OVER w > INTERVAL 1 DAY AS is_new
    FROM events WINDOW w AS (PARTITION BY user_id ORDER BY seen_at)),
numbered AS (SELECT *, sum(coalesce(is_new, true)::INT) OVER (PARTITION BY user_id ORDER BY seen_at) AS visit FROM gaps),
visits AS (SELECT count(*) AS pages, max(seen_at) - min(seen_at) AS length FROM numbered GROUP BY user_id, visit)
SELECT count(*) AS visits, avg(pages) AS pages, avg(length) AS length FROM visits;

-- sessions by an id that lies within the unit
SELECT avg(pages) AS pages, avg((pages = 1)::INT) AS bounces
FROM (SELECT session_id, count(*) AS pages FROM events GROUP BY session_id);

-- funnel
WITH steps AS (
    SELECT user_id, min(seen_at) FILTER (kind = 'view') AS viewed, min(seen_at) FILTER (kind = 'cart') AS carted,
           max(seen_at) FILTER (kind = 'buy') AS bought
    FROM events GROUP BY user_id)
SELECT count(viewed) AS viewers, count_if(carted > viewed) / viewers AS to_cart,
       count_if(carted > viewed AND bought > carted) / count_if(carted > viewed) AS to_buy
FROM steps;

-- funnel as a union
WITH steps AS (
    SELECT 1 AS step, count(DISTINCT user_id) AS users FROM events
    UNION ALL SELECT 2, count(DISTINCT user_id) FROM events WHERE kind = 'cart'
    UNION ALL SELECT 3, count(DISTINCT user_id) FROM orders WHERE revenue > 30)
SELECT step, users / first_value(users) OVER (ORDER BY step) AS reached FROM steps ORDER BY step;

-- difference in differences
WITH cells AS (
    SELECT arm, day >= '2026-01-19' AS after, avg(revenue) AS y FROM orders JOIN users USING (user_id) GROUP BY ALL)
SELECT (max(y) FILTER (arm = 'b' AND after) - max(y) FILTER (arm = 'b' AND NOT after))
     - (max(y) FILTER (arm = 'a' AND after) - max(y) FILTER (arm = 'a' AND NOT after)) AS effect
FROM cells;

-- self-join above
WITH means AS (SELECT country, avg(revenue) AS basket FROM orders GROUP BY 1)
SELECT a.country, b.country AS other, a.basket - b.basket AS gap FROM means a JOIN means b ON a.country < b.country
ORDER BY 1, 2;

-- scalar subquery for the denominator
SELECT kind, count(DISTINCT user_id) * 100.0 / (SELECT count(*) FROM users) AS reach FROM events GROUP BY kind ORDER BY 1;

-- scalar subqueries alone
SELECT (SELECT sum(amount) FROM refunds) / (SELECT sum(revenue) FROM orders) AS refunded;

-- correlated subquery above
WITH cells AS (SELECT country, product_id, sum(revenue) AS revenue FROM orders GROUP BY ALL)
SELECT country, product_id, revenue / (SELECT sum(revenue) FROM cells c WHERE c.country = cells.country) AS share
FROM cells WHERE product_id < 2 ORDER BY 1, 2;

-- a total joined to the rows
SELECT country, sum(revenue) / max(t.total) AS share FROM orders, (SELECT sum(revenue) AS total FROM orders) t
GROUP BY country ORDER BY country;

-- pivot with its values
PIVOT (SELECT country, product_id % 2 AS odd, revenue FROM orders) ON odd IN (0, 1) USING avg(revenue) ORDER BY country;

-- pivot without them
PIVOT events ON kind USING count(*) AS events, count(DISTINCT user_id) AS users GROUP BY channel ORDER BY channel;

-- pivot above
WITH means AS (SELECT country, arm, avg(revenue) AS y FROM orders JOIN users USING (user_id, country) GROUP BY ALL)
SELECT country, b / a - 1 AS lift FROM means PIVOT (first(y) FOR arm IN ('a', 'b')) ORDER BY country;

-- unpivot above
FROM (UNPIVOT (SELECT avg(revenue) AS mean, stddev(revenue) AS spread FROM orders) ON COLUMNS(*) INTO NAME figure VALUE size)
ORDER BY figure;

-- EXISTS and IN on the unit
SELECT country, avg(EXISTS (SELECT 1 FROM refunds r WHERE r.user_id = u.user_id)::INT) AS refunded
FROM users u WHERE user_id IN (SELECT user_id FROM orders) GROUP BY 1 ORDER BY 1;

-- lateral latest order
SELECT arm, avg(latest.revenue) AS latest
FROM users u, LATERAL (SELECT revenue FROM orders o WHERE o.user_id = u.user_id ORDER BY day DESC, revenue LIMIT 1) latest
GROUP BY arm ORDER BY arm;

-- a join on an id that lies within the unit
SELECT country, sum(amount) / sum(revenue) AS refunded FROM orders o LEFT JOIN refunds r ON r.order_id = o.order_id
GROUP BY 1 ORDER BY 1;

-- self-join within the unit
SELECT count(DISTINCT b.user_id) / count(DISTINCT a.user_id) AS came_back
FROM orders a LEFT JOIN orders b ON a.user_id = b.user_id AND b.day > a.day + 7;

-- the last week of the data
SELECT country, sum(revenue) AS revenue, min(day) AS since FROM orders WHERE day > (SELECT max(day) FROM orders) - 7
GROUP BY 1 ORDER BY 1;

-- a fixed table that keeps its rows
SELECT category, coalesce(sum(revenue), 0) AS revenue, count(order_id) / sum(count(order_id)) OVER () AS share
FROM products LEFT JOIN orders USING (product_id) WHERE category <> 'food' GROUP BY 1 ORDER BY 1;

-- a calendar joined above
WITH daily AS (SELECT day, count(*) AS orders FROM orders WHERE country = 'DE' GROUP BY day)
SELECT calendar.day, coalesce(orders, 0) / 2 AS half
FROM (SELECT unnest(range(DATE '2026-01-03', DATE '2026-01-10', INTERVAL 1 DAY))::DATE AS day) calendar
LEFT JOIN daily USING (day) ORDER BY 1;

-- full join of two aggregations
WITH sold AS (SELECT date_trunc('week', day) AS week, count(*) AS n FROM orders GROUP BY 1),
seen AS (SELECT date_trunc('week', seen_at) AS week, count(*) AS n FROM events GROUP BY 1)
SELECT week, sold.n / seen.n AS conversion FROM sold FULL JOIN seen USING (week) ORDER BY week;

-- the average day
SELECT avg(users) AS daily_users, stddev(users) AS spread
FROM (SELECT seen_at::DATE AS day, count(DISTINCT user_id) AS users FROM events GROUP BY 1);

-- concentration
WITH sold AS (SELECT country, sum(revenue) AS revenue FROM orders GROUP BY 1)
SELECT (SELECT sum(revenue) FROM (FROM sold ORDER BY revenue DESC LIMIT 1)) / sum(revenue) AS largest FROM sold;

-- a histogram of a unit's count
SELECT least(orders, 4) AS orders, count(*) / sum(count(*)) OVER () AS share
FROM (SELECT u.user_id, count(o.order_id) AS orders FROM users u LEFT JOIN orders o ON o.user_id = u.user_id GROUP BY 1)
GROUP BY 1 ORDER BY 1;

-- union of rows, with DISTINCT
WITH active AS (SELECT user_id, day FROM orders UNION SELECT user_id, seen_at::DATE FROM events)
SELECT date_trunc('week', day) AS week, count(*) / count(DISTINCT user_id) AS days FROM active GROUP BY 1 ORDER BY 1;

-- a CTE that drops the unit
WITH large AS (SELECT country, revenue FROM orders WHERE revenue > 20)
SELECT country, avg(revenue) - avg(avg(revenue)) OVER () AS excess FROM large GROUP BY 1 HAVING count(*) > 10 ORDER BY 1;

-- a ratio of quantiles
WITH typical AS (SELECT country, quantile_cont(revenue, 0.75) AS upper FROM orders GROUP BY 1)
SELECT country, upper / (SELECT median(revenue) FROM orders) AS ratio FROM typical ORDER BY 1;

-- a fixed figure for each group
SELECT product_id, any_value(category) AS category, sum(revenue) / count(*) / max(cost) AS markup
FROM orders NATURAL JOIN products GROUP BY product_id ORDER BY product_id;
