import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { copyFile, mkdir, realpath } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import postgres, { type Sql } from 'postgres';
import { parseEnv } from 'node:util';
import { z } from 'zod';
import { findPrograms } from '../postgres/programs.js';
import { shell } from '../processes/programs.js';
import { DEPLOY } from './deploy.js';
import type { Machine } from './machine.js';
import { until } from './until.js';

const AS_POSTGRES = ['setpriv', '--reuid=postgres', '--regid=postgres', '--init-groups'];

const Members = z.object({ members: z.array(z.object({ name: z.string(), role: z.string(), state: z.string() })) });

export type Roles = Record<'primary' | 'synchronous' | 'spare', Machine>;

/** Three machines, each with etcd and a Patroni that runs ops/deploy/patroni.yml. */
export class Patroni {
  readonly #password = randomBytes(16).toString('hex');
  #programs = '';

  constructor(
    readonly machines: readonly Machine[],
    private readonly directory: string,
  ) {}

  get url(): string {
    return `postgres://sluice:${this.#password}@${this.machines.map(({ address }) => `${address}:5432`).join()}/sluice`;
  }

  async bootstrap(): Promise<void> {
    this.#programs = dirname(await realpath(join((await findPrograms(undefined)).folder, 'postgres')));
    await mkdir(this.directory);
    // PostgreSQL's user may not be able to reach the clone.
    await copyFile(join(DEPLOY, 'patroni.yml'), join(this.directory, 'patroni.yml'));
    await shell('chown -R postgres: "$DIRECTORY"', { DIRECTORY: this.directory });
    for (const machine of this.machines) this.start(machine);
    const { primary } = await this.whole();
    await shell('"$BIN/psql" -q -v ON_ERROR_STOP=1 -h "$PRIMARY" -U postgres -f "$FILE"', {
      BIN: this.#programs,
      PRIMARY: primary.address,
      FILE: join(DEPLOY, 'database.sql'),
      PGPASSWORD: this.#password,
      SLUICE_ROLE_PASSWORD: this.#password,
    });
  }

  start(machine: Machine): void {
    const { name, address } = machine;
    machine.start(['etcd'], {
      ...parseEnv(readFileSync(join(DEPLOY, 'etcd.env'), 'utf8')),
      ETCD_UNSUPPORTED_ARCH: process.arch,
      ETCD_NAME: name,
      ETCD_DATA_DIR: join(this.directory, `${name}-etcd`),
      ETCD_INITIAL_ADVERTISE_PEER_URLS: `http://${address}:2380`,
      ETCD_LISTEN_PEER_URLS: `http://${address}:2380`,
      ETCD_LISTEN_CLIENT_URLS: `http://${address}:2379`,
      ETCD_ADVERTISE_CLIENT_URLS: `http://${address}:2379`,
    });
    this.startPostgres(machine);
  }

  startPostgres(machine: Machine): void {
    const { name, address } = machine;
    machine.start([...AS_POSTGRES, 'patroni', join(this.directory, 'patroni.yml')], {
      HOME: this.directory,
      PATRONI_NAME: name,
      PATRONI_RESTAPI_CONNECT_ADDRESS: `${address}:8008`,
      PATRONI_POSTGRESQL_CONNECT_ADDRESS: `${address}:5432`,
      PATRONI_POSTGRESQL_DATA_DIR: join(this.directory, name),
      PATRONI_POSTGRESQL_BIN_DIR: this.#programs,
      PATRONI_POSTGRESQL_PGPASS: join(this.directory, `${name}.pgpass`),
      PATRONI_SUPERUSER_PASSWORD: this.#password,
      PATRONI_REPLICATION_PASSWORD: this.#password,
      PATRONI_RESTAPI_USERNAME: 'patroni',
      PATRONI_RESTAPI_PASSWORD: this.#password,
    });
  }

  /** Waits until there is a primary with two standbys that stream from it. */
  whole(): Promise<Roles> {
    const look = async (): Promise<Roles | undefined> => {
      const answer = await fetch(`http://${this.machines[0]?.address ?? ''}:8008/cluster`, {
        signal: AbortSignal.timeout(2000),
      });
      const running = Members.parse(await answer.json()).members.filter(
        ({ state }) => state === 'running' || state === 'streaming',
      );
      const [primary, synchronous, spare] = ['leader', 'sync_standby', 'replica'].map((wanted) =>
        this.machines.find(({ name }) => name === running.find(({ role }) => role === wanted)?.name),
      );
      if (!primary || !synchronous || !spare) return undefined;
      const streaming = await this.asSuperuser(
        primary,
        (sql) => sql`select from pg_stat_replication where state = 'streaming'`,
        'postgres',
      );
      return streaming.length === 2 ? { primary, synchronous, spare } : undefined;
    };
    return until('the database has a primary and two standbys', look, 500);
  }

  async asSuperuser<Result>(
    { address }: Machine,
    use: (sql: Sql) => Promise<Result>,
    database = 'sluice',
  ): Promise<Result> {
    const sql = postgres({
      host: address,
      port: 5432,
      user: 'postgres',
      password: this.#password,
      database,
      max: 1,
      queue_timeout: 5,
      onnotice: () => undefined,
    });
    return use(sql).finally(() => sql.end({ timeout: 0 }));
  }
}
