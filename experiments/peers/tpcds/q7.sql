-- After query 7 of TPC-DS.
-- What one kind of customer bought in stores, under promotions that were not on every channel.
select i_item_id, avg(ss_quantity) as quantity, avg(ss_list_price) as list_price, avg(ss_coupon_amt) as coupon,
  avg(ss_sales_price) as price
from item, promotion, store_sales, date_dim, customer_demographics
where i_item_sk = ss_item_sk and p_promo_sk = ss_promo_sk and d_date_sk = ss_sold_date_sk and cd_demo_sk = ss_cdemo_sk
  and d_year = 2000 and (p_channel_email = 'N' or p_channel_event = 'N')
  and cd_gender = 'M' and cd_marital_status = 'S' and cd_education_status = 'College'
group by i_item_id
order by i_item_id
limit 100
