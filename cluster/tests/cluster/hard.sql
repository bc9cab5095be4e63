-- Scans
select * from a;
select count(*) from a;
select count(*), sum(n), min(s) from none;
select * from a where n < 0;
select n from a where n between 400 and 410;
select count(*) from (select * from a limit 17);
select year, count(*), sum(key) from 'by_year' group by year;
select s, n from 'b.arrow' order by s nulls first, n desc;
select "x.y".n from (select n from 'b.parquet') as "x.y" where n > 50;

-- Order
select n from a order by s, n limit 20 offset 5;
select key, sum(n) from a group by key order by 2 desc, 1 limit 4;
select * from (select n from a order by n desc limit 30) t join b on t.n % 60 = b.n;
select t.n from (select * from a order by n limit 50) t left join b on t.key = b.key order by t.n;
select key, n, sum(n) over (partition by key order by n) from (select * from a order by key, n limit 500);
select key, sum(r) from (select t.key, row_number() over (partition by t.key order by t.n) * t.n r
    from (select * from a order by key, n limit 50) t left join b on t.key = b.key) group by key % 2, key;

-- Aggregates
select s, count(key), avg(n), min(x), max(s), stddev(x), sum(n) filter (where key > 9) from a group by s;
select key, count(distinct s), count(distinct n), median(n) from a group by key;
select key, s, sum(n) from a group by rollup (key, s);
select distinct key, s from a;
select key + 1, sum(n * 2 - 1) from a group by key + 1;

-- Joins
select a.n, b.n from a full join b on a.key = b.key and a.n < b.n * 9;
select a.n, b.s from a left join b on a.key * 2 = b.key + 1;
select b.n, count(a.n) from a right join b on a.key = b.key group by b.n;
select count(*) from a join b on a.key is not distinct from b.key join b c on b.n = c.n;
select a.n, b.n from a full join b on a.n + 850 < b.n * 15;
select b.n, a.n from b left join a on a.n > b.n + 880;
select n from b where not exists (select 1 from a where a.n > b.n + 880);
select n from b where exists (select 1 from a where a.n > b.n + 880) or n = 59;
select count(*) from a, b where a.n < b.n;
select a.n from a left join none on a.key = none.key where a.n < 9;
select a.n from a full join (select * from b where s like '%none%') e on a.key = e.key;
select rank() over (partition by key order by n) from b where s like '%none%';
select n from b where key not in (select key from a);
select n from b where key not in (select key from a where key is not null);
select n from b where key not in (select key from a where n < 3) or n = 50;
select n from b where not exists (select 1 from a where a.key = b.key and a.n > b.n + 850);

-- A join with a filtered table may move below others.
select * from b join a on b.key = a.key join b c on c.n = b.n where c.s > 'long text 3';
select a.s, c.x from a join b using (key) join b c on c.key is not distinct from b.key where c.n < 9;
select a.n, b.s from a join b on a.key = b.key where b.n in (select n from b where x > 3);
select * from b join a on b.n = a.n join (select n from b where x < 4) c on c.n = b.n join b d on d.key = b.key and d.n > 2;
select count(*) from (select b.n from b join a on a.key = b.key) t join (select n from b where x < 4) b on t.n = b.n;
select b.n from b join a on a.n = b.n + 59 * (b.n % 2) and a.key <> 0 left join b c on c.n = b.n and c.x < 2;

-- A side turns out empty.
select a.n from a join (select * from b where s like '%none%') e on a.key = e.key join b on a.n = b.n;
select count(*), sum(a.n) from (select * from a where s like '%none%') a join b on a.key = b.key;
select n from a where key in (select key from b where s like '%none%');
select n from b where s like '%none%' and key in (select key from a);
select n from b where not exists (select 1 from a where a.key = b.key and a.s like '%none%');
select n from a where not exists (select 1 from b where a.key = b.key and b.s like '%none%') order by n;
select n from a where s like '%none%' and not exists (select 1 from b where a.key = b.key);
select n from b where key not in (select key from a where s like '%none%');
select n from b where n = 7 or exists (select 1 from a where a.key = b.key and a.s like '%none%');
select n from b where s like '%none%' and (n = 7 or exists (select 1 from a where a.key = b.key));
select key, count(*) from (select key from a where s like '%none%' union all select key from b) group by key;
select key from a except select key from b where s like '%none%';
select count(*) from a, (select max(n) m from b where s like '%none%') e where e.m is null;
select a.n, b.s from a join b on a.key = b.key where b.n = 8 order by a.n desc limit 9;
select distinct on (key) key, n from a order by key, n desc;
select b.key, array_agg(a.n order by a.n desc) from a join b on a.n = b.n group by b.key;

-- These rely on rows staying in the partitions that their keys were hashed to.
select key, rank() over (partition by key order by total) from (select key, sum(n) total from a group by key);
select w.key, w.place, g.total
from (select key, row_number() over (partition by key order by n) place from b) w
join (select key, sum(n) total from a group by key) g on w.key = g.key;
select g.key, g.total, m.middle
from (select key, sum(n) total from a group by key) g
full join (select key, median(n) middle from b group by key) m on g.key = m.key;
select key, median(c)
from (select key, count(*) c from a group by key union all select key, median(n) from b group by key)
group by key;

-- Sets
select n from a where n < 5 union all select n from b union all select 7;
select key from a intersect select key from b;
select key from b except select key from a;

-- Scalar subqueries
select n from a where n > (select avg(n) * 29 from b);
select n, (select s from b where n = 14), (select key from b where n < 0) from a where n < 3;
select n, (select max(a.n) from a where a.key = b.key) from b;
