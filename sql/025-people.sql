-- breaking
create table groups (
  id integer primary key generated always as identity,
  name text collate "C" not null unique,
  description text not null default '',
  created_at timestamptz not null default clock_timestamp(),
  version integer not null default 1
);

create table group_grants (
  group_id integer not null references groups on delete cascade,
  position integer not null,
  repository_id integer references repositories on delete cascade, -- null: every repository
  actions text[] not null,
  path_prefix text,
  primary key (group_id, position)
);

-- Drawn anew with every change to the grants of a group or of anonymous. Control keeps those grants under it. It is
-- random, so a database that was set back never comes to one stamp with other grants.
create table shared_grants (
  singleton boolean primary key default true check (singleton),
  stamp uuid not null default gen_random_uuid()
);
insert into shared_grants default values;

-- Memberships lie in the principal's row, so that they cost a lookup no join. The id of a deleted group may stay here.
alter table principals
  add group_ids integer[] not null default '{}',
  add claimed_group_ids integer[] not null default '{}', -- by its last single sign-on
  add rotates_own_keys boolean not null default false,
  add sso_issuer text,
  add sso_subject text;
create index on principals using gin ((group_ids || claimed_group_ids));
create unique index on principals (sso_issuer, sso_subject) where sso_issuer is not null;

create table sso_providers (
  name text collate "C" primary key,
  settings json not null,
  version integer not null default 1
);

alter table api_keys
  drop constraint api_keys_kind_check,
  add constraint api_keys_kind_check check (kind in ('key', 'password', 'exchange', 'sso', 'anonymous')) not valid,
  add provider text,
  add successor_id uuid; -- the key that a rotation put in its place
create index on api_keys (provider) where provider is not null;

-- A principal that has the name already keeps its keys and grants under another, and nothing becomes public.
create temporary table renamed on commit drop as
select 'anonymous-' || min(n) as name from generate_series(1, (select count(*) from principals) + 1) n
where not exists (select from principals where name = 'anonymous-' || n);

update issuers set version = version + 1, settings = jsonb_set(settings::jsonb, '{rules}', (
  select jsonb_agg(case rule ->> 'principal' when 'anonymous' then rule || jsonb_build_object('principal', renamed.name) else rule end order by place)
  from renamed, jsonb_array_elements(settings::jsonb -> 'rules') with ordinality as rules (rule, place)))::json
where settings::jsonb -> 'rules' @> '[{"principal": "anonymous"}]';

update principals set name = (select name from renamed), version = version + 1 where name = 'anonymous';

-- A request with no credential is authenticated like any other, by the empty secret, which no header can carry.
insert into classes (name, weight) values ('public', 1);
insert into principals (name, kind, class) values ('anonymous', 'service', 'public');
delete from api_keys where secret_hash = sha256('');
insert into api_keys (principal_id, secret_hash, kind) select id, sha256(''), 'anonymous' from principals where name = 'anonymous';
