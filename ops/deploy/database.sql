-- Run once on the primary, as a superuser, with Sluice's password in SLUICE_ROLE_PASSWORD: psql -f database.sql
\getenv password SLUICE_ROLE_PASSWORD
create role sluice login password :'password';
-- Control must see whether the synchronous standby is there.
grant pg_read_all_stats to sluice;
create database sluice owner sluice encoding 'UTF8';
