-- After query 96 of TPC-DS.
-- The sales of one chain of stores to large households in half an hour of the evening.
select count(*) as sales
from time_dim, store, household_demographics, store_sales
where t_time_sk = ss_sold_time_sk and s_store_sk = ss_store_sk and hd_demo_sk = ss_hdemo_sk
  and t_hour = 20 and t_minute >= 30 and hd_dep_count = 7 and s_store_name = 'ese'
