export const EXIT = {
  done: 0,
  other: 1,
  usage: 2,
  notFound: 3,
  notAuthorised: 4,
  conflict: 5,
  integrity: 6,
  temporary: 7,
  interrupted: 130,
} as const;
