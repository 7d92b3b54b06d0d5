import type { VNode } from 'preact';
import { ANONYMOUS } from '../../../shared/credentials.js';
import { api } from '../session.js';
import { Ask } from '../ui/dialog.js';
import { Card, Page } from '../ui/layout.js';
import { Loaded, useLoad } from '../ui/loading.js';
import { Listing } from '../ui/table.js';
import { State, When } from '../ui/values.js';
import { PrincipalGrants } from './grants.js';
import { IssuersCard } from './issuers.js';
import { ProvidersCard } from './providers.js';

function SigningKeysCard(): VNode {
  return (
    <Card
      title="Keys that sign transfer tokens"
      actions={
        <Ask label="Rotate" title="Sign with a new key" run={() => api.rotateSigningKey()}>
          <p>Earlier tokens stay valid.</p>
        </Ask>
      }
    >
      <Listing
        load={(page) => api.listSigningKeys(page)}
        empty="There is no key yet."
        columns={{
          Name: ({ id }) => <code>{id}</code>,
          State: ({ retiredAt }) => <State of={retiredAt ? 'retired' : 'current'} />,
          Created: ({ createdAt }) => <When at={createdAt} />,
          Actions: ({ id, retiredAt }) =>
            retiredAt && (
              <Ask danger label="Delete" title="Delete this key" run={() => api.deleteSigningKey({ id })}>
                <p>All tokens that it signed are refused, and their transfers end.</p>
              </Ask>
            ),
        }}
      />
    </Card>
  );
}

/** The ways in that need no API key. */
export function SignInSettings(): VNode {
  const anyone = useLoad(() => api.getPrincipal({ name: ANONYMOUS }));
  return (
    <Page title="Sign-in">
      <ProvidersCard />
      <IssuersCard />
      <Loaded of={anyone}>
        {(principal) => (
          <>
            {principal.disabled && (
              <p class="failure">Public reading is off, since the principal anonymous is disabled.</p>
            )}
            <PrincipalGrants {...principal} />
          </>
        )}
      </Loaded>
      <SigningKeysCard />
    </Page>
  );
}
