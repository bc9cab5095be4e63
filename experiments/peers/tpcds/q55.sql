-- After query 55 of TPC-DS.
-- One manager's best brands in a month.
select i_brand_id, i_brand, sum(ss_ext_sales_price) as sales
from item, date_dim, store_sales
where i_item_sk = ss_item_sk and d_date_sk = ss_sold_date_sk and i_manager_id = 28 and d_year = 1999 and d_moy = 11
group by i_brand_id, i_brand
order by sales desc, i_brand_id, i_brand
limit 100
