export interface PackageIdentity {
  /** `""` for a package with no group. */
  group: string;
  name: string;
  version: string;
}

export const IDENTITY_FIELDS = ['group', 'name', 'version'] as const;
export type IdentityField = (typeof IDENTITY_FIELDS)[number];

const MAX_LENGTH = { group: 250, name: 50, version: 128 };
const VERSION = /^\d+\.\d+\.\d+(-[\dA-Za-z-]+(\.[\dA-Za-z-]+)*)?(\+[\dA-Za-z-]+(\.[\dA-Za-z-]+)*)?$/;

/** Says what keeps `value` from being that field, as a phrase to follow the field's name. */
export function identityProblem(field: IdentityField, value: string): string | undefined {
  if (value === '') return field === 'group' ? undefined : 'must not be empty';
  if (value.length > MAX_LENGTH[field]) return `must be at most ${MAX_LENGTH[field]} characters`;
  switch (field) {
    case 'group':
      if (/[^\w./-]/.test(value)) return 'must hold only A-Z, a-z, 0-9, ".", "_", "-" and "/"';
      return /(^|\/)\.*(\/|$)/.test(value) ? 'must have no segment that is empty or only dots' : undefined;
    case 'name':
      if (/[^\w.-]/.test(value)) return 'must hold only A-Z, a-z, 0-9, ".", "_" and "-"';
      return /^\.+$/.test(value) ? 'must not be only dots' : undefined;
    case 'version':
      return VERSION.test(value)
        ? undefined
        : 'must be three numbers, then an optional -prerelease and +build, such as 1.2.3 or 1.2.3-rc.1+5';
  }
}

/** Equal for every spelling of one package. */
export function packageKey({ group, name }: Pick<PackageIdentity, 'group' | 'name'>): string {
  return formatIdentity({ group, name }).toLowerCase();
}

export function formatIdentity(identity: { group: string; name: string; version?: string | undefined }): string {
  const { group, name, version } = identity;
  return `${group === '' ? '' : `${group}/`}${name}${version === undefined ? '' : `@${version}`}`;
}

/** Whether `fileName` is the one that `pack` and `fetch` give to some version of this package. */
export function isDefaultName(fileName: string, { name }: PackageIdentity): boolean {
  if (!fileName.startsWith(`${name}-`) || !fileName.endsWith('.upack')) return false;
  return identityProblem('version', fileName.slice(name.length + 1, -'.upack'.length)) === undefined;
}
