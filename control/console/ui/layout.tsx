import type { ComponentChildren, VNode } from 'preact';
import { useEffect } from 'preact/hooks';
import { here } from '../place.js';

interface Titled {
  title: string;
  actions?: ComponentChildren;
  children?: ComponentChildren;
}

export type Trail = [text: string, href: string][];

export function Crumbs({ trail, label }: { trail: Trail; label: string }): VNode {
  return (
    <nav class="trail" aria-label={label}>
      {trail.map(([text, href]) => (
        <a href={href}>{text}</a>
      ))}
    </nav>
  );
}

export function Page({ title, trail, actions, children }: Titled & { trail?: Trail }): VNode {
  useEffect(() => {
    document.title = `${title} · Sluice`;
  }, [title]);
  return (
    <>
      {trail && <Crumbs trail={trail} label="Above this page" />}
      <div class="heading">
        <h1>{title}</h1>
        <div class="buttons">{actions}</div>
      </div>
      {children}
    </>
  );
}

export function Card({ title, actions, children }: Titled): VNode {
  return (
    <section class="card" aria-label={title}>
      <div class="heading">
        <h2>{title}</h2>
        <div class="buttons">{actions}</div>
      </div>
      {children}
    </section>
  );
}

/** Links that set one parameter of the address. */
export function Tabs({ name, options, current }: { name: string; options: readonly string[]; current: string }): VNode {
  return (
    <nav class="tabs" aria-label={name}>
      {options.map((option) => (
        <a
          href={here({ [name]: option, prefix: undefined, deletion: undefined })}
          aria-current={option === current ? 'page' : undefined}
        >
          {option}
        </a>
      ))}
    </nav>
  );
}

/** Leaves out what is undefined or false. */
export function Facts({ of }: { of: Record<string, ComponentChildren> }): VNode {
  return (
    <dl>
      {Object.entries(of).map(
        ([term, value]) =>
          value !== undefined &&
          value !== false && (
            <div>
              <dt>{term}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}
