-- While a row lasts, no write is acknowledged before this standby has it, so a control may read there without the primary.
create table standby_leases (
  id uuid primary key,
  standby text not null, -- its application_name
  standby_run numeric not null, -- when its server started
  renewed_at float8 not null, -- by the holder's own clock
  expires_at timestamptz not null
);

-- What each control said last of itself.
create unlogged table controls (
  name text primary key,
  seen_at timestamptz not null,
  report json not null
);
