-- A site's gateway acts as the principal "site:NAME", whose name no route of principals accepts.
create table sites (
  id integer primary key references principals on delete cascade,
  name text collate "C" not null unique,
  url text,
  networks text[] not null default '{}',
  repository_ids integer[], -- what its keys read; null for every repository
  has_own_repositories boolean not null default false, -- otherwise they follow from its rules
  prefetch text[] not null default '{}',
  bytes_per_second bigint,
  offline_seconds integer not null default 0,
  created_at timestamptz not null default clock_timestamp(),
  version integer not null default 1
);

alter table api_keys
  drop constraint api_keys_kind_check,
  add constraint api_keys_kind_check check (kind in ('key', 'password', 'exchange', 'sso', 'anonymous', 'site')) not valid;

-- Artifacts that someone has asked a site to fetch ahead. It has no reference to them, which would slow their collection.
create table prefetches (
  site_id integer not null references sites on delete cascade,
  artifact_id uuid not null,
  principal_id integer not null,
  requested_at timestamptz not null default clock_timestamp(),
  primary key (site_id, artifact_id)
);

create unlogged table site_reports (
  site_id integer primary key,
  gateway_id uuid not null,
  seen_at timestamptz not null,
  report jsonb not null,
  deliveries jsonb -- by artifact id; null until this gateway has sent them
);
