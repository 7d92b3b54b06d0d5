-- A version that some of a stage's hosts get before the stage serves it.
create table rollouts (
  package_id bigint not null,
  stage text collate "C" not null,
  artifact_id uuid not null, -- no reference, since a purge settles the stage after the rows have gone
  version text not null,
  staging bigint not null, -- from the sequence of the stacks' positions
  steps integer[] not null,
  percent integer not null,
  cutoff bigint not null, -- the hosts up to this rank get the version
  max_failures integer not null,
  halted text, -- why
  actor json not null, -- whose rights let it go on
  reason text,
  started_at timestamptz not null default clock_timestamp(),
  primary key (package_id, stage),
  foreign key (package_id, stage) references stage_states on delete cascade
);
create index on rollouts (artifact_id);

-- How many hosts may fail, as the rollout that led to this staging allowed.
alter table stages add max_failures integer not null default 0;

-- What each agent last reported. It is written without the installation's lock, and has no foreign keys, which would
-- make the deletion of a package or a principal slow.
create table hosts (
  package_id bigint not null,
  stage text collate "C" not null,
  principal_id integer not null,
  host text collate "C" not null,
  rank bigint not null,
  watching boolean not null,
  has_stopped boolean not null default false, -- it was watching until its last report
  running_id uuid,
  running_version text,
  failed_staging bigint,
  failed_version text,
  problem text,
  reported_at timestamptz not null default clock_timestamp(),
  primary key (package_id, stage, principal_id, host)
) with (fillfactor = 70);
