// Starts Swagger UI, signed in if this tab's console is.

import { session } from "./lib/session.js";

const reference = window.SwaggerUIBundle({
  dom_id: "#reference",
  url: "openapi.json",
  validatorUrl: null, // the default would send this server's address to swagger.io
  deepLinking: true,
  defaultModelsExpandDepth: 0,
  onComplete: () => session.key && reference.preauthorizeApiKey("key", session.key),
});
