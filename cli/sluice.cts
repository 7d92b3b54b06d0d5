#!/usr/bin/env node
// A gateway's reads, writes and syncs share libuv's threads, and with the usual four a few slow syncs would stall every
// download. Their number is fixed at first use, which loading an ES module is. So this one file is CommonJS.
process.env.UV_THREADPOOL_SIZE ??= '16';

void import('./main.js');
