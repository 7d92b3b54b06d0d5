import MarkdownIt from 'markdown-it';
import type { VNode } from 'preact';
import { useRef, useState } from 'preact/hooks';
import type { Repository } from 'sluice-store';
import { formatBytes } from '../../../shared/sizes.js';

const TONES: Record<string, string[]> = {
  good: ['approved', 'complete', 'finished', 'succeeded', 'up', 'running', 'delivering', 'added', 'done', 'current'],
  warn: [
    'deprecated',
    'queued',
    'paused',
    'draining',
    'requested',
    'heldBack',
    'read-only',
    'disabled',
    'replaced',
    'pending',
    'waiting',
    'warning',
    'changed',
    'missing',
    'asking',
    'earlier revision',
    'retired',
  ],
  bad: [
    'quarantined',
    'failed',
    'failing',
    'silent',
    'damaged',
    'corrupt',
    'expired',
    'revoked',
    'halted',
    'problem',
    'removed',
  ],
};

/** Raw HTML stays text, `javascript:` is no link, and an image would tell a stranger who is looking. */
const markdown = new MarkdownIt({ html: false }).disable('image');

export function State({ of }: { of: string | null | undefined }): VNode | undefined {
  if (!of) return undefined;
  return (
    <span class={`badge ${Object.keys(TONES).find((tone) => TONES[tone]?.includes(of)) ?? ''}`}>
      {of === 'heldBack' ? 'held back' : of}
    </span>
  );
}

export function Tags({ of = [] }: { of: readonly string[] | undefined }): VNode {
  return (
    <span class="tags">
      {of.map((tag) => (
        <span class="badge">{tag}</span>
      ))}
    </span>
  );
}

const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'short' });

export function formatTime(time: string): string {
  return TIME.format(new Date(time));
}

export function When({ at, never = '' }: { at: string | null | undefined; never?: string }): VNode {
  if (!at) return <span class="faint">{never}</span>;
  return (
    <time dateTime={at} title={at}>
      {formatTime(at)}
    </time>
  );
}

export function Json({ of }: { of: unknown }): VNode {
  return <pre>{JSON.stringify(of, null, 2)}</pre>;
}

export function Markdown({ text }: { text: string }): VNode {
  return <div class="markdown" dangerouslySetInnerHTML={{ __html: markdown.render(text) }} />;
}

export function Copyable({ label, text }: { label: string; text: string }): VNode {
  const code = useRef<HTMLElement>(null);
  const [state, setState] = useState('Copy');
  async function copy(): Promise<void> {
    try {
      await navigator.clipboard.writeText(text);
      setState('Copied');
    } catch {
      // A page that came over plain HTTP has no clipboard.
      if (code.current) getSelection()?.selectAllChildren(code.current);
      setState('Selected');
    }
  }
  return (
    <div class="copyable">
      <code ref={code}>{text}</code>
      <button aria-label={`${state} ${label}`} onClick={() => void copy()}>
        {state}
      </button>
    </div>
  );
}

export function Secret({ what, text }: { what: string; text: string }): VNode {
  return (
    <>
      <p>Copy the {what} now. It is not shown again.</p>
      <Copyable label={what} text={text} />
    </>
  );
}

export function Used({ of: { usedBytes, quotaBytes } }: { of: Pick<Repository, 'usedBytes' | 'quotaBytes'> }): VNode {
  return (
    <span class="used">
      {formatBytes(usedBytes)}
      {quotaBytes !== null && (
        <>
          <span class="faint">of {formatBytes(quotaBytes)}</span>
          <progress aria-label="Quota used" value={Number(usedBytes)} max={Number(quotaBytes)} />
        </>
      )}
    </span>
  );
}
