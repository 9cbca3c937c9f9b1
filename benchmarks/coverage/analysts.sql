-- shop: deciles of spending
WITH spent AS (SELECT user_id, sum(revenue) AS spent FROM orders GROUP BY 1),
ranked AS (SELECT *, ntile(10) OVER (ORDER BY spent) AS decile FROM spent)
SELECT decile, avg(spent) AS average, sum(spent) / sum(sum(spent)) OVER () AS share FROM ranked GROUP BY 1 ORDER BY 1;

-- shop: the top fifth's share
SELECT sum(spent) FILTER (place <= 0.2) / sum(spent) AS share
FROM (SELECT sum(revenue) AS spent, cume_dist() OVER (ORDER BY sum(revenue) DESC) AS place FROM orders GROUP BY user_id);

-- shop: a Gini from ranks
WITH ranked AS (SELECT sum(revenue) AS x, row_number() OVER (ORDER BY sum(revenue)) AS i FROM orders GROUP BY user_id)
SELECT 2 * sum(i * x) / (count(*) * sum(x)) - (count(*) + 1) / count(*) AS gini FROM ranked;

-- shop: orders above the average
SELECT country, count(*) AS orders, avg(revenue) AS basket FROM orders
WHERE revenue > (SELECT avg(revenue) FROM orders) GROUP BY 1 ORDER BY 1;

-- shop: customers above the 0.9 quantile
WITH spent AS (SELECT user_id, sum(revenue) AS spent FROM orders GROUP BY 1)
SELECT avg(spent) AS average FROM spent WHERE spent > (SELECT quantile_cont(spent, 0.9) FROM spent);

-- shop: RFM scores
WITH facts AS (SELECT user_id, max(seen_at) AS latest, count(*) AS visits FROM events GROUP BY 1),
money AS (SELECT user_id, sum(revenue) AS spent FROM orders GROUP BY 1),
scored AS (
    SELECT ntile(3) OVER (ORDER BY latest) AS recency, ntile(3) OVER (ORDER BY spent) AS monetary, visits
    FROM facts JOIN money USING (user_id))
SELECT recency, monetary, count(*) AS customers, avg(visits) AS visits FROM scored GROUP BY ALL ORDER BY ALL;

-- shop: DAU over MAU by a window
WITH days AS (SELECT DISTINCT user_id, seen_at::DATE AS day FROM events),
counted AS (SELECT day, count(DISTINCT user_id) OVER () AS mau FROM days)
SELECT day, count(*) / max(mau) AS stickiness FROM counted WHERE day BETWEEN '2026-01-12' AND '2026-01-18' GROUP BY 1 ORDER BY 1;

-- shop: weekly figures of the largest country
WITH largest AS (SELECT country FROM users GROUP BY 1 ORDER BY count(*) DESC LIMIT 1)
SELECT date_trunc('week', day) AS week, avg(revenue) AS basket FROM orders WHERE country IN (FROM largest) GROUP BY 1 ORDER BY 1;

-- shop: a mean capped at a quantile
SELECT country, avg(least(revenue, cap)) AS capped
FROM orders, (SELECT quantile_cont(revenue, 0.95) AS cap FROM orders) GROUP BY 1 ORDER BY 1;

-- shop: standard scores
SELECT country, avg(z) AS z
FROM (SELECT country, (revenue - avg(revenue) OVER ()) / stddev(revenue) OVER () AS z FROM orders) GROUP BY 1 ORDER BY 1;

-- shop: a percentage with its text
SELECT channel, 100 * avg((kind = 'buy')::INT) AS percent, round(percent, 1) || '%' AS caption FROM events GROUP BY 1 ORDER BY 1;

-- shop: a rank correlation
WITH spent AS (SELECT user_id, sum(revenue) AS spent, avg(revenue) AS basket FROM orders GROUP BY 1)
SELECT corr(a, b) AS spearman
FROM (SELECT percent_rank() OVER (ORDER BY spent) AS a, percent_rank() OVER (ORDER BY basket) AS b FROM spent);

-- shop: the key of a left join
SELECT avg(spent) AS spent, median(spent) AS typical
FROM (SELECT o.user_id, sum(revenue) AS spent FROM users u LEFT JOIN orders o ON o.user_id = u.user_id GROUP BY o.user_id);

