import { crc32 } from 'node:zlib';

// The index holds hashes of pieces of text. PostgreSQL's own pg_trgm would skip every letter outside the database's
// locale, and cannot serve a word of two characters, which is a whole word in Chinese.

/** One spelling for all that a person would call the same text: no case, no Latin or Greek accents, no wide forms. */
export function fold(text: string): string {
  return text
    .normalize('NFKD')
    .toLowerCase()
    .replace(/[\u0300-\u036f]/g, '')
    .replaceAll('ς', 'σ')
    .replaceAll('ß', 'ss')
    .normalize('NFC');
}

export function wordsOf(text: string): string[] {
  return [...new Set(fold(text).split(/\s+/).filter(Boolean))];
}

function termOf(piece: string): number {
  return crc32(piece) | 0;
}

/** From here on one character is a syllable or a word, and worth finding alone. */
function isDense(character: string): boolean {
  return character >= '\u2e80';
}

/** Every piece of a word's part is also a piece of the word, so a search for the part finds the word. */
function piecesOf(word: string): string[] {
  const characters = Array.from(word);
  return characters.flatMap((character, index) => [
    ...(isDense(character) ? [character] : []),
    ...(index + 3 <= characters.length ? [characters.slice(index, index + 3).join('')] : []),
  ]);
}

/** A fact is matched whole and exactly. */
export function labelFact(label: string): string {
  return `label ${label}`;
}

export function metadataFact(keyAndValue: string): string {
  return `metadata ${keyAndValue.normalize('NFC')}`;
}

export function claimFact(keyAndValue: string): string {
  return `claim ${keyAndValue.normalize('NFC')}`;
}

export function termsOf(words: readonly string[], facts: readonly string[]): number[] {
  return [...new Set([...words.flatMap(piecesOf), ...facts].map(termOf))];
}
