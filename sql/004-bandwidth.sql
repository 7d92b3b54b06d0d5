-- One row, which every grant of bandwidth locks first. A crash or a promotion empties both tables, and the row that
-- replaces this one says since when the ledger can be trusted.
create unlogged table bandwidth_ledger (
  singleton boolean primary key default true check (singleton),
  since timestamptz not null default clock_timestamp()
);
insert into bandwidth_ledger (since) values ('epoch');

create unlogged table bandwidth_leases (
  gateway_id uuid primary key,
  sequence bigint not null,
  renewed_at timestamptz not null,
  demand json, -- null once the gateway has stopped
  held json not null,
  granted json not null
);

-- Every renewal reads the principals that have a weight or a ceiling.
create index on principals (id)
  where weight <> 1 or download_bytes_per_second is not null or upload_bytes_per_second is not null;
