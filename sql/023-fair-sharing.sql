-- What the gateways last reported of their traffic, and what has been learnt from it. Losing it only holds nobody back.
create unlogged table fair_sharing (
  singleton boolean primary key default true check (singleton),
  state json
);
