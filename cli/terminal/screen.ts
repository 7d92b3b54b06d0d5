import { sleep } from '../../sdk/timers.js';
import { writeOut } from './print.js';
import { safe } from '../../shared/quote.js';

const REDRAW_MS = 1000;
/** The alternate screen, with no cursor and no wrapping of long lines. */
const ENTER = '\x1b[?1049h\x1b[?25l\x1b[?7l';
const LEAVE = '\x1b[?7h\x1b[?25h\x1b[?1049l';
const HOME_AND_CLEAR = '\x1b[H\x1b[J';

export function hasScreen(): boolean {
  return process.stdout.isTTY && process.env.TERM !== 'dumb';
}

/** Fills the terminal with what `draw` gives, again and again until `signal` is aborted. */
export async function showLive(draw: (height: number) => Promise<string[]>, signal: AbortSignal): Promise<void> {
  await writeOut(ENTER);
  try {
    for (;;) {
      const height = process.stdout.rows || 24;
      await writeOut(HOME_AND_CLEAR + (await draw(height)).slice(0, height).map(safe).join('\n'));
      await sleep(REDRAW_MS, signal);
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    await writeOut(LEAVE);
  }
}
