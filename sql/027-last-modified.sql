-- The Last-Modified of names that can come to stand for other bytes, in seconds since 1970.
create function next_modified(previous bigint) returns bigint language sql as $$
  select greatest(now + 1, least(coalesce(previous, 0) + 1, now + 60))
  from (select floor(extract(epoch from clock_timestamp()))::bigint) as clock (now)
$$;

alter table installation add set_back bigint; -- when it was last restored or set back, which may have changed any name
alter table assets add modified bigint; -- null while the path has had no other revision

-- A default that calls the clock would rewrite the tables.
alter table packages add modified bigint not null default extract(epoch from now());
alter table packages alter modified set default next_modified(null);
alter table stage_states add modified bigint not null default extract(epoch from now());
alter table stage_states alter modified set default next_modified(null);

update assets s set modified = extract(epoch from now())
where exists (select from artifacts a where a.repository_id = s.repository_id and a.path = s.path and a.id <> s.artifact_id)
  or exists (select from past_revisions p where p.repository_id = s.repository_id and p.path = s.path);
