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

export function formatDeclaredStage({ name, requiresApproval, after, group }: DeclaredStage): string {
  const gates = [requiresApproval && 'approved', after && `after=${after}`, group && `group=${group}`].filter(Boolean);
  return gates.length > 0 ? `${name}:${gates.join(',')}` : name;
}
