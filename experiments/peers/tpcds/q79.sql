-- After query 79 of TPC-DS.
-- What large or motorised households spent on each Monday's visit to a store of middling size.
with visits as (
  select ss_ticket_number as ticket, ss_customer_sk as buyer, s_city as city, sum(ss_coupon_amt) as coupons,
    sum(ss_net_profit) as profit
  from store_sales
  join household_demographics on hd_demo_sk = ss_hdemo_sk
  join store on s_store_sk = ss_store_sk
  join date_dim on d_date_sk = ss_sold_date_sk
  where (hd_dep_count = 6 or hd_vehicle_count > 2) and s_number_employees between 200 and 295
    and d_dow = 1 and d_year between 1999 and 2001
  group by ss_ticket_number, ss_customer_sk, ss_addr_sk, s_city
)
select c_last_name, c_first_name, substring(city, 1, 30) as town, ticket, coupons, profit
from visits join customer on c_customer_sk = buyer
order by c_last_name, c_first_name, town, profit, ticket, coupons
limit 100