-- shop: the customers who bring half the revenue
WITH spent AS (SELECT user_id, sum(revenue) AS spent FROM orders GROUP BY 1),
running AS (SELECT sum(spent) OVER (ORDER BY spent DESC, user_id) / sum(spent) OVER () AS so_far FROM spent)
SELECT avg((so_far <= 0.5)::INT) AS share FROM running;

-- shop: a variance reduced by a covariate
WITH spent AS (
    SELECT user_id, arm, coalesce(sum(revenue) FILTER (day < '2026-01-19'), 0) AS before,
           coalesce(sum(revenue) FILTER (day >= '2026-01-19'), 0) AS after
    FROM users LEFT JOIN orders USING (user_id) GROUP BY ALL),
fit AS (SELECT regr_slope(after, before) AS theta, avg(before) AS centre FROM spent)
SELECT arm, avg(after - theta * (before - centre)) AS adjusted FROM spent, fit GROUP BY 1 ORDER BY 1;

-- shop: products that are bought together
SELECT a.product_id, b.product_id AS other, count(DISTINCT a.user_id) / (SELECT count(*) FROM users) AS support
FROM orders a JOIN orders b ON a.user_id = b.user_id AND a.product_id < b.product_id WHERE b.product_id < 3 GROUP BY ALL ORDER BY ALL;

-- shop: GROUP BY a figure that is carried along
WITH weekly AS (SELECT date_trunc('week', seen_at) AS week, count(DISTINCT user_id) AS wau FROM events GROUP BY 1),
daily AS (SELECT seen_at::DATE AS day, count(DISTINCT user_id) AS dau FROM events GROUP BY 1)
SELECT week, wau, avg(dau) / wau AS stickiness FROM daily JOIN weekly ON week = date_trunc('week', day) GROUP BY week, wau ORDER BY 1;

-- software: recurring revenue and its growth
SELECT month, sum(amount) AS mrr, sum(amount) / lag(sum(amount)) OVER (ORDER BY month) - 1 AS growth FROM invoices GROUP BY 1 ORDER BY 1;

-- software: net revenue retention
SELECT a.month, sum(coalesce(b.amount, 0)) / sum(a.amount) AS retained
FROM invoices a LEFT JOIN invoices b ON b.account_id = a.account_id AND b.month = a.month + 3 WHERE a.month < 3 GROUP BY 1 ORDER BY 1;

-- software: churn by plan
WITH months AS (SELECT *, lead(month) OVER (PARTITION BY account_id ORDER BY month) IS NULL AS left_us FROM invoices)
SELECT plan, avg(left_us::INT) AS churn, avg(amount) / avg(left_us::INT) AS lifetime_value
FROM months JOIN accounts USING (account_id) WHERE month < 5 GROUP BY 1 ORDER BY 1;

-- software: a revenue bridge
WITH moves AS (SELECT amount - lag(amount, 1, 0) OVER (PARTITION BY account_id ORDER BY month) AS change, month FROM invoices)
SELECT CASE WHEN change > 0 THEN 'expansion' ELSE 'contraction' END AS kind, sum(change) AS change
FROM moves WHERE month > 0 GROUP BY 1 ORDER BY 1;

-- software: quartiles of size within each plan
SELECT plan, quartile, avg(seats) AS seats
FROM (SELECT *, ntile(4) OVER (PARTITION BY plan ORDER BY seats) AS quartile FROM accounts) GROUP BY ALL ORDER BY ALL;

-- software: tickets that are slower than their priority's median
SELECT plan, avg((hours > (SELECT median(hours) FROM tickets u WHERE u.priority = t.priority))::INT) AS slow
FROM tickets t JOIN accounts USING (account_id) GROUP BY 1 ORDER BY 1;

-- software: percentiles of the time to resolve
SELECT priority, quantile_cont(hours, 0.5) AS p50, quantile_cont(hours, 0.9) AS p90, avg((hours < 8)::INT) AS in_time
FROM tickets GROUP BY 1 ORDER BY 1;

-- software: a mean without outliers
WITH fences AS (SELECT quantile_cont(hours, 0.25) AS q1, quantile_cont(hours, 0.75) AS q3 FROM tickets)
SELECT priority, avg(hours) AS hours FROM tickets, fences WHERE hours <= q3 + 1.5 * (q3 - q1) GROUP BY 1 ORDER BY 1;

