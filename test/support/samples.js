import { expectSuccess, sha256, uniqueName } from './http.js';
import { startIssuer } from './issuer.js';
import { startProvider } from './provider.js';
import { RIGHTS } from './rights.js';
import { openSession } from './sessions.js';
import { upack } from './zip.js';

/** For each operation: makes what it needs, and gives the parts of a request that succeeds for an admin. */
function recipes({ admin, sql }, { R, repository, asset, version }) {
  const download = { action: 'download', repository, artifactId: asset.id };
  const transfer = async () => ({ params: { id: expectSuccess(await admin.post('/api/v1/transfers', download)).id } });
  const file = async (path = uniqueName('file')) => expectSuccess(await admin.put(`${R}/raw/${path}`, 'x'));
  const move = async () => ({ body: { from: (await file()).path, to: uniqueName('moved') } });
  async function deleted() {
    const { id } = await file();
    await admin.delete(`${R}/artifacts/${id}`);
    return { params: { id } };
  }
  async function collection() {
    const { name } = expectSuccess(
      await admin.post('/api/v1/collections', { name: uniqueName('set'), artifactIds: [version.id] }),
    );
    return { params: { name, id: version.id } };
  }
  async function user() {
    const login = { name: (await admin.principal([], { kind: 'user' })).name, password: 'a long password' };
    expectSuccess(await admin.put(`/api/v1/principals/${login.name}/password`, { password: login.password }));
    return login;
  }
  const trusting = async (issuer) => ({
    issuer,
    audience: 'sluice',
    rules: [{ claims: { sub: 'sample' }, principal: (await admin.principal([])).name }],
  });
  async function issuer() {
    const name = uniqueName('ci');
    expectSuccess(await admin.put(`/api/v1/admin/issuers/${name}`, await trusting(`https://${name}.example.com`)));
    return { params: { name } };
  }
  const group = async () => ({
    params: { name: expectSuccess(await admin.post('/api/v1/groups', { name: uniqueName('team') })).name },
  });
  const site = async () => ({
    params: { name: expectSuccess(await admin.post('/api/v1/sites', { name: uniqueName('site') })).name },
  });
  const membership = async () => ({
    params: { ...(await group()).params, principal: (await admin.principal([])).name },
  });
  const idleProvider = { issuer: 'https://provider.invalid', clientId: 'sluice' };
  async function provider() {
    const name = uniqueName('sso');
    expectSuccess(await admin.put(`/api/v1/admin/sso-providers/${name}`, idleProvider));
    return { params: { name } };
  }
  async function realProvider() {
    const real = await startProvider(admin.url);
    real.accounts.set('sample', {});
    return { real, name: await real.register(admin) };
  }
  const idleWebhook = { url: 'https://receiver.invalid/hook', enabled: false };
  const webhook = async () => ({ params: { id: expectSuccess(await admin.post('/api/v1/webhooks', idleWebhook)).id } });
  // The repository has these bytes, so nothing is fetched.
  const needlessImport = { items: [{ url: 'https://source.invalid/sample', sha256: version.sha256 }] };
  const anImport = async () => ({ params: { id: expectSuccess(await admin.post(`${R}/imports`, needlessImport)).id } });
  const none = () => ({});
  const path = () => ({ query: { path: asset.path } });
  const named = () => ({ query: { name: version.name } });
  const byId = () => ({ params: { id: version.id, stage: 'prod' } });
  async function host() {
    await admin.put(`${R}/artifacts/${version.id}/stages/watched`);
    return { query: { name: version.name, stage: 'watched', host: 'web-1' } };
  }
  const principal = async () => ({ params: { name: (await admin.principal([])).name } });
  const session = () => openSession(admin, R, Buffer.from('x'));
  const onSession = async () => ({ params: { id: (await (await session()).sendAll()).upload.id } });

  return {
    listRepositories: none,
    createRepository: () => ({ body: { name: uniqueName('repo') } }),
    getRepository: none,
    updateRepository: () => ({ body: { quotaBytes: 2 ** 40 } }),
    deleteRepository: async () => ({ params: { repository: (await admin.repository()).name } }),

    getCaller: none,
    listPrincipals: none,
    createPrincipal: () => ({ body: { name: uniqueName('agent'), kind: 'service' } }),
    getPrincipal: principal,
    updatePrincipal: async () => ({
      ...(await principal()),
      body: { grants: [{ repository: '*', actions: ['read'] }] },
    }),
    deletePrincipal: principal,
    listKeys: principal,
    createKey: principal,
    deleteKey: async () => ({ params: { id: (await admin.principal([])).keyId } }),

    rotateKey: async () => ({ params: { id: (await admin.principal([])).keyId } }),
    listGrants: none,
    setGrants: async () => ({ ...(await principal()), body: { grants: [{ actions: ['manage'] }] } }),
    logIn: async () => ({ body: await user() }),
    logOut: async () => ({
      headers: { authorization: `Bearer ${(await admin.post('/api/v1/auth/login', await user())).body.token}` },
    }),
    setPassword: async () => ({
      params: { name: (await admin.principal([], { kind: 'user' })).name },
      body: { password: 'a long password' },
    }),
    async exchangeToken() {
      const issuer = await startIssuer();
      await admin.put(`/api/v1/admin/issuers/${uniqueName('ci')}`, await trusting(issuer.url));
      return { body: { token: await issuer.sign({ sub: 'sample' }) } };
    },
    listIssuers: none,
    getIssuer: issuer,
    setIssuer: async () => ({
      params: { name: uniqueName('ci') },
      body: await trusting(`https://${uniqueName('ci')}.example.com`),
    }),
    deleteIssuer: issuer,

    explainRight: async () => ({ ...(await principal()), query: { action: 'read', repository } }),
    listGroups: none,
    createGroup: () => ({ body: { name: uniqueName('team') } }),
    getGroup: group,
    updateGroup: async () => ({ ...(await group()), body: { grants: [{ repository: '*', actions: ['read'] }] } }),
    deleteGroup: group,
    listMembers: group,
    addMember: membership,
    async removeMember() {
      const { params } = await membership();
      await admin.put(`/api/v1/groups/${params.name}/members/${params.principal}`);
      return { params };
    },
    listGroupGrants: none,
    setGroupGrants: async () => ({ ...(await group()), body: { grants: [{ actions: ['manage'] }] } }),
    getSignInOptions: none,
    startSso: async () => ({ body: { provider: (await realProvider()).name } }),
    async finishSso() {
      const { real, name } = await realProvider();
      return { body: await real.attempt(admin, name, 'sample') };
    },
    listProviders: none,
    getProvider: provider,
    setProvider: () => ({ params: { name: uniqueName('sso') }, body: idleProvider }),
    deleteProvider: provider,

    listAssets: none,
    getAsset: path,
    listRevisions: path,
    listPackages: none,
    listVersions: named,
    resolvePackage: named,
    getArtifact: byId,
    stageVersion: byId,
    unstageVersion: byId,

    restoreRevision: () => ({ body: { path: asset.path, revision: 1 } }),
    moveAssets: move,
    moveAssetsAsync: move,
    deleteAssetsAsync: async () => ({ body: { path: (await file()).path } }),
    deleteAsset: async () => ({ query: { path: (await file()).path } }),
    deleteFolder: async () => ({ query: { prefix: (await file(`${uniqueName('folder')}/a`)).path.slice(0, -1) } }),
    deleteArtifact: async () => ({ params: { id: (await file()).id } }),
    undeleteArtifact: deleted,
    undeleteArtifactAsync: deleted,
    async undeleteFolderAsync() {
      const path = `${uniqueName('folder')}/`;
      await file(`${path}a`);
      expectSuccess(await admin.delete(`${R}/assets?prefix=${path}`));
      return { body: { path } };
    },
    listDeletions: none,
    listDeleted: none,

    getProperties: byId,
    updateProperties: () => ({ ...byId(), body: { labels: ['sample'], metadata: { build: 1 } } }),
    listPropertyHistory: byId,
    changeLabels: () => ({ body: { artifactIds: [asset.id], add: ['bulk'] } }),
    getSchema: none,
    setSchema: () => ({ body: { schema: { type: 'object' }, indexed: ['build'] } }),
    deleteSchema: none,

    setStatus: () => ({ ...byId(), body: { status: 'approved' } }),
    promoteArtifact: async () => ({ ...byId(), body: { repository: (await admin.repository()).name } }),
    async rollBackStage() {
      const name = uniqueName('app');
      for (const version of ['1.0.0', '2.0.0']) {
        await admin.put(
          `${R}/artifacts/${(await admin.put(`${R}/packages/content`, upack({ name, version }))).body.id}/stages/prod`,
        );
      }
      return { body: { name, stage: 'prod' } };
    },
    async haltRollout() {
      const name = uniqueName('app');
      const { id } = expectSuccess(await admin.put(`${R}/packages/content`, upack({ name, version: '1.0.0' })));
      expectSuccess(await admin.put(`${R}/artifacts/${id}/stages/prod?percent=10`));
      return { body: { name, stage: 'prod' } };
    },
    getStage: () => ({ query: { name: version.name, stage: 'prod' } }),
    getTarget: host,
    reportHost: async () => ({ ...(await host()), body: { running: null } }),
    forgetHost: host,
    getRollout: () => ({ query: { name: version.name, stage: 'prod' } }),
    listHosts: () => ({ query: { name: version.name, stage: 'prod' } }),
    listRepositoryStages: none,
    listStages: named,
    listStageHistory: named,
    listDependants: named,
    addReference: () => ({ params: { id: version.id, key: 'sample' } }),
    removeReference: () => ({ params: { id: version.id, key: 'sample' } }),
    listReferences: byId,
    listRepositoryReferences: none,

    search: () => ({ query: { q: 'sample' } }),
    listSavedSearches: none,
    saveSearch: () => ({ params: { name: 'sample' }, body: { query: { q: 'sample' } } }),
    async deleteSavedSearch() {
      return {
        params: {
          name: expectSuccess(await admin.put(`/api/v1/searches/${uniqueName('search')}`, { query: {} })).name,
        },
      };
    },
    listCollections: none,
    createCollection: () => ({ body: { name: uniqueName('set') } }),
    getCollection: collection,
    updateCollection: async () => ({ ...(await collection()), body: { description: 'A sample' } }),
    deleteCollection: collection,
    listCollectionArtifacts: collection,
    addToCollection: collection,
    removeFromCollection: collection,

    downloadRaw: () => ({ params: { path: asset.path } }),
    downloadAsset: path,
    downloadPackage: named,
    downloadArtifact: byId,
    downloadChunkIndex: byId,
    downloadRanges: () => ({ ...byId(), query: { bytes: '0-1_5-6' } }),
    listEntries: byId,
    downloadEntry: () => ({ ...byId(), query: { path: 'upack.json' } }),
    uploadRaw: () => ({ params: { path: uniqueName('file') }, body: 'x' }),
    uploadAsset: () => ({ query: { path: uniqueName('file') }, body: 'x' }),
    uploadPackage: () => ({ body: upack({ name: uniqueName('app'), version: '1.0.0' }) }),

    createUpload: () => ({ body: { target: { kind: 'asset', path: uniqueName('file') }, size: 1 } }),
    listUploads: none,
    getUpload: onSession,
    cancelUpload: onSession,
    listParts: onSession,
    completeUpload: onSession,
    completeUploadAsync: onSession,
    uploadPart: async () => ({
      params: { id: (await session()).upload.id, index: 0 },
      body: 'x',
      headers: { 'x-checksum-sha256': sha256('x') },
    }),

    getJob: async () => ({ params: { id: (await (await (await session()).sendAll()).start()).id } }),
    async cancelJob() {
      const [{ id }] = await sql`
        with job as (
          insert into jobs (worker, kind, state, progress) values ('control', 'delete', 'failed', '{"done":0,"total":1}') returning id
        )
        insert into catalog_jobs (id, repository_id, repository, actor, task, paths) select id, 0, '', '{}', '{}', '{}' from job returning id`;
      return { params: { id } };
    },
    listJobs: none,
    async retryJob() {
      const { upload } = await (await session()).sendAll();
      const actor = { name: 'admin', keyId: (await admin.all('/api/v1/principals/admin/keys'))[0].id };
      const [{ id }] =
        await sql`insert into jobs (kind, subject, state) values ('verify-upload', ${upload.id}, 'failed') returning id`;
      await sql`update uploads set state = 'verifying', job_id = ${id}, completed_by = ${sql.json(actor)} where id = ${upload.id}`;
      return { params: { id } };
    },

    createTransfer: () => ({ body: download }),
    getTransfer: transfer,
    watchTransfer: transfer,
    pauseTransfer: transfer,
    async resumeTransfer() {
      const made = await transfer();
      await admin.post(`/api/v1/transfers/${made.params.id}/pause`);
      return made;
    },
    renewTransfer: transfer,
    cancelTransfer: transfer,
    listActivity: none,
    cancelActivity: transfer,
    listGateways: none,
    getDiagnosis: none,
    listSigningKeys: none,
    rotateSigningKey: none,
    async deleteSigningKey() {
      await admin.post('/api/v1/admin/signing-keys');
      return { params: { id: (await admin.get('/api/v1/admin/signing-keys')).body.items[1].id } };
    },

    getUsage: none,
    listKeptObjects: none,
    removeKeptObjects: () => ({ body: { keys: [asset.id] } }),
    getRepositoryUsage: none,
    collect: none,
    previewRetention: none,
    applyRetention: none,
    startVerification: none,
    getVerification: async () => ({ params: { id: (await admin.post('/api/v1/admin/verifications')).body.id } }),
    listWebhooks: none,
    createWebhook: () => ({ body: idleWebhook }),
    getWebhook: webhook,
    updateWebhook: async () => ({ ...(await webhook()), body: { types: ['artifact.*'] } }),
    deleteWebhook: webhook,
    rotateWebhookSecret: webhook,
    async testWebhook() {
      const made = await webhook();
      await sql`update webhooks set url = 'http://127.0.0.1:1/' where id = ${made.params.id}`;
      return made;
    },
    retryWebhook: webhook,
    async skipWebhookEvent() {
      const made = await webhook();
      await sql`update webhooks set failing_event = position where id = ${made.params.id}`;
      return made;
    },
    replayWebhook: webhook,

    listInventory: none,
    importKey: async () => ({ ...(await principal()), body: { secretHash: sha256(uniqueName('secret')) } }),
    listBackups: none,
    requestBackup: none,
    getProtection: none,
    getPaused: none,
    resumeAfterRestore: () => ({ body: {} }),
    createImport: () => ({ body: needlessImport }),
    listImports: none,
    getImport: anImport,
    listImportItems: anImport,
    cancelImport: anImport,

    listSites: none,
    createSite: () => ({ body: { name: uniqueName('site') } }),
    getSite: site,
    updateSite: async () => ({ ...(await site()), body: { prefetch: [`${repository}:*@prod`] } }),
    deleteSite: site,
    rotateSiteKey: async () => ({ ...(await site()), body: {} }),
    revokeSiteKey: site,
    requestPrefetch: async () => ({ params: { id: version.id }, query: { site: (await site()).params.name } }),
    getPrefetch: () => ({ params: { id: version.id } }),

    listEvents: none,
    listAudit: none,
    listClasses: none,
    updateClass: () => ({ params: { name: 'ci' }, body: { weight: 3 } }),
    getLimits: none,
    updateLimits: () => ({ body: { minFreeBytes: 2 ** 29 } }),
  };
}

/** One valid request for each operation in the OpenAPI document. An operation without a recipe is an error. */
export async function* sampleRequests(cluster) {
  const { admin } = cluster;
  const { R, name: repository } = await admin.repository();
  const asset = expectSuccess(await admin.put(`${R}/raw/sample`, 'sample'));
  const version = expectSuccess(await admin.put(`${R}/packages/content`, upack({ name: 'sample', version: '1.0.0' })));
  const byOperation = recipes(cluster, { R, repository, asset, version });

  for (const [template, methods] of Object.entries(expectSuccess(await admin.get('/api/v1/openapi.json')).paths)) {
    for (const [method, described] of Object.entries(methods)) {
      const id = described.operationId;
      const recipe = byOperation[id.replace(/Headers$/, '')];
      if (!recipe) throw new Error(`The operation ${id} needs a recipe in test/support/samples.js`);
      const { params, query, body, headers } = await recipe();
      const needs = RIGHTS[id.replace(/Headers$/, '')];
      const filled = template.replace(/\{(\w+)\}/g, (_, name) => ({ repository, ...params })[name]);
      const path = query ? `${filled}?${new URLSearchParams(query)}` : filled;
      yield { id, described, method: method.toUpperCase(), path, body, headers, repository, needs };
    }
  }
}
