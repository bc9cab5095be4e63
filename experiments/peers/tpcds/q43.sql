-- After query 43 of TPC-DS.
-- A year's sales of each store in one time zone, by the day of the week.
select s_store_name, s_store_id,
  sum(ss_sales_price) filter (where d_day_name = 'Sunday') as sunday,
  sum(ss_sales_price) filter (where d_day_name = 'Monday') as monday,
  sum(ss_sales_price) filter (where d_day_name = 'Tuesday') as tuesday,
  sum(ss_sales_price) filter (where d_day_name = 'Wednesday') as wednesday,
  sum(ss_sales_price) filter (where d_day_name = 'Thursday') as thursday,
  sum(ss_sales_price) filter (where d_day_name = 'Friday') as friday,
  sum(ss_sales_price) filter (where d_day_name = 'Saturday') as saturday
from store_sales
join store on s_store_sk = ss_store_sk
join date_dim on d_date_sk = ss_sold_date_sk
where s_gmt_offset = -5 and d_year = 2000
group by s_store_name, s_store_id
order by s_store_name, s_store_id
limit 100