-- software: a survival curve by a running product
WITH lives AS (SELECT account_id, max(month) AS last FROM invoices GROUP BY 1),
steps AS (SELECT last, count(*) AS ended, sum(count(*)) OVER (ORDER BY last DESC) AS at_risk FROM lives GROUP BY 1)
SELECT last AS month, exp(sum(ln(1 - ended / at_risk)) OVER (ORDER BY last)) AS surviving FROM steps WHERE last < 5 ORDER BY 1;

-- software: a net promoter score
SELECT plan, 100 * (count_if(rating >= 9) - count_if(rating <= 6)) / count(rating) AS nps
FROM tickets JOIN accounts USING (account_id) GROUP BY ROLLUP (plan) ORDER BY 1;

-- software: ABC classes
WITH paid AS (SELECT account_id, sum(amount) AS paid FROM invoices GROUP BY 1),
running AS (SELECT paid, sum(paid) OVER (ORDER BY paid DESC, account_id) / sum(paid) OVER () AS so_far FROM paid)
SELECT CASE WHEN so_far <= 0.6 THEN 'A' WHEN so_far <= 0.9 THEN 'B' ELSE 'C' END AS class, count(*) AS accounts, avg(paid) AS paid
FROM running GROUP BY 1 ORDER BY 1;

-- software: accounts above their plan's average
SELECT plan, avg(above::INT) AS share
FROM (SELECT plan, seats > avg(seats) OVER (PARTITION BY plan) AS above FROM accounts) GROUP BY 1 ORDER BY 1;

-- software: the concentration of regions
SELECT sum(share * share) AS herfindahl
FROM (SELECT sum(amount) / sum(sum(amount)) OVER () AS share FROM invoices JOIN accounts USING (account_id) GROUP BY region);

-- software: a rate at a standard mix
WITH mix AS (SELECT priority, count(*) / sum(count(*)) OVER () AS weight FROM tickets GROUP BY 1),
cells AS (SELECT plan, priority, avg(hours) AS hours FROM tickets JOIN accounts USING (account_id) GROUP BY ALL)
SELECT plan, sum(weight * hours) AS hours FROM cells JOIN mix USING (priority) GROUP BY 1 ORDER BY 1;

-- software: moves between thirds
WITH thirds AS (
    SELECT account_id, month, ntile(3) OVER (PARTITION BY month ORDER BY amount) AS third FROM invoices WHERE month IN (0, 2))
SELECT a.third, avg((b.third = a.third)::INT) AS stayed
FROM thirds a JOIN thirds b ON a.account_id = b.account_id AND a.month < b.month GROUP BY 1 ORDER BY 1;

-- software: months in a row by recursion
WITH RECURSIVE streak AS (
    SELECT account_id, month FROM invoices WHERE month = 0 AND amount > 100
    UNION ALL SELECT i.account_id, i.month FROM streak s JOIN invoices i ON i.account_id = s.account_id AND i.month = s.month + 1
    WHERE i.amount > 100 AND i.month < 3)
SELECT month, count(*) AS accounts FROM streak GROUP BY 1 ORDER BY 1;

-- software: a verdict on a figure
SELECT region, avg(rating) AS rating, CASE WHEN avg(rating) > 7 THEN 'good' ELSE 'poor' END AS caption
FROM tickets JOIN accounts USING (account_id) GROUP BY 1 ORDER BY 1;

-- marts: lifetime value from a mart
SELECT avg(lifetime_value) AS value, avg(orders) AS orders, avg((orders > 1)::INT) AS repeat_rate FROM customer_mart;

-- marts: order values by status
SELECT status, count(*) AS orders, avg(amount) AS amount FROM order_mart GROUP BY 1 ORDER BY 1;

-- marts: the mix of payment methods
SELECT method, sum(amount) / sum(sum(amount)) OVER () AS share FROM payments JOIN orders ON orders.id = order_id GROUP BY 1 ORDER BY 1;

-- marts: items summed by order, then joined
WITH totals AS (SELECT order_id, sum(quantity) AS items FROM items GROUP BY 1)
SELECT segment, avg(items) AS items FROM totals JOIN orders o ON o.id = order_id JOIN customers c ON c.id = o.customer_id
GROUP BY 1 ORDER BY 1;

-- marts: coupons over sales, from a table with only the order
SELECT (SELECT sum(amount) FROM payments WHERE method = 'coupon') / sum(amount) AS coupons
FROM orders JOIN payments ON order_id = orders.id;

