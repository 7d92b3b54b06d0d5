import type { VNode } from 'preact';
import type { DeclaredStage, Repository, Stage } from 'sluice-store';
import { formatIdentity } from '../../../shared/packages/identity.js';
import { link } from '../place.js';
import { client } from '../session.js';
import { Card, Facts } from '../ui/layout.js';
import { type Columns, inPages, Listing } from '../ui/table.js';
import { State } from '../ui/values.js';

const EVERY_MS = 10_000;

function linkToStage({ repository, group, name, stage }: Stage): string {
  return link('stage', { repository, group, name, stage });
}

/** What a stage serves, and what it is rolling out. */
export function Serving({ of }: { of: Stage }): VNode {
  const { serves, rollout } = of;
  return (
    <>
      <a href={linkToStage(of)}>{serves?.version ?? 'nothing'}</a>
      {rollout && (
        <small>
          {rollout.artifact.version} at {rollout.percent}% {rollout.halted !== null && <State of="halted" />}
        </small>
      )}
    </>
  );
}

function gatesOf({ requiresApproval, after, group }: DeclaredStage): string {
  const gates = [
    requiresApproval && 'The version must be approved.',
    after && `It must be in ${after} first.`,
    group && `Only the group ${group} may change the stage.`,
  ];
  return gates.filter(Boolean).join(' ') || 'It has no gate.';
}

/** A package's stages. */
type Row = [Stage, ...Stage[]];

/** The stages come in the order of their packages. */
async function* rowsOf(stages: AsyncIterable<Stage>): AsyncGenerator<Row> {
  let row: Row | undefined;
  for await (const stage of stages) {
    if (row?.[0].group === stage.group && row[0].name === stage.name) row.push(stage);
    else {
      if (row) yield row;
      row = [stage];
    }
  }
  if (row) yield row;
}

export function Board({ name: repository, stages: declared }: Repository): VNode {
  const load = inPages(() => rowsOf(client.all.listRepositoryStages({ repository })));
  function columns(rows: Row[]): Columns<Row> {
    const used = rows.flat().map(({ stage }) => stage);
    const names = new Set([...(declared ?? []).map(({ name }) => name), ...used.sort()]);
    return {
      Package: ([{ group, name }]) => (
        <a href={link('package', { repository, group, name })}>{formatIdentity({ group, name })}</a>
      ),
      ...Object.fromEntries(
        // With a space, a stage such as 2 keeps its place among the keys.
        [...names].map((name) => [
          `${name} `,
          (row: Row) => row.map((each) => each.stage === name && <Serving of={each} />),
        ]),
      ),
    };
  }
  return (
    <>
      <Listing load={load} everyMs={EVERY_MS} columns={columns} empty="No version is staged. Stage one on its page." />
      {declared && (
        <Card title="Gates">
          <Facts of={Object.fromEntries(declared.map((stage) => [stage.name, gatesOf(stage)]))} />
        </Card>
      )}
    </>
  );
}
