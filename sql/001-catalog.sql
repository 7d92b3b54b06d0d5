-- One row. Every change to the catalog locks it first, which orders writers and the event feed.
create table installation (
  singleton boolean primary key default true check (singleton),
  id uuid not null default gen_random_uuid(),
  seeded boolean not null default false,
  reserved_bytes bigint not null default 0 check (reserved_bytes >= 0),
  limits jsonb not null default '{}',
  limits_version integer not null default 1
);
insert into installation default values;

create table repositories (
  id integer primary key generated always as identity,
  name text collate "C" not null unique,
  allow_version_replace boolean not null default false,
  scratch boolean not null default false,
  quota_bytes bigint,
  used_bytes bigint not null default 0 check (used_bytes >= 0),
  reserved_bytes bigint not null default 0 check (reserved_bytes >= 0),
  created_at timestamptz not null default clock_timestamp(),
  version integer not null default 1
);

create table principals (
  id integer primary key generated always as identity,
  name text collate "C" not null unique,
  kind text not null check (kind in ('service', 'user')),
  class text not null default 'interactive',
  admin boolean not null default false,
  disabled boolean not null default false,
  quota_bytes bigint,
  used_bytes bigint not null default 0 check (used_bytes >= 0),
  reserved_bytes bigint not null default 0 check (reserved_bytes >= 0),
  created_at timestamptz not null default clock_timestamp(),
  version integer not null default 1
);

create table grants (
  principal_id integer not null references principals on delete cascade,
  position integer not null,
  repository_id integer references repositories on delete cascade, -- null: every repository
  actions text[] not null,
  path_prefix text,
  primary key (principal_id, position)
);

create table api_keys (
  id uuid primary key default gen_random_uuid(),
  position bigint not null generated always as identity,
  principal_id integer not null references principals on delete cascade,
  secret_hash bytea not null unique,
  name text,
  created_at timestamptz not null default clock_timestamp(),
  expires_at timestamptz
);
create index on api_keys (principal_id, position);

-- A blob's id is a storage key: of its only segment, or of the list of its segments.
create table blobs (
  id uuid primary key,
  size bigint not null,
  sha256 text not null,
  layout text not null check (layout in ('single', 'list')),
  created_at timestamptz not null default clock_timestamp(),
  unused_since timestamptz
);
create index on blobs (size);
create index on blobs using hash (sha256);

-- One row for each key in the store, from before its first byte until after its removal.
create table segments (
  key uuid primary key,
  state text not null check (state in ('writing', 'part', 'stored', 'deleting')),
  size bigint not null default 0,
  blob_id uuid references blobs,
  -- Until it is stored: whose space it takes.
  reserved_bytes bigint not null default 0,
  repository_id integer references repositories on delete set null,
  principal_id integer references principals on delete set null,
  overdrawn_from integer, -- the repository whose quota it passed, as a possible repeat
  -- While it is written: by which gateway, and since which of that gateway's renewals.
  gateway_id uuid,
  gateway_sequence bigint,
  transfer_id uuid, -- the token that is writing it as a whole file
  -- While it is deleted: when a gateway may next be asked to remove it.
  sweep_after timestamptz,
  check ((state = 'stored') = (blob_id is not null))
);
create index on segments (blob_id) where blob_id is not null;
create index on segments (state, sweep_after) where state <> 'stored';
create index on segments (repository_id) where repository_id is not null;
create index on segments (principal_id) where principal_id is not null;

create table packages (
  id bigint primary key generated always as identity,
  repository_id integer not null references repositories,
  key text collate "C" not null, -- group/name in lower case
  package_group text not null,
  name text not null,
  unique (repository_id, key)
);

create table artifacts (
  id uuid primary key,
  repository_id integer not null references repositories,
  blob_id uuid not null references blobs,
  principal_id integer references principals on delete set null,
  created_at timestamptz not null default clock_timestamp(),
  deleted_at timestamptz,
  -- An asset's revision:
  path text collate "C",
  revision integer,
  -- Or a package's version, spelled as in its manifest:
  package_id bigint references packages,
  package_group text,
  name text,
  version text,
  version_key text collate "C",
  prerelease boolean,
  manifest text,
  check ((path is null) <> (package_id is null))
);
create index on artifacts (repository_id, path, revision) where path is not null;
create unique index on artifacts (package_id, version_key) where package_id is not null and deleted_at is null;
create index on artifacts (package_id, version_key) where not prerelease and deleted_at is null;
create index on artifacts (blob_id);
create index on artifacts (principal_id);

-- The current revision of each path.
create table assets (
  repository_id integer not null references repositories,
  path text collate "C" not null,
  artifact_id uuid not null unique references artifacts,
  primary key (repository_id, path)
);

-- A stack of versions for each package and stage. The highest position is the top.
create table stages (
  artifact_id uuid not null references artifacts on delete cascade,
  stage text not null,
  package_id bigint not null references packages,
  position bigint not null generated always as identity,
  primary key (artifact_id, stage)
);
create index on stages (package_id, stage, position);

-- Ids are drawn under the installation's lock, so their order is commit order.
create table events (
  id bigint primary key generated always as identity,
  time timestamptz not null default clock_timestamp(),
  type text not null,
  repository_id integer not null,
  repository text not null,
  object text, -- the path or package key that decides who may see it
  kind text,
  artifact_id uuid,
  data json not null
);

create table audit (
  id bigint primary key generated always as identity,
  time timestamptz not null default clock_timestamp(),
  actor text not null,
  key_id uuid,
  address text,
  request_id text,
  action text not null,
  repository text,
  object text not null,
  data json not null
);

create table saved_results (
  principal_id integer not null references principals on delete cascade,
  key_hash bytea not null,
  request_hash bytea not null,
  sealed_result bytea not null,
  created_at timestamptz not null default clock_timestamp(),
  primary key (principal_id, key_hash)
);
create index on saved_results (created_at);

-- What each gateway said last. Unlogged, so that renewals never wait for a standby; renewals rebuild it.
create unlogged table gateways (
  id uuid primary key,
  sequence bigint not null,
  seen_at timestamptz not null,
  steady_since timestamptz not null, -- the start of its unbroken run of renewals
  free_bytes bigint not null,
  writing jsonb not null
);
