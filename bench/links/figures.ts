import { z } from 'zod';

export const LINK_BITS_PER_SECOND = 160e6;
export const NETWORKS = ['direct', 'delayed', 'loopback'] as const;
export type Network = (typeof NETWORKS)[number];

const FIGURE_NAMES = [
  'share',
  'use',
  'classesOff',
  'aloneCost',
  'fullSpeedSeconds',
  'slowLinkCost',
  'slowReaderCost',
  'halvedShare',
  'halvedUse',
  'doubledShare',
  'doubledUse',
  'ofAlone',
  'totalOfAlone',
] as const;

/** All but the seconds are parts of 1. */
export const Figures = z.partialRecord(z.enum(FIGURE_NAMES), z.number());
export type Figures = z.output<typeof Figures>;
