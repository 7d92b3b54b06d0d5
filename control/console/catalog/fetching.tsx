import type { VNode } from 'preact';
import type { Artifact } from 'sluice-store';
import { shellWord } from '../../../shared/shell.js';
import { api, client, isVisitor } from '../session.js';
import { Ask } from '../ui/dialog.js';
import type { FormValues } from '../ui/form-values.js';
import { Field } from '../ui/form.js';
import { Card } from '../ui/layout.js';
import { fileNameOf, nameOf, sluiceLine } from '../ui/names.js';
import { Copyable, When } from '../ui/values.js';

const WAIT_SECONDS = 10;
const LIFETIMES = new Map([
  ['15 minutes', 900],
  ['1 hour', 3600],
  ['8 hours', 28_800],
  ['24 hours', 86_400],
]);

/** Lines to paste. Each names exactly this revision or version. */
export function FetchingCard({ artifact }: { artifact: Artifact }): VNode {
  const { repository, id } = artifact;
  const curl = (token?: string): string =>
    `curl -f ${token ? `-H "Authorization: Bearer ${token}" ` : ''}-o ${shellWord(`./${fileNameOf(artifact)}`)} ${shellWord(`${client.baseUrl}/api/v1/repositories/${repository}/artifacts/${id}/content`)}`;
  const sluice =
    artifact.kind === 'asset'
      ? `sluice get ${shellWord(`${repository}/${artifact.path}`)} --revision ${artifact.revision}`
      : sluiceLine(['fetch', repository], nameOf(artifact));

  async function issue(values: FormValues): Promise<VNode> {
    const body = {
      action: 'download',
      repository,
      artifactId: id,
      ttlSeconds: LIFETIMES.get(values.text('lifetime')),
    } as const;
    const transfer = await api.createTransfer({ body });
    const { token, expiresAt } = transfer.token
      ? transfer
      : await api.getTransfer({ id: transfer.id, waitSeconds: WAIT_SECONDS });
    if (token === undefined) {
      await api.cancelTransfer({ id: transfer.id });
      throw new Error('All slots are taken. Try again, or use "sluice token", which waits for one.');
    }
    return (
      <>
        <p>
          It downloads only this artifact, until <When at={expiresAt} />.
        </p>
        <Copyable label="token" text={token} />
        <Copyable label="curl line with the token" text={curl(token)} />
      </>
    );
  }
  return (
    <Card
      title="Fetch it"
      actions={
        !isVisitor() && (
          <Ask label="Transfer token" verb="Create" run={issue}>
            <Field
              name="lifetime"
              label="Valid for"
              options={[...LIFETIMES.keys()]}
              value="1 hour"
              hint="A CI runner needs nothing else."
            />
          </Ask>
        )
      }
    >
      <Copyable label="sluice line" text={sluice} />
      <Copyable label="curl line" text={isVisitor() ? curl() : curl('$SLUICE_TOKEN')} />
    </Card>
  );
}
