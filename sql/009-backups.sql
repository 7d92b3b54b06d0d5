-- The runs of the backup role. What a vault holds is known only to the vault.
create table backups (
  id uuid primary key default gen_random_uuid(),
  position bigint not null generated always as identity,
  state text not null check (state in ('requested', 'running', 'complete', 'damaged', 'failed')),
  scheduled boolean not null, -- by the role that keeps the schedule, rather than by a command
  vault text,
  point text,
  started_at timestamptz,
  finished_at timestamptz,
  held_until timestamptz, -- while it runs: the collector removes no blob before this
  total_bytes bigint not null default 0, -- that the vault lacked
  copied_bytes bigint not null default 0,
  failure text
);
create index on backups (held_until) where state = 'running';
