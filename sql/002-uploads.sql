create table jobs (
  id uuid primary key default gen_random_uuid(),
  position bigint not null unique generated always as identity,
  kind text not null,
  subject uuid, -- what it works on, such as an upload
  principal_id integer references principals on delete set null,
  state text not null default 'queued' check (state in ('queued', 'running', 'succeeded', 'failed', 'cancelled')),
  attempts integer not null default 0,
  generation integer not null default 0,
  -- Queued: the earliest start. Running: the end of the lease. Otherwise: when it finished.
  due_at timestamptz not null default clock_timestamp(),
  gateway_id uuid,
  failure json,
  created_at timestamptz not null default clock_timestamp()
);
create index on jobs (state, due_at);
create index on jobs (state, position);
create index on jobs (principal_id);

create table uploads (
  id uuid primary key default gen_random_uuid(),
  position bigint not null generated always as identity,
  repository_id integer not null references repositories on delete cascade,
  principal_id integer not null references principals on delete cascade,
  target json not null,
  state text not null,
  ended boolean not null generated always as (state in ('available', 'failed', 'cancelled', 'expired')) stored,
  size bigint,
  sha256 text,
  part_size bigint not null,
  reserved_bytes bigint not null,
  -- It was let in as a possible repeat, and counts against no quota.
  over_quota boolean not null,
  conditions json not null, -- If-Match and If-None-Match, checked again at publication
  completed_by json, -- the actor, whose key is checked again at publication
  job_id uuid references jobs on delete set null,
  artifact_id uuid references artifacts on delete cascade,
  created boolean,
  failure json,
  created_at timestamptz not null default clock_timestamp(),
  expires_at timestamptz not null
);
create index on uploads (ended, expires_at);
create index on uploads (repository_id, ended, position);
create index on uploads (principal_id);
create index on uploads (job_id);
create index on uploads (artifact_id);

-- The first attempt committed for each index. The rows outlast their bytes, so that a client can still compare them.
create table upload_parts (
  upload_id uuid not null references uploads on delete cascade,
  index integer not null,
  key uuid not null,
  size bigint not null,
  sha256 text not null,
  primary key (upload_id, index)
);

-- For an attempt at a part.
alter table segments add upload_id uuid, add part_index integer;
create index on segments (upload_id, part_index) where state = 'writing';
