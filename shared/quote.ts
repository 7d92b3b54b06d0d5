const KEPT_AT_EACH_END = 100;

/** Puts a user's text in a message: in quotes, shortened, and with nothing that a terminal or a log would act on. */
export function quote(text: string): string {
  const short =
    text.length > 2 * KEPT_AT_EACH_END ? `${text.slice(0, KEPT_AT_EACH_END)}…${text.slice(-KEPT_AT_EACH_END)}` : text;
  return JSON.stringify(short).replace(
    /(?! )[\p{C}\p{Z}]/gu,
    (hidden) => `\\u{${(hidden.codePointAt(0) ?? 0).toString(16)}}`,
  );
}

/** Control characters, line separators, and the marks that reorder the text around them. */
const UNSAFE = /[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;

/** Makes one line that a terminal or a spreadsheet shows as text. The escapes are JSON's, so a line of JSON keeps its value. */
export function safe(line: string): string {
  return line.replace(UNSAFE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}
