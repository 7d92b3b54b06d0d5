create table classes (
  name text primary key,
  weight integer not null check (weight > 0),
  admission_wait_seconds integer,
  version integer not null default 1
);
insert into classes (name, weight) values ('deploy', 8), ('interactive', 4), ('ci', 2), ('background', 1);

alter table principals
  add weight integer not null default 1 check (weight > 0),
  add download_bytes_per_second bigint,
  add upload_bytes_per_second bigint,
  add max_downloads integer,
  add max_uploads integer;
