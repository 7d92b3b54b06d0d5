# The same on all three database machines, each of which also runs etcd. What differs comes from the environment:
#   PATRONI_NAME=db-1
#   PATRONI_RESTAPI_CONNECT_ADDRESS=10.77.0.41:8008
#   PATRONI_POSTGRESQL_CONNECT_ADDRESS=10.77.0.41:5432
#   PATRONI_POSTGRESQL_DATA_DIR=/var/lib/postgresql/sluice
#   PATRONI_POSTGRESQL_BIN_DIR=/usr/lib/postgresql/15/bin
#   PATRONI_SUPERUSER_PASSWORD, PATRONI_REPLICATION_PASSWORD, PATRONI_RESTAPI_USERNAME, PATRONI_RESTAPI_PASSWORD
scope: sluice

restapi:
  listen: 0.0.0.0:8008

# etcd 3.6 needs "etcd3" here, and Patroni 3.0.3 or later. Through that API, 3.0.2 renews the leader key without
# comparing it, so a primary that comes back from a partition undoes all that its successor has acknowledged.
etcd:
  hosts: 10.77.0.41:2379,10.77.0.42:2379,10.77.0.43:2379

bootstrap:
  dcs:
    # A primary that is lost is replaced when its lease of `ttl` seconds has run out.
    ttl: 20
    loop_wait: 2
    retry_timeout: 6
    # A commit waits for one standby, and only that one may be promoted. With none, nothing is acknowledged.
    synchronous_mode: true
    synchronous_mode_strict: true
    postgresql:
      use_pg_rewind: true
      parameters:
        # Each control holds up to 31 connections.
        max_connections: 100
        # How long a standby that is cut off can hold writes up.
        wal_sender_timeout: 10s
        wal_receiver_timeout: 10s
        # How soon a standby whose log was cut within a record can authorise downloads.
        wal_retrieve_retry_interval: 1s
        # A standby that stays away must not fill the primary's disk.
        max_slot_wal_keep_size: 16GB
  initdb:
    - encoding: UTF8
    - data-checksums

postgresql:
  listen: 0.0.0.0:5432
  authentication:
    superuser:
      username: postgres
    replication:
      username: replicator
  parameters:
    # Everything connects by TCP.
    unix_socket_directories: ''
  pg_hba:
    - host all all 127.0.0.1/32 scram-sha-256
    - host replication replicator 127.0.0.1/32 scram-sha-256
    - host all all 10.77.0.0/24 scram-sha-256
    - host replication replicator 10.77.0.0/24 scram-sha-256
