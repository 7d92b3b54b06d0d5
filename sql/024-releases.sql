-- breaking
alter table repositories add stages json; -- the declared ones, with their gates

-- What each stage serves, and what a rollback would leave. Whatever changes either writes this row in its transaction.
create sequence stage_versions;
create table stage_states (
  package_id bigint not null references packages on delete cascade,
  stage text collate "C" not null,
  served_id uuid, -- no references, since a purge settles the stage after the rows have gone
  served_version text,
  previous_id uuid,
  changed_by text not null, -- who last changed what it serves
  changed_at timestamptz not null default clock_timestamp(),
  version bigint not null default nextval('stage_versions'),
  primary key (package_id, stage)
);
alter sequence stage_versions owned by stage_states.version;
create index on stage_states (served_id, stage);

alter table stage_history
  add reason text,
  add outcome json; -- {"serves": ...} after the change. Lines from before this migration lack it.

insert into stage_states (package_id, stage, served_id, served_version, previous_id, changed_by, changed_at)
select package_id, stage, top.ids[1], (select version from artifacts where id = top.ids[1]), top.ids[2],
  coalesce(last.actor, '(system)'), coalesce(last.time, clock_timestamp())
from (select package_id, stage from stages union select package_id, stage from stage_history) known
  left join (
    select distinct on (package_id, stage) package_id, stage, actor, time from stage_history order by package_id, stage, position desc
  ) last using (package_id, stage),
  lateral (
    select array(
      select a.id from stages s join artifacts a on a.id = s.artifact_id
      where s.package_id = known.package_id and s.stage = known.stage and a.deleted_at is null
        and coalesce(a.status, 'approved') = 'approved'
        and not exists (select from package_checks where blob_id = a.blob_id and state = 'failed')
      order by s.position desc limit 2) as ids
  ) top;

-- A stage whose last staged version is not the one that it serves gets the line that its history lacks.
insert into stage_history (package_id, stage, action, artifact_id, version, actor, reason)
select t.package_id, t.stage,
  case when a.id is null or a.deleted_at is not null then 'deleted' when a.status in ('deprecated', 'quarantined') then a.status else 'corrupt' end,
  top.artifact_id, top.version, '(system)', 'Found when the database was upgraded'
from stage_states t
  join (
    select distinct on (package_id, stage) * from (
      select distinct on (package_id, stage, artifact_id) * from stage_history order by package_id, stage, artifact_id, position desc
    ) latest where action = 'staged' order by package_id, stage, position desc
  ) top on top.package_id = t.package_id and top.stage = t.stage
  left join artifacts a on a.id = top.artifact_id
where t.served_id is distinct from top.artifact_id;

update stage_history h
set outcome = json_build_object('serves', case when served_id is not null then json_build_object('id', served_id, 'version', served_version) end)
from stage_states t, (select max(position) as position from stage_history group by package_id, stage) last
where h.position = last.position and t.package_id = h.package_id and t.stage = h.stage;

alter table artifacts
  add status_reason text,
  add flag json, -- who quarantined another copy of its bytes, when and why
  add claims json, -- of the OIDC token with which it, or its original, was published
  -- Of a copy:
  add origin_id uuid, -- the artifact that was uploaded
  add provenance json; -- that one's publication, and the promotions since
create index on artifacts (origin_id, position) where origin_id is not null;
create index on artifacts (package_id, prerelease, created_at, position) where package_id is not null and deleted_at is null;

-- A promotion found the same bytes in its target, uploaded apart. Each pair is here in both directions.
create table linked_origins (
  origin_id uuid not null,
  other_id uuid not null,
  primary key (origin_id, other_id)
);

alter table api_keys add claims json;

-- The audit log knows the reasons, and the way of each copy, also through artifacts that have been collected.
update artifacts a set status_reason = (
  select data ->> 'reason' from audit where artifact_id = a.id and action = 'artifact.status-changed' order by id desc limit 1)
where status is not null;

create temporary table publications on commit drop as
select l.artifact_id as id, (l.data ->> 'copiedFrom')::uuid as source_id, l.repository,
  json_build_object('repositoryId', coalesce(r.id, 0), 'repository', l.repository, 'by', l.actor, 'time', l.time) as step
from audit l left join repositories r on r.name = l.repository and r.created_at <= l.time
where l.action = 'artifact.published';
create index on publications (source_id);
analyze publications;

with recursive copies (id, repository, origin_id, first, promotions) as (
  select id, repository, id, step, '[]'::jsonb from publications where source_id is null
  union all
  select p.id, p.repository, c.origin_id, c.first,
    case p.repository when c.repository then c.promotions else c.promotions || p.step::jsonb end
  from copies c join publications p on p.source_id = c.id
)
update artifacts a set origin_id = c.origin_id, provenance = json_build_object('first', c.first, 'promotions', c.promotions)
from copies c where c.id = a.id and c.origin_id <> c.id;

-- Dependencies that end in a SHA-1 were not understood.
insert into follow_ups (kind, state)
select 'index-dependencies', json_agg(id) from artifacts where manifest ~ ':\s*[0-9a-fA-F]{40}\s*"' group by position / 1000;

-- A version that was quarantined when it went comes back quarantined.
alter table past_versions add status text, add status_reason text;
