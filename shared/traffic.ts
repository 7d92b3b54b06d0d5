export const DIRECTIONS = ['download', 'upload'] as const;
export type Direction = (typeof DIRECTIONS)[number];

/** The classes that an admin can give a principal. */
export const PRINCIPAL_CLASSES = ['deploy', 'interactive', 'ci', 'background'] as const;
/** `public` is the class of requests without a credential. */
export const TRAFFIC_CLASSES = [...PRINCIPAL_CLASSES, 'public'] as const;
export type TrafficClass = (typeof TRAFFIC_CLASSES)[number];

export function byClass<Value>(make: (name: TrafficClass) => Value): Record<TrafficClass, Value> {
  const [deploy, interactive, ci, background] = [make('deploy'), make('interactive'), make('ci'), make('background')];
  return { deploy, interactive, ci, background, public: make('public') };
}

/** Whose share some traffic counts against. A principal's transfers may run in a lower class than its own. */
export interface Party {
  principalId: number;
  class: TrafficClass;
}

export function partyKey({ principalId, class: name }: Party): number {
  return principalId * TRAFFIC_CLASSES.length + TRAFFIC_CLASSES.indexOf(name);
}

/** Sluice's own reading, such as verification. No principal has this id. */
export const HOUSEKEEPING: Party = { principalId: 0, class: 'background' };

/** With the value `background`, a request moves its bytes in that class. */
export const CLASS_HEADER = 'x-traffic-class';

/** Names one download across all its requests, so that it stays cancelled when its client reconnects. */
export const DOWNLOAD_ID_HEADER = 'x-download-id';
