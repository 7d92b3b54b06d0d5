import { once } from 'node:events';
import { Client } from './http.js';

export const rawPath = (path) => `/api/v1/repositories/releases/raw/${path}`;

/** Each request gets a new connection, since these servers come and go. */
const clientOf = ({ url, token }) => new Client(url, token, { agent: false });

/** Stores a file in `releases`, and returns the status. */
export async function putFile(server, path, body) {
  return (await clientOf(server).put(rawPath(path), body)).status;
}

/** A file's text; or the status, if that is not 200. */
export async function getFile(server, path) {
  const { status, text } = await clientOf(server).get(rawPath(path));
  return status === 200 ? text : status;
}

/** An upload that the gateway has admitted. The function that it returns sends the body, and gives the outcome. */
export async function beginUpload(server, path) {
  const outgoing = clientOf(server).open('PUT', rawPath(path), { expect: '100-continue' });
  await once(outgoing, 'continue');
  return (body) =>
    outgoing.end(body).response.then(
      (response) => response.resume().statusCode,
      (error) => error.code,
    );
}
