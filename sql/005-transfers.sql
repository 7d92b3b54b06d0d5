create table signing_keys (
  id uuid primary key default gen_random_uuid(),
  public_key text not null,
  private_key text, -- erased when it retires
  created_at timestamptz not null default clock_timestamp(),
  retired_at timestamptz
);

-- Raised with every change to the signing keys or to the transfers whose tokens are barred.
alter table installation add trust_version integer not null default 1;

-- A row outlasts its key, its principal and its repository, because it is what bars its tokens.
create table transfers (
  id uuid primary key,
  position bigint not null generated always as identity,
  direction text not null check (direction in ('download', 'upload')),
  state text not null,
  class text not null,
  key_id uuid not null,
  principal_id integer not null,
  principal text not null,
  repository_id integer not null,
  repository text not null,
  object text not null,
  artifact_id uuid, -- what it downloads, or has published
  target json,
  size bigint not null, -- of the artifact, or the most that may be uploaded
  ttl_seconds integer not null,
  failure json,
  created_at timestamptz not null default clock_timestamp(),
  queued_at timestamptz not null default clock_timestamp(),
  admitted_at timestamptz,
  completed_at timestamptz,
  token_expires_at timestamptz, -- of the newest token
  barred_until timestamptz, -- the latest expiry of any of its tokens
  changed_at timestamptz not null default clock_timestamp()
);
create index on transfers (direction, class, principal_id, queued_at) where state = 'queued';
create index on transfers (barred_until) where state not in ('admitted', 'completed');
create index on transfers (id) where state in ('queued', 'paused');
create index on transfers (direction, completed_at) where completed_at is not null;
create index on transfers (principal_id);
create index on transfers (artifact_id);
create index on transfers (changed_at);

alter table uploads add transfer_id uuid;
create index on uploads (transfer_id) where transfer_id is not null;
create index on uploads (principal_id, created_at) where state = 'queued';

-- What waits for a slot, or holds one, without a connection. A session that a token opened uses its transfer's slot.
create view claimants as
  select id, 'transfer' as kind, direction, class, principal_id, size, queued_at, state, state = 'admitted' as active
  from transfers
  union all
  select u.id, 'upload', 'upload', p.class, u.principal_id, u.size, u.created_at, u.state, u.state in ('reserved', 'uploading')
  from uploads u join principals p on p.id = u.principal_id where u.transfer_id is null;

-- The rest is unlogged, and written only on connections that never lock a logged row.

alter table gateways add report jsonb not null;

create unlogged table slot_reports (
  gateway_id uuid primary key,
  sequence bigint not null,
  seen_at timestamptz not null,
  groups jsonb not null
);

-- The slot that a transfer or a session keeps between its requests.
create unlogged table holds (
  id uuid primary key,
  direction text not null,
  class text not null,
  principal_id integer not null,
  granted_at timestamptz not null,
  expires_at timestamptz not null,
  moved_bytes bigint not null default 0
);
create index on holds (expires_at);

create unlogged table cut_streams (
  id uuid primary key,
  cut_at timestamptz not null default clock_timestamp()
);
