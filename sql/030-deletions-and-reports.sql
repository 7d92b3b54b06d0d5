-- The deletion of a folder. Its artifacts have this id as their deletion_id.
create table deleted_folders (
  id uuid primary key,
  repository_id integer not null references repositories on delete cascade,
  path text collate "C" not null, -- ends in "/"
  deleted_at timestamptz not null
);
create index on deleted_folders (repository_id, path);
create index on deleted_folders (deleted_at);

alter table webhooks add delivered_at timestamptz, add delivered_event bigint;

alter table backups add removed boolean not null default false; -- its restore point has left the vault

-- When the backup role last showed that it is running.
create unlogged table backup_schedule (
  only_row boolean primary key default true check (only_row),
  seen_at timestamptz not null
);
