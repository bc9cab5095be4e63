-- After query 3 of TPC-DS.
-- Sales of one manufacturer's brands in each November.
select d_year, i_brand_id, i_brand, sum(ss_ext_sales_price) as sales
from store_sales
join item on i_item_sk = ss_item_sk
join date_dim on d_date_sk = ss_sold_date_sk
where i_manufact_id = 128 and d_moy = 11
group by d_year, i_brand_id, i_brand
order by d_year, sales desc, i_brand_id, i_brand
limit 100
