const WINDOWS_DEVICE = /^(con|prn|aux|nul|conin\$|conout\$|com[\d¹²³]|lpt[\d¹²³]) *(\.|$)/i;

/** Says why Windows cannot hold a file or folder of this name. */
export function windowsNameProblem(name: string): string | undefined {
  if (/[<>:"|?*]/.test(name)) return 'holds one of < > : " | ? *, which Windows does not allow';
  if (Array.from(name).some((character) => character < ' '))
    return 'holds a control character, which Windows does not allow';
  if (/[. ]$/.test(name)) return 'ends in a dot or a space, which Windows drops';
  return WINDOWS_DEVICE.test(name) ? 'means a device on Windows' : undefined;
}

/** Equal for names that some disk treats as one. */
export function foldName(name: string): string {
  return name.toLowerCase().toUpperCase().normalize('NFD');
}
