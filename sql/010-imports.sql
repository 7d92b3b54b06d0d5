alter table repositories add read_only boolean not null default false;
create index on repositories (id) where read_only;

create table imports (
  id uuid primary key default gen_random_uuid(),
  position bigint not null generated always as identity,
  repository_id integer not null references repositories on delete cascade,
  actor json not null, -- whose key is checked again for each item
  state text not null default 'queued' check (state in ('queued', 'running', 'finished', 'cancelled')),
  created_at timestamptz not null default clock_timestamp(),
  finished_at timestamptz
);
create index on imports (repository_id);

create table import_items (
  import_id uuid not null references imports on delete cascade,
  index integer not null,
  item json not null,
  outcome text not null check (outcome in ('waiting', 'added', 'replaced', 'unchanged', 'heldBack', 'failed')),
  artifact_id uuid,
  message text,
  primary key (import_id, index)
);
create index on import_items (artifact_id) where outcome in ('added', 'replaced');
