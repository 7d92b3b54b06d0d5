import { shellWord } from '../../shared/shell.js';
import { FIRST_REPOSITORY, type Serving } from './serve.js';

/** What serve prints once it is ready. The commands read the key from its file, so that it is never shown. */
export function welcome({ url, listen, dataDirectory, tokenFile }: Serving): string {
  const file = shellWord(`${url}/api/v1/repositories/${FIRST_REPOSITORY}/raw/hello.txt`);
  return `Sluice is listening on ${url}${url.endsWith(listen) ? '' : ` (bound to ${listen})`}
Its data is in ${dataDirectory}
The console is at ${url}/console/, and takes the key in ${tokenFile}

Try it from another terminal:
  SLUICE_TOKEN="$(cat ${shellWord(tokenFile)})"
  echo hello | curl -f -T - -H "Authorization: Bearer $SLUICE_TOKEN" ${file}
  curl -f -H "Authorization: Bearer $SLUICE_TOKEN" ${file}
`;
}