-- marts: quintiles from a mart
SELECT fifth, avg(lifetime_value) AS value, avg(orders) AS orders
FROM (SELECT *, ntile(5) OVER (ORDER BY lifetime_value) AS fifth FROM customer_mart WHERE orders > 0) GROUP BY 1 ORDER BY 1;

-- marts: new and returning customers
SELECT date_trunc('month', ordered) AS month, sum(amount) FILTER (ordered = first_order) / sum(amount) AS from_new
FROM order_mart JOIN customer_mart USING (customer_id) GROUP BY 1 ORDER BY 1;

-- marts: days between orders
SELECT avg(gap) AS days, stddev(gap) AS spread
FROM (SELECT ordered - lag(ordered) OVER (PARTITION BY customer_id ORDER BY ordered) AS gap FROM orders);

-- marts: the value of the nth order
SELECT nth, avg(amount) AS amount
FROM (SELECT amount, row_number() OVER (PARTITION BY customer_id ORDER BY ordered, amount) AS nth FROM order_mart)
WHERE nth <= 3 GROUP BY 1 ORDER BY 1;

-- marts: the best sellers
SELECT sku, sum(quantity) AS sold FROM items JOIN orders ON orders.id = order_id GROUP BY 1 ORDER BY 2 DESC LIMIT 3;

-- marts: the lift of pairs in a basket
WITH lines AS (SELECT DISTINCT order_id, sku FROM items JOIN orders ON orders.id = order_id WHERE sku < 3),
alone AS (SELECT sku, count(*) AS n FROM lines GROUP BY 1),
pairs AS (SELECT a.sku, b.sku AS other, count(*) AS n FROM lines a JOIN lines b ON a.order_id = b.order_id AND a.sku < b.sku GROUP BY ALL)
SELECT p.sku, other, p.n * (SELECT count(*) FROM orders) / (a.n * b.n) AS lift
FROM pairs p JOIN alone a ON a.sku = p.sku JOIN alone b ON b.sku = other ORDER BY 1, 2;

-- marts: customers of high value by segment
SELECT segment, avg((lifetime_value > (SELECT avg(lifetime_value) FROM customer_mart))::INT) AS high
FROM customer_mart GROUP BY 1 ORDER BY 1;

-- marts: customers who never ordered
SELECT segment, count(*) AS customers FROM customers WHERE id NOT IN (SELECT customer_id FROM orders) GROUP BY 1 ORDER BY 1;

-- marts: a Lorenz curve
SELECT step / 4 AS customers, sum(amount) FILTER (place <= step / 4) / sum(amount) AS revenue
FROM (SELECT amount, cume_dist() OVER (ORDER BY amount) AS place FROM order_mart), range(1, 4) steps(step) GROUP BY step ORDER BY 1;

-- marts: returns by the order's size
SELECT quartile, avg((status = 'returned')::INT) AS returned
FROM (SELECT status, ntile(4) OVER (ORDER BY amount) AS quartile FROM main.order_mart) GROUP BY 1 ORDER BY 1;

-- models: a leaderboard with the gap to a baseline
SELECT model, avg(passed) AS accuracy, avg(passed) - max(avg(passed)) FILTER (model = 'small') OVER () AS gain
FROM attempts GROUP BY 1 ORDER BY 1;

-- models: pass at 2
WITH tried AS (SELECT model, question_id, count(*) AS n, sum(passed) AS c FROM attempts GROUP BY ALL)
SELECT model, avg(1 - (n - c) * (n - c - 1) / (n * (n - 1))) AS pass_at_2 FROM tried GROUP BY 1 ORDER BY 1;

-- models: an average of subjects
SELECT model, avg(accuracy) AS macro FROM (SELECT model, subject, avg(passed) AS accuracy FROM attempts GROUP BY ALL)
GROUP BY 1 ORDER BY 1;

-- models: calibration by fifths of confidence
SELECT fifth, avg(confidence) AS confidence, avg(passed) AS accuracy
FROM (SELECT *, ntile(5) OVER (ORDER BY confidence) AS fifth FROM attempts WHERE model = 'large') GROUP BY 1 ORDER BY 1;

