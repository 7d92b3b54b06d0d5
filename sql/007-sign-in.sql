alter table principals add password_hash text;

create table issuers (
  name text collate "C" primary key,
  settings json not null,
  version integer not null default 1
);

-- A sign-in is a key with a short life, so everything that revokes keys revokes it too.
alter table api_keys
  add kind text not null default 'key' check (kind in ('key', 'password', 'exchange')),
  add issuer text references issuers,
  add last_used_at timestamptz;
create index on api_keys (expires_at) where kind <> 'key';
create index on api_keys (issuer) where issuer is not null;
