// tap registers a loader to learn which modules a test uses, for features that this project leaves off. It costs every
// test file and worker thread seconds.
const modules = require('node:module');

modules.register = () => undefined;
modules.syncBuiltinESMExports();

// No test may ask the machine that runs it for its cloud role.
process.env.AWS_EC2_METADATA_DISABLED = 'true';
