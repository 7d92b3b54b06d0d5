alter table installation add events_pruned_through bigint not null default 0;

alter table repositories
  add verify_on_read boolean not null default false,
  add retention json,
  add retention_ran_at timestamptz;

alter table blobs
  add scrubbed_at timestamptz not null default clock_timestamp(),
  add damaged_at timestamptz;
create index on blobs (scrubbed_at);
create index on blobs (unused_since) where unused_since is not null;
create index on blobs (sha256) where damaged_at is not null;

create index on artifacts (deleted_at) where deleted_at is not null;
create index on artifacts (package_id) where package_id is not null;

alter table audit add artifact_id uuid;
create index on audit (actor, id);
create index on audit using hash (object);
create index on audit (artifact_id, id) where artifact_id is not null;
create index on audit using brin (time);

create table verifications (
  id uuid primary key default gen_random_uuid(),
  started_at timestamptz not null default clock_timestamp(),
  strays json, -- what listing the store found, once it has been listed
  findings json,
  finished_at timestamptz
);

create table webhooks (
  id uuid primary key default gen_random_uuid(),
  url text not null,
  types text[] not null,
  repositories text[] not null,
  enabled boolean not null,
  secret text not null,
  old_secret text,
  old_secret_until timestamptz,
  position bigint not null, -- the last event that was delivered or passed over
  failing_event bigint,
  failures integer not null default 0,
  failure text,
  due_at timestamptz not null default clock_timestamp(), -- later than now while it backs off
  -- While a control delivers it. Taking it raises the generation, which fences the last taker.
  held_until timestamptz,
  generation integer not null default 0,
  created_at timestamptz not null default clock_timestamp(),
  version integer not null default 1
);

-- Since when the gateways table has known every running read. A crash empties both, and collecting then waits.
create unlogged table pins_known (
  singleton boolean primary key default true check (singleton),
  since timestamptz not null
);
insert into pins_known (since) values ('-infinity');
