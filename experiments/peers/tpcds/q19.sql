-- After query 19 of TPC-DS.
-- The brands that one manager sold in a month to customers from other postcodes than the store's.
select i_brand_id, i_brand, i_manufact_id, i_manufact, sum(ss_ext_sales_price) as sales
from store, customer_address, customer, store_sales, item, date_dim
where s_store_sk = ss_store_sk and ca_address_sk = c_current_addr_sk and c_customer_sk = ss_customer_sk
  and i_item_sk = ss_item_sk and d_date_sk = ss_sold_date_sk
  and i_manager_id = 8 and d_year = 1998 and d_moy = 11 and substring(ca_zip, 1, 5) <> substring(s_zip, 1, 5)
group by i_brand_id, i_brand, i_manufact_id, i_manufact
order by sales desc, i_brand, i_brand_id, i_manufact_id, i_manufact
limit 100
