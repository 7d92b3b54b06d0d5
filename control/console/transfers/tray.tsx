import type { VNode } from 'preact';
import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { formatBytes } from '../../../shared/sizes.js';
import { Ask } from '../ui/dialog.js';
import { Alert, Failure } from '../ui/loading.js';
import { State } from '../ui/values.js';
import { restoreDownloads } from './downloads.js';
import { type Command, isActive, transfers, type TransferView } from './queue.js';
import { command, joinTabs } from './tabs.js';
import { continueUpload, restoreUploads } from './uploads.js';

const MOST_SHOWN = 50;
/** In a long list, what needs the user comes first. */
const ORDER: TransferView['state'][] = ['asking', 'failed', 'running', 'missing', 'paused', 'queued', 'done'];

function isResumable({ state }: TransferView): boolean {
  return state === 'paused' || state === 'failed';
}

function noteOn({ state, size, doneBytes, isUnchecked }: TransferView): string {
  if (state !== 'done') return `${formatBytes(doneBytes)} of ${formatBytes(size)}`;
  return isUnchecked ? 'Handed to the browser, unchecked' : `${formatBytes(size)}, verified`;
}

function Row({ view }: { view: TransferView }): VNode {
  const { direction, name, size, state, phase, doneBytes, trouble, verb } = view;
  const button = (label: string, what: Command): VNode => (
    <button key={what === 'remove' ? what : 'main'} onClick={() => command(what, [view])}>
      {label}
    </button>
  );
  return (
    <li>
      <span class="name">
        {direction === 'upload' ? '↑' : '↓'} {name}
      </span>
      <progress aria-label={name} value={state === 'done' ? 1 : doneBytes / (size || 1)} />
      <span class="faint">
        <State of={state === 'running' ? phase : state} /> {noteOn(view)}
      </span>
      <div class="buttons">
        {direction === 'upload' && (state === 'missing' || state === 'failed' || verb === 'Start over') && (
          <label class="button">
            Choose the file again
            <input
              class="unseen"
              type="file"
              onChange={({ currentTarget: input }) => {
                if (input.files?.[0]) continueUpload(view, input.files[0]);
                input.value = '';
              }}
            />
          </label>
        )}
        {isActive(view) && button('Pause', 'pause')}
        {isResumable(view) && button('Resume', 'resume')}
        {verb && button(verb, 'agree')}
        {state === 'done' && direction === 'download' && button('Save again', 'resume')}
        {button(state === 'done' ? 'Clear' : 'Cancel', 'remove')}
      </div>
      {trouble && (state === 'failed' ? <Alert {...trouble} /> : <small class="trouble">{trouble.message}</small>)}
    </li>
  );
}

function summaryOf(all: readonly TransferView[]): string {
  const count = (state: TransferView['state']): number => all.filter((view) => view.state === state).length;
  const needs = { missing: count('missing'), failed: count('failed'), 'waiting for your answer': count('asking') };
  return [
    `${count('done')} of ${all.length} done`,
    ...Object.entries(needs).flatMap(([what, number]) => (number > 0 ? `${number} ${what}` : [])),
  ].join(', ');
}

function ForAll({ all }: { all: TransferView[] }): VNode {
  const [done, unfinished] = [all.filter(({ state }) => state === 'done'), all.filter(({ state }) => state !== 'done')];
  const button = (label: string, what: Command, views: TransferView[]): VNode | false =>
    views.length > 0 && <button onClick={() => command(what, views)}>{label}</button>;
  const replacing = all.filter(({ verb }) => verb === 'Replace');
  return (
    <div class="buttons">
      {button('Pause all', 'pause', all.filter(isActive))}
      {button('Resume all', 'resume', all.filter(isResumable))}
      {button(`Replace all ${replacing.length}`, 'agree', replacing.length > 1 ? replacing : [])}
      {unfinished.length > 0 && (
        <Ask
          danger
          label="Cancel all"
          verb="Cancel them"
          run={() => Promise.resolve().then(() => command('remove', unfinished))}
        >
          <p>What has not finished is dropped. What is done stays.</p>
        </Ask>
      )}
      {button('Clear all that are done', 'remove', done)}
    </div>
  );
}

function OpenTray({ all, error }: { all: TransferView[]; error: unknown }): VNode {
  const tray = useRef<HTMLElement>(null);
  // What sticks to the bottom of the page, or is scrolled to, must stay above it.
  useLayoutEffect(() => {
    const { style } = document.documentElement;
    const observer = new ResizeObserver(() => style.setProperty('--tray', `${tray.current?.offsetHeight ?? 0}px`));
    if (tray.current) observer.observe(tray.current);
    return () => {
      observer.disconnect();
      style.removeProperty('--tray');
    };
  }, []);
  const shown =
    all.length > MOST_SHOWN
      ? ORDER.flatMap((each) => all.filter(({ state }) => state === each)).slice(0, MOST_SHOWN)
      : all;
  return (
    <aside class="tray" aria-label="Transfers" ref={tray}>
      <details open>
        <summary>
          Transfers: <span role="status">{summaryOf(all)}</span>
        </summary>
        {error !== undefined && <Failure error={error} />}
        {all.some(({ state }) => state === 'missing') && (
          <small>
            The page was closed before the missing files were sent. Drop the same files on the same folder again, and
            they go on where they stopped.
          </small>
        )}
        <ul>
          {shown.map((view) => (
            <Row key={view.id} view={view} />
          ))}
          {all.length > MOST_SHOWN && <li class="faint">And {(all.length - MOST_SHOWN).toLocaleString()} more.</li>}
        </ul>
        {all.length > 1 && <ForAll all={all} />}
      </details>
    </aside>
  );
}

export function Tray(): VNode | undefined {
  const all = transfers.use();
  const [error, setError] = useState<unknown>();
  useEffect(() => joinTabs(() => void Promise.all([restoreUploads(), restoreDownloads()]).catch(setError)), []);
  return all.length === 0 && error === undefined ? undefined : <OpenTray all={all} error={error} />;
}
