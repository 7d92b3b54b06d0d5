import type { MessagePort } from 'node:worker_threads';

/** The port's messages, one at a time, and `onClose` once it has closed. The sender keeps only a few under way. */
export function inboxOf<Message>(port: MessagePort, onClose: Message): () => Promise<Message> {
  const inbox: Message[] = [];
  let wake: (() => void) | undefined;
  const deliver = (message: Message): void => {
    inbox.push(message);
    wake?.();
  };
  port.on('message', deliver).on('close', () => deliver(onClose));
  return async () => {
    if (inbox.length === 0) await new Promise<void>((resolve) => (wake = resolve));
    return inbox.shift() ?? onClose;
  };
}
