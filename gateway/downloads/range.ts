import { SluiceError } from '../../shared/errors.js';

/** The bytes from `start` up to, and without, `end`. */
export interface ByteRange {
  start: number;
  end: number;
}

/**
 * Reads a `Range` header by RFC 9110, 14.1.2. One that is malformed, or asks for several ranges, is ignored, as the
 * RFC allows.
 */
export function parseByteRange(header: string | undefined, size: number): ByteRange | 'whole' | 'unsatisfiable' {
  const [, first, last] = /^bytes=[\s,]*(\d*)-(\d*)[\s,]*$/i.exec(header ?? '') ?? [];
  if (first === undefined || last === undefined || first + last === '') return 'whole';

  if (first === '') {
    if (Number(last) === 0) return 'unsatisfiable';
    return size === 0 ? 'whole' : { start: Math.max(0, size - Number(last)), end: size };
  }
  const start = Number(first);
  const end = last === '' ? Infinity : Number(last) + 1;
  if (start >= size) return 'unsatisfiable';
  return end <= start ? 'whole' : { start, end: Math.min(end, size) };
}

export function outsideFile(size: number): SluiceError {
  const message = `The range lies outside the file, which has ${size} bytes.`;
  return new SluiceError('range_not_satisfiable', message, { details: { size: String(size) } });
}