-- models: an AUC from ranks
WITH ranked AS (SELECT model, passed, rank() OVER (PARTITION BY model ORDER BY confidence) AS place FROM attempts)
SELECT model, (sum(place * passed) - sum(passed) * (sum(passed) + 1) / 2) / (sum(passed) * sum(1 - passed)) AS auc
FROM ranked GROUP BY 1 ORDER BY 1;

-- models: precision, recall and F1
WITH counts AS (
    SELECT model, count_if(confidence > 0.5 AND passed = 1) AS hits, count_if(confidence > 0.5) AS claimed, sum(passed) AS real
    FROM attempts GROUP BY 1)
SELECT model, hits / claimed AS precision, hits / real AS recall, 2 * hits / (claimed + real) AS f1 FROM counts ORDER BY 1;

-- models: wins, head to head
WITH scores AS (SELECT model, question_id, avg(passed) AS score FROM attempts GROUP BY ALL)
SELECT a.model, b.model AS rival, avg((sign(a.score - b.score) + 1) / 2) AS wins
FROM scores a JOIN scores b ON a.question_id = b.question_id AND a.model < b.model GROUP BY ALL ORDER BY ALL;

-- models: accuracy on the most confident half
SELECT model, avg(passed) AS accuracy
FROM (FROM attempts QUALIFY percent_rank() OVER (PARTITION BY model ORDER BY confidence) >= 0.5) GROUP BY 1 ORDER BY 1;

-- models: agreement beyond chance
WITH both_ AS (
    SELECT max(passed) FILTER (model = 'small') AS a, max(passed) FILTER (model = 'large') AS b
    FROM attempts WHERE attempt = 0 GROUP BY question_id),
rates AS (SELECT avg((a = b)::INT) AS seen, avg(a) * avg(b) + avg(1 - a) * avg(1 - b) AS chance FROM both_)
SELECT (seen - chance) / (1 - chance) AS kappa FROM rates;

-- models: accuracy on long answers
SELECT model, avg(passed) AS accuracy FROM attempts WHERE tokens > (SELECT quantile_cont(tokens, 0.75) FROM attempts)
GROUP BY 1 ORDER BY 1;

-- models: average precision
WITH ranked AS (SELECT model, passed, avg(passed) OVER (PARTITION BY model ORDER BY confidence DESC) AS precision FROM attempts)
SELECT model, avg(precision) AS average_precision FROM ranked WHERE passed = 1 GROUP BY 1 ORDER BY 1;

-- models: tokens for each right answer
SELECT subject, sum(tokens) / sum(passed) AS tokens FROM attempts GROUP BY 1 HAVING count(*) > 50 ORDER BY 1;

-- shop, unbounded: the largest customer
SELECT max(spent) AS most FROM (SELECT sum(revenue) AS spent, ntile(2) OVER (ORDER BY sum(revenue)) AS half FROM orders GROUP BY user_id)
WHERE half = 2;

-- shop, unbounded: the ten largest customers' share
SELECT sum(spent) FILTER (place <= 10) / sum(spent) AS share
FROM (SELECT sum(revenue) AS spent, row_number() OVER (ORDER BY sum(revenue) DESC) AS place FROM orders GROUP BY user_id);

-- shop, unbounded: the time between anyone's events
SELECT avg(gap) AS seconds FROM (SELECT epoch(seen_at - lag(seen_at) OVER (ORDER BY seen_at)) AS gap FROM events);

-- shop, unbounded: distinct prices above the average
SELECT count(DISTINCT round(revenue, 1)) AS prices FROM orders WHERE revenue > (SELECT avg(revenue) FROM orders);

-- software: the concentration of accounts
SELECT sum(share * share) AS herfindahl
FROM (SELECT sum(amount) / sum(sum(amount)) OVER () AS share FROM invoices GROUP BY account_id);

-- software, unbounded: the mean of the twenty slowest tickets
SELECT avg(hours) AS hours FROM (FROM tickets ORDER BY hours DESC LIMIT 20);

-- marts, unbounded: pairs of customers in a segment
SELECT count(*) AS pairs FROM customers a JOIN customers b ON a.segment = b.segment AND a.id < b.id;

-- marts, unbounded: a list of customers
SELECT customer_id, lifetime_value FROM customer_mart ORDER BY lifetime_value DESC NULLS LAST LIMIT 5;

-- models, unbounded: the longest answer
SELECT model, max(tokens) AS tokens FROM attempts GROUP BY 1 ORDER BY 1;
