import { storageName } from '../session.js';
import { type Command, noteOtherTabs, own, ownViews, type TransferView } from './queue.js';

// Each transfer is held by one tab. The tabs of one user show each other's, and pass commands on to the holder.

const ASK_EVERY_MS = 1000;
const FIRST_ANSWER_MS = 500;
/** Questions are counted, and not seconds, since a hidden tab's timers may stand still for a minute. */
const MOST_UNANSWERED = 5;

type Message = { tab: string } & (
  | { type: 'ask' | 'tell'; views: TransferView[] }
  | { type: 'leave' }
  | { type: 'command'; command: Command; ids: string[] }
);

/** A page that came over plain HTTP has no `randomUUID`. */
export const TAB = crypto.getRandomValues(new Uint32Array(2)).join('-');

const others = new Map<string, { views: TransferView[]; unanswered: number }>();
let channel: BroadcastChannel | undefined;

function post(message: Message): void {
  channel?.postMessage(message);
}

function carryOut(command: Command, ids: readonly string[]): void {
  for (const id of ids) void own.get(id)?.[command]();
}

export function command(command: Command, views: readonly TransferView[]): void {
  const ids = views.map(({ id }) => id);
  post({ tab: TAB, type: 'command', command, ids: ids.filter((id) => !own.has(id)) });
  carryOut(command, ids);
}

function hear(tab: string, views: TransferView[]): void {
  others.set(tab, { views, unanswered: 0 });
  for (const { id, startedAt } of views) {
    const mine = own.get(id);
    if (!mine || (startedAt - mine.view.startedAt || TAB.localeCompare(tab)) < 0) continue;
    mine.pause();
    own.delete(id);
  }
}

/** `restore` takes up what the journals list and no tab holds. It runs at the start, and whenever a tab has gone. */
export function joinTabs(restore: () => void): void {
  if (channel) return;
  channel = new BroadcastChannel(storageName('transfers'));
  const show = (): void => noteOtherTabs([...others.values()].flatMap(({ views }) => views));
  function forget(tab: string): void {
    others.delete(tab);
    show();
    restore();
  }
  function ask(): void {
    for (const [tab, other] of others) if (other.unanswered++ >= MOST_UNANSWERED) forget(tab);
    post({ tab: TAB, type: 'ask', views: ownViews() });
  }
  channel.onmessage = ({ data }: MessageEvent<Message>) => {
    if (data.type === 'leave') forget(data.tab);
    else if (data.type === 'command') carryOut(data.command, data.ids);
    else {
      hear(data.tab, data.views);
      show();
      if (data.type === 'ask') post({ tab: TAB, type: 'tell', views: ownViews() });
    }
  };
  addEventListener('pagehide', () => post({ tab: TAB, type: 'leave' }));
  ask();
  setInterval(ask, ASK_EVERY_MS);
  setTimeout(restore, FIRST_ANSWER_MS);
}
