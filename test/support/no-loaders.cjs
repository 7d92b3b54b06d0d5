// tap registers a loader to learn which modules a test uses, for features that this project leaves off. It costs every
// test file and worker thread seconds.
const modules = require('node:module');

modules.register = () => undefined;
modules.syncBuiltinESMExports();
