import { setTimeout as sleep } from 'node:timers/promises';
import { shell } from './processes/programs.js';

/** Of a full Ethernet frame, which is what `tbf` counts. */
const PAYLOAD_PART = 1448 / 1514;
const SLOW_LINK_PART = 0.05;
const TAP_WAIT_MS = 1000;

/** A client machine. It reaches the gateways at an address of its own, by which its bytes are counted. */
export interface Host {
  serverAddress: string;
  /** Makes a command run there. */
  prefix: string[];
}

function hostNamed(name: string, number: number): Host {
  return { serverAddress: `10.78.0.${10 + number}`, prefix: ['ip', 'netns', 'exec', name] };
}

/** The third sits behind a link of its own, with a twentieth of the shared one's speed. */
export const HOSTS = { first: hostNamed('first', 1), second: hostNamed('second', 2), slow: hostNamed('slow', 3) };

export const LOOPBACK_HOSTS = {
  first: { serverAddress: '127.0.0.2', prefix: [] },
  second: { serverAddress: '127.0.0.3', prefix: [] },
} satisfies Record<string, Host>;

export function tbf(namespace: string, device: string, bitsPerSecond: number): string {
  return `tc -n ${namespace} qdisc replace dev ${device} root tbf rate ${bitsPerSecond}bit burst 64kb latency 50ms`;
}

/** Sets the speed of the shared link, and gives the bytes of content that it can carry in a second. */
export async function setLinkSpeed(bitsPerSecond: number): Promise<number> {
  await shell(`${tbf('near', 'trunk', bitsPerSecond)}; ${tbf('far', 'trunk', bitsPerSecond)}`);
  return (PAYLOAD_PART * bitsPerSecond) / 8;
}

/** Joins `eth0` here to `server` in the near router. A kernel may lack netem, so two taps and a program make the delay. */
async function connectServer(directory: string, roundTripMs: number): Promise<void> {
  if (roundTripMs === 0) {
    await shell('ip link add eth0 type veth peer name server netns near');
    return;
  }
  await shell(
    `ip tuntap add eth0 mode tap; ip tuntap add server mode tap
    vde_switch --daemon --hub --tap eth0 --sock "$HUB" </dev/null >/dev/null 2>&1
    setsid -f sh -c 'sleep infinity | wirefilter -v "$HUB:tap://server" -d ${roundTripMs / 2}' </dev/null >/dev/null 2>&1`,
    { HUB: `${directory}/hub` },
  );
  await sleep(TAP_WAIT_MS);
  await shell('ip link set server netns near');
}

/**
 * Builds: gateways (here) - near router - shared link - far router - hosts. The link's queues are on routers, because a
 * sender's own kernel would slow its sockets before it dropped anything. It needs namespaces that end with this process.
 */
export async function buildNetwork(directory: string, bitsPerSecond: number, roundTripMs: number): Promise<void> {
  await shell(`mkdir -p /run/netns; mount -t tmpfs netns /run/netns
    for name in near far ${Object.keys(HOSTS).join(' ')}; do ip netns add $name; done`);
  await connectServer(directory, roundTripMs);
  const hosts = Object.entries(HOSTS).map(
    ([name, { serverAddress }], index) => `
      ip addr add ${serverAddress}/24 dev eth0
      ip -n far link add ${name} type veth peer name eth0 netns ${name}
      up far ${name} 10.78.${2 + index}.1; up ${name} eth0 10.78.${2 + index}.2
      ip -n ${name} route add default via 10.78.${2 + index}.1`,
  );
  await shell(`
    up() { ip -n $1 addr add $3/24 dev $2; ip -n $1 link set $2 up; }
    ip -n near link add trunk type veth peer name trunk netns far
    ip link set eth0 up; up near server 10.78.0.1; up near trunk 10.78.1.1; up far trunk 10.78.1.2
    ${hosts.join('')}
    ip route add default via 10.78.0.1
    ip -n near route add default via 10.78.1.2; ip -n far route add default via 10.78.1.1
    for name in ${Object.keys(HOSTS).join(' ')}; do ip -n $name link set lo up; done
    for router in near far; do ip netns exec $router sysctl -qw net.ipv4.ip_forward=1; done
    ${tbf('far', 'slow', SLOW_LINK_PART * bitsPerSecond)}; ${tbf('slow', 'eth0', SLOW_LINK_PART * bitsPerSecond)}`);
}
