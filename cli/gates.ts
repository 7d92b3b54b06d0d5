import { type DeclaredStage, DeclaredStages } from '../shared/api/stages.js';
import { usageError } from './exit.js';
import { checked } from './typed-input.js';

export const STAGE_HELP = `
A stage is NAME or NAME:GATE,GATE. A gate is one of these:
  approved     only an approved version can be staged
  after=STAGE  only a version that is in that earlier stage can be staged
  group=GROUP  only members of that group can change the stage`;

function parseStage(text: string): object {
  const [name, ...rest] = text.split(':');
  const stage: Record<string, string | boolean | undefined> = { name };
  for (const gate of rest.length > 0 ? rest.join(':').split(',') : []) {
    const [, word, value] = /^(approved$|after(?==)|group(?==))=?(.*)$/.exec(gate.trim()) ?? [];
    const field = word === 'approved' ? 'requiresApproval' : word;
    if (field === undefined || field in stage)
      throw usageError(
        `The gates of ${name ?? ''} must be approved, after=STAGE and group=GROUP, each at most once, joined by commas.`,
      );
    stage[field] = word === 'approved' || value;
  }
  return stage;
}

export function parseDeclaredStages(texts: readonly string[]): DeclaredStage[] {
  return checked(DeclaredStages, texts.map(parseStage), 'these stages');
}

function gatesOf({ requiresApproval, after, group }: Partial<DeclaredStage> = {}): string[] {
  return [requiresApproval && 'approved', after && `after=${after}`, group && `group=${group}`].flatMap((gate) =>
    typeof gate === 'string' ? gate : [],
  );
}

export function formatDeclaredStage(stage: DeclaredStage): string {
  return [stage.name, gatesOf(stage).join(',')].filter(Boolean).join(':');
}

/** Each as STAGE:GATE. */
export function lostGates(before: readonly DeclaredStage[], after: readonly DeclaredStage[]): string[] {
  return before.flatMap((stage) => {
    const kept = gatesOf(after.find(({ name }) => name === stage.name));
    return gatesOf(stage).flatMap((gate) => (kept.includes(gate) ? [] : `${stage.name}:${gate}`));
  });
}
