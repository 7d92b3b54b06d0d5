import { createReadStream } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { createInterface } from 'node:readline';

const BATCH_CHARACTERS = 65_536;

/** For files that we wrote. A line that is no JSON, as a kill leaves one, gives undefined. */
export async function* readJsonLines(file: string): AsyncGenerator {
  for await (const line of createInterface({ input: createReadStream(file), crlfDelay: Infinity })) {
    if (line === '') continue;
    try {
      yield JSON.parse(line);
    } catch {
      yield undefined;
    }
  }
}

export function writeJsonLines(file: string, values: AsyncIterable<object>): Promise<void> {
  async function* batches(): AsyncGenerator<string> {
    let text = '';
    for await (const value of values) {
      text += `${JSON.stringify(value)}\n`;
      if (text.length < BATCH_CHARACTERS) continue;
      yield text;
      text = '';
    }
    yield text;
  }
  return writeFile(file, batches(), { flush: true });
}
