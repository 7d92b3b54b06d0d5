alter table repositories
  add metadata_schema json,
  add has_schema boolean not null generated always as (metadata_schema is not null) stored,
  add indexed_fields text[] not null default '{}',
  add schema_version integer not null default 1,
  add reindex_after bigint; -- while the search entries above this position are yet to follow a change of indexed_fields

alter table artifacts
  add position bigint not null generated always as identity,
  -- What a grant's path prefix is compared with.
  add guard_key text collate "C" not null generated always as (
    coalesce(path, lower(case package_group when '' then name else package_group || '/' || name end collate "C"))) stored,
  add lineage uuid, -- shared by the revisions of one file, through moves
  add published_by text not null,
  add copied_from uuid, -- the artifact that was promoted or restored
  add last_downloaded_at timestamptz,
  add description text not null default '',
  add status text check (status in ('approved', 'deprecated', 'quarantined')),
  add labels text[] not null default '{}',
  add metadata json not null default '{}',
  add properties_version integer not null default 1;
create index on artifacts (repository_id, position);
create index on artifacts (repository_id, deleted_at, position) where deleted_at is not null;

alter table uploads add properties json not null;

-- From an artifact's first edit on, every version of its properties.
create table property_history (
  artifact_id uuid not null references artifacts on delete cascade,
  version integer not null,
  labels text[] not null,
  metadata json not null,
  actor text not null,
  time timestamptz not null,
  primary key (artifact_id, version)
);

create table stage_history (
  position bigint primary key generated always as identity,
  package_id bigint not null references packages on delete cascade,
  stage text not null,
  action text not null,
  artifact_id uuid not null,
  version text not null,
  actor text not null,
  time timestamptz not null default clock_timestamp()
);
create index on stage_history (package_id, position);

create table dependencies (
  artifact_id uuid not null references artifacts on delete cascade,
  repository_id integer not null,
  package_key text collate "C" not null,
  range text,
  primary key (artifact_id, package_key)
);
create index on dependencies (repository_id, package_key, artifact_id);

create table artifact_references (
  artifact_id uuid not null references artifacts on delete cascade,
  repository_id integer not null,
  key text collate "C" not null,
  note text,
  created_by text not null,
  created_at timestamptz not null default clock_timestamp(),
  primary key (artifact_id, key)
);
create index on artifact_references (repository_id, key, artifact_id);

-- One row for each artifact that is not deleted. `terms` finds the candidates, and `text` and `facts` decide.
create table search_entries (
  position bigint primary key,
  artifact_id uuid not null unique references artifacts on delete cascade,
  text text collate "C" not null,
  facts text[] not null,
  terms integer[] not null
);
-- Every search reads the index's list of pending entries, so that is kept short.
create index on search_entries using gin (terms) with (gin_pending_list_limit = 256);

create table saved_searches (
  principal_id integer not null references principals on delete cascade,
  name text collate "C" not null,
  query json not null,
  primary key (principal_id, name)
);

create table collections (
  id integer primary key generated always as identity,
  name text collate "C" not null unique,
  description text not null,
  owner_id integer references principals on delete set null,
  created_at timestamptz not null default clock_timestamp(),
  version integer not null default 1
);
create index on collections (owner_id);

create table collection_items (
  collection_id integer not null references collections on delete cascade,
  artifact_id uuid not null references artifacts on delete cascade,
  position bigint not null generated always as identity,
  primary key (collection_id, artifact_id)
);
create index on collection_items (collection_id, position);
create index on collection_items (artifact_id);
