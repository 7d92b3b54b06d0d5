import { SluiceHttpError } from 'sluice-store';
import { NextStep } from '../ui/dialog.js';

/** Makes a change that would take a version from a stage. If the server says that it does, the user is asked again. */
export async function askingIfServed(verb: string, change: (force: boolean) => Promise<unknown>): Promise<unknown> {
  try {
    return await change(false);
  } catch (error) {
    if (!(error instanceof SluiceHttpError) || error.reason !== 'served') throw error;
    return new NextStep({
      label: 'This changes what agents run',
      verb: `${verb} by force`,
      danger: true,
      children: <p>{error.serverMessage}</p>,
      run: () => change(true),
    });
  }
}
