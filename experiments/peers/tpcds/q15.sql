-- After query 15 of TPC-DS.
-- A quarter's catalogue sales by postcode, for some places and for all dear items.
select ca_zip, sum(cs_sales_price) as sales
from customer_address
join customer on c_current_addr_sk = ca_address_sk
join catalog_sales on cs_bill_customer_sk = c_customer_sk
join date_dim on d_date_sk = cs_sold_date_sk
where d_year = 2001 and d_qoy = 2
  and (cs_sales_price > 500 or ca_state in ('CA', 'WA', 'GA')
    or substring(ca_zip, 1, 5) in ('85669', '86197', '88274', '83405', '86475', '85392', '85460', '80348', '81792'))
group by ca_zip
order by ca_zip nulls last
limit 100
