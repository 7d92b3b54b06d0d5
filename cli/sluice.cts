#!/usr/bin/env node
// A gateway's reads, writes and syncs share libuv's threads, and with the usual four a few slow syncs would stall every
// download. Their number is fixed at first use, which loading an ES module is. So this one file is CommonJS.
process.env.UV_THREADPOOL_SIZE ??= '16';

/** The commands that need the server's code. All others run from the client's bundle, which starts sooner. */
const NEEDS_SERVER =
  /^(serve|init|recover-admin|control|gateway|backup|move-store|accept-rollback|bench|build-client)$/;

if (process.argv.slice(2).some((word) => NEEDS_SERVER.test(word))) void import('./main.js');
else module.require('../client/sluice.cjs');
