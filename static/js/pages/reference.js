// Entry module of the REST reference. Requests from "Try it out" use the reader's session.

/* global SwaggerUIBundle */

import { buildUrl, getCsrfHeader } from "../common/api.js";

SwaggerUIBundle({
  url: buildUrl("/openapi.json"),
  dom_id: "#reference",
  validatorUrl: null, // the default sends the document to a public validator
  defaultModelsExpandDepth: 0,
  requestInterceptor: (request) => ({ ...request, headers: { ...request.headers, ...getCsrfHeader() } }),
});
