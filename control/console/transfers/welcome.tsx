import type { VNode } from 'preact';
import { go, link } from '../place.js';
import { client, loadRepositories, may } from '../session.js';
import { Card } from '../ui/layout.js';
import { useLoad } from '../ui/loading.js';
import { Copyable } from '../ui/values.js';
import { DropZone } from './drop-zone.js';

/** It shows only while nothing is stored. */
export function Welcome(): VNode | undefined {
  const { data: repositories } = useLoad(loadRepositories);
  const repository = repositories?.find(({ name }) => may('upload', name, 'everywhere'))?.name;
  if (repository === undefined || repositories?.some(({ usedBytes }) => usedBytes !== '0')) return undefined;
  return (
    <Card title="Welcome. Upload your first file">
      <p>
        Nothing is stored yet. What you drop here goes into{' '}
        <a href={link('repository', { repository })}>{repository}</a>.
      </p>
      <DropZone repository={repository} prefix="" onChosen={() => go(link('repository', { repository }))} />
      <p>Or from a terminal:</p>
      <Copyable
        label="command"
        text={`curl -f -H "Authorization: Bearer $SLUICE_TOKEN" -T app.zip ${client.baseUrl}/api/v1/repositories/${repository}/raw/app.zip`}
      />
    </Card>
  );
}
