import type { VNode } from 'preact';
import { z } from 'zod';
import { AUDIT_FORMATS } from '../../../shared/api/audit-export.js';
import { go, link, param } from '../place.js';
import { api, client } from '../session.js';
import { Ask, type Running } from '../ui/dialog.js';
import { FieldError, type FormValues } from '../ui/form-values.js';
import { Field, Form } from '../ui/form.js';
import { Page } from '../ui/layout.js';
import { linkTo, saveAs } from '../ui/names.js';
import { Listing } from '../ui/table.js';
import { Json, When } from '../ui/values.js';

const TEXTS = { actor: 'Actor', action: 'Action', repository: 'Repository', object: 'Object' };
const DAYS = { since: 'From the day', until: 'To the day' };
const FORMATS = ['csv', 'jsonl'] as const;
const RECORDS_IN_A_PIECE = 1000;

/** When a day begins here, or with `later` one that follows it. */
function startOf(day: string | undefined, later = 0): string | undefined {
  if (!z.iso.date().safeParse(day).success) return day;
  const start = new Date(`${day ?? ''}T00:00`);
  start.setDate(start.getDate() + later);
  return start.toISOString();
}

function queryOfAddress(): Record<string, string | undefined> {
  return {
    ...Object.fromEntries(Object.keys(TEXTS).map((name) => [name, param(name)])),
    partial: 'true',
    since: startOf(param('since')),
    until: startOf(param('until'), 1),
  };
}

function filter(values: FormValues): void {
  const wrong = Object.keys(DAYS).find((name) => !z.iso.date().optional().safeParse(values.optional(name)).success);
  if (wrong) throw new FieldError(wrong, 'Give a day, such as 2030-01-31');
  go(link('audit', Object.fromEntries(Object.keys({ ...TEXTS, ...DAYS }).map((name) => [name, values.text(name)]))));
}

/** The pieces are Blobs, which a browser can move to its disk. */
async function exportRecords(values: FormValues, { signal, report }: Running): Promise<void> {
  const format = values.oneOf('format', FORMATS) ?? 'csv';
  const { head, line } = AUDIT_FORMATS[format];
  const [pieces, lines]: [Blob[], string[]] = [[new Blob([head])], []];
  for await (const record of client.all.listAudit(queryOfAddress(), { signal })) {
    if (lines.push(line(record)) < RECORDS_IN_A_PIECE) continue;
    report(`${(pieces.length * RECORDS_IN_A_PIECE).toLocaleString()} records so far.`);
    pieces.push(new Blob(lines.splice(0)));
  }
  saveAs(URL.createObjectURL(new Blob([...pieces, ...lines])), `audit.${format}`);
}

export function Audit(): VNode {
  return (
    <Page
      title="Audit log"
      actions={
        <Ask label="Export" run={exportRecords}>
          <Field
            name="format"
            label="Format"
            options={FORMATS}
            hint="It holds all records that the list's filters match."
          />
        </Ask>
      }
    >
      <Form look="inline" verb="Filter" onSubmit={filter}>
        {Object.entries(TEXTS).map(([name, label]) => (
          <Field name={name} label={label} value={param(name)} placeholder="Any part of it" />
        ))}
        {Object.entries(DAYS).map(([name, label]) => (
          <Field name={name} label={label} value={param(name)} placeholder="YYYY-MM-DD" />
        ))}
      </Form>
      <Listing
        load={(page) => api.listAudit({ ...queryOfAddress(), ...page })}
        empty="No record matches."
        columns={{
          Time: ({ time }) => <When at={time} />,
          Actor: ({ actor, keyName }) => (
            <>
              {actor}
              {keyName && <small>Key: {keyName}</small>}
            </>
          ),
          Action: ({ action, address, requestId, data }) => (
            <details>
              <summary>{action}</summary>
              <Json of={{ address, requestId, data }} />
            </details>
          ),
          Repository: ({ repository }) => repository,
          Object: ({ object, objectName = object, repository, artifactId: id }) =>
            repository && id ? <a href={linkTo({ repository, id })}>{object}</a> : objectName,
        }}
      />
    </Page>
  );
}
