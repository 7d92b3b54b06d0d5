import type { VNode } from 'preact';
import { shellWord } from '../../../shared/shell.js';
import { client } from '../session.js';
import { Card, Page } from '../ui/layout.js';
import { Copyable } from '../ui/values.js';

export function ClientPage(): VNode {
  const script = `${client.baseUrl}/client/sluice.cjs`;
  return (
    <Page title="Get the client">
      <Card title="The sluice command">
        <p>
          It is{' '}
          <a href={script} download>
            one script
          </a>
          , which needs only Node 20.19 or later.
        </p>
        <Copyable
          label="line that installs it"
          text={`curl -fsSO ${shellWord(script)} && curl -fsS ${shellWord(`${script}.sha256`)} | sha256sum -c && sudo install sluice.cjs /usr/local/bin/sluice`}
        />
        <p>
          Tell it where this server is. Give it an API key in <code>SLUICE_TOKEN</code>, or name a file with the key in{' '}
          <code>SLUICE_TOKEN_FILE</code>.
        </p>
        <Copyable label="line with the address" text={`export SLUICE_BASE_URL=${shellWord(client.baseUrl)}`} />
      </Card>
      <Card title="On an agent">
        <p>
          This keeps <code>/opt/shop/current</code> at the version of the package shop that the stage prod serves. The
          key needs the right read.
        </p>
        <Copyable label="line for an agent" text="sluice install releases shop --stage prod --to /opt/shop --watch" />
      </Card>
      <Card title="In CI">
        <p>
          These lines pack a folder, publish it, roll it out and wait for the result. The key needs the rights list,
          upload and promote.
        </p>
        <Copyable label="line that packs" text="sluice pack dist --name shop --version 1.4.0" />
        <Copyable label="line that publishes" text="sluice publish shop-1.4.0.upack releases" />
        <Copyable label="line that stages" text="sluice stage put releases:shop@1.4.0 prod --percent 10,100" />
        <Copyable label="line that waits" text="sluice rollout releases:shop@1.4.0 prod --wait" />
      </Card>
    </Page>
  );
}
