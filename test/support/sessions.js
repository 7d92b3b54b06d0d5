import { expectSuccess, sha256, uniqueName } from './http.js';

const MiB = 2 ** 20;

/** Opens an upload session for `bytes`, in parts of 1 MiB, and drives it by plain HTTP. */
export async function openSession(client, R, bytes, descriptor = {}) {
  const target = { kind: 'asset', path: uniqueName('file') };
  const whole = { size: bytes.length, sha256: sha256(bytes) };
  const upload = expectSuccess(await client.post(`${R}/uploads`, { target, partSize: MiB, ...whole, ...descriptor }));
  const U = `${R}/uploads/${upload.id}`;
  const part = (index) => bytes.subarray(index * MiB, (index + 1) * MiB);
  const send = (index, { via = client, body = part(index), headers } = {}) =>
    via.put(`${U}/parts/${index}`, body, { 'x-checksum-sha256': sha256(body), ...headers });

  return {
    upload,
    U,
    raw: `${R}/raw/${upload.target.path}`,
    whole,
    part,
    send,
    async sendAll() {
      const indexes = [...Array(Math.ceil(bytes.length / MiB)).keys()];
      for (const answer of await Promise.all(indexes.map((index) => send(index)))) expectSuccess(answer);
      return this;
    },
    complete: (body = {}) => client.post(`${U}/complete`, body),
    start: async () => expectSuccess(await client.post(`${U}/complete-async`, {})),
    status: async () => expectSuccess(await client.get(U)),
  };
}
