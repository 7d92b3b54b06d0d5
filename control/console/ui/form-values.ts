import type { z } from 'zod';
import { JsonObject } from '../../../shared/api/fields.js';
import { messageOf } from '../../../shared/errors.js';
import { parseInput } from '../../../shared/input.js';
import { parseSize } from '../../../shared/sizes.js';

/** Its message is shown beside the field. */
export class FieldError extends Error {
  constructor(
    readonly field: string,
    advice: string,
  ) {
    super(`${advice}.`);
  }
}

/** What was typed into a form. A value that cannot be read throws, naming its field. */
export class FormValues {
  readonly #data: FormData;

  constructor(readonly form: HTMLFormElement) {
    this.#data = new FormData(form);
  }

  exact(name: string): string {
    const value = this.#data.get(name);
    return typeof value === 'string' ? value : '';
  }

  text(name: string): string {
    return this.exact(name).trim();
  }

  optional(name: string): string | undefined {
    return this.text(name) || undefined;
  }

  /** Of a field that stands several times. */
  all(name: string): string[] {
    return this.#data.getAll(name).flatMap((value) => (typeof value === 'string' && value.trim()) || []);
  }

  flag(name: string): boolean {
    return this.#data.has(name);
  }

  list(name: string): string[] {
    return splitList(this.text(name));
  }

  lines(name: string): string[] {
    return this.text(name)
      .split(/\s*\n\s*/)
      .filter(Boolean);
  }

  oneOf<Option extends string>(name: string, options: readonly Option[]): Option | undefined {
    return options.find((option) => option === this.text(name));
  }

  count(name: string): number | undefined {
    const text = this.optional(name);
    if (text !== undefined && !/^\d+$/.test(text))
      throw new FieldError(name, 'Give a whole number, with no separators');
    return text === undefined ? undefined : Number(text);
  }

  /** Also a rate, which may end in "/s". */
  size(name: string): string | null {
    const text = this.text(name).replace(/\s*\/s$/, '');
    if (/[KMGT]i?b$/.test(text)) throw new FieldError(name, 'A small "b" may mean bits. Give bytes, such as 125 MB');
    const size = text === '' ? null : parseSize(text);
    if (size === undefined) throw new FieldError(name, 'Give bytes, such as 500 GiB or 1.5 TB');
    return size;
  }

  json(name: string): Record<string, unknown> {
    return this.parsed(name, JsonObject);
  }

  /** JSON that must meet a schema. An empty field stands for an empty object. */
  parsed<Schema extends z.ZodType>(name: string, schema: Schema): z.output<Schema> {
    try {
      return parseInput(schema, JSON.parse(this.text(name) || '{}'), 'value');
    } catch (error) {
      throw new FieldError(
        name,
        `${error instanceof SyntaxError ? 'This is not JSON. ' : ''}${messageOf(error).replace(/\.$/, '')}`,
      );
    }
  }
}

function splitList(text = ''): string[] {
  return text
    .split(/[,\n]/)
    .map((item) => item.trim())
    .filter(Boolean);
}
