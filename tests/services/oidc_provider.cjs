// An OpenID Connect provider on loopback: node oidc_provider.cjs PORT REDIRECT_URI.
// Each start makes a new signing key. Whoever asks to log in becomes ana, of the group ml.
const { generateKeyPairSync } = require("node:crypto");
const { createServer } = require("node:http");
const { Provider } = require("oidc-provider");

const [port, redirect] = process.argv.slice(2);
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  clients: [
    { client_id: "console", client_secret: "secret", redirect_uris: [redirect] },
    { client_id: "billing", client_secret: "secret", grant_types: ["client_credentials"], response_types: [] },
  ],
  claims: { email: ["email"], profile: ["groups"] },
  conformIdTokenClaims: false,
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, email: "ana@example.com", groups: ["ml"] }) }),
  extraTokenClaims: () => ({ roles: ["apps"] }),
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: (_, audience) => ({ audience, scope: "", accessTokenFormat: "jwt" }),
    },
  },
});

async function logIn(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId: "ana", clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId: "ana" }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const answer = provider.callback();
createServer((request, response) => (request.url.startsWith("/interaction/") ? logIn : answer)(request, response))
  .listen(port, "127.0.0.1", () => console.log("listening"));
