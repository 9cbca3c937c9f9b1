-- The whole experiment so far, without reading an event. The assignments count the users, with or without orders.
-- The decision allows for a look on every day of the plan.
FROM boot_compare(
    $${{ ref('daily_sketches') }}$$,
    ['avg(revenue) AS order_value', 'sum(revenue) / count(DISTINCT user_id) AS revenue_per_user'],
    sketched := true,
    unit := 'user_id',
    variant := 'arm',
    assignments := $${{ ref('assignments') }}$$,
    split := 'equal',
    event_time := 'day',
    sequential := '28 days',
    goals := {'order_value': 'higher', 'revenue_per_user': 'higher'}
)
