-- After query 26 of TPC-DS.
-- What one kind of customer ordered from the catalogue, under promotions that were not on every channel.
select i_item_id, avg(cs_quantity) as quantity, avg(cs_list_price) as list_price, avg(cs_coupon_amt) as coupon,
  avg(cs_sales_price) as price
from catalog_sales
join item on i_item_sk = cs_item_sk
join promotion on p_promo_sk = cs_promo_sk
join date_dim on d_date_sk = cs_sold_date_sk
join customer_demographics on cd_demo_sk = cs_bill_cdemo_sk
where d_year = 2000 and (p_channel_email = 'N' or p_channel_event = 'N')
  and cd_gender = 'M' and cd_marital_status = 'S' and cd_education_status = 'College'
group by i_item_id
order by i_item_id
limit 100
